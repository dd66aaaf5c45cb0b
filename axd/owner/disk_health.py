"""Warns before the disk is full, and says what takes the space and how to get it back."""

import shlex
import shutil
from collections.abc import Iterator
from typing import NamedTuple

from ax.protocol.limits import MIB
from ax.protocol.results import Check
from axd.base.local_host import LocalHost
from axd.store import disk_use

_LEAST_FREE = 100 * MIB
_AMPLE_FREE = 2048 * MIB


class _Use(NamedTuple):
    """Says how many bytes each part of a home takes."""

    store: int
    files: int
    copies: int


def checks(local: LocalHost, reusable: int) -> Iterator[Check]:
    """Yield a warning if the disk is short of space. `reusable` is the size of the store's free pages."""
    home, disk = local.home, shutil.disk_usage(local.home.root)
    copies = disk_use.older_copies(home)
    use = _Use(
        disk_use.bytes_of(home.store) + disk_use.log_bytes(home),
        disk_use.bytes_of(home.files),
        sum(map(disk_use.bytes_of, copies)),
    )
    # Shrinking the store takes twice what it holds, so the warning has to come while that is still free.
    if disk.free >= max(_LEAST_FREE, min(disk.total // 20, _AMPLE_FREE), 2 * (use.store - reusable)):
        return
    parts = {"the store": use.store, "attached files": use.files, "older copies of the store": use.copies}
    taken = ", ".join(f"{_size(size)} for {what}" for what, size in parts.items() if size)
    detail = f"Its disk has {_size(disk.free)} free of {_size(disk.total)}. ax takes {taken}."
    steps = ["Most of what fills it is not ax's, so free some space there."] * (2 * sum(use) < disk.used)
    if copies:
        steps.append(f"If all is well, delete {shlex.join(copies)}.")
    steps += _ways_to_prune(local, mostly_free=2 * reusable > use.store)
    yield {"name": "store", "state": "warning", "detail": detail, "fix": " ".join(steps)}


def _ways_to_prune(local: LocalHost, *, mostly_free: bool) -> Iterator[str]:
    if mostly_free:
        yield "Most of the store is free for new mail, and a prune with --compact gives that back."
    age = local.config.prune_after
    yield f"`ax admin prune --older-than {age or '30d'} --compact` deletes old finished mail for good."
    if age:
        yield "To keep less, shorten prune_after in config.toml."
    else:
        yield 'With prune_after = "30d" in config.toml, the daemon prunes by itself.'


def _size(size: int) -> str:
    return f"{size / 1024 / MIB:,.1f} GiB" if size >= 1024 * MIB else f"{size / MIB:.1f} MiB"
