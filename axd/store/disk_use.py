"""Measures what a home takes of its disk."""

import contextlib
import os
from pathlib import Path

from ax.protocol.paths import Home


def older_copies(home: Home) -> list[str]:
    """Return the stores that a migration or a restore has kept, which no prune reaches."""
    names = ("store.db.before-????", "replaced-*")
    return sorted(str(path) for name in names for path in Path(home.root).glob(name))


def log_bytes(home: Home) -> int:
    """Return the size of the store's write-ahead log."""
    return bytes_of(f"{home.store}-wal")


def bytes_of(path: str) -> int:
    """Return the size of a file, or of all the files in a folder. What vanishes meanwhile has none."""
    inside = (os.path.join(folder, name) for folder, _, names in os.walk(path) for name in names)
    total = 0
    for file in inside if os.path.isdir(path) else [path]:
        with contextlib.suppress(FileNotFoundError):
            total += os.lstat(file).st_size
    return total
