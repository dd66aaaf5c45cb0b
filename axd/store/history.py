"""What has happened to messages: events, outcomes and tombstones."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from sqlalchemy import bindparam, select

from axd.store.deliveries import Delivery
from axd.store.prepared import Bulk, Prepared, among
from axd.store.schema import events, outcomes, tombstones
from axd.store.writer import Transaction
from crypto.records import Outcome

Tombstone = Literal["cancelled", "withdrawn"]


class Happening(NamedTuple):
    position: int
    at: int
    event: str


class Marking(NamedTuple):
    message: int
    position: int
    counter: int
    state: str
    at: int
    note: str | None
    reply: str | None


_ADD = Bulk(events.insert(), ("message", "position", "at", "event"))
_EVENTS = Prepared(
    select(events.c.position, events.c.at, events.c.event)
    .where(events.c.message == bindparam("message"))
    .order_by(events.c.seq)
)
_MARKINGS = Prepared(
    select(*(outcomes.c[name] for name in Marking._fields))
    .where(outcomes.c.message == bindparam("message"))
    .order_by(outcomes.c.position, outcomes.c.counter)
)
_TOMBSTONES = Prepared(
    select(tombstones.c.id, tombstones.c.kind).where(
        among(tombstones.c.id, "ids"), tombstones.c.origin == bindparam("origin")
    )
)


def add_events(tx: Transaction, happened: Iterable[tuple[Delivery, str]]) -> None:
    _ADD.run(tx, [(row.message, row.position, tx.now, event) for row, event in happened])


def events_of(tx: Transaction, message: int) -> list[Happening]:
    return [Happening._make(row) for row in _EVENTS.rows(tx, message=message)]


def add_outcome(tx: Transaction, message: int, outcome: Outcome, record: bytes) -> None:
    values = {name: getattr(outcome, name) for name in Marking._fields[1:]}
    tx.db.execute(
        outcomes.insert().prefix_with("OR IGNORE"), {**values, "message": message, "record": record}
    )


def markings(tx: Transaction, message: int) -> list[Marking]:
    return [Marking._make(row) for row in _MARKINGS.rows(tx, message=message)]


def add_tombstone(tx: Transaction, origin: str, message_id: str, kind: Tombstone) -> None:
    tx.db.execute(
        tombstones.insert().prefix_with("OR IGNORE"), {"id": message_id, "origin": origin, "kind": kind}
    )


def tombstones_of(tx: Transaction, origin: str, ids: Iterable[str]) -> set[tuple[str, Tombstone]]:
    return {(name, kind) for name, kind in _TOMBSTONES.rows(tx, origin=origin, ids=list(ids))}
