"""One line of the table: its samples, what they are held against, and whether that meets the target."""

import math
from dataclasses import asdict, dataclass
from statistics import median


def p95(samples):
    return sorted(samples)[math.ceil(0.95 * len(samples)) - 1]


@dataclass
class Series:
    label: str
    samples: list


@dataclass
class Result:
    """With a `reference`, the target bounds a ratio. Without, it bounds ax's own figure.

    Either is of medians, unless it is `by_p95`. An `aim` is a stricter target, which is shown and not judged.
    """

    name: str
    title: str
    unit: str
    samples: list
    at_most: float | None = None
    at_least: float | None = None
    exactly: int | None = None
    aim: float | None = None
    reference: Series | None = None
    hcom: Series | None = None
    by_p95: bool = False
    api_against_process: bool = False

    def statistic(self, samples):
        return p95(samples) if self.by_p95 else median(samples)

    @property
    def ratio(self):
        return (
            self.statistic(self.samples) / self.statistic(self.reference.samples) if self.reference else None
        )

    @property
    def judged(self):
        return self.ratio if self.reference else self.statistic(self.samples)

    @property
    def share(self):
        """How much of what the target allows is used, so that 1 is the limit in either direction."""
        if self.at_most:
            return self.judged / self.at_most
        return self.at_least / self.judged if self.at_least else None

    @property
    def met(self):
        if self.exactly is not None:
            return self.judged == self.exactly
        return None if self.share is None else self.share <= 1

    def as_dict(self):
        derived = {"median": median(self.samples), "p95": p95(self.samples), "ratio": self.ratio}
        return asdict(self) | derived | {"met": self.met}
