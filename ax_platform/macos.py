"""Holds what is particular to macOS: libproc, kqueue and launchd. `linux` gives each function's contract."""

import contextlib
import functools
import os
import select
import socket
import struct
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ax_platform.interface import PSUTIL_LAPSES, Process, ServiceError, Socket
from ax_platform.posix import run_service_command

# This makes mypy skip the module for other systems. Tests may still import it there.
assert sys.platform == "darwin" or not TYPE_CHECKING

# These come from <sys/un.h>, <sys/ucred.h>, <sys/proc.h> and <sys/proc_info.h>.
_SOL_LOCAL, _LOCAL_PEERCRED, _LOCAL_PEERPID = 0, 1, 2
_XUCRED = struct.Struct("4xI68x")
_PROC_PIDTBSDINFO, _SUSPENDED, _ZOMBIE = 3, 4, 5
_PROC_BSDINFO = struct.Struct("4xI8xI28x16s56xQQ")

FOLDER_DENIAL = (
    "macOS keeps background programs out of Documents, Desktop and Downloads. Move the folder, or give "
    "ax's Python access in System Settings > Privacy & Security."
)
NETWORK_DENIAL: str | None = (
    "macOS may be denying ax the local network: allow Python in System Settings > Privacy & Security > "
    "Local Network"
)

# launchd frees a job's label some seconds after `bootout` has returned, and refuses `bootstrap` until then.
_BOOTSTRAP_TRIES = 30
_BOOTSTRAP_PAUSE_SECONDS = 0.5


def peer_credentials(sock: Socket) -> tuple[int, int]:
    (pid,) = struct.unpack("i", sock.getsockopt(_SOL_LOCAL, _LOCAL_PEERPID, 4))
    (uid,) = _XUCRED.unpack(sock.getsockopt(_SOL_LOCAL, _LOCAL_PEERCRED, _XUCRED.size))
    return pid, uid


def describe(pid: int) -> Process | None:
    # The kernel's own start time never changes, whereas psutil shifts it whenever the clock is set.
    if (info := _bsd_info(pid)) is None:
        return None
    status, parent, name, seconds, microseconds = info
    if status == _ZOMBIE:
        return None
    return Process(pid, parent, seconds + microseconds / 1e6, os.fsdecode(name.partition(b"\0")[0]))


def is_suspended(pid: int) -> bool:
    return (info := _bsd_info(pid)) is not None and info[0] == _SUSPENDED


def _bsd_info(pid: int) -> tuple[Any, ...] | None:
    import ctypes

    info = ctypes.create_string_buffer(_PROC_BSDINFO.size)
    if _libproc().proc_pidinfo(pid, _PROC_PIDTBSDINFO, ctypes.c_uint64(0), info, len(info)) != len(info):
        return None
    return _PROC_BSDINFO.unpack(info.raw)


@functools.cache
def _libproc() -> Any:
    import ctypes

    return ctypes.CDLL("/usr/lib/libproc.dylib")


def boot_id() -> str | None:
    return None


def booted_at() -> float:
    return time.time() - time.clock_gettime(time.CLOCK_MONOTONIC)  # Here that clock counts sleep too.


def pid_namespace() -> str | None:
    return None


def is_author(process: Process, *, ticks: str | None, written: float) -> bool:
    return process.started <= written


def is_foreground(pid: int) -> bool:
    import subprocess

    group = subprocess.run(["/bin/ps", "-o", "tpgid=", "-p", str(pid)], capture_output=True).stdout
    return int(group) == os.getpgid(pid)


def locked_files(pid: int, folder: str) -> set[str]:
    import psutil

    # macOS does not say who holds a lock, so an open file stands for a locked one.
    try:
        paths = [file.path for file in psutil.Process(pid).open_files()]
    except (psutil.Error, *PSUTIL_LAPSES):
        return set()
    return {name for parent, name in map(os.path.split, paths) if parent == folder}


