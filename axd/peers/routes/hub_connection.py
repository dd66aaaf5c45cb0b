"""Uses a hub as a route, over one connection to its PostgreSQL database, until that connection is lost."""

import contextlib
import functools
import logging
import os
import socket
import threading
from collections.abc import Awaitable, Callable, Collection, Sequence
from typing import TYPE_CHECKING, TypeVar

import trio

from axd.delivery.core import Core
from axd.peers.routes.interface import (
    BULK_PAGE_BYTES,
    Parcel,
    Priority,
    StoredParcel,
    Unavailable,
    priority_of,
)
from axd.store.hosts.hubs import Hub

if TYPE_CHECKING:
    from axd.peers.routes.hub_database import Census, Database

T = TypeVar("T")

log = logging.getLogger(__name__)

# TCP finds a dead line. These limits find a frozen server, and leave time for a parcel on a slow line.
_STATEMENT_SECONDS = 15
_COLLECT_SECONDS = 300
_SLOWEST_BYTES_A_SECOND = 10_000
_PROBE_SECONDS = 5
# This is long enough for a peer to store mail and answer. A receipt that takes longer is announced as usual.
_HUSH_SECONDS = 0.04
_LONGEST_RECHECK_SECONDS = 1


class _Batch:
    """These parcels were put while the connection was busy, and are stored together when its turn comes."""

    def __init__(self) -> None:
        self.parcels: list[Parcel] = []
        self.bytes = 0
        self.ended = trio.Event()


