"""Keeps running counts of what waits in each mailbox, so that a quota or a to-do list never scans one.

Triggers could keep them too, but even one that does not fire doubles the cost of writing a row.
"""

import contextlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sqlalchemy import Integer, bindparam, func, select, type_coerce
from sqlalchemy.dialects.sqlite import insert

from axd.store.prepared import Prepared, among
from axd.store.schema import deliveries, messages, tallies
from axd.store.writer import Transaction


class Tally(NamedTuple):
    unread: int
    bytes: int
    counted: int
    open: int


_d, _m, _t = deliveries.c, messages.c, tallies.c
_unread, _counted, _open = (type_coerce(flag, Integer) for flag in (_d.unread, _d.counted, _d.open))
_mailbox = func.coalesce(_d.mailbox, "")
_sums = (func.sum(one) * bindparam("sign") for one in (_unread, _unread * _m.size, _unread * _counted, _open))
_counts = (
    select(_mailbox, _m.origin, *_sums)
    .join_from(deliveries, messages, _d.message == _m.seq)
    .where(among(_d.message, "seqs"), _d.expires_at.is_(None), _unread + _open > 0)
    .group_by(_mailbox, _m.origin)
)
_insert = insert(tallies).from_select(list(_t), _counts)
_ADD = Prepared(
    _insert.on_conflict_do_update(
        index_elements=[_t.mailbox, _t.origin],
        set_={name: _t[name] + _insert.excluded[name] for name in Tally._fields},
    )
)

_totals = select(*(func.coalesce(func.sum(_t[name]), 0) for name in Tally._fields))
_OF = Prepared(_totals.where(_t.mailbox == bindparam("mailbox")))
_OF_ORIGIN = Prepared(_totals.where(_t.mailbox == bindparam("mailbox"), _t.origin == bindparam("origin")))


def of(tx: Transaction, mailbox: str, origin: str | None = None) -> Tally:
    return Tally._make((_OF if origin is None else _OF_ORIGIN).rows(tx, mailbox=mailbox, origin=origin)[0])


@contextlib.contextmanager
def following(tx: Transaction, seqs: Sequence[int]) -> Iterator[None]:
    """Keep the counts true through a change to the deliveries of these messages on this host."""
    if seqs:
        _ADD.rows(tx, seqs=seqs, sign=-1)
    yield
    if seqs:
        _ADD.rows(tx, seqs=seqs, sign=1)