def possible_lockers(folder: str, program: str) -> set[int]:
    import psutil

    return {one.pid for one in map(describe, psutil.pids()) if one and one.name.startswith(program)}


@contextlib.contextmanager
def exit_descriptor(pid: int) -> Iterator[int]:
    # Each waiter has a queue of its own, because trio's queue admits only one waiter for each pid.
    with contextlib.closing(select.kqueue()) as queue:
        queue.control([select.kevent(pid, select.KQ_FILTER_PROC, fflags=select.KQ_NOTE_EXIT)], 0)
        yield queue.fileno()


def network_events() -> socket.socket:
    return socket.socket(socket.AF_ROUTE, socket.SOCK_RAW)


def outside_service() -> tuple[str, ...]:
    return ()  # launchd kills only a job's process group, which `OWN_GROUP` leaves.


def share_one_heap() -> None:
    """The allocator has a heap for each core, and none for a thread."""


def desktop_notifier(title: str, body: str) -> list[str]:
    # The text goes in as the script's arguments, so that it never becomes part of the script.
    script = ("on run argv", "display notification (item 2 of argv) with title (item 1 of argv)", "end run")
    return ["osascript", *(word for line in script for word in ("-e", line)), "--", title, body]


class Service:
    """Controls the daemon, or `ax web`, as a launchd agent of the user's.

    The agent goes into the domain of the user's desktop. With no desktop, as over SSH, that domain does not
    exist, and it goes into the user's background domain.
    """

    def __init__(self, suffix: str, program: str = "axd") -> None:
        self.name = f"ax.{program}{suffix}"
        self.path = os.path.expanduser(f"~/Library/LaunchAgents/{self.name}.plist")
        self._desktop, self._background = f"gui/{os.getuid()}", f"user/{os.getuid()}"
        self._domain = self._desktop

    def check_manager(self) -> None:
        """This also chooses the domain that `definition` and `enable` use."""
        try:
            run_service_command("launchctl", "print", self._desktop)
        except ServiceError:
            run_service_command("launchctl", "print", self._background)
            self._domain = self._background

    def definition(self, command: Sequence[str], variables: Mapping[str, str]) -> bytes:
        import plistlib

        job = {"Label": self.name, "ProgramArguments": list(command), "EnvironmentVariables": dict(variables)}
        # With both session types, a later login on the desktop would start a second daemon.
        job["LimitLoadToSessionType"] = "Aqua" if self._domain == self._desktop else "Background"
        # Only a failure restarts the daemon, so that it stays stopped after `ax daemon stop`.
        return plistlib.dumps({**job, "RunAtLoad": True, "KeepAlive": {"SuccessfulExit": False}})

    def enable(self) -> None:
        with contextlib.suppress(ServiceError):
            self.disable()  # Otherwise launchd would keep the old definition of a job that is loaded.
        for _ in range(_BOOTSTRAP_TRIES - 1):
            with contextlib.suppress(ServiceError):
                return self._bootstrap()
            time.sleep(_BOOTSTRAP_PAUSE_SECONDS)
        return self._bootstrap()

    def start(self) -> None:
        self._in_either_domain("kickstart")

    def disable(self) -> None:
        self._in_either_domain("bootout")

    def lingers(self) -> bool | None:
        return None  # launchd has no such setting.

    def set_lingering(self, *, on: bool) -> None:
        raise ServiceError("launchd has no lingering.")

    def warnings(self) -> list[str]:
        if self._domain == self._desktop:
            return []
        return ["You are not logged in at this Mac's screen. After a reboot, the daemon waits for a login."]

    def _bootstrap(self) -> None:
        run_service_command("launchctl", "bootstrap", self._domain, self.path)

    def _in_either_domain(self, verb: str) -> None:
        try:
            run_service_command("launchctl", verb, f"{self._desktop}/{self.name}")
        except ServiceError:
            run_service_command("launchctl", verb, f"{self._background}/{self.name}")
