"""Removes the demo's processes and folder once its input closes, which even `kill -9` of the demo does."""

import contextlib
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import psutil


@contextlib.contextmanager
def watched_folder() -> Iterator[Path]:
    """Yield a new folder. When the block ends it is gone, as is each process whose HOME was inside it."""
    # TMPDIR may be too long for the address of a socket.
    folder = Path(tempfile.mkdtemp(prefix="ax-demo-", dir="/tmp")).resolve()
    with subprocess.Popen(
        [sys.executable, "-I", __file__, folder], stdin=subprocess.PIPE, start_new_session=True
    ):
        yield folder


def _processes(folder: str) -> list[psutil.Process]:
    """Daemons and tmux leave their parents, so they are known by the HOME that the demo gave them."""
    return [
        process
        for process in psutil.process_iter(["environ"])
        if (process.info["environ"] or {}).get("HOME", "").startswith(f"{folder}/")
    ]


def _main(folder: str) -> None:
    sys.stdin.read()
    while found := _processes(folder):
        for process in found:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
    shutil.rmtree(folder)


if __name__ == "__main__":
    _main(sys.argv[1])
