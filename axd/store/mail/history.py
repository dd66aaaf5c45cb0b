"""Stores what has happened to messages: their events, outcomes and tombstones."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from sqlalchemy import bindparam, exists, func, select

from ax.protocol.results import EventName
from axd.store.mail.deliveries import Key
from axd.store.prepared import Bulk, Prepared, among
from axd.store.schema import ESCALATED, deliveries, events, messages, outcomes, tombstones
from axd.store.writer import Transaction
from crypto.records import Mark, Outcome

Tombstone = Literal["cancelled", "withdrawn"]


class Happening(NamedTuple):
    position: int
    at: int
    event: EventName


class Marking(NamedTuple):
    message: int
    position: int
    counter: int
    state: Mark
    at: int
    note: str | None
    reply: str | None


_ADD = Bulk(events.insert(), ("message", "position", "at", "event"))
_EVENTS = Prepared(
    select(events.c.position, events.c.at, events.c.event)
    .where(events.c.message == bindparam("message"))
    .order_by(events.c.seq)
)
_o, _d, _own = outcomes.c, deliveries.c, outcomes.alias().c
_OLDEST_WANTED = (
    select(_own.counter)
    .where(_own.message == _d.message, _own.position == _d.position)
    .order_by(_own.counter.desc())
    .limit(1)
    .offset(bindparam("newer"))
    .scalar_subquery()
)
# `+ 0` makes the planner go from each delivery to its outcomes, and so read only those that are wanted.
_MARKINGS = Prepared(
    select(*(_o[name] for name in Marking._fields))
    .join_from(deliveries, outcomes, (_o.message == _d.message + 0) & (_o.position == _d.position + 0))
    .where(_d.message == bindparam("message"), _o.counter >= func.coalesce(_OLDEST_WANTED, 0))
    .order_by(_d.position, _o.counter)
)
_TOMBSTONES = Prepared(
    select(tombstones.c.id, tombstones.c.kind).where(
        among(tombstones.c.id, "ids"), tombstones.c.origin == bindparam("origin")
    )
)


def add_events(tx: Transaction, happened: Iterable[tuple[Key, EventName]]) -> None:
    _ADD.run(tx, [(*key, tx.now, event) for key, event in happened])


def events_of(tx: Transaction, message: int) -> list[Happening]:
    return [Happening._make(row) for row in _EVENTS.rows(tx, message=message)]


def add_outcome(tx: Transaction, message: int, outcome: Outcome, record: bytes) -> None:
    values = {name: getattr(outcome, name) for name in Marking._fields[1:]}
    tx.db.execute(
        outcomes.insert().prefix_with("OR IGNORE"), {**values, "message": message, "record": record}
    )


def markings(tx: Transaction, message: int, most: int = 100) -> list[Marking]:
    """Return each recipient's latest outcomes, oldest first. There may be one for each of its replies."""
    return [Marking._make(row) for row in _MARKINGS.rows(tx, message=message, newer=most - 1)]


def escalations(tx: Transaction, limit: int) -> list[tuple[str, Marking]]:
    """Return the escalations that wait for the owner, each with its mailbox.

    An escalation waits if it is the mailbox's latest outcome for live mail, and no owner has answered since.
    This reads every past escalation, which is too long a read for a job.
    """
    o, d, m = outcomes.c, deliveries.c, messages.c
    later, answer = outcomes.alias().c, messages.alias().c
    query = (
        select(d.mailbox, *(o[name] for name in Marking._fields))
        .join_from(outcomes, deliveries, (d.message == o.message) & (d.position == o.position))
        .join(messages, m.seq == o.message)
        .where(
            ESCALATED,
            d.mailbox.concat("").is_not(None),
            d.state.concat("").in_(("delivered", "fetched")),
            d.open | ~m.request | (d.role == "cc"),
            ~exists().where(
                later.message == o.message, later.position == o.position, later.counter > o.counter
            ),
            ~exists().where(answer.parent == m.id, answer.source == "owner", answer.stored_at >= o.at),
        )
    )
    return [(row[0], Marking._make(row[1:])) for row in tx.db.execute(query.order_by(o.message).limit(limit))]


def add_tombstone(tx: Transaction, origin: str, message_id: str, kind: Tombstone) -> None:
    tx.db.execute(
        tombstones.insert().prefix_with("OR IGNORE"), {"id": message_id, "origin": origin, "kind": kind}
    )


def tombstones_of(tx: Transaction, origin: str, ids: Iterable[str]) -> set[tuple[str, Tombstone]]:
    return {(name, kind) for name, kind in _TOMBSTONES.rows(tx, origin=origin, ids=list(ids))}
