"""Renews the leases of this host's takers while they are at work, and tells a taker whose lease has ended."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator

import trio

from ax.protocol import limits
from ax.protocol.errors import AxError
from ax_platform import processes
from axd.base import background
from axd.delivery import failure_reports
from axd.delivery.core import Core
from axd.delivery.reach import Unanswered
from axd.queues import queries
from axd.queues.alarm import Alarm
from axd.queues.taking import waking
from axd.queues.taking.asking import Asker
from axd.sessions.attaching import SessionTracker
from axd.store.hosts import mailboxes, peers
from axd.store.mail import deliveries
from axd.store.queues import leases
from axd.store.queues.leases import Lease
from axd.store.writer import Transaction
from axd.waking.notifier import Notifier
from axd.waking.unconfirmed import Unconfirmed

_LONGEST_PAUSE_SECONDS = 10  # A taker hears of a withdrawal within this time, however long its lease.
_KEPT_MS = limits.LIFETIME_SECONDS * 1000
_AT_ONCE = 200
_CALLED_OFF = ("cancelled", "expired")
_SUBSHELL_SECONDS = 5
_ENDINGS: dict[queries.Ending, tuple[str, str]] = {
    "lost": (
        "Lease lost",
        "Your lease on this task has ended, and another agent may have it. Stop work on it.",
    ),
    "withdrawn": ("Task withdrawn", "Its sender has withdrawn this task. Stop work on it."),
}


class Renewer:
    def __init__(self, core: Core, tracker: SessionTracker, notifier: Notifier, asker: Asker) -> None:
        self._core = core
        self._tracker = tracker
        self._notifier = notifier
        self._asker = asker
        self._alarm = Alarm()
        self._asking: set[str] = set()
        self._to_return = defaultdict[str, dict[str, None]](dict)
        """For each host, no agent has seen the tasks of these tokens. A restart lets them run out."""
        self._unstored_starts: dict[str, float | None] = {}
        """This has `Lease.started` for each token of a new lease, until the store has it."""

    def begin(self, lease: Lease, unconfirmed: Unconfirmed) -> None:
        """Renew a lease that is stored without `started`, and store that once the client has confirmed.

        If the daemon dies first, the lease runs out. Its process may go on without ever having had the task.
        """

        def tie_to_process(tx: Transaction) -> None:
            if (now := leases.current(tx, lease)) and now.started is None:
                leases.save(tx, now._replace(started=lease.started))

        self._alarm.ring_within(_pause(lease))
        if not lease.pid:
            return
        self._unstored_starts[lease.token] = lease.started
        unconfirmed.if_shown.append(tie_to_process)
        if lease.client is None and (shells := list(_shells_around(lease.pid))):
            follow = functools.partial(self._follow_subshells, lease, shells)
            self._core.tasks.start_soon(background.until_done, "finding a taker's shell", follow)

    def give_back(self, host: str, token: str) -> None:
        self._to_return[host][token] = None
        self._alarm.ring_within(0)

    def to_return(self, host: str, but: str | None = None) -> queries.Tokens:
        """Return some tokens to give back. `but` is being used for a take again, and so is kept."""
        self._to_return[host].pop(but or "", None)
        return tuple(itertools.islice(self._to_return[host], queries.TOKENS_AT_ONCE))

    def note_returned(self, host: str, tokens: queries.Tokens) -> None:
        for token in tokens:
            self._to_return[host].pop(token, None)
        if tokens:
            self._core.commit_later(lambda tx: leases.end_with_tokens(tx, tokens))

    async def run(self) -> None:
        while True:
            running = await self._running()
            by_host: dict[str, list[Lease]] = {host: [] for host, some in self._to_return.items() if some}
            for lease in await self._end_the_settled(running):
                by_host.setdefault(lease.host, []).append(lease)
            for host, some in by_host.items():
                self._alarm.ring_within(min(map(_pause, some), default=_LONGEST_PAUSE_SECONDS))
                if host not in self._asking:  # A host that is slow to answer must not hold up the others.
                    self._asking.add(host)
                    work = functools.partial(self._renew_at, host, some)
                    self._core.tasks.start_soon(background.until_done, "renewing leases", work)
            while await self._core.store.insist(
                lambda tx: leases.forget_ended(tx, tx.now - _KEPT_MS, _AT_ONCE)
            ):
                pass
            await self._alarm.wait()

    async def _running(self) -> list[Lease]:
        """Return the leases that have not ended, and forget each start time that no longer needs keeping."""
        kept = set(self._unstored_starts)  # A lease that begins during the read may be missing from it.
        running = await self._core.read(leases.running)
        for token in kept - {one.token for one in running if one.started is None}:
            del self._unstored_starts[token]
        return running

    async def _end_the_settled(self, running: list[Lease]) -> list[Lease]:
        """End the leases whose results have had their answer, and return the others."""

        def job(some: list[Lease], tx: Transaction) -> list[Lease]:
            now = list(filter(None, (leases.current(tx, one) for one in some)))
            rows = deliveries.of_ids(tx, self._core.local.id, (one.result for one in now if one.result))
            states, going_on = {row.id: row.state for row in rows.values()}, []
            for lease in now:
                if (state := states.get(lease.result or "")) in _CALLED_OFF:  # The taker owes a result again.
                    leases.save(tx, lease := lease._replace(result=None))
                if state in ("waiting", "cancel_pending", *_CALLED_OFF):
                    going_on.append(lease)
                else:
                    leases.save(tx, lease._replace(ended=True))
            return going_on

        left, answered = [one for one in running if not one.result], [one for one in running if one.result]
        for start in range(0, len(answered), _AT_ONCE):
            left += await self._core.store.insist(functools.partial(job, answered[start : start + _AT_ONCE]))
        return left

    async def _renew_at(self, host: str, held: list[Lease]) -> None:
        try:
            for start in range(0, len(held) or 1, _AT_ONCE):
                some = held[start : start + _AT_ONCE]
                ended = await self._ask(host, some)
                await self._core.store.insist(functools.partial(self._end, some, ended))
        except (Unanswered, AxError):
            pass  # The queue's host may be down, and then gives a whole lease when it is back.
        finally:
            self._asking.discard(host)

    async def _ask(self, host: str, held: list[Lease]) -> dict[str, queries.Ending]:
        peer = await self._core.store.insist(lambda tx: peers.get(tx, host))
        if host != self._core.local.id and (peer is None or peer.removed):
            self._to_return[host].clear()
            return {one.token: "lost" for one in held}
        returned = self.to_return(host)
        kept = [one for one in held if one.token not in returned]
        renewed = tuple([one.token for one in kept if await self._is_at_work(one)])
        checked = tuple(one.token for one in kept if one.token not in renewed)
        asked = queries.Renew(renewed=renewed, checked=checked, returned=returned)
        ended = await self._asker.ask(host, asked, list[tuple[str, queries.Ending]])
        self.note_returned(host, returned)
        return dict(ended)

    async def _is_at_work(self, lease: Lease) -> bool:
        """Say whether to renew the lease. An idle session is reminded once, and gets one more lease."""
        if lease.result:  # The result may be slow to arrive, as one with large files is.
            return True
        if self._core.local.now() - lease.taken_at > 1000 * limits.LONGEST_RENEWAL_SECONDS:
            return False
        if lease.pid is not None:
            mailbox = await self._core.store.insist(lambda tx: mailboxes.get(tx, lease.mailbox))
            started = self._unstored_starts.get(lease.token) if lease.started is None else lease.started
            is_running = started is not None and processes.started(lease.pid) == started
            return is_running and mailbox is not None and not mailbox.removed
        attachment = await self._core.store.insist(lambda tx: mailboxes.attachment(tx, lease.mailbox))
        if (session := await self._tracker.live(attachment)) is None:
            return False
        if session.in_turn or session.status == "unknown" or self._core.waiters.awaits(lease.mailbox):
            return True
        if lease.reminded or not await self._core.store.insist(lambda tx: _note_reminder(tx, lease)):
            return False
        self._core.tasks.start_soon(waking.remind, self._core, self._notifier, lease)
        return True

    def _end(self, held: Iterable[Lease], ended: dict[str, queries.Ending], tx: Transaction) -> None:
        alike: dict[tuple[str, str, str, str], list[str]] = {}
        for lease in filter(None, (leases.current(tx, one) for one in held if one.token in ended)):
            # The fate of a result says what became of its lease.
            if not (lease.result or lease.ended):
                leases.save(tx, lease._replace(ended=True))
                alike.setdefault((lease.mailbox, *_ENDINGS[ended[lease.token]], ""), []).append(lease.id)
        failure_reports.file(self._core, tx, alike)

    async def _follow_subshells(self, lease: Lease, shells: list[processes.Process]) -> None:
        """A subshell that ends at once was `$(ax queue take | jq)`, so the shell around it is the taker."""

        def job(shell: processes.Process, tx: Transaction) -> None:
            if now := leases.current(tx, lease):
                leases.save(tx, now._replace(pid=shell.pid, started=shell.started))

        pid, started = lease.pid or 0, lease.started or 0
        for shell in shells:
            with trio.move_on_after(_SUBSHELL_SECONDS) as patience:
                await processes.wait_for_exit(pid, started)
            if patience.cancelled_caught:
                return
            await self._core.store.insist(functools.partial(job, shell))
            pid, started = shell.pid, shell.started


def _shells_around(pid: int) -> Iterator[processes.Process]:
    """Yield the shells of which this process is a subshell, from the innermost outwards."""
    while shell := processes.forked_from_shell(pid):
        yield shell
        pid = shell.pid


def _pause(lease: Lease) -> float:
    return min(lease.lease_ms / 4000, _LONGEST_PAUSE_SECONDS)


def _note_reminder(tx: Transaction, lease: Lease) -> bool:
    now = leases.current(tx, lease)
    if now is None or now.reminded or now.result or now.ended:
        return False
    leases.save(tx, now._replace(reminded=True))
    return True
