"""Grants, renews and ends the leases of this host's queues.

When each was last renewed is kept only in memory. So a renewal costs no commit, and a daemon that has just
started gives every taker a whole lease.
"""

import functools
import math

import trio
from msgspec.structs import replace

from ax.protocol import limits
from ax.protocol.errors import AxError
from axd.delivery.core import Core
from axd.delivery.naming import Names
from axd.delivery.settling import tasks
from axd.mail.views import open_record
from axd.queues import queries
from axd.queues.alarm import Alarm
from axd.queues.serving import access
from axd.queues.serving.offering import Offers
from axd.store.hosts.mailboxes import Mailbox
from axd.store.hosts.peers import Peer
from axd.store.mail import deliveries, messages
from axd.store.mail.deliveries import Delivery
from axd.store.queues import grants, queues
from axd.store.queues.grants import Grant
from axd.store.writer import Transaction
from crypto.records import File, LeasedTask, Target

_PIECE_BYTES = 256 * limits.KIB
_PASSED_OVER_AT_ONCE = 50
_LONGEST_PAUSE_SECONDS = 5


class Grants:
    def __init__(self, core: Core, offers: Offers) -> None:
        self._core = core
        self._offers = offers
        self._renewed_at: dict[str, float] = {}
        self._alarm = Alarm()

    async def take(self, peer: Peer | None, asked: queries.Take) -> LeasedTask | None:
        core, host = self._core, peer.id if peer else self._core.local.id

        def job(tx: Transaction) -> LeasedTask | None:
            mailbox, queue = access.to_take_from(core.local, tx, asked.queue, peer, asked.taker)
            self._take_back(tx, host, asked.returned)
            if earlier := grants.get(tx, asked.token):
                if (earlier.host, earlier.taker, earlier.queue) != (host, asked.taker.mailbox, mailbox.id):
                    raise AxError("unknown_queue", "Another take has that token.")
                if repeated := tasks.leased(tx, asked.token, host):
                    return _leased(core, tx, mailbox, *repeated)
                if earlier.result is not None:
                    return None
            self._offers.withdraw(mailbox.id, host, asked.taker.mailbox)
            if (row := _oldest_fit_task(core, tx, mailbox)) is None:
                self._offers.stir_later(mailbox, host)
                return None
            grant = Grant(asked.token, mailbox.id, *row.key, host, asked.taker.mailbox, queue.lease_ms)
            taker = Names(core.local, tx).as_party(host, asked.taker.name)
            return _leased(core, tx, mailbox, grant, tasks.grant(core, tx, row, grant, taker))

        if task := await core.store.run(job):
            self._renewed_at[asked.token] = trio.current_time()
            self._alarm.ring_within(_pause(task.lease_ms))
        return task

    async def renew(self, peer: Peer | None, asked: queries.Renew) -> list[tuple[str, queries.Ending]]:
        host = peer.id if peer else self._core.local.id

        def job(tx: Transaction) -> list[tuple[str, queries.Ending]]:
            self._take_back(tx, host, asked.returned)
            endings = {token: _ending(tx, token, host) for token in (*asked.renewed, *asked.checked)}
            # This is done in the job, so that a lease cannot run out between the look and the renewal.
            self._renewed_at.update((one, trio.current_time()) for one in asked.renewed if not endings[one])
            return [(token, ending) for token, ending in endings.items() if ending]

        return await self._core.store.run(job)

    async def read_file(self, peer: Peer | None, asked: queries.ReadFile) -> bytes:
        core = self._core

        def job(tx: Transaction) -> tuple[str, File]:
            if (found := tasks.leased(tx, asked.token, peer.id if peer else core.local.id)) is None:
                raise AxError("lease_lost", "A task's files can be read only while its lease runs.")
            head = messages.by_seqs(tx, [found[1].message])[found[1].message]
            if asked.number >= len(files := open_record(tx, head).files):
                raise AxError("usage", f"The task has {len(files)} attachments.")
            return head.origin, files[asked.number]

        origin, file = await core.store.run(job)
        try:
            return await core.local.offload(lambda: core.blobs.read(origin, file, asked.offset, _PIECE_BYTES))
        except OSError as error:
            raise AxError("damaged_store", f"Its attachment cannot be read: {error.strerror}.") from error

    async def run(self) -> None:
        """End the leases that have run out or lost their right. This looks a few times in each."""
        last_look, pause = self._clocks(), math.inf
        while True:
            (running, barred), look = await self._core.read(self._running), self._clocks()
            if max(now - then for now, then in zip(look, last_look, strict=True)) > 2 * pause:
                self._renewed_at.clear()  # No taker could renew while this host slept.
            self._renewed_at = {one.token: self._renewed_at.get(one.token, look[0]) for one in running}
            last_look, pause = look, min((_pause(one.lease_ms) for one in running), default=math.inf)
            self._alarm.ring_within(pause)
            async with trio.open_nursery() as nursery:  # These then share one commit.
                for grant in (one for one in running if one in barred or self._has_run_out(one)):
                    nursery.start_soon(self._core.store.insist, functools.partial(self._end, grant))
            await self._alarm.wait()

    def _running(self, tx: Transaction) -> tuple[list[Grant], set[Grant]]:
        """Return the leases that have no result yet, and those of them whose host may no longer take."""
        running = grants.unanswered(tx)
        return running, {one for one in running if not access.may_keep(self._core.local, tx, one)}

    def _clocks(self) -> tuple[float, float]:
        """A suspended process misses time on the steady clock. A machine's sleep shows only on the wall's."""
        return trio.current_time(), self._core.local.now() / 1000

    def _has_run_out(self, grant: Grant) -> bool:
        now = trio.current_time()
        return now - self._renewed_at.get(grant.token, now) >= grant.lease_ms / 1000

    def _end(self, grant: Grant, tx: Transaction) -> None:
        may_keep = access.may_keep(self._core.local, tx, grant)
        if (may_keep and not self._has_run_out(grant)) or grants.get(tx, grant.token) != grant:
            return
        if found := tasks.leased(tx, grant.token, grant.host):
            tasks.reopen(self._core, tx, grant.token, found[1])
        else:  # Its task was withdrawn.
            grants.drop(tx, grant.token)

    def _take_back(self, tx: Transaction, host: str, tokens: queries.Tokens) -> None:
        for token in tokens:
            if found := tasks.leased(tx, token, host):
                tasks.reopen(self._core, tx, token, found[1], was_seen=False)


