"""Opens the store. It creates or migrates the store if need be, and refuses one that cannot be trusted."""

import contextlib
import functools
import os
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import cast

from sqlalchemy import Connection, Engine, NullPool, create_engine
from sqlalchemy.exc import DBAPIError

from ax.protocol import VERSION
from ax.protocol.errors import AxError
from axd.base.children import run_child
from axd.store import wal
from axd.store.schema import REVISION
from axd.store.writer import RECOVERY, Transaction, store_error

_WAL_KEPT_BYTES = 16 * 1024 * 1024
_CACHE_KIB = 16 * 1024  # IDs are random, so a burst of mail touches their whole index.


def connect(path: str, *, read_only: bool = False) -> Connection:
    """Return a connection that never begins or commits a transaction by itself."""
    return _engine(path, read_only).connect()


@functools.lru_cache(maxsize=16)
def _engine(path: str, read_only: bool) -> Engine:
    """Return an engine, which is cached for its compiled statements. It keeps no connection open."""

    def create() -> sqlite3.Connection:
        uri = f"{Path(path).as_uri()}?mode={'ro' if read_only else 'rwc'}"
        driver = sqlite3.connect(uri, uri=True, isolation_level=None, check_same_thread=False)
        if not read_only:
            driver.execute("PRAGMA journal_mode = WAL")
            driver.execute("PRAGMA synchronous = FULL")
            driver.execute("PRAGMA fullfsync = ON")
            driver.execute("PRAGMA secure_delete = ON")  # What is pruned must not linger in free pages.
            driver.execute("PRAGMA temp_store = MEMORY")  # This keeps savepoints' journals off the disk.
            driver.execute(f"PRAGMA cache_size = -{_CACHE_KIB}")
            driver.execute(f"PRAGMA journal_size_limit = {_WAL_KEPT_BYTES}")
        return driver

    return create_engine("sqlite://", creator=create, poolclass=NullPool, hide_parameters=True)


@contextlib.contextmanager
def snapshot(path: str, now: int = 0) -> Iterator[Transaction]:
    """Yield a view of the store that stays as it was at the first read. It does not block the writer."""
    with store_errors(), connect(path, read_only=True) as db:
        db.exec_driver_sql("BEGIN")
        yield Transaction(db, cast(sqlite3.Connection, db.connection.driver_connection), now)


@contextlib.contextmanager
def store_errors() -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, DBAPIError) as error:
        raise store_error(error) from error


@contextlib.contextmanager
def open_store(path: str, *, must_exist: bool) -> Iterator[Connection]:
    with store_errors():
        _bring_up_to_date(path, must_exist)
    with connect(path) as db:
        yield db


def _bring_up_to_date(path: str, must_exist: bool) -> None:
    if must_exist and wal.has_lost_commits(path):
        message = f"{path}-wal, which holds the newest changes, is damaged or missing."
        raise AxError("damaged_store", message, f"{RECOVERY} To go on without them, delete {path}-shm.")
    revision = revision_of(path)
    if revision == REVISION:
        return
    if revision is None and must_exist:
        raise AxError("damaged_store", f"This host has a key, but {path} is missing or empty.", RECOVERY)
    if revision is not None:
        refuse_newer(path, revision)
        _back_up(path, f"{path}.before-{REVISION}")
    migrate(path)


def refuse_newer(what: str, revision: str) -> None:
    if revision > REVISION:
        raise AxError(
            "store_too_new",
            f"{what} has schema {revision}, and ax {VERSION} knows schemas up to {REVISION}.",
            "Upgrade ax. The store is untouched.",
        )


def migrate(path: str) -> None:
    # This runs in a child, so that the daemon does not keep Alembic in memory for the rest of its life.
    run_child(f"prepare {path}", "-m", "axd.store.migrations", path)


def revision_of(path: str) -> str | None:
    # Opening an empty store would delete its write-ahead log.
    if not os.path.exists(path) or not os.path.getsize(path):
        return None
    with contextlib.closing(sqlite3.connect(path)) as db:
        if not db.execute("SELECT 1 FROM sqlite_master WHERE name = 'alembic_version'").fetchone():
            return None
        revision: str | None = db.execute("SELECT max(version_num) FROM alembic_version").fetchone()[0]
        return revision


def _back_up(path: str, copy: str) -> None:
    with contextlib.closing(sqlite3.connect(path)) as source, contextlib.closing(sqlite3.connect(copy)) as to:
        source.backup(to)
