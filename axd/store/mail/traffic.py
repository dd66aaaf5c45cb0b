"""Selects from all of this host's mail for the owner's log. A selection may have to read the whole store."""

from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, and_, exists, false, func, select, true, union_all

from axd.store.mail.messages import HEADS, Head, heads
from axd.store.schema import deliveries, events, listings, mailboxes, messages
from axd.store.writer import Transaction
from crypto.records import Target

_m, _d, _e = messages.c, deliveries.c, events.c
_PAGE_ROWS = 200
# Little of the mail is to or from a person, and two indexes find it without reading the rest.
_MAYBE_THE_OWNERS = union_all(
    select(_m.seq).where(_m.sender.is_(None)).correlate(None),
    select(_d.message).where(_d.mailbox == "owner").correlate(None),
)


class Party(NamedTuple):
    """Names a sender or a recipient. A field that is None matches anyone."""

    host: str | None = None
    name: str | None = None


class Filter(NamedTuple):
    sender: Party = Party()
    recipient: Party = Party()
    between: tuple[Party, Party] | None = None
    since: int = 0


class Flow(NamedTuple):
    """A flow sums up the messages from one sender to one recipient."""

    origin: str
    source: str
    sender_name: str
    host: str
    target: Target
    mailbox_name: str | None
    messages: int
    last_at: int


def newest(db: Connection, chosen: Filter, before: int | None, limit: int) -> list[Head]:
    query = HEADS.where(_passes(chosen), true() if before is None else _m.seq < before)
    parties = (chosen.sender, chosen.recipient, *(chosen.between or ()))
    if any(one.name == "owner" for one in parties) and not _knows_a_mailbox_named_owner(db):
        query = query.where(_m.seq.in_(_MAYBE_THE_OWNERS))
    return [Head(*row) for row in db.execute(query.order_by(_m.seq.desc()).limit(limit))]


def flows(db: Connection, chosen: Filter) -> list[Flow]:
    keys = (_m.origin, _m.source, _m.sender_name, _d.host, _d.target, mailboxes.c.name)
    query = (
        select(*keys, func.count(), func.max(_m.stored_at))
        .join_from(messages, deliveries, _d.message == _m.seq)
        .outerjoin(mailboxes, mailboxes.c.id == _d.mailbox)
        .where(_m.source != "ax", _m.stored_at >= chosen.since, _delivery_passes(chosen))
    )
    return [Flow._make(row) for row in db.execute(query.group_by(*keys))]


def end(tx: Transaction) -> tuple[int, int]:
    """Return the cursor that follows every message and event so far."""
    message, event = (tx.db.scalar(select(func.max(seq))) or 0 for seq in (_m.seq, _e.seq))
    return message, event


def following(
    tx: Transaction, chosen: Filter, cursor: tuple[int, int]
) -> tuple[list[tuple[Head, str]], tuple[int, int]]:
    """Return a page of the messages that were stored or changed since `cursor`, and the next cursor.

    Each message comes with the last thing that happened to it.
    """
    stored = list(tx.db.scalars(select(_m.seq).where(_m.seq > cursor[0]).order_by(_m.seq).limit(_PAGE_ROWS)))
    last_message = stored[-1] if stored else cursor[0]
    last_event = min(cursor[1], end(tx)[1])  # A prune may have deleted the last events.
    happened = dict.fromkeys(stored, "stored")
    query = select(_e.seq, _e.message, _e.event).where(_e.seq > last_event).order_by(_e.seq).limit(_PAGE_ROWS)
    for seq, message, event in tx.db.execute(query).all():
        if message > last_message:  # This message must first be shown as stored.
            break
        last_event = seq
        if event != "left":
            happened[message] = "stored" if message > cursor[0] else event
    found = heads(tx, HEADS.where(_m.seq.in_(happened), _passes(chosen)).order_by(_m.seq))
    return [(head, happened[head.seq]) for head in found], (last_message, last_event)


def _knows_a_mailbox_named_owner(db: Connection) -> bool:
    """The party `owner` also stands for such a mailbox, whose mail no index finds by that name."""
    here = exists().where(mailboxes.c.name == "owner")
    elsewhere = exists().where(func.instr(listings.c.mailboxes, '"name":"owner"') > 0)
    return bool(db.scalar(select(here | elsewhere)))


def _passes(chosen: Filter) -> ColumnElement[bool]:
    return (_m.stored_at >= chosen.since) & exists().where(_d.message == _m.seq, _delivery_passes(chosen))


def _delivery_passes(chosen: Filter) -> ColumnElement[bool]:
    one, other = chosen.between or (Party(), Party())
    between = (_from(one) & _to(other)) | (_from(other) & _to(one))
    return and_(_from(chosen.sender), _to(chosen.recipient), between)


def _from(party: Party) -> ColumnElement[bool]:
    named = (_m.sender_name == party.name) | (_m.source == "owner" if party.name == "owner" else false())
    return and_(_m.origin == party.host if party.host else true(), named if party.name else true())


def _to(party: Party) -> ColumnElement[bool]:
    # Mail for a folder or a session has no name but that of the mailbox which took it.
    took = select(mailboxes.c.id).where(mailboxes.c.name == party.name).correlate(None)
    mailbox = _d.mailbox.concat("")
    named = (
        (func.json_extract(_d.target, "$.name") == party.name) | mailbox.in_(took) | (mailbox == party.name)
    )
    return and_(_d.host.concat("") == party.host if party.host else true(), named if party.name else true())
