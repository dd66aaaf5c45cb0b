"""Finds finished mail, and erases what was written in it. An empty record marks a message as pruned."""

import sqlite3
from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Integer, Table, bindparam, case, exists, func, literal, null, select

from axd.store.json_column import as_json
from axd.store.prepared import Prepared, among
from axd.store.queue_schema import grants
from axd.store.schema import UNFINISHED, deliveries, events, messages, outcomes
from axd.store.writer import Transaction

# Every job waits for a checkpoint, so that hardly waits for readers.
_CHECKPOINT_PATIENCE_MS = 10


class Candidate(NamedTuple):
    seq: int
    origin: str
    size: int  # This includes the message's files.
    stored: int | None  # This is the size of its record alone.
    recipients: int
    unfinished: bool


_m, _d, _o = messages.c, deliveries.c, outcomes.c
_STORED = func.length(_m.record)
_BEFORE = bindparam("before", type_=Integer)
_AT_A_QUEUE = (_d.state == "fetched") & ((_d.task == "open") | (_d.task == "taken"))
_FOLLOWING = Prepared(
    select(_m.seq).where(_m.seq > bindparam("after")).order_by(_m.seq).limit(bindparam("limit"))
)
_IS_PRUNED = Prepared(select(_STORED == 0).where(_m.seq == bindparam("seq")))
_IS_UNFINISHED = (
    exists().where(_d.message == _m.seq, _d.unread | _d.unconfirmed | _d.open | UNFINISHED | _AT_A_QUEUE)
    | exists().where(grants.c.result == _m.seq)  # Its queue has yet to pass it on.
)
_IS_OLD_WITH_CONTENT = (
    _m.stored_at <= _BEFORE,
    (_STORED > 0)
    | _m.subject.is_not(None)
    | exists().where(_o.message == _m.seq, func.length(_o.record) > 0),
    ~exists().where(_d.message == _m.seq, _d.changed_at > _BEFORE),
    # An outcome's time may be a peer's, whose clock must not keep mail here for ever.
    ~exists().where(_o.message == _m.seq, _o.at > _BEFORE, _o.at <= bindparam("now")),
)
_RECIPIENTS = select(func.count()).where(_d.message == _m.seq).scalar_subquery()
_CANDIDATES = Prepared(
    select(_m.seq, _m.origin, _m.size, _STORED, _RECIPIENTS, _IS_UNFINISHED)
    .where(among(_m.seq, "seqs"), *_IS_OLD_WITH_CONTENT)
    .order_by(_m.seq)
)
_FINISHED = Prepared(
    select(_m.seq)
    .where(_m.seq > bindparam("after"), _m.seq <= bindparam("up_to"), *_IS_OLD_WITH_CONTENT, ~_IS_UNFINISHED)
    .order_by(_m.seq)
)
_WITH_FILES = Prepared(
    select(_m.seq, _STORED).where(among(_m.seq, "seqs"), _STORED > 0, _m.size > _STORED).order_by(_m.seq)
)


def following(tx: Transaction, after: int, limit: int) -> list[int]:
    return [seq for (seq,) in _FOLLOWING.rows(tx, after=after, limit=limit)]


def is_pruned(tx: Transaction, seq: int) -> bool:
    return bool(_IS_PRUNED.rows(tx, seq=seq)[0][0])


def candidates(tx: Transaction, seqs: Sequence[int], before: int) -> list[Candidate]:
    """Return those of `seqs` that have something to prune and have not changed since `before`."""
    return [Candidate._make(row) for row in _CANDIDATES.rows(tx, seqs=seqs, before=before, now=tx.now)]


def finished(tx: Transaction, after: int, up_to: int, before: int) -> list[int]:
    """Return the candidates in a range of numbers that are finished."""
    return [seq for (seq,) in _FINISHED.rows(tx, after=after, up_to=up_to, before=before, now=tx.now)]


def all_pruned_up_to(tx: Transaction) -> int:
    """Return a number up to which every message is pruned. This reads them all, so it belongs on a thread."""
    kept = tx.db.scalar(select(_m.seq).where(_STORED.is_distinct_from(0)).order_by(_m.seq).limit(1))
    return kept - 1 if kept else tx.db.scalar(select(func.max(_m.seq))) or 0


def with_files(tx: Transaction, seqs: Sequence[int]) -> list[tuple[int, int]]:
    """Return those of `seqs` that have files, each with the size of its record."""
    return [(seq, stored) for seq, stored in _WITH_FILES.rows(tx, seqs=seqs)]


def empty(tx: Transaction, seqs: Sequence[int]) -> None:
    """Erase the subjects, records, notes and events of these messages.

    The last outcome stays, without its note, because it says how a request ended and which counter is next.
    """
    values, later = {"seqs": as_json(seqs)}, outcomes.alias().c
    superseded = exists().where(
        later.message == _o.message, later.position == _o.position, later.counter > _o.counter
    )
    marks = select(_d.message, _d.position, literal(tx.now), literal("pruned"))
    tx.db.execute(outcomes.delete().where(among(_o.message, "seqs"), superseded), values)
    tx.db.execute(events.delete().where(among(events.c.message, "seqs")), values)
    _shrink(tx, messages, _m.seq, seqs, subject=null(), record=case((_STORED >= 0, literal(b""))))
    _shrink(tx, outcomes, _o.message, seqs, note=null(), record=literal(b""))
    tx.db.execute(
        events.insert().from_select(
            ["message", "position", "at", "event"], marks.where(among(_d.message, "seqs"))
        ),
        values,
    )


def _shrink(
    tx: Transaction, table: Table, key: ColumnElement[int], seqs: Sequence[int], **smaller: ColumnElement[Any]
) -> None:
    """Give these messages' rows smaller values, by deleting them and inserting them again.

    An update would leave each row on its page, whose room no new row can use until the store is rewritten.
    """
    chosen, values = among(key, "seqs"), {"seqs": as_json(seqs)}
    columns = (smaller.get(one.name, one).label(one.name) for one in table.c)
    if rows := tx.db.execute(select(*columns).where(chosen).order_by(key), values).all():
        tx.db.execute(table.delete().where(chosen), values)
        tx.db.execute(table.insert(), [row._asdict() for row in rows])


def bytes_in_use(tx: Transaction) -> int:
    size: int = tx.driver.execute(
        "SELECT (page_count - freelist_count) * page_size "
        "FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
    ).fetchone()[0]
    return size


# The following functions run outside a transaction.


def rewrite(db: sqlite3.Connection) -> None:
    db.execute("PRAGMA temp_store = FILE")  # Otherwise the daemon would hold the whole store in memory.
    try:
        db.execute("VACUUM")
    finally:
        db.execute("PRAGMA temp_store = MEMORY")


def empty_log(db: sqlite3.Connection) -> bool:
    """Empty the write-ahead log. Return False if a reader still needs the pages as they were."""
    (usual,) = db.execute("PRAGMA busy_timeout").fetchone()
    db.execute(f"PRAGMA busy_timeout = {_CHECKPOINT_PATIENCE_MS}")
    try:
        return not db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
    finally:
        db.execute(f"PRAGMA busy_timeout = {usual}")
