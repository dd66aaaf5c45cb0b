"""Stores the tasks that this host's mailboxes have taken, with their leases, and the queues they joined."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import bindparam, func, select

from axd.store.prepared import Bulk, Prepared
from axd.store.queue_schema import leased_tasks, leases, queue_joins
from axd.store.writer import Transaction
from crypto.codec import decode, encode
from crypto.records import LeasedTask


class Lease(NamedTuple):
    mailbox: str
    id: str
    """This is the ID of the task's message."""
    token: str
    host: str
    lease_ms: int
    taken_at: int
    pid: int | None
    """The lease is renewed while this process runs. With None, the mailbox's session is the taker."""
    started: float | None
    """This is when the process started. It is None until the taker has confirmed that it has the task."""
    client: str | None
    reminded: bool = False
    result: str | None = None
    """This is the ID of the latest message that was sent as the task's result."""
    ended: bool = False


class Join(NamedTuple):
    mailbox: str
    host: str
    queue: str


_l = leases.c
_OF_MAILBOX = _l.mailbox == bindparam("mailbox")
_WITH_PREFIX = Prepared(
    select(leases).where(_OF_MAILBOX, _l.id >= bindparam("prefix"), _l.id < bindparam("end")).limit(6)
)
_HELD = (_OF_MAILBOX, _l.ended == bindparam("no", False), _l.result.is_(None))
_OLDEST_HELD = Prepared(select(leases).where(*_HELD).order_by(_l.taken_at).limit(bindparam("limit")))
_COUNT_HELD = Prepared(select(func.count()).where(*_HELD))
_TASK = Prepared(select(leased_tasks.c.task).where(leased_tasks.c.token == bindparam("token")))
_SAVE = Bulk(leases.insert().prefix_with("OR REPLACE"), Lease._fields)
_SAVE_TASK = Bulk(leased_tasks.insert().prefix_with("OR REPLACE"), ("token", "task"))
_DROP = Bulk(leases.delete().where(_OF_MAILBOX, _l.id == bindparam("id")))
_DROP_TASK = Bulk(leased_tasks.delete().where(leased_tasks.c.token == bindparam("token")))


def with_prefix(tx: Transaction, mailbox: str, prefix: str) -> list[Lease]:
    """Return a few of the mailbox's leases whose task's ID begins like this."""
    return [
        Lease._make(row) for row in _WITH_PREFIX.rows(tx, mailbox=mailbox, prefix=prefix, end=f"{prefix}~")
    ]


def current(tx: Transaction, lease: Lease) -> Lease | None:
    """Return the lease as it is now, unless a later take of the same task has replaced it."""
    return next((one for one in with_prefix(tx, lease.mailbox, lease.id) if one.token == lease.token), None)


def held(tx: Transaction, mailbox: str, limit: int) -> list[Lease]:
    """Return the oldest of the leases for which the mailbox still owes a result."""
    return [Lease._make(row) for row in _OLDEST_HELD.rows(tx, mailbox=mailbox, limit=limit)]


def count_held(tx: Transaction, mailbox: str) -> int:
    return int(_COUNT_HELD.rows(tx, mailbox=mailbox)[0][0])


def running(tx: Transaction) -> list[Lease]:
    """Return every lease that has not ended. This grows with them, so it belongs on a thread."""
    return [Lease._make(row) for row in tx.db.execute(select(leases).where(~_l.ended))]


def task_of(tx: Transaction, lease: Lease) -> LeasedTask:
    return decode(_TASK.rows(tx, token=lease.token)[0][0], LeasedTask)


def add(tx: Transaction, lease: Lease, task: LeasedTask) -> None:
    """Add a lease, in place of any earlier one on the same task or with the same token."""
    if _TASK.rows(tx, token=lease.token):
        _DROP.run(tx, [(lease.mailbox, task_of(tx, lease).message.id)])
    _DROP_TASK.run(tx, [(one.token,) for one in with_prefix(tx, lease.mailbox, lease.id)])
    _SAVE_TASK.run(tx, [(lease.token, encode(task))])
    save(tx, lease)


def save(tx: Transaction, lease: Lease) -> None:
    _SAVE.run(tx, [lease])
    tx.announce(("lease", lease.mailbox))


def end_with_tokens(tx: Transaction, tokens: Sequence[str]) -> None:
    tx.db.execute(leases.update().where(~_l.ended, _l.token.in_(tokens)).values(ended=True))


def disown(tx: Transaction, pid: int, client: str) -> None:
    """Make a client's leases those of a process that has ended, by a start time that none has."""
    tx.db.execute(leases.update().where(~_l.ended, _l.pid == pid, _l.client == client).values(started=-1))


def forget_ended(tx: Transaction, before: int, limit: int) -> int:
    """Delete some of the leases that were taken before this time and have ended, and return how many."""
    query = select(_l.mailbox, _l.id, _l.token).where(_l.ended, _l.taken_at < before).limit(limit)
    old = tx.db.execute(query).all()
    _DROP.run(tx, [row[:2] for row in old])
    _DROP_TASK.run(tx, [row[2:] for row in old])
    return len(old)


def joins(tx: Transaction) -> list[Join]:
    return [Join._make(row) for row in tx.db.execute(select(queue_joins))]


def set_joined(tx: Transaction, join: Join, *, joined: bool) -> None:
    same = (queue_joins.c[name] == value for name, value in join._asdict().items())
    tx.db.execute(queue_joins.delete().where(*same))
    if joined:
        tx.db.execute(queue_joins.insert(), join._asdict())
    tx.announce(("joined", ""))