def _pause(lease_ms: int) -> float:
    return min(lease_ms / 4000, _LONGEST_PAUSE_SECONDS)


def _ending(tx: Transaction, token: str, host: str) -> queries.Ending | None:
    grant = grants.get(tx, token)
    if grant is None or grant.host != host:
        return "lost"
    [row] = deliveries.with_keys(tx, [(grant.message, grant.position)])
    return None if row.task == "taken" else "withdrawn" if row.task == "cancelled" else "lost"


def _oldest_fit_task(core: Core, tx: Transaction, queue: Mailbox) -> Delivery | None:
    """Return the oldest open task, after ending any before it that is damaged or may be a thief's."""
    names = Names(core.local, tx)
    for _ in range(_PASSED_OVER_AT_ONCE):
        if not (found := queues.tasks(tx, queue.id, ["open"], 0, 1)):
            return None
        [row] = found
        if names.is_revoked(row.origin):
            tasks.give_up(core, tx, row, "Its sender's host was revoked.")
        elif messages.readable(messages.records(tx, [row.message])[row.message]) is None:
            tasks.give_up(core, tx, row, "Its message is damaged at the queue's host.")
        else:
            return row
    tx.announce(("opened", queue.id))
    return None


def _leased(core: Core, tx: Transaction, queue: Mailbox, grant: Grant, row: Delivery) -> LeasedTask:
    head = messages.by_seqs(tx, [row.message])[row.message]
    message = open_record(tx, head)
    assert row.taken_by, "the task is taken"
    return LeasedTask(
        queue=Target(mailbox=queue.id, name=queue.name),
        # The taker has no business with the other recipients.
        message=replace(message, to=(message.to[row.position],), certificate=None),
        sender=access.sender_of(Names(core.local, tx), head),
        from_owner=head.source == "owner",
        taker=row.taken_by.name,
        tries=row.tries,
        is_last_try=row.tries >= queues.get(tx, queue.id).tries,
        lease_ms=grant.lease_ms,
    )
