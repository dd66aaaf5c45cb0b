"""Stores parked mail, which was accepted for a workspace or a session that has no mailbox yet.

Its table is named `holds`.
"""

from collections.abc import Iterable
from typing import NamedTuple

from sqlalchemy import bindparam

from axd.store.mail.deliveries import ROWS, Delivery
from axd.store.schema import deliveries, holds
from axd.store.writer import Transaction


class Spot(NamedTuple):
    harness: str
    workspace: str
    session: str | None = None
    pid: int | None = None
    asked: str | None = None


_h = holds.c
_PARKED = (
    ROWS.add_columns(*(_h[name] for name in Spot._fields))
    .join(holds, (_h.message == deliveries.c.message) & (_h.position == deliveries.c.position))
    .order_by(_h.message)
)
_DELETE = holds.delete().where(_h.message == bindparam("of"), _h.position == bindparam("at"))


def save(tx: Transaction, parked: Iterable[tuple[Delivery, Spot]]) -> None:
    if values := [
        {"message": row.message, "position": row.position, **spot._asdict()} for row, spot in parked
    ]:
        tx.db.execute(holds.insert().prefix_with("OR REPLACE"), values)


def delete(tx: Transaction, rows: Iterable[Delivery]) -> None:
    if values := [{"of": row.message, "at": row.position} for row in rows]:
        tx.db.execute(_DELETE, values)


def places(tx: Transaction) -> list[tuple[str, str]]:
    query = holds.select().with_only_columns(_h.harness, _h.workspace).distinct()
    return [(harness, workspace) for harness, workspace in tx.db.execute(query)]


def at(tx: Transaction, harness: str, workspace: str) -> list[tuple[Delivery, Spot]]:
    split = len(Delivery._fields)
    found = tx.db.execute(_PARKED.where(_h.harness == harness, _h.workspace == workspace))
    return [(Delivery._make(row[:split]), Spot._make(row[split:])) for row in found]
