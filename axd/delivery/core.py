"""What the daemon's parts share."""

from __future__ import annotations

import functools
import math
import random
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeVar

import trio

from ax.protocol.paths import Home
from axd.base import background
from axd.base.config import Config
from axd.base.signals import Signals
from axd.peers.exchange.frames import Query
from axd.peers.exchange.queries import ANSWER_SECONDS, PendingQueries
from axd.store.blobs import Blobs
from axd.store.writer import Offload, Store, StoreError, Transaction
from crypto.keys import HostKey
from registry.harnesses import Harnesses
from transport.network import Invitation, Network

if TYPE_CHECKING:
    from axd.owner.host_overview import OverviewWatcher
    from axd.peers.exchange.link import Exchange
    from axd.peers.routes.active import Routes
    from axd.peers.routes.hub_reconnect import Hubs
    from axd.sessions.notifier import Notifier

T = TypeVar("T")


@dataclass
class Node:
    """The store is the truth. What is kept here besides belongs to live links and clients."""

    home: Home
    config: Config
    key: HostKey
    epoch: str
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
    watcher: OverviewWatcher = field(init=False)
    routes: Routes = field(init=False)
    hubs: Hubs = field(init=False)
    asking: PendingQueries = field(init=False)
    nursery: trio.Nursery = field(init=False)

    stopping: trio.Event = field(default_factory=trio.Event)
    links: dict[str, Exchange] = field(default_factory=dict)
    invitation: Invitation | None = None
    hosts: list[str] = field(default_factory=list)
    """The peers' IDs."""
    untried: set[str] = field(default_factory=set)
    """Peers and routes not yet tried since a start or a sleep. They may hold late receipts."""
    receiving: defaultdict[str, trio.Lock] = field(default_factory=lambda: defaultdict(trio.Lock))
    """By peer. Several routes may bring the same part of a file at once, and it is paid for only once."""
    next_deadline: float = math.inf
    awaited: Counter[str] = field(default_factory=Counter)
    """Messages whose sender is waiting on them, and so needs no report of a failure."""
    unreported: dict[str, list[tuple[int, int]]] = field(default_factory=dict)
    claimed: Counter[tuple[str, str]] = field(default_factory=Counter)
    """A mailbox and a message, replies to which its general waiter leaves to another."""
    waiters: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """Mailboxes that have a general waiter, with the attention levels that it takes."""

    @property
    def id(self) -> str:
        return self.key.id

    async def soon(self, job: Callable[[Transaction], object]) -> None:
        """Commit this now or, with the disk full, later."""
        try:
            await self.store.run(job)
        except StoreError:
            self.later(job)

    def later(self, job: Callable[[Transaction], object]) -> None:
        """Commit this in the background, as soon as the store allows."""
        self.nursery.start_soon(background.until_done, "a store job", lambda: self.store.insist(job))

    def next_attempt_in(self, host: str) -> float | None:
        """Seconds until a peer is next dialled, or next offered what it deferred."""
        link = self.links.get(host)
        return link.outbox.next_pass_in if link else self.network.next_attempt_in(host)

    async def ask(
        self,
        host: str,
        topic: str,
        kind: type[T],
        subject: str | None = None,
        seconds: float = ANSWER_SECONDS,
    ) -> T:
        """A peer's answer, or `Unanswered`."""
        link, query = self.links.get(host), Query(id=0, topic=topic, subject=subject)
        send = link.put_query if link else functools.partial(self.routes.put_query, host)
        return await self.asking.ask(host, send, query, kind, seconds)
