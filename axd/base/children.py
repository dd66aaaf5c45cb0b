"""Child processes: for work whose libraries are large, and for the owner's commands."""

import contextlib
import os
import signal
import subprocess
import sys

import trio

from ax.protocol.errors import AxError


def run_child(purpose: str, *arguments: str) -> None:
    child = subprocess.run([sys.executable, "-I", *arguments], capture_output=True, check=False)
    if child.returncode:
        cause = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise AxError("store_failed", f"Cannot {purpose}: {cause}", "Nothing was changed. Check the disk.")


async def end_group(process: trio.Process) -> None:
    """For a command of the owner's that has run out of time, and whatever it has started."""
    with contextlib.suppress(OSError):
        os.killpg(process.pid, signal.SIGKILL)
