"""Tracks what a client was given and has yet to confirm, so that nothing is lost with a client that dies."""

from collections.abc import Callable
from dataclasses import dataclass, field

import trio

from axd.delivery.core import Core
from axd.delivery.settling import fetching, parts
from axd.store.mail.deliveries import Key
from axd.store.writer import Transaction
from axd.waking import notices


@dataclass
class Unconfirmed:
    fetched: list[Key] = field(default_factory=list)
    noticed: list[Key] = field(default_factory=list)
    """The client is to give the notice of these deliveries, as a hook's output or as a prompt."""
    parts_given: list[parts.Part] = field(default_factory=list)
    if_lost: list[Callable[[], None]] = field(default_factory=list)
    """Each of these is called if the client goes without confirming, and gives back a task."""
    if_shown: list[Callable[[Transaction], None]] = field(default_factory=list)
    """Each of these jobs runs once the client has confirmed, and ties a task's lease to its taker."""

    def add(self, more: "Unconfirmed") -> None:
        self.fetched += more.fetched
        self.noticed += more.noticed
        self.parts_given += more.parts_given

    async def confirm(self, core: Core) -> None:
        """Record that all of it has reached its reader."""
        keys, self.fetched, self.noticed, self.if_lost = self.fetched, [], [], []
        while self.if_shown:
            with trio.CancelScope(shield=True):  # The task is no longer given back if the client goes.
                await core.commit_soon(self.if_shown.pop())
        if keys:
            await core.commit_soon(lambda tx: fetching.confirm(tx, keys))
        shown, self.parts_given = self.parts_given, []
        if shown:
            await core.commit_soon(lambda tx: parts.confirm(core, tx, shown))

    async def take_back(self, core: Core) -> None:
        """Make the mail unread and the notices owed again, because the client has gone."""

        def job(tx: Transaction) -> None:
            fetching.abandon(tx, self.fetched)
            notices.record(core.local, tx, self.noticed, "owed")

        for give_back in self.if_lost:
            give_back()
        if self.fetched or self.noticed:
            with trio.CancelScope(shield=True):
                await core.commit_soon(job)
