"""Says who this host is, and gives it a clock, chance and threads that a test can replace."""

import random
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Protocol, TypeVar

from ax.protocol.paths import Home
from axd.base.config import Config
from crypto.keys import HostKey

T = TypeVar("T")


class Offload(Protocol):
    """Runs blocking work. A simulation runs it inline, so that threads cannot make two runs differ."""

    def __call__(self, work: Callable[[], T], /) -> Awaitable[T]: ...


@dataclass
class LocalHost:
    id: str
    key: HostKey
    epoch: str
    """This changes while the daemon runs if its store is found to have gone back in time."""
    name: str
    """This follows the fleet's roster, and is otherwise the name in the settings."""
    home: Home
    config: Config
    now: Callable[[], int]
    """This gives wall time in milliseconds, since trio's clock stops while the machine sleeps."""
    offload: Offload
    rng: random.Random

    def __post_init__(self) -> None:
        self.started_at = self.now()
