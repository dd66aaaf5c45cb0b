"""Counts how long the commits that wrote something have taken since the daemon started."""

import bisect
import itertools
import math

_BOUNDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0, math.inf)


class CommitTimes:
    def __init__(self) -> None:
        self.total = 0.0
        self._counts = [0] * len(_BOUNDS)

    def add(self, seconds: float) -> None:
        self.total += seconds
        self._counts[bisect.bisect_left(_BOUNDS, seconds)] += 1

    def buckets(self) -> list[tuple[float, int]]:
        """Return each bound in seconds, with the number of commits that took no longer."""
        return list(zip(_BOUNDS, itertools.accumulate(self._counts), strict=True))
