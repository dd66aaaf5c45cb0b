"""Keeps the Unix socket in its place, and accepts no more clients than the daemon has descriptors for."""

import contextlib
import logging
import os
import socket
from collections.abc import Awaitable, Callable, Iterator

import trio

from ax.protocol.errors import AxError
from ax.protocol.paths import Home
from ax.protocol.requests.hosts import DaemonStatus, Stop
from ax.protocol.requests.mail import AwaitArrival, Shown, Wait
from ax.protocol.requests.prompts import AwaitDecision
from ax.protocol.requests.queues import Take
from ax_platform import system

log = logging.getLogger(__name__)

_BACKLOG = 1024
_RETRY_SECONDS = 0.1
_LOOK_SECONDS = 2
# The last few places are only for telling a client that there is no room, and for these requests.
_DOORWAY = 8
_ALWAYS = (Stop.__name__, DaemonStatus.__name__, Shown.__name__)
_WAITS = (Wait.__name__, AwaitArrival.__name__, AwaitDecision.__name__, Take.__name__)


class Room:
    """Counts the clients. A quarter of the descriptors is kept from them, for the store, files and links."""

    def __init__(self, descriptors: int) -> None:
        self._descriptors = descriptors
        self._size = descriptors * 3 // 4
        self.places = trio.Semaphore(self._size)

    @property
    def is_crowded(self) -> bool:
        return self.places.value < self._size // 2

    def refusal(self, request: str) -> AxError | None:
        """Return why a request cannot be served in a crowded room, if it cannot.

        Waits are refused first. Each may need a second descriptor, and their senders have to get in.
        """
        if request in _ALWAYS or (request not in _WAITS and self.places.value >= _DOORWAY):
            return None
        return AxError(
            "daemon_unavailable",
            f"The daemon has too many clients for its limit of {self._descriptors} open files.",
            "Try again when some have ended. For more, raise `ulimit -n` and run `ax daemon restart` there.",
        )


class Listener:
    """Serves a home for as long as the file that this daemon has locked is that home's lock."""

    def __init__(
        self,
        home: Home,
        lock: os.stat_result,
        room: Room,
        converse: Callable[[trio.SocketStream], Awaitable[None]],
    ) -> None:
        self._home = home
        self._lock = lock
        self._room = room
        self._converse = converse
        self._accepting = trio.CancelScope()
        self.homeless = trio.Event()
        """This is set once the home has been removed or replaced."""

    async def run(self, *, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        """Accept clients. If only the socket is removed, as by a cleaner of /tmp, make it again."""
        async with trio.open_nursery() as nursery:
            while not self.homeless.is_set():
                path = self._home.socket
                with _listening(path) as (listener, bound), trio.CancelScope() as self._accepting:
                    nursery.start_soon(self._watch, path, bound)
                    task_status.started()
                    task_status = trio.TASK_STATUS_IGNORED
                    while True:
                        nursery.start_soon(self._serve, await self._accept(listener))

    async def _watch(self, path: str, bound: os.stat_result) -> None:
        was_there = True
        while self._has_home():
            is_there = system.is_at(bound, path)
            if not (is_there or was_there):  # It takes two looks, as `rm -r` may come to the socket first.
                log.warning("%s was removed, and is made again", path)
                self._accepting.cancel()
                return
            was_there = is_there
            await trio.sleep(_LOOK_SECONDS)

    def _has_home(self) -> bool:
        if not (self.homeless.is_set() or system.is_at(self._lock, self._home.lock)):
            log.warning("%s was removed or replaced", self._home.lock)
            self.homeless.set()
            self._accepting.cancel()
        return not self.homeless.is_set()

    async def _accept(self, listener: trio.SocketListener) -> trio.SocketStream:
        """Take a place, and wait for a client to fill it. With no place, clients wait in the backlog."""
        while True:
            with contextlib.ExitStack() as cleanup:
                await self._room.places.acquire()
                cleanup.callback(self._room.places.release)
                try:
                    stream = await listener.accept()
                except OSError as error:
                    log.error("cannot accept a client: %s", error)
                else:
                    cleanup.pop_all()
                    return stream
            await trio.sleep(_RETRY_SECONDS)

    async def _serve(self, stream: trio.SocketStream) -> None:
        try:
            if self._has_home():  # The socket of a home with a long path is elsewhere, and outlasts it.
                await self._converse(stream)
        finally:
            self._room.places.release()
            await trio.aclose_forcefully(stream)


@contextlib.contextmanager
def _listening(path: str) -> Iterator[tuple[trio.SocketListener, os.stat_result]]:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)  # This daemon has the lock, so a socket there is a dead daemon's.
    with trio.socket.from_stdlib_socket(plain := socket.socket(socket.AF_UNIX)) as sock:
        plain.bind(path)
        system.make_private(path)
        bound = os.stat(path)
        sock.listen(_BACKLOG)
        try:
            yield trio.SocketListener(sock), bound
        finally:
            if system.is_at(bound, path):  # If the home was removed, the socket there now is a successor's.
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(path)
