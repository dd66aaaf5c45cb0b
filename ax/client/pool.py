"""Lends each call a connection of its own, so that threads and tasks can share a client."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterator
from typing import TypeVar

from ax.calls.connection import HANG_UP_SECONDS, STATUS_SECONDS, Connection
from ax.protocol.errors import AxError
from ax.protocol.ids import new_id
from ax.protocol.paths import Home
from ax.protocol.requests import Caller
from ax.protocol.requests.mail import Shown
from ax.protocol.requests.queues import EndClient

T = TypeVar("T")

MOST_IDLE = 16
"""The daemon has room for only so many clients, so a burst of calls leaves no more connections than this."""


class Pool:
    _idle: list[Connection]
    _busy: set[Connection]
    _leaving: dict[threading.Thread, Caller]
    """Each of these threads lasts until the daemon has let go of a cancelled call."""
    _taker: str | None

    def __init__(self, home: Home, caller: Caller, *, starts_daemon: bool = True) -> None:
        self.caller = caller
        self._home = home
        self._starts_daemon = starts_daemon
        self._empty()

    @contextlib.contextmanager
    def lent(self, *, fetches: bool = False) -> Iterator[Connection]:
        """Yield a connection. With `fetches`, a block that ends well confirms what it has fetched."""
        connection = self._borrow(self.caller)
        is_kept = False
        try:
            yield connection
            is_kept = self._take_back(connection, fetches)
        finally:
            if not is_kept:
                self._discard(connection)

    async def run(
        self, work: Callable[[Connection], T], *, fetches: bool = False, caller: Caller | None = None
    ) -> T:
        """Do blocking work on a thread, with a lent connection, under asyncio or trio.

        With `fetches`, what the work has fetched is confirmed if this returns, and is unread again if not.
        A cancelled call ends once the daemon has let go of it, or has had a moment to.
        """
        import anyio  # A program that never awaits starts faster without this.

        connection = self._borrow(caller or self.caller)
        in_use = threading.Lock()

        def job() -> T:
            with in_use:
                self._await_cancelled_calls(connection.caller)
                connection.check_not_aborted()
                return work(connection)

        try:
            result = await in_thread(job)
        except Exception:
            self._discard_in_background(connection)
            raise
        except BaseException as error:
            leaving = self._hang_up(connection, in_use)
            if isinstance(error, anyio.get_cancelled_exc_class()):
                with anyio.CancelScope(shield=True):
                    await in_thread(lambda: leaving.join(HANG_UP_SECONDS))
            raise
        # Nothing is awaited from here on, so no cancellation can come between `Shown` and the result.
        is_kept = False
        try:
            is_kept = self._take_back(connection, fetches)
        finally:
            if not is_kept:
                self._discard_in_background(connection)
        return result

    def name_taker(self) -> str:
        """Return the name under which the daemon renews this client's leases, from now until `close`."""
        self._forget_a_parents()
        with self._lock:
            self._taker = self._taker or new_id("c")
            return self._taker

    def close(self) -> None:
        """End the calls that are under way, and close the other connections. Later calls get new ones."""
        self._forget_a_parents()
        with self._lock:
            busy, idle, self._busy, self._idle = self._busy, self._idle, set(), []
            taker, self._taker = self._taker, None
            for connection in busy:
                connection.abort()
        for connection in idle:
            connection.close()
        if taker:
            self._end_taker(taker)

    def _end_taker(self, name: str) -> None:
        """Stop the renewals. A daemon that cannot be told now stops them when this process ends."""
        connection = Connection(self._home, self.caller, starts_daemon=False)
        with contextlib.closing(connection), contextlib.suppress(AxError):
            connection.call(EndClient(name), patience=STATUS_SECONDS)

    def _borrow(self, caller: Caller) -> Connection:
        self._forget_a_parents()
        with self._lock:
            if self._idle:
                connection = self._idle.pop()
                connection.caller, connection.attention = caller, None
            else:
                connection = Connection(self._home, caller, starts_daemon=self._starts_daemon)
            self._busy.add(connection)
        return connection

    def _take_back(self, connection: Connection, fetches: bool) -> bool:
        """End a loan that went well, and say whether the connection is kept. This waits for nothing."""
        with self._lock:  # A message is either returned and confirmed, or neither.
            if fetches:
                connection.check_not_aborted()
                connection.post(Shown())
            if is_kept := connection in self._busy and len(self._idle) < MOST_IDLE:
                self._idle.append(connection)
            self._busy.discard(connection)
        return is_kept

    def _discard(self, connection: Connection) -> None:
        """Close a connection for good. After a failure, its next `Shown` could confirm what nobody saw."""
        with self._lock:
            self._busy.discard(connection)
        connection.close()

    def _discard_in_background(self, connection: Connection) -> None:
        """Closing waits for the answer to a `Shown`, so it is done off the event loop, and before an exit."""
        threading.Thread(target=self._discard, args=(connection,), daemon=False).start()

    def _hang_up(self, connection: Connection, in_use: threading.Lock) -> threading.Thread:
        """End a cancelled call. Return a thread that ends once the daemon has taken back what it gave."""

        def see_off() -> None:
            if not in_use.acquire(timeout=HANG_UP_SECONDS):
                connection.abort()
                in_use.acquire()
            try:
                self._discard(connection)
            finally:
                in_use.release()
                with self._lock:
                    del self._leaving[thread]

        connection.hang_up()
        thread = threading.Thread(target=see_off, daemon=True)
        with self._lock:
            thread.start()
            self._leaving[thread] = connection.caller
        return thread

    def _await_cancelled_calls(self, caller: Caller) -> None:
        """Keep a wait from meeting a cancelled one, even if nobody awaited the task that was cancelled."""
        with self._lock:
            threads = [thread for thread, whose in self._leaving.items() if whose == caller]
        for thread in threads:
            thread.join(HANG_UP_SECONDS)

    def _forget_a_parents(self) -> None:
        """After a fork, leave the connections to the parent, or the two would take each other's answers."""
        if self._pid != os.getpid():
            self._empty()

    def _empty(self) -> None:
        self._lock = threading.RLock()  # A signal handler may call `close` in the thread that holds this.
        self._idle, self._busy, self._leaving = [], set(), {}
        self._taker = None
        self._pid = os.getpid()


async def in_thread(work: Callable[[], T]) -> T:
    """Await blocking work, which goes on if this is cancelled."""
    import anyio

    # Under the shared limiter, a send would queue behind 40 waits, and so would the program's own threads.
    return await anyio.to_thread.run_sync(work, abandon_on_cancel=True, limiter=anyio.CapacityLimiter(1))
