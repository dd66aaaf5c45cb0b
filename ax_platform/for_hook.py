"""Holds the calls that `ax-hook` makes. It runs at every tool call, and `system` would slow its start."""

import os
import sys

START_FIELD = 19


def proc_stat(pid: int) -> tuple[str, list[bytes]]:
    """Return the name of a process on Linux, and the fields that follow it in /proc/PID/stat."""
    with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
        head, _, tail = file.read().rpartition(b")")  # The name may itself hold spaces and brackets.
    return os.fsdecode(head.partition(b"(")[2]), tail.split()


def start_ticks(pid: int) -> str | None:
    """Return when the process started, in clock ticks since boot, or None if the system does not say."""
    return proc_stat(pid)[1][START_FIELD].decode() if sys.platform == "linux" else None


def short_folder() -> tuple[str, bool]:
    """Make this user's folder for sockets whose usual path is too long. Return it, and whether it is private.

    It ignores TMPDIR, because the daemon and every client must arrive at the same path.
    """
    folder = f"/tmp/ax-{os.getuid()}"
    os.makedirs(folder, mode=0o700, exist_ok=True)
    status = os.lstat(folder)
    return folder, status.st_uid == os.getuid() and not status.st_mode & 0o077
