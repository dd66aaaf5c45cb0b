"""Holds what is particular to Linux: /proc, pidfds, netlink and systemd.

The docstrings here are the contract for the functions of the same names on other operating systems.
"""

import contextlib
import functools
import os
import socket
import struct
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from ax_platform.for_hook import START_FIELD, proc_stat
from ax_platform.interface import Process, ServiceError, Socket
from ax_platform.posix import run_service_command

# This makes mypy skip the module for other systems. Tests may still import it there.
assert sys.platform == "linux" or not TYPE_CHECKING

FOLDER_DENIAL = "Check that folder's owner and permissions."
"""This says what to do when the daemon may not read a folder."""
NETWORK_DENIAL: str | None = None
"""This says what to do if the system can deny a process the local network, with "no route to host"."""


def peer_credentials(sock: Socket) -> tuple[int, int]:
    """Return the pid and uid at the other end of a Unix socket. The pid is 0 if it is hidden from us."""
    pid, uid, _ = struct.unpack("iII", sock.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    return pid, uid


def describe(pid: int) -> Process | None:
    """Return None if the process is gone or is a zombie."""
    try:
        name, fields = proc_stat(pid)
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return None
    if fields[0] in (b"Z", b"X"):
        return None
    # Ticks since boot ignore the wall clock, unlike psutil's create_time, but they repeat after a reboot.
    # Sixteen bits of the boot ID tell boots apart, and leave a float exact for twenty years of uptime.
    boot = int((boot_id() or "")[:4], 16) / 0x10000
    return Process(pid, int(fields[1]), int(fields[START_FIELD]) + boot, name)


def is_suspended(pid: int) -> bool:
    """Say whether a signal has stopped the process. This may raise `OSError` if it is gone."""
    return proc_stat(pid)[1][0] == b"T"


@functools.cache
def boot_id() -> str | None:
    with open("/proc/sys/kernel/random/boot_id") as file:
        return file.read().strip()


def booted_at() -> float:
    """Return the wall time at which this machine last started."""
    return time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)


def pid_namespace() -> str | None:
    return os.readlink("/proc/self/ns/pid")


def is_author(process: Process, *, ticks: str | None, written: float) -> bool:
    """Say whether this process wrote a file that names its pid, or an earlier one with the same pid did.

    The file gives its author's start in clock ticks since boot, and the wall time of its writing.
    """
    return ticks == str(int(process.started))


def is_foreground(pid: int) -> bool:
    """Say whether the process's group has its terminal. Raise `OSError` or `ValueError` if it is gone."""
    return int(proc_stat(pid)[1][5]) == os.getpgid(pid)


def locked_files(pid: int, folder: str) -> set[str]:
    """Return the names of the files in `folder` that the process has locked.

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


def possible_lockers(folder: str, program: str) -> set[int]:
    """Return the pids that may hold a lock in `folder`. A system that lists no locks goes by `program`."""
    # Devices are not compared, because on btrfs and overlayfs stat and /proc/locks give different ones.
    inodes = {str(entry.inode()) for entry in os.scandir(folder)}
    if not inodes:
        return set()
    with open("/proc/locks") as file:
        locks = [line.split() for line in file]
    return {int(lock[4]) for lock in locks if lock[1] == "FLOCK" and lock[5].split(":")[-1] in inodes}


@contextlib.contextmanager
def exit_descriptor(pid: int) -> Iterator[int]:
    """Yield a descriptor that becomes readable when the process ends, or raise `OSError`."""
    if not hasattr(os, "pidfd_open"):  # Pythons that are built to run on any Linux lack it.
        raise OSError("this Python has no pidfd_open")
    with open(os.pidfd_open(pid), "rb", buffering=0) as process:
        yield process.fileno()


def network_events() -> socket.socket:
    """Open a socket that receives something whenever an interface or an address changes."""
    links, ipv4_addresses, ipv6_addresses = 0x1, 0x10, 0x100  # These are RTMGRP_* in <linux/rtnetlink.h>.
    events = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE)
    events.bind((0, links | ipv4_addresses | ipv6_addresses))
    return events


def outside_service() -> tuple[str, ...]:
    """Return the words to put before a command, so that what it leaves running outlives this service.

    When a service stops, systemd kills everything in its control group, whatever has detached itself.
    """
    with contextlib.suppress(FileNotFoundError), open("/proc/self/cgroup") as file:
        if any("/user@" in line and line.rstrip().endswith(".service") for line in file):
            return ("systemd-run", "--user", "--scope", "--collect", "--quiet", "--")
    return ()


def share_one_heap() -> None:
    """Have threads that start from now on use the main heap, so that each can reuse what another freed."""
    import ctypes

    with contextlib.suppress(AttributeError):  # musl has one heap anyway, and no `mallopt`.
        ctypes.CDLL(None).mallopt(-8, 1)  # This is M_ARENA_MAX in <malloc.h>.


def desktop_notifier(title: str, body: str) -> list[str]:
    """Return the command that shows this plain text as a notification on the user's desktop."""
    import html

    # notify-send expands backslashes in the body, and the desktop then reads it as markup.
    return ["notify-send", "--app-name=ax", "--", title, html.escape(body, quote=False).replace("\\", "\\\\")]


