"""Offers one peer everything that it is owed, for as long as a link lasts.

The store says what is owed; only the cursors live here. A pass offers each record once, in order. Whatever
the peer defers waits for the next pass, which starts again from the oldest.
"""

import logging
import math
from collections import deque
from collections.abc import Awaitable, Callable
from typing import NamedTuple

import trio

from axd.delivery import transitions
from axd.delivery.core import Core
from axd.peers.exchange import bookmarks, owed
from axd.peers.exchange.frames import WINDOW, CaughtUp, Frame, Records, Taken
from axd.peers.exchange.owed import Batch, Mail
from axd.peers.exchange.uploads import Uploads
from axd.store import facts
from axd.store.mail import outbox
from axd.store.mail.outgoing import Waiting
from axd.store.writer import Transaction
from crypto.codec import ProtocolError
from crypto.records import Bookmark, Reason, Target
from transport.backoff import Backoff

log = logging.getLogger(__name__)

# The sending host knows a pair only as the sending mailbox and the target that it addressed.
_Pair = tuple[str | None, Target]


class _Offer(NamedTuple):
    message: int
    pair: _Pair | None  # This is None when the message has several recipients on that host.


class _InFlight(NamedTuple):
    """This frame awaits its answer. Mail and files are `bulk`, and have a window of their own."""

    bulk: bool
    offers: tuple[_Offer, ...] = ()


class Outbox:
    def __init__(self, core: Core, host: str, send: Callable[[Frame], Awaitable[None]]) -> None:
        self._core = core
        self._host = host
        self._send = send
        self._backoff = Backoff(core.local.rng)
        self.uploads = Uploads(core, host)
        self._in_flight: deque[_InFlight] = deque()
        self._caught_up = False
        self._uploaded = False
        self.stalled_by: dict[_Pair, Reason] = {}
        """This tells a message's status why a pair's later mail, which is not even offered, has to wait."""
        # These three keep what the peer's answers have said, until the next step commits it.
        self._confirmed: list[bytes] = []
        self._bookmark: Bookmark | None = None
        self._reasons: dict[int, Reason] = {}
        self._next_pass = math.inf
        self._begin_pass()

    @property
    def next_pass_in(self) -> float | None:
        return None if self._next_pass == math.inf else max(0, self._next_pass - trio.current_time())

    def answered(self, taken: Taken, confirmed: tuple[bytes, ...]) -> None:
        """Take the peer's answer to the oldest frame in flight."""
        if not self._in_flight:
            raise ProtocolError("an answer to nothing")
        offers = self._in_flight.popleft().offers
        self._confirmed += confirmed
        self._bookmark = taken.bookmark or self._bookmark
        for deferral in taken.deferred:
            if deferral.index < len(offers):
                message, pair = offers[deferral.index]
                self._reasons[message] = deferral.reason
                self.uploads.want(message, deferral.wants)
                if deferral.stalls and pair:
                    self._stalled.add(pair)
                    self.stalled_by[pair] = deferral.reason
        if taken.deferred and self._next_pass == math.inf:
            log.info("%s deferred a record: %s", self._host, taken.deferred[0].reason.code)
            self._next_pass = trio.current_time() + self._backoff.next()
        self._core.signals.fire([("outbox", self._host)])

    async def run(self) -> None:
        with self._core.signals.watch(("outbox", self._host), ("rewind", self._host)) as watch:
            while True:
                fired = set()  # It stays empty if the next pass falls due before any signal.
                if await self._step():
                    fired = watch.take()
                else:
                    with trio.move_on_at(math.inf if self._in_flight else self._next_pass):
                        fired = await watch.wait()
                if ("rewind", self._host) in fired:
                    self._next_pass = -math.inf

    def _begin_pass(self) -> None:
        self._control_cursor = 0
        self._mail_cursor = 0
        self._stalled: set[_Pair] = set()
        self._fresh = True
        self._next_pass = math.inf

    async def _step(self) -> bool:
        """Do what can be done now, and return True if there may be more."""
        # A pass ends only when all of it is answered, so that no deferral is taken for the next one's.
        if trio.current_time() >= self._next_pass and not self._in_flight:
            self._begin_pass()
        control_room, bulk_room = self._has_room(bulk=False), self._has_room(bulk=True)
        confirmed, self._confirmed = self._confirmed, []
        bookmark, self._bookmark = self._bookmark, None
        reasons, self._reasons = self._reasons, {}

        def job(tx: Transaction) -> tuple[Batch, Batch, bool]:
            if confirmed:
                outbox.confirm(tx, self._host, confirmed)
                bookmarks.hear(self._core.local, tx, self._host, bookmark)
            transitions.explain_waiting(tx, self._host, reasons)
            control, mail = Batch(self._control_cursor, {}, []), Batch(self._mail_cursor, {}, [])
            if control_room:
                control = owed.control(self._core, tx, self._host, control.cursor)
            if bulk_room:
                mail = owed.mail(self._core, tx, self._host, mail.cursor, self._unstalled)
            # A restored peer is owed receipts that a sweep may have yet to issue.
            return control, mail, not self._caught_up and facts.REOFFERING.of(self._host).get(tx) is None

        control, mail, may_catch_up = await self._core.store.insist(job)
        more = control.more or mail.more
        self._control_cursor, self._mail_cursor = control.cursor, mail.cursor
        await self._offer(control, bulk=False)
        await self._offer(mail, bulk=True)
        if control_room and not control.more and may_catch_up:
            self._caught_up = True
            await self._send(CaughtUp())
        if not mail.more and self._has_room(bulk=True) and self.uploads:
            await self._upload()
            return True
        if not more and not self._in_flight and self._next_pass == math.inf:
            self._backoff.reset()
            self.stalled_by.clear()
        return more

    def _has_room(self, *, bulk: bool) -> bool:
        in_flight = sum(frame.bulk == bulk for frame in self._in_flight)
        return in_flight < WINDOW and trio.current_time() < self._next_pass

    async def _offer(self, batch: Batch, *, bulk: bool) -> None:
        if batch.records:
            fresh, self._fresh = self._fresh, False
            offers = tuple(_Offer(rows[0].message, _pair(rows)) for rows in batch.mail)
            self._in_flight.append(_InFlight(bulk, offers))
            await self._send(
                Records(records=tuple(batch.records.values()), fresh=fresh, bookmark=batch.bookmark)
            )

    async def _upload(self) -> None:
        chunk, completes = await self.uploads.next_chunk()
        if chunk is not None:
            self._in_flight.append(_InFlight(bulk=True))
            await self._send(chunk)
        self._uploaded |= completes
        # One new pass serves all the files, since each pass offers everything again.
        if self._uploaded and not self.uploads:
            self._uploaded, self._next_pass = False, -math.inf

    def _unstalled(self, mail: Mail) -> Mail:
        return [rows for rows in mail if _pair(rows) not in self._stalled]


def _pair(rows: list[Waiting]) -> _Pair | None:
    return (rows[0].sender, rows[0].target) if len(rows) == 1 else None
