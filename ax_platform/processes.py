"""Looks up other processes, and waits for them to end. It loads trio, so commands do not import it.

A pid alone names nothing, since pids are reused. A process is its pid together with its start stamp.
"""

import contextlib
import os
from collections.abc import Iterator
from typing import NamedTuple

import psutil
import trio

from ax_platform import system
from ax_platform.interface import PSUTIL_LAPSES
from ax_platform.interface import Process as Process
from ax_platform.system import boot_id as boot_id
from ax_platform.system import describe as describe
from ax_platform.system import is_author as is_author
from ax_platform.system import locked_files as locked_files
from ax_platform.system import peer_credentials as peer_credentials
from ax_platform.system import pid_namespace as pid_namespace

_SHELLS = ("sh", "bash", "dash", "ksh", "zsh")


class Launch(NamedTuple):
    """Says how and when a process was started, and which folder it is in now."""

    executable: str
    arguments: list[str]
    folder: str
    time: float


def running() -> Iterator[Process]:
    return filter(None, map(describe, psutil.pids()))


def started(pid: int) -> float | None:
    """Return the process's start stamp, or None if it is gone."""
    process = describe(pid)
    return process.started if process else None


def in_foreground(pid: int) -> bool:
    """Say whether what is typed at the process's terminal goes to its process group."""
    try:
        return system.is_foreground(pid)
    except (OSError, ValueError):
        return False


def ancestors(pid: int) -> Iterator[Process]:
    """Yield the process's parent, then that one's parent, and so on."""
    process = describe(pid)
    while process and process.parent and (process := describe(process.parent)):
        yield process


async def wait_for_exit(pid: int, stamp: float) -> None:
    await trio.lowlevel.checkpoint()
    with contextlib.suppress(OSError), system.exit_descriptor(pid) as descriptor:
        # Checking the stamp after opening shows that the descriptor is not for a later owner of the pid.
        if started(pid) == stamp:
            await trio.lowlevel.wait_readable(descriptor)
    while started(pid) == stamp:  # noqa: ASYNC110 - With no such descriptor there is no event to wait for.
        await trio.sleep(1)


def lock_holders(folder: str, program: str) -> dict[str, Process]:
    """Return who has locked each file in `folder`. `program` narrows the search if locks are not listed."""
    if not os.path.isdir(folder):
        return {}
    found = filter(None, map(describe, system.possible_lockers(folder, program)))
    return {name: process for process in found for name in locked_files(process.pid, folder)}


def launch(pid: int) -> Launch | None:
    try:
        process = psutil.Process(pid)
        return Launch(process.exe(), process.cmdline(), process.cwd(), process.create_time())
    except (psutil.Error, *PSUTIL_LAPSES):
        return None


def variables(pid: int, *names: str) -> dict[str, str]:
    """Return those of the named variables that the process started with. The rest may be secrets."""
    try:
        found = psutil.Process(pid).environ()
    except (psutil.Error, *PSUTIL_LAPSES):
        return {}
    return {name: found[name] for name in names if name in found}


def forked_from_shell(pid: int) -> Process | None:
    """Return the shell of which this process is a subshell, if it is one."""
    parent = next(ancestors(pid), None)
    own, parents = launch(pid), parent and launch(parent.pid)
    is_fork = own and parents and own.arguments == parents.arguments
    return parent if own and is_fork and os.path.basename(own.executable) in _SHELLS else None
