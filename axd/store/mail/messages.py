"""Stores messages, each as a header and a signed record that has the rest."""

import contextlib
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import astuple
from sqlalchemy import ColumnElement, bindparam, exists, func, select

from axd.store.facts import LAST_ARRIVAL
from axd.store.prepared import Bulk, Prepared, Query, among, select_rows
from axd.store.schema import deliveries, messages
from axd.store.writer import Transaction
from crypto.codec import ProtocolError
from crypto.records import Attention, Message, TooNew, read_message

_ID_LENGTH = 22
_REPLIES_RECALLED = 100
_MOST_SHARERS = 1000  # No more IDs than this may share a prefix that names a message.


class Head(Struct, frozen=True, order=True):
    """A head is a message's row without its record. Heads sort by `seq`."""

    seq: int
    id: str
    origin: str
    source: str
    sender: str | None
    sender_name: str
    thread: str | None
    parent: str | None
    subject: str | None
    attention: Attention
    request: bool
    kind: str | None
    size: int
    sent_at: int
    stored_at: int
    digest: bytes
    fingerprint: bytes | None = None
    key: str | None = None
    guarded: bool = False

    @property
    def root(self) -> str:
        """Return the ID of the message's thread, which is that of its first message."""
        return self.thread or self.id


class Scope(NamedTuple):
    """A scope covers the mail that these mailboxes of this host sent or received."""

    host: str
    mailboxes: Sequence[str]

    def sent(self, head: Head) -> bool:
        return head.origin == self.host and head.sender in self.mailboxes


_m = messages.c


def _sent_or_received(
    host: str | ColumnElement[str], is_theirs: Callable[[ColumnElement[str]], ColumnElement[bool]]
) -> ColumnElement[bool]:
    received = exists().where(deliveries.c.message == _m.seq, is_theirs(deliveries.c.mailbox.concat("")))
    return (is_theirs(_m.sender.concat("")) & (_m.origin == host)) | received


HEADS: Query = select(*(_m[name] for name in Head.__struct_fields__))
_LAST = select(func.coalesce(func.max(_m.seq), 0))
_LAST_NUMBER = Prepared(select(func.max(_LAST.scalar_subquery(), func.coalesce(LAST_ARRIVAL.in_query(), 0))))
_BY_SEQS = Prepared(HEADS.where(among(_m.seq, "seqs")))
_BY_IDS = Prepared(HEADS.where(among(_m.id, "ids"), _m.origin == bindparam("origin")))
_RECORDS = Prepared(select(_m.seq, _m.record).where(among(_m.seq, "seqs")))
_INSERT = Bulk(messages.insert(), (*Head.__struct_fields__, "record"))

# `|| ''` keeps the planner off the sender's index, which may span the whole store.
_FROM_SENDER = (
    _m.sender.concat("").is_not_distinct_from(bindparam("sender")),
    _m.origin == bindparam("origin"),
)
_BY_KEY = Prepared(HEADS.where(_m.key == bindparam("key"), *_FROM_SENDER))
# The fingerprint covers the sender, so the newest few are all that a repeat could match.
_ALIKE = Prepared(
    HEADS.where(_m.guarded, _m.fingerprint == bindparam("fingerprint"), *_FROM_SENDER)
    .order_by(_m.seq.desc())
    .limit(64)
)
_TO_PARENT = HEADS.where(_m.parent == bindparam("parent")).limit(bindparam("limit"))
_REPLIES = Prepared(_TO_PARENT.where(_m.seq > bindparam("after")).order_by(_m.seq))
_REPLIES_FROM = Prepared(
    _TO_PARENT.where(_m.sender == bindparam("sender"), _m.origin.concat("") == bindparam("origin")).order_by(
        _m.seq.desc()
    )
)
_PREFIXED = (_m.id >= bindparam("prefix"), _m.id < bindparam("end"))
_BEYOND_SHARERS = Prepared(select(_m.seq).where(*_PREFIXED).limit(1).offset(_MOST_SHARERS))
_BY_PREFIX = HEADS.where(*_PREFIXED).order_by(_m.id).limit(bindparam("limit"))
_ANY_WITH_PREFIX = Prepared(_BY_PREFIX)
_OWN_WITH_PREFIX = Prepared(
    _BY_PREFIX.where(_sent_or_received(bindparam("host"), lambda one: among(one, "mailboxes")))
)


def heads(tx: Transaction, query: Prepared | Query, **values: object) -> list[Head]:
    return [Head(*row) for row in select_rows(tx, query, **values)]


def within(scope: Scope) -> ColumnElement[bool]:
    return _sent_or_received(scope.host, lambda one: one.in_(scope.mailboxes))