class Connection:
    def __init__(
        self, core: Core, hub: Hub, db: "Database", failed: type[Exception], warnings: list[str]
    ) -> None:
        self.key = hub.route
        self.warnings = warnings
        self._core = core
        self._db = db
        self._failed = failed
        # The descriptor is duplicated, since libpq closes its own as soon as it meets an error.
        self._socket = socket.socket(fileno=os.dup(db.fileno))
        self._turn = trio.Lock()
        # A statement's thread takes this lock, and may outlast a call that is cancelled.
        self._in_use = threading.Lock()
        self._batch: _Batch | None = None
        self._sent_mail = trio.Event()
        self._loss: str | None = None
        self._listening = trio.CancelScope()
        self._statement = trio.CancelScope()

    async def listen(self) -> str:
        """Pass on what the server announces until the connection ends, and return why it ended."""
        try:
            with self._listening:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(self._hush_after_mail)
                    await self._hear()
        finally:
            cause = str(self._lose("it was closed"))
        return cause

    async def probe(self) -> None:
        """Test the connection, which after a sleep or on another network may be dead and look idle."""
        with trio.move_on_after(_PROBE_SECONDS) as waiting, contextlib.suppress(Unavailable):
            await self.is_present(self._core.local.id)
        # This also applies if the probe waited behind a collection, which has a far longer limit.
        if waiting.cancelled_caught:
            self._lose("it did not answer")

    def close(self) -> None:
        def finish() -> None:
            with self._in_use:
                self._db.close()

        self._lose("it was closed")
        if self._in_use.locked():
            with contextlib.suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)  # This frees the blocked thread.
        trio.lowlevel.notify_closing(self._socket)
        self._socket.close()
        threading.Thread(target=finish, daemon=True).start()

    async def serves(self, peers: Collection[str]) -> set[str]:
        return await self._call(lambda: self._db.members(peers))

    async def is_present(self, peer: str) -> bool:
        return await self._call(lambda: self._db.is_present(peer))

    async def put(self, parcel: Parcel) -> None:
        batch = self._batch
        # The limit keeps a receipt from waiting for the files of many peers.
        if batch is None or batch.bytes + len(parcel.sealed) > BULK_PAGE_BYTES:
            batch = self._batch = _Batch()
            self._in_turn(functools.partial(self._store, batch), batch.ended)
        batch.parcels.append(parcel)
        batch.bytes += len(parcel.sealed)
        await self._succeeded(batch.ended)
        if parcel.serial and priority_of(parcel.sealed) is not Priority.CONTROL:
            self._sent_mail.set()

    async def collect(self, senders: Collection[str], done: Collection[int]) -> Sequence[StoredParcel]:
        return await self._call(lambda: self._db.collect(senders, done), _COLLECT_SECONDS)

    async def oldest(self, recipient: str) -> int | None:
        return await self._call(lambda: self._db.oldest(recipient))

    async def census(self) -> "Census":
        return await self._call(self._db.census)

    async def leave(self) -> None:
        await self._call(self._db.leave)

    async def _hear(self) -> None:
        with contextlib.suppress(Unavailable):
            while True:
                async with self._turn:
                    self._pass_on_news()
                await trio.lowlevel.wait_readable(self._socket)

    async def _hush_after_mail(self) -> None:
        """Spare the server the notifications for the receipts, as `hub_hush` describes."""
        with contextlib.suppress(Unavailable):
            await self._end_hush()  # An earlier connection may have been cut off in one.
            while True:
                await self._sent_mail.wait()
                self._sent_mail = trio.Event()
                if await self._call(self._db.hush):
                    await trio.sleep(_HUSH_SECONDS)
                    await self._end_hush()

    async def _end_hush(self) -> None:
        """Have the parcels collected, and again for as long as one may still come unannounced."""
        delay = _HUSH_SECONDS
        while True:
            is_over = await self._call(self._db.end_hush)
            self._core.signals.fire([("parcels", self.key)])
            if is_over:
                return
            await trio.sleep(delay)
            delay = min(2 * delay, _LONGEST_RECHECK_SECONDS)

    async def _store(self, batch: _Batch) -> None:
        if self._batch is batch:
            self._batch = None
        seconds = _STATEMENT_SECONDS + batch.bytes / _SLOWEST_BYTES_A_SECOND
        await self._execute(lambda: self._db.put(*batch.parcels), seconds)

    async def _call(self, work: Callable[[], T], seconds: float = _STATEMENT_SECONDS) -> T:
        results: list[T] = []
        ended = trio.Event()
        self._in_turn(lambda: self._execute(lambda: results.append(work()), seconds), ended)
        await self._succeeded(ended)
        return results[0]

    def _in_turn(self, statement: Callable[[], Awaitable[None]], ended: trio.Event) -> None:
        """Run a statement in its own task, since cancelling it with its caller would end the connection."""

        async def run() -> None:
            async with self._turn:
                with contextlib.suppress(Unavailable):
                    await statement()
            ended.set()

        self._core.tasks.start_soon(run)

    async def _succeeded(self, ended: trio.Event) -> None:
        """Wait for a statement, and raise unless it succeeded. Any failure ends the connection."""
        await ended.wait()
        if self._loss:
            raise Unavailable(self._loss)

    async def _execute(self, work: Callable[[], None], seconds: float) -> None:
        def locked() -> None:
            with self._in_use:
                work()

        if self._loss:
            return
        with trio.move_on_after(seconds) as self._statement:
            try:
                await trio.to_thread.run_sync(locked, abandon_on_cancel=True)
            except self._failed as error:
                self._lose(str(error))
            except Exception:
                log.exception("a statement for %s failed", self.key)
                self._lose("a fault in ax")
            self._pass_on_news()
            return
        self._lose("it did not answer")

    def _pass_on_news(self) -> None:
        if self._loss:
            raise Unavailable(self._loss)
        try:
            parcels, hosts = self._db.news()
        except self._failed as error:
            raise self._lose(str(error)) from error
        if parcels:
            self._core.signals.fire([("parcels", self.key)])
        if self._core.local.id in hosts or not hosts.isdisjoint(self._core.reach.paired):
            self._core.signals.fire([("members", self.key)])

    def _lose(self, cause: str) -> Unavailable:
        """End the connection, and return the error for it. Only the first cause is kept."""
        self._loss = self._loss or cause
        self._listening.cancel()
        self._statement.cancel()
        return Unavailable(self._loss)
