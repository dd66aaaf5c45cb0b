"""Puts a restored host in the place of the present one, so that a crash leaves one or the other.

Whatever is restored is first made whole in a draft folder. Renaming that folder is the commit: from then on
`finish` completes the swap, here or at the daemon's next start. Both hold the daemon's lock.
"""

import os
import shutil
from pathlib import Path

from ax.protocol.paths import Home
from ax_platform import system

ASIDE = "replaced-"
DRAFT = "restore.draft"

_COMMITTED = "restore.ready"
_PARTS = ("store.db", "store.db-wal", "store.db-shm", "host.key", "config.toml", "files")


def commit(home: Home, label: str) -> str | None:
    """Swap the draft in, and return the folder that keeps what was replaced, if there was anything."""
    root = Path(home.root)
    aside = f"{ASIDE}{label}"
    (root / DRAFT / aside).mkdir(mode=0o700)
    system.sync_with_parents(root / DRAFT)
    _move(root / DRAFT, root / _COMMITTED)
    finish(home)
    return str(root / aside) if (root / aside).exists() else None


def finish(home: Home) -> None:
    """Complete a swap that has been committed, if there is one. It is safe to repeat after a crash."""
    root = Path(home.root)
    ready = root / _COMMITTED
    if not ready.exists():
        return
    # For as long as this folder is inside the other, every part in the home is an old one.
    for aside in list(ready.glob(f"{ASIDE}*")):
        _move_parts(root, aside)
        if any(aside.iterdir()):
            _move(aside, root / aside.name)
        else:
            aside.rmdir()
            system.sync(ready)
    _move_parts(ready, root)
    shutil.rmtree(ready)


def _move_parts(source: Path, target: Path) -> None:
    for name in _PARTS:
        if os.path.lexists(source / name):
            _move(source / name, target / name)


def _move(source: Path, target: Path) -> None:
    os.rename(source, target)
    system.sync(target.parent)
    system.sync(source.parent)
