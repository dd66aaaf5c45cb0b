"""Hands one route what one peer is owed, while there is no direct link.

A hand-over settles nothing: a record stays owed until the peer's own receipt or confirmation. What the route
no longer stores and is still owed was lost, altered or deferred, and is handed over again. What it still
stores is not, so a peer's long absence costs no traffic.
"""

import contextlib
import logging
import math
from collections.abc import Awaitable, Callable
from itertools import takewhile
from typing import NamedTuple

import trio

from axd.base import background
from axd.base.task_signals import Watch
from axd.delivery.core import Core
from axd.peers.exchange import owed, uploads
from axd.peers.exchange.owed import Batch, Mail
from axd.peers.routes.bulk_queue import BulkQueue, Upload
from axd.peers.routes.interface import LONGEST_LIFETIME, Priority, Route, Unavailable
from axd.peers.routes.parcel_contents import Contents, Piece
from axd.store.hosts import peers
from axd.store.mail import handovers, outgoing
from axd.store.mail.handovers import Handover, Lane
from axd.store.mail.outgoing import Waiting
from axd.store.writer import Transaction
from transport.backoff import Backoff

log = logging.getLogger(__name__)

# On a busy route, a receipt may take this long to arrive after its parcel was collected.
_RECEIPT_SECONDS = 3
# A parcel has one lifetime, so it takes only mail that expires at about the same time.
_SAME_DEADLINE_MS = 60_000

Send = Callable[[Contents, float, int | None, Priority], Awaitable[None]]


class _Due(NamedTuple):
    control: Batch
    mail: Batch
    bulk: Batch | Upload | None
    oldest: int  # Mail before this message has arrived or was given up, so nothing has to follow it.


