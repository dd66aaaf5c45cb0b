"""Work that is done once, in a child process, because its libraries are large."""

import subprocess
import sys

from ax.protocol.errors import AxError


def run_child(purpose: str, *arguments: str) -> None:
    child = subprocess.run([sys.executable, "-I", *arguments], capture_output=True, check=False)
    if child.returncode:
        cause = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise AxError("store_failed", f"Cannot {purpose}: {cause}", "Nothing was changed. Check the disk.")
