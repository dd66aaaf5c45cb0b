"""Stores the leases that this host's queues have granted. When each runs out is kept only in memory."""

from typing import NamedTuple

from sqlalchemy import bindparam, select

from axd.store.prepared import Bulk, Prepared
from axd.store.queue_schema import grants
from axd.store.writer import Transaction


class Grant(NamedTuple):
    token: str
    queue: str
    message: int
    position: int
    host: str
    taker: str
    lease_ms: int
    result: int | None = None
    """The message with this number was accepted as the result, and has yet to be passed on."""


_g = grants.c
_GET = Prepared(select(grants).where(_g.token == bindparam("token")))
_ANSWERED = Prepared(
    select(grants).where(_g.result.is_not(None)).order_by(_g.result).limit(bindparam("limit"))
)
_SAVE = Bulk(grants.insert().prefix_with("OR REPLACE"), Grant._fields)
_DROP = Bulk(grants.delete().where(_g.token == bindparam("token")))


def get(tx: Transaction, token: str) -> Grant | None:
    return next(map(Grant._make, _GET.rows(tx, token=token)), None)


def save(tx: Transaction, grant: Grant) -> None:
    _SAVE.run(tx, [grant])


def drop(tx: Transaction, token: str) -> None:
    _DROP.run(tx, [(token,)])


def unanswered(tx: Transaction) -> list[Grant]:
    return [Grant._make(row) for row in tx.db.execute(select(grants).where(_g.result.is_(None)))]


def answered(tx: Transaction, limit: int) -> list[Grant]:
    return [Grant._make(row) for row in _ANSWERED.rows(tx, limit=limit)]


def has_answered(tx: Transaction, queue: str) -> bool:
    return bool(tx.db.scalar(select(_g.token).where(_g.result.is_not(None), _g.queue == queue).limit(1)))


def drop_all(tx: Transaction, queue: str) -> None:
    tx.db.execute(grants.delete().where(_g.queue == queue))