class RouteOutbox:
    def __init__(self, core: Core, route: Route, host: str, send: Send) -> None:
        self.trouble: str | None = None
        """This says why the route took nothing at the last try."""
        self.tried = False
        self.scope = trio.CancelScope()
        self._core = core
        self._route = route
        self._host = host
        self._lane = Lane(route.key, host)
        self._send = send
        self._refusals = Backoff(core.local.rng)
        self._reviews = Backoff(core.local.rng)
        self._control_cursor = self._mail_cursor = self._serial = 0
        self._unrecorded: list[tuple[Handover, Mail]] = []
        self._inherited = 0  # This is the serial number of the last parcel from before this outbox began.
        self._in_pass = False  # Mail has been handed over since the cursors were last put back.
        self.bulk = BulkQueue()
        self._handed = trio.Event()

    async def run(self, catch_up: Callable[[], Awaitable[None]]) -> None:
        """Run until `scope` is cancelled. `catch_up` collects what the route has for this host."""
        core, host = self._core, self._host
        with self.scope, core.signals.watch(("outbox", host), ("rewind", host)) as watch:
            self._serial = self._inherited = await core.store.insist(lambda tx: self._last_serial(tx) or 0)
            async with trio.open_nursery() as nursery:
                nursery.start_soon(background.forever, "a route's review", lambda: self._review(catch_up))
                await background.forever("a hand-over", lambda: self._step(watch))

    async def _step(self, watch: Watch) -> None:
        try:
            more = await self._hand_over()
        except Unavailable as error:
            self._note_trouble(str(error))
            await trio.sleep(self._refusals.next())
            more = True
        if ("rewind", self._host) in (watch.take() if more else await watch.wait()):
            self._control_cursor = self._mail_cursor = 0
            self._in_pass = False
            self.bulk.restart(self._serial)

    async def _hand_over(self) -> bool:
        """Hand over at most one parcel of each priority. Return True if there may be more to do."""
        direct = self._host in self._core.reach.links
        if direct and not self._unrecorded:
            return False
        due = await self._core.store.insist(lambda tx: self._record_and_choose(tx, direct=direct))
        if self._unrecorded:
            self._unrecorded = []
            self._handed.set()
        if due is None:
            return False
        self.bulk.release_before(message=due.oldest)
        await self._put(due.control, Priority.CONTROL)
        self._control_cursor = due.control.cursor
        if isinstance(due.bulk, Batch):
            # This has no file to wait for, and goes first so that the queue can end before new mail joins it.
            await self._put(due.bulk, Priority.BULK)
            self.bulk.note_handed(due.bulk, self._serial)
        await self._put(self.bulk.without_bulk(due.mail), Priority.MAIL)
        self._mail_cursor = due.mail.cursor
        if isinstance(due.bulk, Upload):
            await self._upload(due.bulk)
        if self.bulk.cursor is None or due.bulk:
            self._note_trouble(None)
            self._refusals.reset()
        return due.control.more or due.mail.more or self.bulk.cursor is not None or bool(self._unrecorded)

    def _record_and_choose(self, tx: Transaction, *, direct: bool) -> _Due | None:
        """Record the last hand-overs, and return what goes next, unless a link is up."""
        core, host = self._core, self._host
        for handover, handed in self._unrecorded:
            handovers.add(tx, self._lane, handover)
            for rows in handed:
                tx.announce(("message", rows[0].id))
            if handed:
                tx.log(f"handed to {self._route.key}", (rows[0].id for rows in handed))
        if direct:
            return None
        control = owed.control(core, tx, host, self._control_cursor)
        stored = handovers.stored(tx, self._lane, list(control.records), control=True)
        unstored = {seq: record for seq, record in control.records.items() if seq not in stored}
        mail = owed.mail(core, tx, host, self._mail_cursor, lambda due: self._for_one_parcel(tx, due))
        oldest = next((row.message for row in outgoing.waiting(tx, host, 0, 1)), 0)
        return _Due(control._replace(records=unstored), mail, self._next_bulk(tx), oldest)

    def _next_bulk(self, tx: Transaction) -> Batch | Upload | None:
        """Read the bulk mail anew for each piece, so that a cancellation ends an upload at once."""
        if self.bulk.cursor is None:
            return None

        def choose(due: Mail) -> Mail:
            return self._for_one_parcel(tx, [rows for rows in due if rows[0].message <= self._mail_cursor])

        batch = owed.mail(self._core, tx, self._host, self.bulk.cursor, choose)
        batch = batch._replace(more=batch.more and batch.cursor < self._mail_cursor)
        return self.bulk.next_step(batch, peers.get(tx, self._host))

    def _for_one_parcel(self, tx: Transaction, due: Mail) -> Mail:
        stored = handovers.stored(tx, self._lane, [rows[0].message for rows in due], control=False)
        for rows in due:
            # An earlier daemon may have handed this over as bulk.
            if stored.get(rows[0].message, math.inf) <= self._inherited:
                self.bulk.hold_back(rows, self._inherited)
        due = [rows for rows in due if rows[0].message not in stored]
        first = _deadline(due[0]) if due else 0
        return list(takewhile(lambda rows: abs(_deadline(rows) - first) < _SAME_DEADLINE_MS, due))

    async def _put(self, batch: Batch, priority: Priority) -> None:
        if not batch.records:
            return
        ids = tuple(rows[0].id for rows in batch.mail)
        contents = Contents(
            records=tuple(batch.records.values()),
            ids=ids,
            continues=self._in_pass and bool(ids),
            will_collect=not ids,  # `_review` does so before it takes any parcel for lost.
            bookmark=batch.bookmark,
        )
        lifetime = self._until(max(map(_deadline, batch.mail))) if batch.mail else LONGEST_LIFETIME
        await self._send(contents, lifetime, self._serial + 1, priority)
        self._serial += 1
        self._in_pass |= bool(ids)
        self._unrecorded.append((Handover(self._serial, not batch.mail, list(batch.records)), batch.mail))

    async def _upload(self, upload: Upload) -> None:
        row, file, offset = upload
        data = await uploads.read_chunk(self._core, self._host, row.message, file, offset, check=not offset)
        if data:
            lifetime = self._until(row.expires_at)
            await self._send(Contents(piece=Piece(file, offset, data)), lifetime, None, Priority.BULK)
        # If the file cannot be read, its message goes all the same, and so the file is tried at each review.
        self.bulk.note_sent(file, offset + len(data) if data else file.size)

    def _until(self, deadline: int) -> float:
        return (deadline - self._core.local.now()) / 1000

    async def _review(self, catch_up: Callable[[], Awaitable[None]]) -> None:
        """Forget the parcels that the route has let go of, so that what is still owed goes again."""
        self._handed = trio.Event()
        last = await self._core.store.insist(self._last_serial)
        if last is None:
            await self._handed.wait()
            self._reviews.reset()
        else:
            with contextlib.suppress(Unavailable):
                oldest = await self._route.oldest(self._host)
                await trio.sleep(_RECEIPT_SECONDS)
                await catch_up()
                await self._forget_before(last + 1 if oldest is None else min(oldest, last + 1))
        await trio.sleep(self._reviews.next())

    async def _forget_before(self, horizon: int) -> None:
        def job(tx: Transaction) -> bool | None:
            if lost := handovers.drop_before(tx, self._lane, horizon):
                tx.announce(("rewind", self._host))
            return lost

        self.bulk.release_before(serial=horizon)
        losses = []
        while (lost := await self._core.store.insist(job)) is not None:
            losses.append(lost)
        # The route is in use and has lost nothing, so it is worth reviewing again soon.
        if losses and not any(losses):
            self._reviews.reset()

    def _last_serial(self, tx: Transaction) -> int | None:
        return handovers.last_serial(tx, self._lane)

    def _note_trouble(self, trouble: str | None) -> None:
        if trouble != self.trouble or not self.tried:
            self.trouble, self.tried = trouble, True
            self._core.signals.fire([("peers", "")])
            if trouble:
                log.info("%s takes nothing for %s", self._route.key, self._host)


async def sweep(core: Core) -> None:
    """Delete the hand-overs that were forgotten, including those that the last daemon left."""
    with core.signals.watch(("forgotten", "")) as watch:
        while True:
            if not await core.store.insist(handovers.drop_forgotten):
                await watch.wait()


def _deadline(rows: list[Waiting]) -> int:
    return rows[0].expires_at
