"""Runs and ends child processes, for work that needs large libraries and for the owner's commands."""

import subprocess
import sys

import trio

from ax.protocol.errors import AxError
from ax_platform import system


def run_child(purpose: str, *arguments: str) -> None:
    """Run Python with these arguments, and wait for it. A failure is raised as "Cannot `purpose`"."""
    child = subprocess.run([sys.executable, "-I", *arguments], capture_output=True, check=False)
    if child.returncode:
        cause = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise AxError("store_failed", f"Cannot {purpose}: {cause}", "Nothing was changed. Check the disk.")


async def end_group(process: trio.Process) -> None:
    """Kill a command of the owner's that has run out of time, and whatever it has started."""
    system.kill_group(process.pid)
