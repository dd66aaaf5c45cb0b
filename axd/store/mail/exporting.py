"""The mail that an export selects. These read a snapshot, and may take as long as they need."""

from collections.abc import Sequence

from sqlalchemy import ColumnElement, select

from axd.store.hosts.peers import Peer
from axd.store.prepared import Prepared, among
from axd.store.schema import mailboxes, messages, outcomes, peers
from axd.store.writer import Transaction

_m, _o = messages.c, outcomes.c
_OUTCOMES = Prepared(
    select(_o.message, _o.position, _o.state, _o.record)
    .where(among(_o.message, "seqs"))
    .order_by(_o.message, _o.position, _o.counter)
)


def since(moment: int) -> ColumnElement[bool]:
    return _m.stored_at >= moment


def in_thread(root: str) -> ColumnElement[bool]:
    return (_m.thread == root) | (_m.id == root)


def selected(tx: Transaction, conditions: Sequence[ColumnElement[bool]]) -> list[int]:
    return list(tx.db.scalars(select(_m.seq).where(*conditions).order_by(_m.seq)))


def threads(tx: Transaction, prefix: str, limit: int) -> list[str]:
    """Those of the messages whose IDs begin so, and those whose first message was never here."""
    of_ids = select(_m.id, _m.thread).where(_m.id >= prefix, _m.id < prefix + "~").limit(limit)
    roots = select(_m.thread).distinct().where(_m.thread >= prefix, _m.thread < prefix + "~").limit(limit)
    return sorted({thread or own for own, thread in tx.db.execute(of_ids)} | set(tx.db.scalars(roots)))


def mailbox_names(tx: Transaction) -> dict[str, str]:
    """By ID, with the removed ones."""
    return dict(tx.db.execute(select(mailboxes.c.id, mailboxes.c.name)).all())


def all_peers(tx: Transaction) -> list[Peer]:
    """The removed ones last."""
    return [Peer._make(row) for row in tx.db.execute(select(peers).order_by(peers.c.removed, peers.c.alias))]


def outcomes_of(tx: Transaction, seqs: Sequence[int]) -> dict[int, list[tuple[int, str, bytes]]]:
    """For each message: position, state and record, the oldest first."""
    found: dict[int, list[tuple[int, str, bytes]]] = {seq: [] for seq in seqs}
    for seq, position, state, record in _OUTCOMES.rows(tx, seqs=seqs):
        found[seq].append((position, state, record))
    return found
