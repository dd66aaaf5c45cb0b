"""Backs up a host's store, key, settings and files, even while its daemon runs."""

import os
import tempfile
import time
from pathlib import Path

from ax.daemon import launch
from ax.protocol.errors import AxError, file_error
from ax.protocol.paths import Home
from ax.protocol.requests.archive import BackedUp, Backup, Progress
from ax_platform import system
from axd.archive import backup_file
from axd.base.timestamps import timestamp
from axd.store import copying
from axd.store.writer import RECOVERY
from crypto.identity import KEY_FILE, load_identity


def backup(home: Home, request: Backup, progress: Progress) -> BackedUp:
    root, target = Path(home.root), Path(os.path.realpath(request.path))
    if target.is_relative_to(root):
        message = f"{request.path} is inside AX_HOME, which a backup has to outlive."
        raise AxError("file_not_allowed", message, "Choose another folder.")
    host = load_identity(root).key.id
    try:
        with launch.archive_turn(home, progress):
            replaced = _is_replaceable(request.path, host)
            # The draft goes beside the target, since AX_HOME's own disk may be the full one.
            with tempfile.TemporaryDirectory(prefix=".ax-backup-", dir=target.parent) as scratch:
                draft = Path(scratch, "backup")
                manifest = _write(home, host, request.host_name, draft, progress)
                system.sync(draft)
                draft.replace(target)
        system.sync(target.parent)
    except OSError as error:
        if error.filename and Path(error.filename).is_relative_to(root):
            raise file_error("read", error.filename, error) from error
        raise file_error("write", request.path, error) from error
    return {**manifest.contents, "path": str(target), "bytes": target.stat().st_size, "replaced": replaced}


def _is_replaceable(path: str, host: str) -> bool:
    """Say whether the path has an earlier backup of this host, and refuse it if it has anything else.

    Another host's backup is refused too, since it may be the last copy of that host's key.
    """
    if not os.path.exists(path) or (os.path.isfile(path) and not os.path.getsize(path)):
        return False
    what = "is not a backup"
    if os.path.isfile(path):
        try:
            with open(path, "rb") as file:
                manifest = backup_file.Reader(path, file).manifest
        except AxError:
            pass
        else:
            if manifest.host == host:
                return True
            what = f"is the backup of another host, {manifest.name} ({manifest.host})"
    raise AxError("file_error", f"{path} exists, and {what}.", "It is untouched. Give a new file's name.")


def _write(home: Home, host: str, name: str, draft: Path, progress: Progress) -> backup_file.Manifest:
    root, store = Path(home.root), draft.with_name(backup_file.STORE)
    progress("Copying the store")
    created_at = timestamp(time.time_ns() // 10**6)
    copying.copy(home.store, str(store))
    # Without this check, a backup that cannot be restored could replace one that can.
    progress("Checking the copy")
    if fault := copying.fault(str(store), host):
        raise AxError("damaged_store", f"The store in AX_HOME cannot be backed up: {fault}.", RECOVERY)
    # A file is whole before its message is committed, so every file that the copy names exists by now.
    files = sorted(path.relative_to(root).as_posix() for path in Path(home.files).glob("*/*"))
    others = [KEY_FILE, *([backup_file.CONFIG] if os.path.exists(home.config) else [])]
    others += filter(backup_file.FILE.fullmatch, files)
    manifest = backup_file.Manifest(
        host=host,
        name=name,
        created_at=created_at,
        messages=copying.count_messages(str(store)),
        parts=(backup_file.STORE, *others),
    )
    with draft.open("wb") as file:
        backup_file.write(file, manifest, [store, *(root / part for part in others)], progress)
    return manifest
