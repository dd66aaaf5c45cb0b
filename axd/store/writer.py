"""Runs every job on the one connection that writes, and commits jobs in groups.

A job is a plain function of a `Transaction`. Jobs that arrive during a commit share the next one, each under
its own savepoint. Nobody gets a job's result before its transaction is on disk.

Jobs run on trio's own thread, and only a commit that has to wait for the disk goes to another. Changing
threads costs more than most jobs do, two threads would only take turns at the interpreter, and this way a job
may read the daemon's state. The price is that a job has to be short, so it must use indexes and pages. It may
also be run a second time, alone, if its batch could not be committed.
"""

import contextlib
import logging
import os
import sqlite3
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

import trio
from sqlalchemy import Connection
from sqlalchemy.exc import DBAPIError

from ax.protocol.errors import AxError
from axd.base.local_host import Offload
from axd.base.task_signals import Signals, Topic
from axd.store.commit_times import CommitTimes

T = TypeVar("T")

log = logging.getLogger(__name__)

_LONGEST_PAUSE = 30

RECOVERY = (
    "ax never replaces it unasked. Put back a backup with `ax admin restore FILE`, or move AX_HOME aside "
    "to start afresh and pair again."
)


class StoreError(AxError):
    """The store cannot be read or written just now."""


def store_error(error: Exception) -> StoreError:
    if isinstance(error, StoreError):
        return error
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    if code == sqlite3.SQLITE_FULL:
        return StoreError("disk_full", "The disk that holds AX_HOME is full.", "Free some space there.")
    if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
        return StoreError("damaged_store", f"The store in AX_HOME is damaged: {error}.", RECOVERY)
    return StoreError(
        "store_failed",
        f"The store in AX_HOME cannot be used: {error}.",
        "Check that folder's permissions and its disk's free space.",
        stored=None,  # The outcome is unknown, since a failed sync may still have reached the disk.
    )


@dataclass
class Transaction:
    db: Connection
    driver: sqlite3.Connection  # This is the connection that `db` wraps.
    now: int
    # This is a dict and not a set, so that a simulated run fires topics in the same order each time.
    topics: dict[Topic, None] = field(default_factory=dict)
    lines: list[str] = field(default_factory=list)

    def announce(self, topic: Topic) -> None:
        """Fire this topic after the commit."""
        self.topics[topic] = None

    def log(self, what: str, ids: Iterable[str]) -> None:
        """Log this after the commit. Pass only IDs, and never what a sender wrote."""
        self.lines.append(f"{what} {' '.join(ids)}")


@dataclass
class _Job:
    work: Callable[[Transaction], Any]
    done: bool = False
    result: Any = None
    error: Exception | None = None
    committed: Transaction | None = None


class Store:
    def __init__(self, db: Connection, signals: Signals, now: Callable[[], int], offload: Offload) -> None:
        self._db = db
        self._driver = cast(sqlite3.Connection, db.connection.driver_connection)
        self._path = self._driver.execute("PRAGMA database_list").fetchone()[2]
        self._inode = self._inode_now()
        self._signals = signals
        self._now = now
        self._offload = offload
        self._queue: list[_Job] = []
        self._turn = trio.Lock()
        self.commit_times = CommitTimes()

    async def run(self, work: Callable[[Transaction], T]) -> T:
        """Run a job, and return its result once it is committed.

        A job that is queued is not cancelled, so its caller always learns what was committed.
        """
        await trio.lowlevel.checkpoint_if_cancelled()
        job = _Job(work)
        self._queue.append(job)
        with trio.CancelScope(shield=True):
            # Whoever gets the turn commits for everyone who is queued by then.
            async with self._turn:
                if not job.done:
                    await self._commit_queue()
        if job.error is not None:
            raise job.error
        return cast(T, job.result)

    async def insist(self, work: Callable[[Transaction], T]) -> T:
        """Run a job, and retry while the store fails.

        This is for background tasks, which must outlast a full disk and have no caller to tell.
        """
        pause = 1
        while True:
            try:
                return await self.run(work)
            except StoreError as error:
                log.error("%s", error.message)
                await trio.sleep(pause)
                pause = min(2 * pause, _LONGEST_PAUSE)

    async def maintain(self, work: Callable[[sqlite3.Connection], T]) -> T:
        """Run work that SQLite does only outside a transaction. It runs on a thread, and every job waits."""
        async with self._turn:
            try:
                return await self._offload(lambda: work(self._driver))
            except sqlite3.Error as error:
                raise store_error(error) from error

    async def _commit_queue(self) -> None:
        batch, self._queue = self._queue, []
        await self._commit(batch)
        for job in batch:
            job.done = True
            if job.committed is not None:
                self._signals.fire(job.committed.topics)
                for line in job.committed.lines:
                    log.info("%s", line)

    async def _commit(self, batch: list[_Job]) -> None:
        driver, now = self._driver, self._now()
        try:
            driver.rollback()  # This does nothing, unless the last batch's rollback failed too.
            driver.execute("BEGIN IMMEDIATE")
            changes = driver.total_changes
            for job in batch:
                self._attempt(job, Transaction(self._db, driver, now))
            if driver.total_changes == changes:
                driver.execute("COMMIT")
            # SQLite would go on writing to a file that no longer has a name.
            elif self._inode_now() != self._inode:
                message = "The store in AX_HOME was removed or replaced while the daemon ran."
                raise StoreError("damaged_store", message, RECOVERY, next="ax daemon stop")
            else:
                began = trio.current_time()
                await self._offload(lambda: driver.execute("COMMIT"))
                self.commit_times.add(trio.current_time() - began)
        except Exception as error:
            with contextlib.suppress(sqlite3.Error):
                driver.rollback()
            for job in batch:
                job.error, job.committed = store_error(error), None
                # Each job is retried alone, because one that only reads still works on a full disk.
                if len(batch) > 1:
                    await self._commit([job])

    def _inode_now(self) -> int | None:
        try:
            return os.stat(self._path).st_ino
        except FileNotFoundError:
            return None

    def _attempt(self, job: _Job, tx: Transaction) -> None:
        self._driver.execute("SAVEPOINT job")
        try:
            job.result, job.error, job.committed = job.work(tx), None, tx
        except Exception as error:
            cause = error.orig if isinstance(error, DBAPIError) else error
            if isinstance(cause, sqlite3.Error) and not isinstance(cause, sqlite3.IntegrityError):
                raise cause from None  # SQLite may have rolled back the whole transaction.
            job.error = error
            self._driver.execute("ROLLBACK TO job")
        self._driver.execute("RELEASE job")
