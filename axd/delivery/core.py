"""Holds what a change to a delivery can touch. It names no type of a higher layer, which keeps it small."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

import trio

from axd.base import background
from axd.base.local_host import LocalHost
from axd.base.task_signals import Signals
from axd.delivery.reach import Reach
from axd.store.blobs import Blobs
from axd.store.mail.deliveries import Key
from axd.store.opening import snapshot
from axd.store.reader import Reader
from axd.store.writer import Store, StoreError, Transaction

T = TypeVar("T")


class Passed(NamedTuple):
    """This says how far general waiters with one filter have looked through a mailbox without a match."""

    returns: int
    """It holds for as long as the signal `returned` has fired this many times."""
    arrival: int = 0
    reserved: tuple[Key, ...] = ()
    """These did match, but were left to another waiter."""


@dataclass
class Waiters:
    """This says which clients wait for what. It is not stored, since it ends with their connections."""

    general: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """These mailboxes have a waiter for any message of the given attention levels."""
    peeking: Counter[str] = field(default_factory=Counter)
    """This counts each mailbox's readers over HTTP, which take nothing and so may be many."""
    of_tokens: int = 0
    """This counts the waits of every kind that programs' tokens hold."""
    passed: dict[tuple[str, str, bool], Passed] = field(default_factory=dict)
    """This is by mailbox, `--min-attention` and `--wake-on-cc`. It serves the next such waiter too."""
    reserved: Counter[tuple[str, str]] = field(default_factory=Counter)
    """For each mailbox and message here, the general waiter leaves the replies to another waiter."""
    awaited: Counter[str] = field(default_factory=Counter)
    """The senders of these messages are waiting on them, and so hear of a failure without a report."""
    unreported: dict[str, list[Key]] = field(default_factory=dict)
    """These deliveries of awaited messages get their report if the wait ends without telling the sender."""

    def awaits(self, mailbox: str) -> str | None:
        """Return "mail" or "reply" if a client of this mailbox is blocked for one now."""
        if mailbox in self.general or mailbox in self.peeking:
            return "mail"
        return "reply" if any(one == mailbox for one, _ in self.reserved) else None


@dataclass
class Deadlines:
    next: float = math.inf
    """This is the wall time at which the next delivery expires."""
    untried: set[str] = field(default_factory=set)
    """These peers and routes have not been tried since a start or a sleep, and may have late receipts."""


@dataclass(frozen=True)
class Core:
    local: LocalHost
    store: Store
    reader: Reader
    blobs: Blobs
    signals: Signals
    reach: Reach
    tasks: trio.Nursery
    """Work that has to outlive its caller is started here."""
    waiters: Waiters = field(default_factory=Waiters)
    deadlines: Deadlines = field(default_factory=Deadlines)
    sweeping: Counter[str] = field(default_factory=Counter)
    """This counts the tasks that are finishing each sweep, by the name of its cursor."""

    async def read(self, reading: Callable[[Transaction], T]) -> T:
        """Run a read that may be long on a thread, where it holds up no job.

        It sees the store as of one commit, and must not touch the daemon's changing state.
        """

        def work() -> T:
            with snapshot(self.local.home.store, self.local.now()) as tx:
                return reading(tx)

        return await self.local.offload(work)

    async def commit_soon(self, job: Callable[[Transaction], object]) -> None:
        """Commit this job now or, if the disk is full, in the background."""
        try:
            await self.store.run(job)
        except StoreError:
            self.commit_later(job)

    def commit_later(self, job: Callable[[Transaction], object]) -> None:
        """Commit this job in the background, as soon as the store allows."""
        self.tasks.start_soon(background.until_done, "a store job", lambda: self.store.insist(job))
