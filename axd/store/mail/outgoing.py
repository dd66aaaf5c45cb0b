"""Reads and settles the deliveries that wait for another host, a batch at a time.

All remote mail comes this way, and reading a whole `Delivery` would cost as much as writing it. So these
statements touch only the columns that they need.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from msgspec import Struct
from sqlalchemy import bindparam, func, select

from axd.store import facts
from axd.store.json_column import as_json
from axd.store.mail.deliveries import ROWS, UNCERTAIN, Delivery, Key, rows
from axd.store.prepared import Prepared, among
from axd.store.schema import WAITING, deliveries, messages
from axd.store.writer import Transaction
from crypto.records import Reason, Target


class Waiting(Struct, frozen=True):
    """This is what a link or a route needs to know of a `Delivery`, and its message's size."""

    id: str
    sender: str | None
    size: int
    uncertain: bool
    message: int
    position: int
    target: Target
    reason: Reason | None
    expires_at: int


_d, _m = deliveries.c, messages.c
_FOR_HOST = (WAITING, _d.host == bindparam("host"))
_WAITING = Prepared(
    select(_m.id, _m.sender, _m.size, UNCERTAIN, _d.message, _d.position, _d.target, _d.reason, _d.expires_at)
    .join_from(deliveries, messages, _d.message == _m.seq)
    .where(*_FOR_HOST, _d.message > bindparam("after"))
    .order_by(_d.message)
    .limit(bindparam("limit"))
)
_WHOLE = Prepared(ROWS.where(*_FOR_HOST, among(_d.message, "seqs")).order_by(_d.message, _d.position))
_COUNT = Prepared(
    select(func.count()).select_from(
        select(_d.message).where(*_FOR_HOST).limit(bindparam("limit")).subquery()
    )
)
# `|| ''` keeps the planner off the index of the host's whole queue.
_NAMED = Prepared(
    select(_m.id, _d.position, _d.message)
    .join_from(deliveries, messages, _d.message == _m.seq)
    .where(among(_m.id, "ids"), _m.origin == bindparam("origin"))
    .where(_d.state.concat("") == "waiting", _d.host.concat("") == bindparam("host"))
)
_DELIVER = Prepared(
    deliveries.update()
    .where(among(_d.message, "seqs"), _d.position == bindparam("at"))
    .values(
        state="delivered",
        uncertain=False,
        changed_at=bindparam("now"),
        reason=bindparam("why"),
        attempts=bindparam("dials") - _d.attempts_before,
    )
)


def waiting(tx: Transaction, host: str, after: int, limit: int) -> list[Waiting]:
    """Return the deliveries that wait to go to `host`, oldest first.

    None may go to a host that is being removed, or overtake older mail that a restored host has lost.
    """
    found = _WAITING.rows(tx, host=host, after=after, limit=limit)
    if found and any(one.of(host).get(tx) is not None for one in (facts.REOFFERING, facts.REMOVING_PEER)):
        return []
    return [Waiting(*row) for row in found]


def whole(tx: Transaction, host: str, seqs: Sequence[int]) -> list[Delivery]:
    """Return the deliveries of these messages that wait for `host`, with all of their columns."""
    return rows(tx, _WHOLE, host=host, seqs=seqs)


def count(tx: Transaction, host: str, limit: int = -1) -> int:
    """Count the host's queue. A job has to give a limit."""
    return int(_COUNT.rows(tx, host=host, limit=limit)[0][0])


def keys_of(tx: Transaction, origin: str, host: str, ids: Iterable[str]) -> dict[tuple[str, int], Key]:
    """Return the key of each delivery of these messages that waits for `host`, by its ID and position."""
    found = _NAMED.rows(tx, origin=origin, host=host, ids=list(ids))
    return {(name, position): (message, position) for name, position, message in found}


def deliver(tx: Transaction, reasons: Mapping[Key, Reason | None], dials: int) -> None:
    """Save these waiting deliveries as delivered. `dials` is their peer's count of attempts."""
    alike = defaultdict(list)
    for (message, position), reason in reasons.items():
        alike[position, reason].append(message)
    for (position, reason), seqs in alike.items():
        _DELIVER.rows(tx, seqs=seqs, at=position, now=tx.now, why=as_json(reason), dials=dials)