def last_seq(tx: Transaction) -> int:
    seq: int = tx.db.execute(_LAST).scalar_one()
    return seq


def last_number(tx: Transaction) -> int:
    """Return the highest number that a `seq` or an `arrival` has used.

    They share one sequence. The fact "spent" has the last number that was used only as an `arrival`.
    """
    number: int = _LAST_NUMBER.rows(tx)[0][0]
    return number


def insert(tx: Transaction, rows: Iterable[tuple[Head, bytes | None]]) -> None:
    _INSERT.run(tx, [(*astuple(head), record) for head, record in rows])


def keep_record(tx: Transaction, seq: int, record: bytes) -> None:
    tx.db.execute(messages.update().where(_m.seq == seq, _m.record.is_(None)).values(record=record))


def by_seqs(tx: Transaction, seqs: Iterable[int]) -> dict[int, Head]:
    return {head.seq: head for head in heads(tx, _BY_SEQS, seqs=list(seqs))}


def by_ids(tx: Transaction, origin: str, ids: Iterable[str]) -> dict[str, Head]:
    return {head.id: head for head in heads(tx, _BY_IDS, origin=origin, ids=list(ids))}


def with_id(tx: Transaction, message_id: str) -> list[Head]:
    """Return the message of each origin that has used this ID."""
    return heads(tx, HEADS.where(_m.id == message_id))


def is_too_short(tx: Transaction, prefix: str) -> bool:
    """Say whether so many IDs begin with this that a search among them for a scope's would take long."""
    return len(prefix) < _ID_LENGTH and bool(_BEYOND_SHARERS.rows(tx, prefix=prefix, end=prefix + "~"))


def with_prefix(tx: Transaction, prefix: str, scope: Scope | None, limit: int) -> list[Head]:
    query, whose = (_OWN_WITH_PREFIX, scope._asdict()) if scope else (_ANY_WITH_PREFIX, {})
    return heads(tx, query, prefix=prefix, end=prefix + "~", limit=limit, **whose)


def records(tx: Transaction, seqs: Iterable[int]) -> dict[int, bytes | None]:
    return {row[0]: row[1] for row in _RECORDS.rows(tx, seqs=list(seqs))}


def by_key(tx: Transaction, origin: str, sender: str | None, key: str) -> Head | None:
    return next(iter(heads(tx, _BY_KEY, origin=origin, sender=sender, key=key)), None)


def alike(tx: Transaction, origin: str, sender: str | None, fingerprint: bytes, since: int) -> list[Head]:
    found = heads(tx, _ALIKE, origin=origin, sender=sender, fingerprint=fingerprint)
    return [head for head in found if head.stored_at > since]


def replies(tx: Transaction, parent: str, after: int, limit: int) -> list[Head]:
    return heads(tx, _REPLIES, parent=parent, after=after, limit=limit)


def replies_from(
    tx: Transaction, parent: str, origin: str, sender: str | None, limit: int = _REPLIES_RECALLED
) -> list[Head]:
    """Return the latest of one mailbox's replies to a message, newest first."""
    return heads(tx, _REPLIES_FROM, parent=parent, origin=origin, sender=sender, limit=limit)


def newest(tx: Transaction, before: int | None, limit: int, *conditions: ColumnElement[bool]) -> list[Head]:
    query = HEADS.where(*conditions).order_by(_m.seq.desc()).limit(limit)
    return heads(tx, query if before is None else query.where(_m.seq < before))


def sent(tx: Transaction, origin: str, sender: str, before: int | None, limit: int) -> list[Head]:
    return newest(tx, before, limit, _m.sender == sender, _m.origin == origin)


def in_thread(tx: Transaction, root: str, scope: Scope | None, after: int, limit: int) -> list[Head]:
    query = HEADS.where(within(scope)) if scope else HEADS
    # As one statement, this would sort the whole thread for each page.
    first = heads(tx, query.where(_m.id == root, _m.seq + 0 > after))
    rest = heads(tx, query.where(_m.thread == root, _m.seq > after).order_by(_m.seq).limit(limit))
    return sorted({*first, *rest})[:limit]


def newest_in_thread(tx: Transaction, root: str, before: int | None, limit: int) -> list[Head]:
    first = [head for head in heads(tx, HEADS.where(_m.id == root)) if before is None or head.seq < before]
    query = HEADS if before is None else HEADS.where(_m.seq < before)
    rest = heads(tx, query.where(_m.thread == root).order_by(_m.seq.desc()).limit(limit))
    return sorted({*first, *rest}, reverse=True)[:limit]


def readable(signed: bytes | None) -> Message | None:
    """Return the message in a stored record, or None if that was refused, pruned or damaged."""
    with contextlib.suppress(ProtocolError, TooNew):
        return read_message(signed or b"")
    return None
