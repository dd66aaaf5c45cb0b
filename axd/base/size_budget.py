"""Keeps a batch within a size, so that no frame, page or job grows with the mail that waits."""

import itertools
from collections.abc import Iterable


def fitting(sizes: Iterable[int], budget: int) -> int:
    """Return how many of the first items fit. It is at least one, or a large item would never go."""
    return max(1, sum(total <= budget for total in itertools.accumulate(sizes)))
