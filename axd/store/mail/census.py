"""Counts the deliveries of the whole store. These reads grow with it, so they belong on a thread."""

from sqlalchemy import func, select

from axd.store.schema import WAITING, deliveries, messages
from axd.store.writer import Transaction

_d, _m = deliveries.c, messages.c


def by_state(tx: Transaction) -> dict[str, int]:
    return dict(tx.db.execute(select(_d.state, func.count()).group_by(_d.state)).all())


def oldest_waiting(tx: Transaction) -> int | None:
    """Return when the oldest message that has yet to reach its host was stored."""
    first = select(func.min(_d.message)).where(WAITING).scalar_subquery()
    stored_at: int | None = tx.db.scalar(select(_m.stored_at).where(_m.seq == first))
    return stored_at
