"""What ax asks the operating system about other processes. Linux and macOS differ here and nowhere else.

A pid alone names nothing, since pids are reused: a process is its pid together with its start stamp.
"""

import contextlib
import functools
import os
import select
import socket
import struct
import sys
from collections.abc import Iterator
from typing import NamedTuple, Protocol

import trio


class Process(NamedTuple):
    pid: int
    parent: int
    started: float
    name: str


class Launch(NamedTuple):
    """How a process was started, and where it is now."""

    executable: str
    arguments: list[str]
    folder: str
    time: float


class _Socket(Protocol):
    def getsockopt(self, level: int, optname: int, buflen: int, /) -> bytes: ...


if sys.platform == "linux":

    def peer_credentials(sock: _Socket) -> tuple[int, int]:
        """The pid and uid at the other end of a Unix socket. The pid is 0 if it is hidden from this one."""
        pid, uid, _ = struct.unpack("iII", sock.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
        return pid, uid

    def describe(pid: int) -> Process | None:
        """None if the process is gone or a zombie."""
        try:
            with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
                line = file.read()
        except (FileNotFoundError, ProcessLookupError, PermissionError):
            return None
        # The name may itself hold spaces and brackets.
        head, _, tail = line.rpartition(b")")
        fields = tail.split()
        if fields[0] in (b"Z", b"X"):
            return None
        name = os.fsdecode(head.partition(b"(")[2])
        return Process(pid, int(fields[1]), int(fields[19]) + _boot_fraction(), name)

    @functools.cache
    def _boot_fraction() -> float:
        # Ticks since boot ignore the wall clock, unlike psutil's create_time, but they repeat after a reboot.
        # Sixteen bits of the boot ID tell boots apart, and leave a float exact for twenty years of uptime.
        return int((boot_id() or "")[:4], 16) / 0x10000

    @functools.cache
    def boot_id() -> str | None:
        with open("/proc/sys/kernel/random/boot_id") as file:
            return file.read().strip()

    def is_author(process: Process, *, ticks: str | None, written: float) -> bool:
        """Whether a record that names this pid is the process's own, rather than a dead namesake's.

        The record gives its author's start in clock ticks since boot, and the wall time of its writing.
        """
        return ticks == str(int(process.started))

    def pid_namespace() -> str | None:
        return os.readlink("/proc/self/ns/pid")

    def _foreground_group(pid: int) -> int:
        with open(f"/proc/{pid}/stat", "rb") as file:
            return int(file.read().rpartition(b")")[2].split()[5])

    def locked_files(pid: int, folder: str) -> set[str]:
        """The names of the files in `folder` that the process has locked.

        Trying a lock would be simpler, but could make its owner fail to take it at that moment.
        """
        try:
            descriptors = os.listdir(f"/proc/{pid}/fd")
        except OSError:
            return set()
        names = set()
        for descriptor in descriptors:
            with contextlib.suppress(OSError):
                parent, name = os.path.split(os.readlink(f"/proc/{pid}/fd/{descriptor}"))
                if parent == folder:
                    with open(f"/proc/{pid}/fdinfo/{descriptor}", "rb") as info:
                        if b"\nlock:" in info.read():
                            names.add(name)
        return names

    def _possible_lockers(folder: str, program: str) -> set[int]:
        # Devices are not compared: on btrfs and overlayfs, stat and /proc/locks give different ones.
        inodes = {str(entry.inode()) for entry in os.scandir(folder)}
        if not inodes:
            return set()
        with open("/proc/locks") as file:
            locks = [line.split() for line in file]
        return {int(lock[4]) for lock in locks if lock[1] == "FLOCK" and lock[5].split(":")[-1] in inodes}

    @contextlib.contextmanager
    def _exit_descriptor(pid: int) -> Iterator[int]:
        if not hasattr(os, "pidfd_open"):  # as in Pythons that are built to run on any Linux
            raise OSError("this Python has no pidfd_open")
        descriptor = os.pidfd_open(pid)
        try:
            yield descriptor
        finally:
            os.close(descriptor)

else:
    import ctypes
    import subprocess

    import psutil

    _SOL_LOCAL, _LOCAL_PEERCRED, _LOCAL_PEERPID = 0, 1, 2
    _XUCRED = struct.Struct("4xI68x")
    _PROC_PIDTBSDINFO, _ZOMBIE = 3, 5
    _PROC_BSDINFO = struct.Struct("4xI8xI28x16s56xQQ")
    _libproc = ctypes.CDLL("/usr/lib/libproc.dylib")

    def peer_credentials(sock: _Socket) -> tuple[int, int]:
        (pid,) = struct.unpack("i", sock.getsockopt(_SOL_LOCAL, _LOCAL_PEERPID, 4))
        (uid,) = _XUCRED.unpack(sock.getsockopt(_SOL_LOCAL, _LOCAL_PEERCRED, _XUCRED.size))
        return pid, uid

    def describe(pid: int) -> Process | None:
        # The kernel's own start time never changes; psutil shifts it whenever the clock is set.
        info = ctypes.create_string_buffer(_PROC_BSDINFO.size)
        if _libproc.proc_pidinfo(pid, _PROC_PIDTBSDINFO, ctypes.c_uint64(0), info, len(info)) != len(info):
            return None
        status, parent, name, seconds, microseconds = _PROC_BSDINFO.unpack(info.raw)
        if status == _ZOMBIE:
            return None
        return Process(pid, parent, seconds + microseconds / 1e6, os.fsdecode(name.partition(b"\0")[0]))

    def is_author(process: Process, *, ticks: str | None, written: float) -> bool:
        return process.started <= written

    def boot_id() -> str | None:
        return None

    def pid_namespace() -> str | None:
        return None

    def _foreground_group(pid: int) -> int:
        return int(subprocess.run(["/bin/ps", "-o", "tpgid=", "-p", str(pid)], capture_output=True).stdout)

    def locked_files(pid: int, folder: str) -> set[str]:
        # macOS does not say who holds a lock, so an open file stands for a locked one.
        try:
            paths = [file.path for file in psutil.Process(pid).open_files()]
        except psutil.Error:
            return set()
        return {name for parent, name in map(os.path.split, paths) if parent == folder}

    def _possible_lockers(folder: str, program: str) -> set[int]:
        found = filter(None, map(describe, psutil.pids()))
        return {process.pid for process in found if process.name.startswith(program)}

    @contextlib.contextmanager
    def _exit_descriptor(pid: int) -> Iterator[int]:
        # A queue of its own, since trio's admits one waiter for each pid.
        with contextlib.closing(select.kqueue()) as queue:
            queue.control([select.kevent(pid, select.KQ_FILTER_PROC, fflags=select.KQ_NOTE_EXIT)], 0)
            yield queue.fileno()


def started(pid: int) -> float | None:
    """A stamp, only for comparing, that survives clock changes and restarts of ax. None if gone."""
    process = describe(pid)
    return process.started if process else None


def in_foreground(pid: int) -> bool:
    """Whether what is typed at its terminal goes to its process group."""
    try:
        return _foreground_group(pid) == os.getpgid(pid)
    except (OSError, ValueError):
        return False


def ancestors(pid: int) -> Iterator[Process]:
    """The process's parent, then that one's parent, and so on."""
    process = describe(pid)
    while process and process.parent and (process := describe(process.parent)):
        yield process


async def wait_for_exit(pid: int, stamp: float) -> None:
    await trio.lowlevel.checkpoint()
    with contextlib.suppress(OSError), _exit_descriptor(pid) as descriptor:
        # Checked after opening, so that the descriptor cannot belong to a later owner of the pid.
        if started(pid) == stamp:
            await trio.lowlevel.wait_readable(descriptor)
    while started(pid) == stamp:  # noqa: ASYNC110 - with no such descriptor there is no event to wait for
        await trio.sleep(1)


def lock_holders(folder: str, program: str) -> dict[str, Process]:
    """Who has locked each file in `folder`. `program` narrows the search where locks are not listed."""
    if not os.path.isdir(folder):
        return {}
    found = filter(None, map(describe, _possible_lockers(folder, program)))
    return {name: process for process in found for name in locked_files(process.pid, folder)}


def launch(pid: int) -> Launch | None:
    import psutil

    try:
        process = psutil.Process(pid)
        return Launch(process.exe(), process.cmdline(), process.cwd(), process.create_time())
    except psutil.Error:
        return None


def variables(pid: int, *names: str) -> dict[str, str]:
    """Those of the named variables that the process started with. The rest may be secrets."""
    import psutil

    try:
        found = psutil.Process(pid).environ()
    except psutil.Error:
        return {}
    return {name: found[name] for name in names if name in found}
