"""Stores deliveries. A delivery says where one message stands with one recipient."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple, get_args

from sqlalchemy import Integer, bindparam, case, column, func, select, true

from ax.protocol.results import State
from axd.store import facts
from axd.store.json_column import Json, as_json
from axd.store.mail import tallies
from axd.store.prepared import Prepared, Query, among, select_rows
from axd.store.schema import GIVEN_UP, UNFINISHED, WAITING, deliveries, messages
from axd.store.writer import Transaction
from crypto.records import Attention, Party, Reason, Role, Target, Task, TaskState

Key = tuple[int, int]

SPAN = 1000
"""A query that may pass over most rows of its index covers only this many message numbers at a time."""

NoticeState = Literal["owed", "sent", "held", "dropped"]
"""A notice is owed until it is sent. A harness may then hold it for a person's approval, or drop it."""
NOTICE_STATES: tuple[NoticeState, ...] = get_args(NoticeState)


class Delivery(NamedTuple):
    # These fields are read from the delivery's message.
    id: str
    origin: str
    source: str
    sender: str | None
    attention: Attention
    # These never change.
    message: int
    position: int
    host: str
    target: Target
    role: Role
    asker: str | None
    arrival: int
    counted: bool
    urgent: bool
    # `save` writes these.
    state: State
    changed_at: int
    open: bool
    uncertain: bool = False
    reason: Reason | None = None
    revision: int = 0
    expires_at: int | None = None
    attempts_before: int = 0
    attempts: int = 0
    mailbox: str | None = None
    unread: bool = False
    unconfirmed: bool = False
    notice: NoticeState | None = None
    noticed_at: int | None = None
    parts_shown: str | None = None
    task: TaskState | None = None
    tries: int = 0
    taken_by: Party | None = None

    @property
    def key(self) -> Key:
        return self.message, self.position

    @property
    def shared(self) -> tuple[object, ...]:
        """Return the stored values that the rows of a batch mostly have in common."""
        return self[_FIXED:_ARRIVAL] + self[_ARRIVAL + 1 :]

    def as_task(self) -> Task:
        assert self.task, "the caller has looked"
        return Task(state=self.task, tries=self.tries, taken_by=self.taken_by)


_JOINED, _FIXED, _ARRIVAL, _CHANGING = map(
    Delivery._fields.index, ("message", "position", "arrival", "state")
)

_d, _m = deliveries.c, messages.c
# A store that goes back in time casts doubt on a whole backlog at once, so that is applied as rows are read.
_IN_DOUBT = ((_d.state == "waiting") | (_d.state == "expired")) & (
    _d.message <= facts.MAY_HAVE_LEFT.in_query()
)
UNCERTAIN = case((_IN_DOUBT, true()), else_=_d.uncertain)
ROWS: Query = select(
    *(_m[name] for name in Delivery._fields[:_JOINED]),
    *(UNCERTAIN if name == "uncertain" else _d[name] for name in Delivery._fields[_JOINED:]),
).join_from(deliveries, messages, _d.message == _m.seq)

