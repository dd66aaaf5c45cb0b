"""Waits for the daemon, and gives up on one that cannot answer.

Silence alone says little, since a wait or a large job is silent too. So each call has a limit of its own,
and before that only a daemon whose process is suspended is given up on. Looking costs the daemon nothing.
"""

import contextlib
import math
import os
import socket
from collections.abc import Callable

from ax.protocol.errors import AxError
from ax.protocol.paths import Home

_PAUSE_SECONDS = 1
_LONGEST_PAUSE_SECONDS = 8
# A profiler or a snapshot may suspend a process for a moment, which is no reason to fail.
_LOOKS = 3


class PatientSocket:
    """Its calls raise `TimeoutError` after `seconds` of silence, and `AxError` for a suspended daemon."""

    def __init__(self, sock: socket.socket, home: Home, seconds: float | None) -> None:
        self._socket = sock
        self._home = home
        self._seconds = math.inf if seconds is None else seconds

    def sendall(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[self._transfer(self._socket.send, rest) :]

    def recv_into(self, buffer: memoryview, /) -> int:
        return self._transfer(self._socket.recv_into, buffer)

    def _transfer(self, move: Callable[[memoryview], int], buffer: memoryview) -> int:
        left, pause, looks = self._seconds, _PAUSE_SECONDS, 0
        while left > 0:
            if self._socket.gettimeout() != (timeout := min(pause, left)):  # Setting it takes a system call.
                self._socket.settimeout(timeout)
            try:
                return move(buffer)
            except TimeoutError:
                left -= pause
            pid = suspended(self._home)
            looks = looks + 1 if pid else 0
            if pid and looks == _LOOKS:
                raise suspended_error(pid, stored=None)
            pause = _PAUSE_SECONDS if pid else min(2 * pause, _LONGEST_PAUSE_SECONDS)
        raise TimeoutError


def holder(home: Home) -> int | None:
    """Return the daemon's pid. The lock's own word is checked, as it may be stale or from a container."""
    from ax_platform import system  # Most commands never get here, and start faster without this.

    with contextlib.suppress(OSError, ValueError):
        pid = int(system.read_small(home.lock))
        if os.path.basename(home.lock) in system.locked_files(pid, home.root):
            return pid
    return None


def suspended(home: Home) -> int | None:
    """Return the daemon's pid if a signal has stopped it, as Ctrl-Z or `kill -STOP` does."""
    from ax_platform import system

    with contextlib.suppress(OSError, ValueError):
        if system.is_suspended(int(system.read_small(home.lock))):
            return holder(home)
    return None


def suspended_error(pid: int, *, stored: bool | None) -> AxError:
    return AxError(
        "daemon_unavailable",
        f"The daemon does not answer, because its process, {pid}, is suspended.",
        f"Let it go on with `kill -CONT {pid}`, or restart it.",
        next="ax daemon restart",
        stored=stored,
    )


def silent_error(*, stored: bool | None) -> AxError:
    message = "The daemon does not answer."
    return AxError(
        "daemon_unavailable", message, "See `ax daemon logs`.", next="ax daemon restart", stored=stored
    )
