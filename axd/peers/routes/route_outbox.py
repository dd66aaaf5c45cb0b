"""Hands one route what one peer is owed, while there is no direct link.

A hand-over settles nothing: a record stays owed until the peer's own receipt or confirmation. What the route
no longer stores and is still owed was lost, altered or deferred, and is handed over again. What it still
stores is not, so a peer's long absence costs no traffic.
"""

import contextlib
import logging
from collections.abc import Awaitable, Callable
from itertools import takewhile

import trio

from axd.base import background
from axd.base.task_signals import Watch
from axd.delivery.core import Core
from axd.peers.exchange import owed, uploads
from axd.peers.exchange.owed import Batch, Mail
from axd.peers.routes.interface import LONGEST_LIFETIME, Route, Unavailable
from axd.peers.routes.parcel_contents import Contents, Piece
from axd.store.mail import handovers, messages
from axd.store.mail.deliveries import Delivery
from axd.store.mail.handovers import Handover, Lane
from axd.store.writer import Transaction
from transport.backoff import Backoff

log = logging.getLogger(__name__)

# On a busy route, a receipt may take this long to arrive after its parcel was collected.
_RECEIPT_SECONDS = 3
# A parcel has one lifetime, so it takes only mail that expires at about the same time.
_SAME_DEADLINE_MS = 60_000

Send = Callable[[Contents, float, int | None], Awaitable[None]]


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
        # This counts the bytes sent of each file in the current batch, so that a refusal does not restart it.
        self._uploaded: dict[bytes, int] = {}
        self._handed = trio.Event()

    async def run(self, catch_up: Callable[[], Awaitable[None]]) -> None:
        """Run until `scope` is cancelled. `catch_up` returns once the receipts at the route are taken."""
        core, host = self._core, self._host
        with self.scope, core.signals.watch(("outbox", host), ("rewind", host)) as watch:
            self._serial = await core.store.insist(lambda tx: self._last_serial(tx) or 0)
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

    async def _hand_over(self) -> bool:
        """Hand over one batch of control records and one of mail. Return True if there may be more to do."""
        direct = self._host in self._core.reach.links
        if direct and not self._unrecorded:
            return False
        batches = await self._core.store.insist(lambda tx: self._record_and_choose(tx, direct=direct))
        if self._unrecorded:
            self._unrecorded = []
            self._handed.set()
        if batches is None:
            return False
        control, mail = batches
        if control.records:
            await self._put(control, LONGEST_LIFETIME)
        self._control_cursor = control.cursor
        if mail.records:
            await self._upload(mail)
            await self._put(mail, (max(map(_deadline, mail.mail)) - self._core.local.now()) / 1000)
        self._mail_cursor, self._uploaded = mail.cursor, {}
        self._note_trouble(None)
        self._refusals.reset()
        return control.more or mail.more or bool(self._unrecorded)

    def _record_and_choose(self, tx: Transaction, *, direct: bool) -> tuple[Batch, Batch] | None:
        """Record the last hand-overs. Return the next control records and mail, unless a link is up."""
        for handover, handed in self._unrecorded:
            handovers.add(tx, self._lane, handover)
            for rows in handed:
                tx.announce(("message", rows[0].id))
            if handed:
                tx.log(f"handed to {self._route.key}", (rows[0].id for rows in handed))
        if direct:
            return None

        def choose(due: Mail) -> Mail:
            stored = handovers.stored(tx, self._lane, [rows[0].message for rows in due], control=False)
            due = [rows for rows in due if rows[0].message not in stored]
            first = _deadline(due[0]) if due else 0
            return list(takewhile(lambda rows: abs(_deadline(rows) - first) < _SAME_DEADLINE_MS, due))

        control = owed.control(tx, self._host, self._control_cursor)
        stored = handovers.stored(tx, self._lane, list(control.records), control=True)
        unstored = {seq: record for seq, record in control.records.items() if seq not in stored}
        mail = owed.mail(self._core, tx, self._host, self._mail_cursor, choose)
        return control._replace(records=unstored), mail

    async def _put(self, batch: Batch, lifetime: float) -> None:
        ids = tuple(rows[0].id for rows in batch.mail)
        await self._send(Contents(records=tuple(batch.records.values()), ids=ids), lifetime, self._serial + 1)
        self._serial += 1
        self._unrecorded.append((Handover(self._serial, not batch.mail, list(batch.records)), batch.mail))

    async def _upload(self, batch: Batch) -> None:
        core = self._core
        for (seq, signed), rows in zip(batch.records.items(), batch.mail, strict=True):
            message = messages.readable(signed)  # If it cannot be read, the peer's deferral sets it aside.
            for file in message.files if message else ():
                while (offset := self._uploaded.get(file.sha256, 0)) < file.size:
                    data = await uploads.read_chunk(core, self._host, seq, file, offset, check=not offset)
                    if not data:
                        break
                    lifetime = (_deadline(rows) - core.local.now()) / 1000
                    await self._send(Contents(piece=Piece(file, offset, data)), lifetime, None)
                    self._uploaded[file.sha256] = offset + len(data)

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


def _deadline(rows: list[Delivery]) -> int:
    return rows[0].expires_at or 0
