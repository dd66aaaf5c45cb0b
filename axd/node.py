"""What the daemon's parts share."""

from __future__ import annotations

import math
import random
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import trio

from ax.protocol.paths import Home
from axd.blobs import Blobs
from axd.config import Config
from axd.signals import Signals
from axd.store.writer import Offload, Store
from crypto.keys import HostKey
from registry.harnesses import Harnesses
from transport.network import Invitation, Network

if TYPE_CHECKING:
    from axd.exchange.link import Exchange
    from axd.notifier import Notifier


@dataclass
class Node:
    """The store is the truth. What is kept here besides is lost in a restart, and is only a hint."""

    home: Home
    config: Config
    key: HostKey
    store: Store
    blobs: Blobs
    signals: Signals
    harnesses: Harnesses
    now: Callable[[], int]
    """Wall time in milliseconds. Deadlines use it because trio's clock stops while the machine sleeps."""
    offload: Offload
    rng: random.Random
    network: Network = field(init=False)
    notifier: Notifier = field(init=False)
    nursery: trio.Nursery = field(init=False)

    stopping: trio.Event = field(default_factory=trio.Event)
    links: dict[str, Exchange] = field(default_factory=dict)
    invitation: Invitation | None = None
    hosts: list[str] = field(default_factory=list)
    """The peers' IDs."""
    untried: set[str] = field(default_factory=set)
    """Peers not yet heard from or dialled since a start or a sleep. They may hold late receipts."""
    next_deadline: float = math.inf
    awaited: Counter[str] = field(default_factory=Counter)
    """Messages whose sender is waiting on them, and so needs no report of a failure."""
    unreported: dict[str, list[tuple[int, int]]] = field(default_factory=dict)
    waiters: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """Mailboxes that have a general waiter, with the attention levels that it takes."""

    @property
    def id(self) -> str:
        return self.key.id

    def next_attempt_in(self, host: str) -> float | None:
        """Seconds until a peer is next dialled, or next offered what it deferred."""
        link = self.links.get(host)
        return link.outbox.next_pass_in if link else self.network.next_attempt_in(host)