# The rows of a batch mostly differ only in their message, so these write all that are otherwise alike.
_SHARED = tuple(name for name in Delivery._fields[_FIXED:] if name != "arrival")
_AS_JSON = {one.name for one in deliveries.c if isinstance(one.type, Json)}
_seq = column("value", Integer)
_INSERT = Prepared(
    deliveries.insert().from_select(
        ("message", "arrival", *_SHARED),
        select(_seq, _seq + bindparam("lateness"), *map(bindparam, _SHARED)).select_from(
            func.json_each(bindparam("seqs"))
        ),
    )
)
_SAVE = Prepared(
    deliveries.update()
    .where(among(_d.message, "seqs"), _d.position == bindparam("at"))
    .values({name: bindparam(name) for name in Delivery._fields[_CHANGING:]})
)
_OF_SEQS = Prepared(ROWS.where(among(_d.message, "seqs")).order_by(_d.message, _d.position))
_OF_IDS = Prepared(ROWS.where(among(_m.id, "ids"), _m.origin == bindparam("origin")))
_PAGED = ROWS.where(_d.message > bindparam("after")).order_by(_d.message).limit(bindparam("limit"))
_SOONEST = Prepared(ROWS.where(WAITING).order_by(_d.expires_at).limit(bindparam("limit")))
_UNREAD_ROWS = (
    ROWS.where(_d.mailbox == bindparam("mailbox"), _d.unread, _d.arrival > bindparam("after"))
    .order_by(_d.arrival)
    .limit(bindparam("limit"))
)
_NEXT_UNREAD = Prepared(
    _UNREAD_ROWS.where(
        _d.arrival <= bindparam("until"), among(_m.attention, "levels"), among(_d.role, "roles")
    )
)
_COUNTED = Prepared(_UNREAD_ROWS.where(_d.counted))
_UNREAD = Prepared(_UNREAD_ROWS)
_NOTICED_ROWS = _PAGED.where(_d.mailbox == bindparam("mailbox"), _d.notice == bindparam("notice"))
_NOTICED = Prepared(_NOTICED_ROWS)
_OPEN = Prepared(_PAGED.where(_d.mailbox == bindparam("mailbox"), _d.open))
_NEWEST_OPEN = Prepared(
    ROWS.where(_d.mailbox == bindparam("mailbox"), _d.open)
    .order_by(_d.message.desc())
    .limit(bindparam("limit"))
)
_URGENT = Prepared(_NOTICED_ROWS.where(_d.urgent))


def rows(tx: Transaction, query: Prepared | Query, **values: object) -> list[Delivery]:
    return [Delivery._make(row) for row in select_rows(tx, query, **values)]


def insert(tx: Transaction, new: Sequence[Delivery]) -> None:
    alike = defaultdict(list)
    for row in new:
        alike[row.arrival - row.message, row.shared].append(row.message)
    with tallies.following(tx, _arrived(new)):
        for (lateness, shared), seqs in alike.items():
            _INSERT.rows(tx, seqs=as_json(seqs), lateness=lateness, **_bound(_SHARED, shared))


def save(tx: Transaction, changed: Sequence[Delivery]) -> None:
    alike = defaultdict(list)
    for row in {row.key: row for row in changed}.values():
        alike[row.position, row[_CHANGING:]].append(row.message)
    with tallies.following(tx, _arrived(changed)):
        for (position, values), seqs in alike.items():
            _SAVE.rows(tx, seqs=seqs, at=position, **_bound(Delivery._fields[_CHANGING:], values))


def _bound(names: Sequence[str], values: Sequence[object]) -> dict[str, object]:
    bound = dict(zip(names, values, strict=True))
    for name in _AS_JSON.intersection(names):
        bound[name] = as_json(bound[name])
    return bound


def _arrived(some: Sequence[Delivery]) -> list[int]:
    """Return the messages of the deliveries that are for this host, which are those with no deadline."""
    return [row.message for row in some if row.expires_at is None]


def of(tx: Transaction, *seqs: int) -> list[Delivery]:
    return rows(tx, _OF_SEQS, seqs=seqs)


def with_keys(tx: Transaction, keys: Iterable[Key]) -> list[Delivery]:
    wanted = set(keys)
    return [row for row in of(tx, *{message for message, _ in wanted}) if row.key in wanted]


def by_message(tx: Transaction, seqs: Iterable[int]) -> dict[int, list[Delivery]]:
    grouped: dict[int, list[Delivery]] = {seq: [] for seq in seqs}
    for row in of(tx, *grouped):
        grouped[row.message].append(row)
    return grouped


def of_ids(tx: Transaction, origin: str, ids: Iterable[str]) -> dict[tuple[str, int], Delivery]:
    return {(row.id, row.position): row for row in rows(tx, _OF_IDS, origin=origin, ids=list(ids))}


# The following queries serve the host that sent the mail.


def soonest(tx: Transaction, limit: int) -> list[Delivery]:
    """Return the waiting deliveries that expire first."""
    return rows(tx, _SOONEST, limit=limit)


