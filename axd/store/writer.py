"""Runs every job on the one connection that writes, and commits jobs in groups.

A job is a plain function of a `Transaction`. Jobs that arrive during a commit share the next one, each under
its own savepoint. Nobody gets a job's result before its transaction is on disk.

Jobs run on trio's own thread, and only a commit that has to wait long for the disk goes to another. Changing
threads costs more than most jobs do, two threads would only take turns at the interpreter, and this way a job
may read the daemon's state. The price is that a job has to be short, so it must use indexes and pages. It may
also be run a second time, alone, if its batch could not be committed.
"""

import contextlib
import functools
import itertools
import logging
import os
import sqlite3
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

import trio
from sqlalchemy import Connection
from sqlalchemy.exc import DBAPIError

from ax.protocol.errors import AxError
from axd.base.local_host import Offload
from axd.base.precedence import Precedence
from axd.base.task_signals import Signals, Topic
from axd.store.commit_times import CommitTimes

T = TypeVar("T")

log = logging.getLogger(__name__)

_LONGEST_PAUSE = 30
# This many turns of the event loop are enough for most requests to get from the socket to the queue. One that
# takes more just waits for another step.
_TURNS_OF_A_REQUEST = 5
_FEW_ROWS = 32  # One message changes about ten.

RECOVERY = (
    "ax never replaces it unasked. Put back a backup with `ax admin restore FILE`, or move AX_HOME aside "
    "to start afresh and pair again."
)


class StoreError(AxError):
    """The store cannot be read or written just now."""


def store_error(error: Exception) -> StoreError:
    if isinstance(error, StoreError):
        return error
    if isinstance(error, DBAPIError) and isinstance(error.orig, Exception):
        error = error.orig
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


@dataclass(eq=False)
class _Job:
    work: Callable[[Transaction], Any]
    is_urgent: bool = True
    """A transaction that has such a job is not kept open for further steps."""
    next_step: "_Job | None" = None
    done: bool = False
    result: Any = None
    error: Exception | None = None
    effects: Transaction | None = None
    """This is set once the job has run well, and cleared if its transaction then fails."""


@dataclass
class _Batch:
    """These jobs share a transaction. A caller waits for each that was `queued`."""

    jobs: list[_Job] = field(default_factory=list)
    queued: list[_Job] = field(default_factory=list)
    next_steps: list[_Job] = field(default_factory=list)

    def take(self, queue: list[_Job]) -> None:
        self.jobs += queue
        self.queued += queue
        queue.clear()


def _chained(steps: Sequence[Callable[[T, Transaction], T]], start: T) -> list[_Job]:
    def work(number: int, tx: Transaction) -> T:
        return steps[number](jobs[number - 1].result if number else start, tx)

    jobs = [_Job(functools.partial(work, number)) for number in range(len(steps))]
    for job, following in itertools.pairwise(jobs):
        job.is_urgent, job.next_step = False, following
    return jobs


