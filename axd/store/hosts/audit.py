"""Stores the audit log, which has a row for each of the owner's actions. Nothing ever deletes one."""

from typing import NamedTuple

from sqlalchemy import Connection, select, true

from axd.store.access_schema import audit
from axd.store.writer import Transaction

DONE = "done"
UNKNOWN = "unknown"
"""A row has this result while its action is under way, and keeps it if the daemon dies meanwhile."""

_TARGET_CHARACTERS = 300
_a = audit.c


class Asker(NamedTuple):
    origin: str
    """The command was run on the host with this ID."""
    caller: str = "person"


class Row(NamedTuple):
    seq: int
    at: int
    origin: str
    caller: str
    action: str
    target: str | None
    result: str


def add(tx: Transaction, asker: Asker, action: str, target: str | None, result: str = DONE) -> int:
    """Add a row, and return its number."""
    row = {"at": tx.now, **asker._asdict(), "action": action, "target": _cut(target), "result": result}
    return tx.db.execute(audit.insert(), row).lastrowid


def finish(tx: Transaction, seq: int, target: str | None, result: str) -> None:
    tx.db.execute(audit.update().where(_a.seq == seq).values(target=_cut(target), result=result))


def newest(db: Connection, since: int, before: int | None, limit: int) -> list[Row]:
    query = select(audit).where(_a.at >= since, true() if before is None else _a.seq < before)
    return [Row._make(row) for row in db.execute(query.order_by(_a.seq.desc()).limit(limit))]


def merge(tx: Transaction, rows: list[Row]) -> None:
    """Add those of another store's rows that this store lacks."""
    here = {row[1:5] for row in newest(tx.db, 0, None, -1)}
    if missing := [{**row._asdict(), "seq": None} for row in sorted(rows) if row[1:5] not in here]:
        tx.db.execute(audit.insert(), missing)


def _cut(target: str | None) -> str | None:
    return target[:_TARGET_CHARACTERS] if target else None
