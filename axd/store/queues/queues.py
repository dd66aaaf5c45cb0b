"""Stores each queue's settings, and finds its tasks, which are deliveries to its mailbox."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import bindparam, func, select

from axd.store.mail import deliveries
from axd.store.mail.deliveries import ROWS, Delivery
from axd.store.prepared import Prepared
from axd.store.queue_schema import queues
from axd.store.schema import deliveries as table
from axd.store.writer import Transaction
from crypto.records import TaskState


class Queue(NamedTuple):
    mailbox: str
    lease_ms: int
    tries: int
    takers: tuple[str, ...] | None
    """Only the hosts with these IDs may take. None means every own host."""


_d = table.c
_GET = Prepared(select(queues).where(queues.c.mailbox == bindparam("mailbox")))
_IN_STATE = (_d.mailbox == bindparam("queue"), _d.task == bindparam("state"))
_TASKS = Prepared(
    ROWS.where(*_IN_STATE, _d.arrival > bindparam("after")).order_by(_d.arrival).limit(bindparam("limit"))
)
_COUNT = Prepared(
    select(func.count()).select_from(select(_d.task).where(*_IN_STATE).limit(bindparam("limit")).subquery())
)


def get(tx: Transaction, mailbox: str) -> Queue:
    """Return a queue's settings, which outlast its removal as its mailbox does."""
    return Queue._make(_GET.rows(tx, mailbox=mailbox)[0])


def save(tx: Transaction, queue: Queue) -> None:
    tx.db.execute(queues.insert().prefix_with("OR REPLACE"), queue._asdict())


def tasks(tx: Transaction, queue: str, states: Sequence[TaskState], after: int, limit: int) -> list[Delivery]:
    """Return the oldest tasks in these states, after an arrival number."""
    values = {"queue": queue, "after": after, "limit": limit}
    found = (row for state in states for row in deliveries.rows(tx, _TASKS, state=state, **values))
    return sorted(found, key=lambda row: row.arrival)[:limit]


def count(tx: Transaction, queue: str, state: TaskState, limit: int = -1) -> int:
    """Count the tasks in one state. A job has to give a limit."""
    return int(_COUNT.rows(tx, queue=queue, state=state, limit=limit)[0][0])
