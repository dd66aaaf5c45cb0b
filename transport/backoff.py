"""Says how long to wait before trying again. The wait doubles with each failure, up to a limit."""

import random

FIRST = 1.0
LONGEST = 300.0
JITTER = 0.25


class Backoff:
    def __init__(self, rng: random.Random) -> None:
        self._rng = rng
        self._base = FIRST

    def next(self) -> float:
        delay = min(self._base * self._rng.uniform(1, 1 + JITTER), LONGEST)
        self._base = min(self._base * 2, LONGEST)
        return delay

    def reset(self) -> None:
        self._base = FIRST
