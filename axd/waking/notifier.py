"""Tells each attached session of its mail, once, at the right moment.

The store says which notices are owed. Each mailbox has a `Courier`, a task that waits out whatever stands
in the way and then gives the notice. It looks at a session only while a notice is owed.
"""

import contextlib
import functools
import math
from collections import Counter
from collections.abc import Awaitable, Callable
from typing import NamedTuple

import trio

from axd.base import background
from axd.base.task_signals import Watch
from axd.delivery import no_session, transitions
from axd.delivery.core import Core
from axd.delivery.naming import Names
from axd.delivery.settling import unanswered
from axd.sessions import attaching, launch_watch, placement
from axd.sessions.attaching import SessionTracker
from axd.store.hosts import mailboxes, pauses, waking
from axd.store.hosts.mailboxes import Attachment
from axd.store.hosts.waking import Fallback, Launch
from axd.store.mail import deliveries
from axd.store.mail.deliveries import Delivery, Key, NoticeState
from axd.store.writer import Transaction
from axd.waking import fallbacks, notices
from axd.waking.loop_brake import Brake
from axd.waking.notices import Notice
from axd.waking.reminders import Reminders
from crypto.records import Reason
from registry.harnesses import NoticeUpdate, Session, Unreachable
from transport.backoff import Backoff

# A woken session takes a moment to show as busy, and mail that comes meanwhile belongs in one notice.
_STARTING_SECONDS = 2
_SHIELDED_SECONDS = 30  # This is longer than any wake may take.
_EXPLAINED_AT_ONCE = 500


class Obstacle(NamedTuple):
    """This says why a notice cannot be given now."""

    reason: Reason
    until: float = math.inf
    """The courier tries again at this time, if nothing changes first."""


class Failure(NamedTuple):
    """The owner's command failed, and is not run again before `until`."""

    fallback: Fallback
    cause: str
    until: float


class State(NamedTuple):
    """This is what the store says about waking one mailbox."""

    attachment: Attachment | None
    fallback: Fallback | None
    owed: list[Delivery]
    """This has only the oldest delivery whose notice is owed, if there is one."""
    paused: bool
    launched: bool
    """`ax admin run` has started a harness for the mailbox."""
    starting: Launch | None

    @property
    def can_be_woken(self) -> bool:
        return bool((self.attachment and self.attachment.pid) or self.fallback or self.launched)


_BUSY = Reason(code="busy", text="the agent is busy, and is told when its turn ends")
_BRAKED = Reason(
    code="braked", text="the loop brake is delaying its notice, after many wakes in a short time"
)


def retry_delay(seconds: float) -> float:
    """Return how long to wait before looking again for a session that has been missing for `seconds`.

    No event says that a session has appeared, so it is looked for, ever more rarely.
    """
    return min(max(1, seconds / 10), 60)