class Service:
    """Controls a systemd unit of the user's. A failed command raises `ServiceError`."""

    def __init__(self, suffix: str, program: str = "axd") -> None:
        """The suffix tells apart the services of one user's several homes."""
        self.name = f"{program}{suffix}.service"
        # Another program may have started the daemon, which is then in its cgroup and has to outlive it.
        self._killing = "" if program == "axd" else "KillMode=process\n"
        config = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
        self.path = os.path.join(config, "systemd/user", self.name)

    def check_manager(self) -> None:
        """Raise if this user has no service manager here, as in most containers."""
        run_service_command("systemctl", "--user", "show", "--property=Version")

    def definition(self, command: Sequence[str], variables: Mapping[str, str]) -> bytes:
        """Return the content for the file at `path`."""
        settings = (f"Environment={_quoted(f'{name}={value}')}\n" for name, value in variables.items())
        # Only a command line expands `$`, and not in its first word.
        words = [_quoted(command[0]), *(_quoted(word).replace("$", "$$") for word in command[1:])]
        return os.fsencode(
            "[Unit]\nDescription=ax: messaging between coding agents\n\n"
            f"[Service]\nExecStart={' '.join(words)}\n{''.join(settings)}"
            f"{self._killing}Restart=on-failure\nRestartSec=5\n\n"
            "[Install]\nWantedBy=default.target\n"
        )

    def enable(self) -> None:
        run_service_command("systemctl", "--user", "daemon-reload")
        run_service_command("systemctl", "--user", "enable", self.name)

    def start(self) -> None:
        run_service_command("systemctl", "--user", "start", self.name)

    def disable(self) -> None:
        run_service_command("systemctl", "--user", "disable", "--now", self.name)

    def lingers(self) -> bool | None:
        """Say whether the user's services run while the user is logged out, or None if that is unknown."""
        try:
            setting = run_service_command("loginctl", "show-user", str(os.getuid()), "--property=Linger")
        except ServiceError:
            return None
        return {"Linger=yes": True, "Linger=no": False}.get(setting.strip())

    def set_lingering(self, *, on: bool) -> None:
        """This holds for all of the user's services. It fails where the system would ask for a password."""
        verb = "enable-linger" if on else "disable-linger"
        run_service_command("loginctl", "--no-ask-password", verb, str(os.getuid()))

    def warnings(self) -> list[str]:
        """Return what the user should know about when the service does not run."""
        if self.lingers():
            return []
        return ["The daemon runs only while you are logged in. To keep it up: loginctl enable-linger"]


def _quoted(word: str) -> str:
    escapes = {"\\": "\\\\", '"': '\\"', "%": "%%", "\n": "\\n", "\r": "\\r"}
    return f'"{word.translate(str.maketrans(escapes))}"'
