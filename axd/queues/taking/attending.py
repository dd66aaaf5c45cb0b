"""Tells each joined queue whether its agent here is free, and wakes the agent for a task that is offered."""

import contextlib
import functools
from typing import NamedTuple

import trio

from ax.protocol.errors import AxError
from axd.base import background
from axd.base.task_signals import Watch
from axd.delivery.core import Core
from axd.delivery.naming import Names
from axd.delivery.reach import Unanswered
from axd.queues import queries
from axd.queues.taking import waking
from axd.queues.taking.asking import Asker, as_taker
from axd.queues.taking.takes import Takes
from axd.sessions.attaching import SessionTracker
from axd.store.hosts import mailboxes, pauses
from axd.store.hosts import waking as fallbacks
from axd.store.hosts.mailboxes import Attachment, Mailbox
from axd.store.queues import leases
from axd.store.queues.leases import Join
from axd.store.writer import Transaction
from axd.waking.notifier import Notifier
from registry.harnesses import Session

_ASK_AGAIN_SECONDS = 15
_HEAD_START_SECONDS = 0.25  # A take that is blocked already gets the task first, so nobody is woken in vain.


class Means(NamedTuple):
    core: Core
    tracker: SessionTracker
    notifier: Notifier
    asker: Asker
    takes: Takes


class _Stored(NamedTuple):
    mailbox: Mailbox
    address: str
    attachment: Attachment | None
    has_fallback: bool
    is_occupied: bool
    """It is paused, or has a task already."""


async def run(means: Means) -> None:
    """Keep one attendant running for each join."""
    scopes: dict[Join, trio.CancelScope] = {}

    async def attend(join: Join, scope: trio.CancelScope) -> None:
        with scope:
            await background.until_done("attending a queue", _Attendant(means, join).run)

    with means.core.signals.watch(("joined", "")) as watch:
        async with trio.open_nursery() as nursery:
            while True:
                joins = await means.core.store.insist(leases.joins)
                for join in scopes.keys() - joins:
                    scopes.pop(join).cancel()
                for join in (one for one in joins if one not in scopes):
                    scopes[join] = trio.CancelScope()
                    nursery.start_soon(attend, join, scopes[join])
                await watch.wait()


class _Attendant:
    def __init__(self, means: Means, join: Join) -> None:
        self._core, self._tracker, self._notifier, self._asker, self._takes = means
        self._join = join
        self._declined = 0

    async def run(self) -> None:
        mailbox, host, queue = self._join
        with self._core.signals.watch(
            ("stirred", f"{host}/{queue}"), ("lease", mailbox), ("attachment", mailbox), ("notice", mailbox)
        ) as watch:
            while stored := await self._core.store.insist(self._read):
                await self._step(stored, watch)
        await self._core.store.insist(functools.partial(leases.set_joined, join=self._join, joined=False))

    async def _step(self, stored: _Stored, watch: Watch) -> None:
        session, offer = await self._session(stored), queries.Offer(seconds=_ASK_AGAIN_SECONDS)
        asked = queries.Attend(
            queue=self._join.queue,
            taker=as_taker(stored.mailbox),
            is_ready=self._is_ready(stored, session),
            declined=self._declined,
        )
        with contextlib.suppress(Unanswered, AxError):  # The host, or a queue of that name, may come back.
            offer = await self._asker.ask(self._join.host, asked, queries.Offer)
        if offer.opened is not None:
            now = await self._core.store.insist(self._read)
            if not (now and self._is_ready(now, session := await self._session(now))):
                return
            self._declined = offer.opened
            if not await waking.offer(self._core, self._notifier, now.mailbox.id, now.address):
                return  # Asking again passes the offer on.
            await self._await_take(watch, session, offer.seconds)
        else:
            await self._any_change(watch, session, trio.current_time() + offer.seconds)
        await trio.sleep(_HEAD_START_SECONDS)
        watch.take()

    async def _await_take(self, watch: Watch, session: Session | None, seconds: float) -> None:
        """Wait until the woken agent comes to take, its session stirs, or the offer ends."""
        with trio.move_on_after(seconds) as offer:
            while not (
                self._takes.under_way[self._join.mailbox] or await self._core.store.insist(self._has_task)
            ):
                await self._any_change(watch, session, offer.deadline)
                if session and session != await self._tracker.harnesses.follow(session):
                    return

    def _read(self, tx: Transaction) -> _Stored | None:
        mailbox = mailboxes.get(tx, self._join.mailbox)
        if mailbox is None or mailbox.removed:
            return None
        return _Stored(
            mailbox,
            f"{Names(self._core.local, tx).host(self._join.host)}/{self._join.queue}",
            mailboxes.attachment(tx, mailbox.id),
            has_fallback=fallbacks.fallback(tx, mailbox.id) is not None,
            is_occupied=pauses.is_paused(tx, mailbox.id) or self._has_task(tx),
        )

    def _has_task(self, tx: Transaction) -> bool:
        return bool(leases.held(tx, self._join.mailbox, 1))

    async def _session(self, stored: _Stored) -> Session | None:
        return (
            await self._tracker.live(stored.attachment)
            if stored.attachment and stored.attachment.pid
            else None
        )

    def _is_ready(self, stored: _Stored, session: Session | None) -> bool:
        if stored.is_occupied or self._takes.under_way[stored.mailbox.id]:
            return False
        if session is None:
            return stored.has_fallback
        return session.status == "idle" and (session.takes_notices or stored.has_fallback)

    async def _any_change(self, watch: Watch, session: Session | None, until: float) -> None:
        async def session_changes(session: Session) -> None:
            await self._tracker.harnesses.changed(session)
            watch.wake(("attachment", self._join.mailbox))

        with trio.move_on_at(until):
            async with trio.open_nursery() as nursery:
                if session is not None:
                    nursery.start_soon(session_changes, session)
                await watch.wait()
                nursery.cancel_scope.cancel()
