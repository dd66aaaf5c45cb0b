"""Finds the processes behind a session, so that the daemon can tell which launch started it.

Most harnesses run a session in the process that was started, or in a child. Codex runs it in a daemon that
all its terminals share, and records nowhere which terminal a thread is for.
"""

import itertools
import os
from typing import NamedTuple

from ax_platform import processes
from registry.harnesses import Session
from registry.harnesses.codex import rpc

SHARED_HARNESS = "codex"


class Terminal(NamedTuple):
    """Describes a Codex program that a person has open, as opposed to Codex's daemon."""

    pid: int
    time: float
    """`time` is when it started by the wall clock, and `started` tells it from a later process with its pid.
    """
    started: float


def lineage(pid: int) -> list[int]:
    """Return the pid and those of its ancestors, nearest first."""
    return [pid, *(one.pid for one in processes.ancestors(pid))]


def is_shared(session: Session) -> bool:
    """Say whether the session runs in Codex's shared daemon."""
    return session.harness == SHARED_HARNESS and rpc.daemon_pid(session.config) == session.pid


def terminals(folder: str) -> list[Terminal]:
    """Return the Codex programs that a person has open on this folder, oldest first."""
    found = []
    for process in processes.running():
        launch = processes.launch(process.pid) if process.name == SHARED_HARNESS else None
        if launch and "app-server" not in launch.arguments and folder in _folders(launch):
            found.append(Terminal(process.pid, launch.time, process.started))
    return sorted(found, key=lambda one: one.started)


def resumes(terminal: Terminal, session: Session) -> bool:
    """Say whether the terminal was started to resume this session."""
    launch = processes.launch(terminal.pid)
    return launch is not None and session.id in launch.arguments


def _folders(launch: processes.Launch) -> list[str]:
    words = [part for word in launch.arguments for part in word.split("=", word.startswith("--cd="))]
    chosen = [value for flag, value in itertools.pairwise(words) if flag in ("-C", "--cd")]
    return [os.path.realpath(os.path.join(launch.folder, one)) for one in chosen] or [launch.folder]