class Notifier:
    """Starts a courier for each mailbox that could be woken, and a watch for each launch."""

    def __init__(self, core: Core, tracker: SessionTracker) -> None:
        self._core = core
        self._tracker = tracker
        self.launching = trio.Lock()
        """Agents are launched one at a time, so that each new session can be matched with its launch."""
        self.wakes = Counter(sent=0, failed=0)
        self._couriers: dict[str, Courier] = {}
        self._nursery: trio.Nursery | None = None

    async def run(self, *, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        with self._core.signals.watch(("attachment", "")) as watch:
            async with trio.open_nursery() as self._nursery:
                task_status.started()
                attached = [row.mailbox for row in await self._core.store.insist(mailboxes.all_attachments)]
                attached += await self._core.store.insist(waking.fallback_kinds)
                for launch in await self._core.store.insist(waking.current_launches):
                    self.watch_launch(launch.mailbox)
                while True:
                    for mailbox in attached:
                        self.courier(mailbox)
                    attached = sorted(mailbox for _, mailbox in await watch.wait())

    def watch_launch(self, mailbox: str) -> None:
        assert self._nursery is not None, "run() comes first"
        watch = functools.partial(launch_watch.watch, self._core, self._tracker, mailbox)
        self._nursery.start_soon(background.until_done, "a launch", watch)

    def courier(self, mailbox: str) -> "Courier":
        if mailbox not in self._couriers:
            assert self._nursery is not None, "run() comes first"
            self._couriers[mailbox] = Courier(self._core, self._tracker, mailbox, self._nursery, self.wakes)
            self._nursery.start_soon(self._couriers[mailbox].run)
        return self._couriers[mailbox]


class Courier:
    """Gives one mailbox's notices to its session on this host.

    It moves no mail, and has nothing to do with a carrier, which is a peer that stores parcels for others.
    """

    def __init__(
        self, core: Core, tracker: SessionTracker, mailbox: str, nursery: trio.Nursery, wakes: Counter[str]
    ) -> None:
        self.brake = Brake(core.local.config.wake_burst, core.local.config.wake_interval)
        self.reminders = Reminders(core, mailbox, self.brake)
        self.speaking = trio.Lock()
        """Whoever gives a notice, a hook included, keeps this lock from choosing it until it is recorded."""
        self._core = core
        self._tracker = tracker
        self._mailbox = mailbox
        self._nursery = nursery
        self._wakes = wakes
        self._blocked_since: float | None = None
        self._explained: tuple[Reason | None, int] = (None, 0)
        self._backoff = Backoff(core.local.rng)
        self._failure: Failure | None = None

    async def run(self) -> None:
        with self._core.signals.watch(("notice", self._mailbox), ("attachment", self._mailbox)) as watch:
            await background.forever("a notice", lambda: self._step(watch))

    async def remind(self, notice: Notice) -> tuple[str, str | None]:
        """Give a notice now, despite the loop brake and any pause. The caller must have `speaking`.

        Return the harness or the kind of fallback that took it, and any caveat. Raise `Unreachable` if
        nothing took it.
        """
        state = await self._core.store.run(self._read_state)
        if state.starting:
            raise Unreachable(launch_watch.STARTING.text)
        session = await self._tracker.live(state.attachment)
        if session is None and state.attachment and state.attachment.pid:
            await placement.survey_sessions(self._tracker)
            state = await self._core.store.run(self._read_state)
            session = await self._tracker.live(state.attachment)
        self._failure = None
        if session is None and state.fallback is None:
            raise Unreachable("no session is running")
        via = await self._hand_over(state, session, notice)
        return via, session.reason if session and via == session.harness else None

    async def _step(self, watch: Watch) -> None:
        """Give the notice that is owed, or wait until something may have changed."""
        state = await self._core.store.insist(self._read_state)
        attachment, native = state.attachment, state.attachment and state.attachment.pid
        if not state.can_be_woken:
            while ("attachment", self._mailbox) not in await watch.wait():
                pass
            return
        if not state.owed:
            self._forget_obstacles()
            await self._follow_turn(watch, attachment)
            return
        if state.paused:
            await self._stand_by(watch, None, Obstacle(pauses.PAUSED))
            return
        if state.owed[0].attention in self._core.waiters.general.get(self._mailbox, ()):
            # A waiter is about to take the message, which then needs no notice.
            with trio.move_on_after(_STARTING_SECONDS):
                await watch.wait()
                return
        if state.starting:
            # Not even a fallback is used, because Enter would answer the dialog that a harness opens with.
            await self._stand_by(watch, None, Obstacle(launch_watch.STARTING, self._retry_at()))
            await launch_watch.look(self._core.local, self._tracker, state.starting)
            return
        session = await self._tracker.live(attachment) if native else None
        if session is None and state.fallback is None:
            mailbox = await self._core.store.insist(lambda tx: mailboxes.get(tx, self._mailbox))
            reason = no_session.reason(mailbox) if mailbox else placement.NO_SESSION
            await self._stand_by(watch, None, Obstacle(reason, self._retry_at()))
            await placement.survey_sessions(self._tracker)  # This attaches it again if it was resumed.
        elif session and attachment and not attaching.is_current(attachment, session):
            await self._tracker.of_session(session)
        else:
            if native and session is None:
                await placement.survey_sessions(self._tracker)
            if obstacle := await self._notify(state, session):
                await self._stand_by(watch, session, obstacle)

    async def _follow_turn(self, watch: Watch, attachment: Attachment | None) -> None:
        """Wait for a change. While requests lie unanswered, that includes the start and end of a turn."""
        rows = await self._core.store.insist(lambda tx: unanswered.of(self._core, tx, self._mailbox))
        session, until = await self._tracker.live(attachment) if rows else None, math.inf
        if session is None or not session.reachable:  # A hook reminds a session that cannot be woken.
            session = None
        elif session.in_turn:
            self.reminders.during_turn(rows)
        elif session.status == "idle":
            wake = self._tracker.harnesses.wake
            give = functools.partial(wake, session, interrupt=False, report=lambda _: None)
            with contextlib.suppress(Unreachable):  # The end of its next turn brings another try.
                if not await self.reminders.after_turn(give):
                    until = self.brake.released_at
        await self._any_change(watch, session, until)

    def _read_state(self, tx: Transaction) -> State:
        owed, launch = deliveries.notice_owed(tx, self._mailbox, 1), waking.launch(tx, self._mailbox)
        return State(
            mailboxes.attachment(tx, self._mailbox),
            waking.fallback(tx, self._mailbox),
            owed,
            paused=bool(owed) and pauses.is_paused(tx, self._mailbox),
            launched=bool(launch and launch.harness),
            starting=launch and launch_watch.starting(tx, self._mailbox),
        )

    async def _notify(self, state: State, session: Session | None) -> Obstacle | None:
        """Give the notice that is due, if there is one, or return what prevents that."""
        in_turn = session is not None and session.in_turn

        def compose(tx: Transaction) -> Notice | None:
            now, mailbox = self._read_state(tx), mailboxes.get(tx, self._mailbox)
            is_stale = (now.attachment, now.fallback) != (state.attachment, state.fallback)
            if not mailbox or now.paused or is_stale:
                return None
            rows = notices.due(tx, self._mailbox, urgent_only=in_turn)
            return notices.compose(Names(self._core.local, tx), mailbox, rows)

        if session and not (session.takes_notices or state.fallback):
            return Obstacle(_unreachable(session.reason))
        async with self.speaking:
            # The notice is composed only now, so that it leaves out what was fetched in the meantime.
            notice = await self._core.store.insist(compose)
            if notice is None or not (rows := notice.rows):
                return Obstacle(_BUSY) if notice and in_turn else None
            if not self.brake.allows(rows):
                return Obstacle(_BRAKED, self.brake.released_at)
            try:
                await self._hand_over(state, session, notice)
            except Unreachable as error:
                if state.fallback is None:
                    return Obstacle(_unreachable(str(error)), self._retry_at())
                failed = Reason(code="route_failed", text=f"it was not woken: {error}; ax tries again"[:1000])
                return Obstacle(failed, self._failure.until if self._failure else self._retry_at())
            self.brake.count_wake(rows)
        self._blocked_since = None
        await self._let_it_start(session, rows[0])
        return None

    async def _hand_over(self, state: State, session: Session | None, notice: Notice) -> str:
        """Give the notice through the harness, or else by the fallback, and return which it was."""
        attachment, fallback = state.attachment, state.fallback
        if session and (session.reachable or fallback is None):
            try:
                if not session.takes_notices:
                    raise Unreachable(session.reason)
                await self._wake(attachment, session, notice)
                return session.harness
            except Unreachable:
                if fallback is None:
                    raise
        assert fallback is not None, "the caller has a session or a fallback"
        if self._failure and self._failure.fallback == fallback and trio.current_time() < self._failure.until:
            raise Unreachable(self._failure.cause)  # New mail is no reason to try sooner.
        self._failure = None
        give = functools.partial(fallbacks.give, self._core, self._tracker, fallback, notice)
        try:
            await self._give_once(attachment, notices.keys(notice.rows), give)
        except fallbacks.CommandFailed as error:
            self._failure = Failure(fallback, str(error), trio.current_time() + self._backoff.next())
            raise
        self._backoff.reset()
        return fallback.kind

    async def _wake(self, attachment: Attachment | None, session: Session, notice: Notice) -> None:
        keys = notices.keys(notice.rows)
        interrupt = any(row.attention == "interrupt" for row in notice.rows)

        def report(update: NoticeUpdate) -> None:
            with contextlib.suppress(RuntimeError):  # The nursery is closed if the daemon is stopping.
                self._nursery.start_soon(self._on_update, attachment, keys, update)

        wake = functools.partial(self._tracker.harnesses.wake, session, notice.text)
        await self._give_once(attachment, keys, lambda: wake(interrupt=interrupt, report=report))

    async def _give_once(
        self, attachment: Attachment | None, keys: list[Key], give: Callable[[], Awaitable[None]]
    ) -> None:
        # The shield keeps a daemon that is stopping from giving the same notice again when it starts.
        with trio.move_on_after(_SHIELDED_SECONDS, shield=True):
            try:
                await give()
            except Unreachable:
                self._wakes["failed"] += 1
                raise
            self._wakes["sent"] += 1
            await self._record(attachment, keys, "sent", None)
            return
        # The time ran out, perhaps on a full disk, which is no reason to give the notice again either.
        await self._record(attachment, keys, "sent", None)

    async def _on_update(self, attachment: Attachment | None, keys: list[Key], update: NoticeUpdate) -> None:
        """Record that the harness has held, released or dropped a notice."""
        state: NoticeState = "sent" if update.kind == "released" else update.kind
        reason = None if state == "sent" else Reason(code=f"notice_{state}", text=update.reason[:1000])
        async with self.speaking:
            await self._record(attachment, keys, state, reason)

    async def _record(
        self, attachment: Attachment | None, keys: list[Key], state: NoticeState, reason: Reason | None
    ) -> None:
        """Record how the notice stands, unless the mailbox's attachment has changed since it was given."""

        def job(tx: Transaction) -> None:
            current = mailboxes.attachment(tx, self._mailbox)
            if (current and current.id) == (attachment and attachment.id):
                notices.record(self._core.local, tx, keys, state, reason)

        await self._core.store.insist(job)

    async def _let_it_start(self, session: Session | None, noticed: Delivery) -> None:
        """Give a woken session a moment to show as busy or to fetch its mail."""
        with self._core.signals.watch(("message", noticed.id), ("attachment", self._mailbox)) as watch:
            rows = await self._core.store.insist(lambda tx: deliveries.with_keys(tx, [noticed.key]))
            if rows[0].unread:
                await self._any_change(watch, session, trio.current_time() + _STARTING_SECONDS)

    async def _stand_by(self, watch: Watch, session: Session | None, obstacle: Obstacle) -> None:
        """Say why the owed notices wait, then wait for anything that may change that."""
        reason, until = obstacle
        cursor = self._explained[1] if self._explained[0] == reason else 0

        def explain(tx: Transaction) -> list[Delivery]:
            if not self._read_state(tx).can_be_woken:  # No later step would take this reason back.
                return []
            rows = deliveries.notice_owed(tx, self._mailbox, _EXPLAINED_AT_ONCE, after=cursor)
            transitions.explain(self._core.local, tx, (row for row in rows if row.reason != reason), reason)
            return rows

        while rows := await self._core.store.insist(explain):
            cursor = rows[-1].message
        self._explained = (reason, cursor)
        await self._any_change(watch, session, until)

    async def _any_change(self, watch: Watch, session: Session | None, until: float) -> None:
        async def session_changes(session: Session) -> None:
            await self._tracker.harnesses.changed(session)
            watch.wake(("notice", self._mailbox))

        with trio.move_on_at(until):
            async with trio.open_nursery() as nursery:
                if session is not None:
                    nursery.start_soon(session_changes, session)
                if ("attachment", self._mailbox) in await watch.wait():
                    self._forget_obstacles()
                nursery.cancel_scope.cancel()

    def _forget_obstacles(self) -> None:
        self._blocked_since, self._explained = None, (None, 0)

    def _retry_at(self) -> float:
        now = trio.current_time()
        if self._blocked_since is None:
            self._blocked_since = now
        return now + retry_delay(now - self._blocked_since)


def _unreachable(cause: str | None) -> Reason:
    return Reason(code="unreachable", text=f"the session cannot be woken: {cause}"[:1000])
