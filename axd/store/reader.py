"""Runs short reads at once, on a connection of their own, so that none waits for a commit on a thread.

SQLite shows a commit to other connections only when it is on disk, so a read never tells of one too early.
"""

import sqlite3
from collections.abc import Callable
from typing import TypeVar, cast

from sqlalchemy import Connection
from sqlalchemy.exc import DBAPIError

from axd.store.writer import Transaction, store_error

T = TypeVar("T")


class Reader:
    def __init__(self, db: Connection, now: Callable[[], int]) -> None:
        """`db` is read-only."""
        self._db = db
        self._driver = cast(sqlite3.Connection, db.connection.driver_connection)
        self._now = now
        # SQLite opens the log at the first read. That has to be now, while the path names the writer's store.
        self.look(lambda tx: tx.driver.execute("PRAGMA schema_version").fetchall())

    def look(self, reading: Callable[[Transaction], T]) -> T:
        """Return what `reading` finds in the store as of its last commit. It must be as short as a job."""
        try:
            self._driver.execute("BEGIN")
            return reading(Transaction(self._db, self._driver, self._now()))
        except (sqlite3.Error, DBAPIError) as error:
            raise store_error(error) from error
        finally:
            if self._driver.in_transaction:
                self._driver.execute("ROLLBACK")  # `rollback()` would compile the statement each time.
