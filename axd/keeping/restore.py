"""Restoring a backup. All that can go wrong is done on a draft, while the daemon still runs."""

import contextlib
import os
import re
import shutil
import sqlite3
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, cast

from ax import launch
from ax.protocol.errors import file_error
from ax.protocol.ids import new_id
from ax.protocol.paths import Home
from ax.protocol.requests.keeping import Progress, Restore, Restored
from axd.keeping import archive, swap
from axd.keeping.aftermath import UNLISTED
from axd.store import copying, facts, opening, peers
from axd.store.copying import Former
from axd.store.schema import REVISION
from axd.store.writer import Transaction
from axd.syncing import sync
from crypto.identity import DamagedIdentity, load_identity

_STAMPED = re.compile(rf"(?:r_|{swap.ASIDE})(\d{{13}})")


def restore(home: Home, request: Restore, progress: Progress) -> Restored:
    with contextlib.ExitStack() as stack:
        try:
            reader = archive.Reader(request.path, stack.enter_context(open(request.path, "rb")))
        except OSError as error:
            raise file_error("read", request.path, error) from error
        draft = stack.enter_context(_draft(home, progress))
        reader.unpack(draft, progress)
        _prepare(request.path, draft, reader.manifest.host, progress)
        if not request.dry_run:
            progress("Stopping the daemon")
            stack.enter_context(launch.kept_stopped(home))
            swap.finish(home)
            progress("Restoring")
        result, moment = _renew(home, draft, reader.manifest)
        if request.dry_run:
            return {**result, "dry_run": True, "epoch": None}
        return {**result, "kept_in": swap.commit(home, str(moment))}


@contextlib.contextmanager
def _draft(home: Home, progress: Progress) -> Iterator[Path]:
    """Inside the home, since a rename does not cross disks. A home made only for this is removed with it."""
    draft, existed = Path(home.root, swap.DRAFT), os.path.exists(home.root)
    home.create()
    with launch.keeping_turn(home, progress):
        shutil.rmtree(draft, ignore_errors=True)  # a crash left it
        try:
            draft.mkdir()
            yield draft
        finally:
            shutil.rmtree(draft, ignore_errors=True)
            if not existed and not os.listdir(home.root):
                os.rmdir(home.root)


def _prepare(path: str, draft: Path, host: str, progress: Progress) -> None:
    store = str(draft / archive.STORE)
    progress("Checking the backup")
    try:
        if load_identity(draft).key.id != host:
            raise archive.invalid(path, "its key is another host's")
        revision = opening.revision_of(store)
    except DamagedIdentity as error:
        raise archive.invalid(path, "its key is damaged") from error
    except sqlite3.Error as error:
        raise archive.invalid(path, f"its store is damaged ({error})") from error
    if revision is None:
        raise archive.invalid(path, "its store is empty")
    opening.refuse_newer(f"The store in {path}", revision)
    if fault := copying.fault(store, host):
        raise archive.invalid(path, f"its store is damaged ({fault})")
    if revision != REVISION:
        progress("Migrating its store")
        opening.migrate(store)


def _renew(home: Home, draft: Path, manifest: archive.Manifest) -> tuple[Restored, int]:
    """Make the draft's store a restored one. Also gives its epoch's milliseconds."""
    store, former = draft / archive.STORE, _former(home)
    with opening.store_errors(), opening.connect(str(store)) as db:
        db.exec_driver_sql("BEGIN IMMEDIATE")
        tx = Transaction(
            db, cast(sqlite3.Connection, db.connection.driver_connection), time.time_ns() // 10**6
        )
        # Each restore that replaced something left a folder, which stands in for a store that is unreadable.
        earlier = [facts.get(tx, "epoch") or "", former.facts.get("epoch", ""), *os.listdir(home.root)]
        moment = max([tx.now, *(int(found[1]) + 1 for found in map(_STAMPED.match, earlier) if found)])
        epoch = new_id(f"r_{moment:013}", 12)
        for name, value in (("epoch", epoch), ("restored", moment), (UNLISTED, True)):
            facts.put(tx, name, value)
        paired, other = peers.paired(tx), former.facts.get("host", manifest.host)
        result: Restored = {
            **manifest.contents,
            "dry_run": False,
            "epoch": epoch,
            "peers": [
                {"id": one.id, "alias": one.alias, "guest": one.guest, "was": _was(former, one.id)}
                for one in paired
            ],
            "lost_peers": sorted(
                alias
                for host, (alias, removed) in (former.peers or {}).items()
                if not removed and all(one.id != host for one in paired)
            ),
            "replaced_host": None if other == manifest.host else other,
            "kept_in": None,
            "uncertain": copying.make_uncertain(tx),
            "unread": copying.count_unread(tx),
            "problem": None,
        }
        db.commit()
    sync(store)
    return result, moment


def _former(home: Home) -> Former:
    former = copying.former(home.store)
    with contextlib.suppress(OSError, DamagedIdentity):
        former.facts["host"] = load_identity(Path(home.root)).key.id
    return former


def _was(former: Former, host: str) -> Literal["paired", "removed", "absent", "unknown"]:
    if former.peers is None:
        return "unknown"
    if host not in former.peers:
        return "absent"
    return "removed" if former.peers[host][1] else "paired"
