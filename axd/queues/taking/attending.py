"""Tells each joined queue whether its agent here is free, and wakes the agent for a task that is offered."""

import contextlib
import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import trio

from ax.protocol.errors import AxError
from axd.base import background
from axd.base.task_signals import Topic, Watch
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
from transport.backoff import Backoff

_ASK_AGAIN_SECONDS = 15
_AFTER_ABORT_SECONDS = 300  # An offer would undo the abort, and the owner may want to say something first.
_HEAD_START_SECONDS = 0.25  # A take that is blocked already gets the task first, so nobody is woken in vain.


class Means(NamedTuple):
    core: Core
    tracker: SessionTracker
    notifier: Notifier
    asker: Asker
    takes: Takes


class _State(NamedTuple):
    mailbox: Mailbox
    address: str
    attachment: Attachment | None
    has_fallback: bool
    is_occupied: bool
    """It is paused, or has a task already."""
    session: Session | None = None

    @property
    def can_be_woken(self) -> bool:
        """A harness that never says whether it is idle counts as idle, as it does for mail."""
        if self.session is None:
            return self.has_fallback
        is_idle = self.session.status in ("idle", "unknown")
        return is_idle and (self.session.takes_notices or self.has_fallback)


async def run(means: Means) -> None:
    """Keep one attendant running for each join."""
    scopes: dict[Join, trio.CancelScope] = {}
    woken: set[str] = set()  # An agent that has joined several queues is woken for one at a time.

    async def attend(join: Join, scope: trio.CancelScope) -> None:
        with scope:
            await background.until_done("attending a queue", _Attendant(means, join, woken).run)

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
    def __init__(self, means: Means, join: Join, woken: set[str]) -> None:
        self._core, self._tracker, self._notifier, self._asker, self._takes = means
        self._join = join
        self._woken = woken
        self._courier = self._notifier.courier(join.mailbox)
        self._backoff = Backoff(self._core.local.rng)
        self._retry_at = -math.inf
        self._declined = (0, 0)
        """This has the `opened` of the latest offer, and how many tasks the agent had taken by then."""

    async def run(self) -> None:
        mailbox, host, queue = self._join
        own: list[Topic] = [("lease", mailbox), ("attachment", mailbox), ("notice", mailbox)]
        # A queue's host that has restarted no longer knows whom to stir, and its new link shows that.
        with self._core.signals.watch(*own, ("stirred", f"{host}/{queue}"), ("peers", "")) as watch:
            while state := await self._look():
                await self._step(state, watch)
                await trio.sleep(_HEAD_START_SECONDS)
                watch.take()
        await self._core.store.insist(functools.partial(leases.set_joined, join=self._join, joined=False))

    async def _step(self, state: _State, watch: Watch) -> None:
        """Ask for an offer, which also ends any earlier one. Act on it, or else wait for a change."""
        rest, (opened, taken) = self._rest_seconds(), self._declined
        asked = queries.Attend(
            queue=self._join.queue,
            taker=as_taker(state.mailbox),
            is_ready=self._is_ready(state),
            declined=opened if taken == self._takes.granted[self._join] else 0,
        )
        offer = queries.Offer(seconds=_ASK_AGAIN_SECONDS)
        with contextlib.suppress(Unanswered, AxError):  # The host, or a queue of that name, may come back.
            offer = await self._asker.ask(self._join.host, asked, queries.Offer)
        if offer.opened is None:
            # Following a session means polling it, so that is done only while it stands in the way.
            with trio.move_on_after(min(offer.seconds, rest or math.inf)):
                await self._any_change(watch, None if state.can_be_woken else state.session)
            return
        ends_at, now = trio.current_time() + offer.seconds, await self._look()
        if now and self._is_ready(now):
            with self._spoken_for():
                await self._wake(now, watch, offer.opened, ends_at)

    async def _wake(self, state: _State, watch: Watch, opened: int, ends_at: float) -> None:
        """Wake the agent, and wait until it has taken a task, its turn has ended, or the offer has."""
        taken, session = self._takes.granted[self._join], state.session
        if not await waking.offer(self._core, self._notifier, state.mailbox.id, state.address):
            self._retry_at = trio.current_time() + self._backoff.next()
            return
        self._backoff.reset()
        self._courier.brake.count_wake(())
        self._declined = opened, taken
        with trio.move_on_at(ends_at):
            while self._takes.granted[self._join] == taken:
                await self._any_change(watch, session)
                if before := session:
                    session = await self._tracker.live(state.attachment)
                    if session is None or (before.in_turn and not session.in_turn):
                        return

    @contextlib.contextmanager
    def _spoken_for(self) -> Iterator[None]:
        self._woken.add(self._join.mailbox)
        try:
            yield
        finally:
            self._woken.discard(self._join.mailbox)
            self._core.signals.fire([("lease", self._join.mailbox)])

    async def _look(self) -> _State | None:
        """Return how the agent stands, or None if its mailbox is removed."""

        def job(tx: Transaction) -> _State | None:
            mailbox = mailboxes.get(tx, self._join.mailbox)
            if mailbox is None or mailbox.removed:
                return None
            return _State(
                mailbox,
                f"{Names(self._core.local, tx).host(self._join.host)}/{self._join.queue}",
                mailboxes.attachment(tx, mailbox.id),
                has_fallback=fallbacks.fallback(tx, mailbox.id) is not None,
                is_occupied=pauses.is_paused(tx, mailbox.id) or bool(leases.held(tx, mailbox.id, 1)),
            )

        state = await self._core.store.insist(job)
        if state and state.attachment and state.attachment.pid:
            return state._replace(session=await self._tracker.live(state.attachment))
        return state

    def _is_ready(self, state: _State) -> bool:
        is_taking = self._takes.under_way[state.mailbox.id] or state.mailbox.id in self._woken
        return state.can_be_woken and not (state.is_occupied or is_taking or self._rest_seconds())

    def _rest_seconds(self) -> float:
        """Return for how long the loop brake, a wake that failed, or the owner's abort rules out a wake."""
        since_abort = (self._core.local.now() - self._courier.reminders.aborted_at) / 1000
        until = max(self._courier.brake.released_at, self._retry_at)
        return max(0, until - trio.current_time(), _AFTER_ABORT_SECONDS - since_abort)

    async def _any_change(self, watch: Watch, session: Session | None) -> None:
        async def session_changes(session: Session) -> None:
            await self._tracker.harnesses.changed(session)
            watch.wake(("attachment", self._join.mailbox))

        async with trio.open_nursery() as nursery:
            if session is not None:
                nursery.start_soon(session_changes, session)
            await watch.wait()
            nursery.cancel_scope.cancel()