class Store:
    def __init__(
        self, db: Connection, signals: Signals, now: Callable[[], int], offload: Offload, quick: float = 0
    ) -> None:
        """While commits take less than `quick` seconds, one of a few rows is not worth a thread."""
        self._db = db
        self._driver = cast(sqlite3.Connection, db.connection.driver_connection)
        self._path = self._driver.execute("PRAGMA database_list").fetchone()[2]
        self._inode = self._inode_now()
        self._signals = signals
        self._now = now
        self._offload = offload
        self._quick = quick
        self._last_commit_seconds = 0.0
        self._queue: list[_Job] = []
        self._standing_by: dict[_Job, Topic] = {}
        self._turn = trio.Lock()
        self.commit_times = CommitTimes()
        self.precedence = Precedence()

    async def run(self, work: Callable[[Transaction], T]) -> T:
        """Run a job, and return its result once it is committed.

        A job that is queued is not cancelled, so its caller always learns what was committed.
        """
        return cast(T, await self._submit(_Job(work)))

    async def run_steps(
        self, steps: Sequence[Callable[[T, Transaction], T]], start: T, keep: Callable[[T], None]
    ) -> None:
        """Run work that is too long for one job. Each step gets the result of the one before it.

        The steps share a commit, unless a client or another caller comes. So the first few may be
        committed even if this raises, and `keep` gets the result of each that is.
        """
        for job in _chained(steps, start):
            if job.effects is None:
                if len(steps) > 1:
                    await self.precedence.give_way()
                await self._submit(job)
            keep(job.result)

    async def insist(self, work: Callable[[Transaction], T]) -> T:
        """Run a job, and retry while the store fails.

        This is for background tasks, which must outlast a full disk and have no caller to tell.
        """
        pause = 1
        while True:
            try:
                return cast(T, await self._submit(_Job(work, is_urgent=False)))
            except StoreError as error:
                log.error("%s", error.message)
                await trio.sleep(pause)
                pause = min(2 * pause, _LONGEST_PAUSE)

    @contextlib.asynccontextmanager
    async def standing_by(
        self, topic: Topic, work: Callable[[Transaction], T], keep: Callable[[T], None]
    ) -> AsyncIterator[None]:
        """Have a job share the first commit during the block that announces `topic`.

        If it succeeds, `keep` gets its result as the block ends, even in a cancelled task. A failure is
        dropped, so the caller has to be ready to run the job itself.
        """
        job = _Job(work)
        self._standing_by[job] = topic
        try:
            yield
        finally:
            if self._standing_by.pop(job, None) is None and not job.done:
                with trio.CancelScope(shield=True):
                    async with self._turn:  # The job's commit is under way, and ends before this.
                        pass
            if job.effects is not None:
                keep(job.result)

    async def maintain(self, work: Callable[[sqlite3.Connection], T]) -> T:
        """Run work that SQLite does only outside a transaction. It runs on a thread, and every job waits."""
        async with self._turn:
            try:
                return await self._offload(lambda: work(self._driver))
            except sqlite3.Error as error:
                raise store_error(error) from error

    async def _submit(self, job: _Job) -> Any:
        await trio.lowlevel.checkpoint_if_cancelled()
        job.done = False
        self._queue.append(job)
        with trio.CancelScope(shield=True):
            # Whoever gets the turn commits for everyone who is queued by then.
            async with self._turn:
                if not job.done:
                    await self._commit_queue()
        if job.error is not None:
            raise job.error
        return job.result

    async def _commit_queue(self) -> None:
        batch = _Batch()
        batch.take(self._queue)
        if not await self._commit(batch, self._grow) and len(batch.jobs) > 1:
            # Each job is retried alone, because one that only reads still works on a full disk.
            for job in batch.queued:
                await self._commit(_Batch([job]))

    async def _commit(
        self, batch: _Batch, grow: Callable[[_Batch, _Job], Awaitable[None]] | None = None
    ) -> bool:
        """Run the jobs in one transaction, and say if it was committed. `grow` may add more after each."""
        driver, now = self._driver, self._now()
        try:
            driver.rollback()  # This does nothing, unless the last batch's rollback failed too.
            driver.execute("BEGIN IMMEDIATE")
            changes = driver.total_changes
            for job in batch.jobs:  # This goes on through those that `grow` appends.
                self._attempt(job, Transaction(self._db, driver, now))
                if grow:
                    await grow(batch, job)
            await self._make_durable(driver.total_changes - changes)
        except Exception as error:
            with contextlib.suppress(sqlite3.Error):
                driver.rollback()
            for job in batch.jobs:
                job.done, job.error, job.effects = True, store_error(error), None
            return False
        for job in batch.jobs:
            job.done = True
            if job.effects is not None:
                self._signals.fire(job.effects.topics)
                for line in job.effects.lines:
                    log.info("%s", line)
        return True

    async def _grow(self, batch: _Batch, job: _Job) -> None:
        """Add the jobs that stood by for this one. Then add a next step, unless somebody is waiting."""
        if job.effects is not None:
            called = [one for one, topic in self._standing_by.items() if topic in job.effects.topics]
            for one in called:
                del self._standing_by[one]
            batch.jobs += called
            if job.next_step:
                batch.next_steps.append(job.next_step)
        if batch.next_steps and job is batch.jobs[-1] and not any(one.is_urgent for one in batch.jobs):
            for _ in range(_TURNS_OF_A_REQUEST):
                if not self._queue:
                    await trio.lowlevel.checkpoint()
            if self._queue:
                batch.take(self._queue)
            elif not self.precedence.is_claimed:
                batch.jobs.append(batch.next_steps.pop(0))

    async def _make_durable(self, rows: int) -> None:
        """Commit the transaction, which has changed this many rows."""
        if not rows:
            self._driver.execute("COMMIT")
            return
        # SQLite would go on writing to a file that no longer has a name.
        if self._inode_now() != self._inode:
            message = "The store in AX_HOME was removed or replaced while the daemon ran."
            raise StoreError("damaged_store", message, RECOVERY, next="ax daemon stop")
        began = trio.current_time()
        if rows <= _FEW_ROWS and self._last_commit_seconds < self._quick:
            self._driver.execute("COMMIT")
        else:
            await self._offload(lambda: self._driver.execute("COMMIT"))
        self._last_commit_seconds = trio.current_time() - began
        self.commit_times.add(self._last_commit_seconds)

    def _inode_now(self) -> int | None:
        try:
            return os.stat(self._path).st_ino
        except FileNotFoundError:
            return None

    def _attempt(self, job: _Job, tx: Transaction) -> None:
        self._driver.execute("SAVEPOINT job")
        try:
            job.result, job.error, job.effects = job.work(tx), None, tx
        except Exception as error:
            cause = error.orig if isinstance(error, DBAPIError) else error
            if isinstance(cause, sqlite3.Error) and not isinstance(cause, sqlite3.IntegrityError):
                raise  # SQLite may have rolled back the whole transaction.
            job.error = error
            self._driver.execute("ROLLBACK TO job")
        self._driver.execute("RELEASE job")