def owed_to(tx: Transaction, host: str, after: int, limit: int) -> tuple[list[Delivery], int | None]:
    """Return some of the mail and cancellations that `host` has yet to confirm, and any next cursor.

    A full page may end within a message, so the caller has to settle its rows before it goes on.
    """
    if not (first := unfinished(tx, after, 1)):
        return [], None
    until = first[0] + SPAN
    owed = (_d.host.concat("") == host, _d.state.concat("") != "delivered")
    query = _PAGED.where(UNFINISHED, _d.message <= until, *owed)
    if len(found := rows(tx, query, after=after, limit=limit)) == limit:
        return found, found[-1].message - 1
    return found, until if unfinished(tx, until, 1) else None


def preceding(tx: Transaction, before: int, limit: int) -> tuple[list[Delivery], int | None]:
    """Return the last `limit` or so deliveries below this number, and the number to go on from, if any.

    A message's deliveries all come in the same page.
    """
    query = select(_d.message).where(_d.message < before).order_by(_d.message.desc())
    seqs = tx.db.scalars(query.limit(limit)).all()
    return of(tx, *seqs), seqs[-1] if len(seqs) == limit else None


def unfinished(tx: Transaction, after: int, limit: int) -> list[int]:
    query = select(_d.message).distinct().where(UNFINISHED, _d.message > after)
    return list(tx.db.scalars(query.order_by(_d.message).limit(limit)))


def count_given_up(tx: Transaction, since: int) -> dict[str, int]:
    query = select(_d.state, func.count()).where(GIVEN_UP, _d.changed_at > since).group_by(_d.state)
    return dict(tx.db.execute(query).all())


def asked(tx: Transaction, mailbox: str, after: int, limit: int) -> list[int]:
    """Return the numbers of the messages in which this mailbox made a request that is still open."""
    query = select(_d.message).distinct().where(_d.asker == mailbox, _d.open, _d.message > after)
    return list(tx.db.scalars(query.order_by(_d.message).limit(limit)))


# The following queries serve the host that receives the mail. Unread and received mail is paged by `arrival`.
# A limit of -1 means no limit.


def unread(tx: Transaction, mailbox: str, after: int = 0, limit: int = -1) -> list[Delivery]:
    return rows(tx, _UNREAD, mailbox=mailbox, after=after, limit=limit)


def next_unread(
    tx: Transaction, mailbox: str, after: int, until: int, levels: Sequence[str], roles: Sequence[str]
) -> Delivery | None:
    values = {"mailbox": mailbox, "after": after, "until": until, "levels": levels, "roles": roles}
    return next(iter(rows(tx, _NEXT_UNREAD, limit=1, **values)), None)


def counted(tx: Transaction, mailbox: str, limit: int) -> list[Delivery]:
    """Return the mailbox's unread mail whose attention is more than `fyi`."""
    return rows(tx, _COUNTED, mailbox=mailbox, after=0, limit=limit)


def received(tx: Transaction, mailbox: str, before: int | None, limit: int) -> list[Delivery]:
    """Return the mailbox's mail that was neither cancelled nor failed, newest first."""
    query = ROWS.where(_d.mailbox == mailbox).order_by(_d.arrival.desc()).limit(limit)
    query = query if before is None else query.where(_d.arrival < before)
    found = [row for state in ("delivered", "fetched") for row in rows(tx, query.where(_d.state == state))]
    return sorted(found, key=lambda row: row.arrival, reverse=True)[:limit]


def open_for(tx: Transaction, mailbox: str, after: int = 0, limit: int = -1) -> list[Delivery]:
    return rows(tx, _OPEN, mailbox=mailbox, after=after, limit=limit)


def newest_open(tx: Transaction, mailbox: str, limit: int) -> list[Delivery]:
    return rows(tx, _NEWEST_OPEN, mailbox=mailbox, limit=limit)


def unconfirmed(tx: Transaction) -> list[Delivery]:
    return rows(tx, ROWS.where(_d.unconfirmed))


def notice_owed(
    tx: Transaction, mailbox: str, limit: int, *, after: int = 0, urgent_only: bool = False
) -> list[Delivery]:
    return rows(
        tx, _URGENT if urgent_only else _NOTICED, mailbox=mailbox, notice="owed", after=after, limit=limit
    )


def with_notice(tx: Transaction, mailbox: str, states: Sequence[NoticeState], limit: int) -> list[Delivery]:
    return [
        row for one in states for row in rows(tx, _NOTICED, mailbox=mailbox, notice=one, after=0, limit=limit)
    ]
