"""Selects the mail for an export. These queries read a snapshot, so they may take as long as they need."""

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
    """Return the IDs of the threads that `prefix` may name.

    It may begin the ID of any message in a thread, or that of a first message which this host never had.
    """
    of_ids = select(_m.id, _m.thread).where(_m.id >= prefix, _m.id < prefix + "~").limit(limit)
    roots = select(_m.thread).distinct().where(_m.thread >= prefix, _m.thread < prefix + "~").limit(limit)
    return sorted({thread or own for own, thread in tx.db.execute(of_ids)} | set(tx.db.scalars(roots)))


def mailbox_names(tx: Transaction) -> dict[str, str]:
    """Return the name of each mailbox by its ID, including removed mailboxes."""
    return dict(tx.db.execute(select(mailboxes.c.id, mailboxes.c.name)).all())


def all_peers(tx: Transaction) -> list[Peer]:
    """Return every peer, with the removed ones last."""
    return [Peer._make(row) for row in tx.db.execute(select(peers).order_by(peers.c.removed, peers.c.alias))]


def outcomes_of(tx: Transaction, seqs: Sequence[int]) -> dict[int, list[tuple[int, str, bytes]]]:
    """Return each message's outcomes as (position, state, record), each recipient's oldest first."""
    found: dict[int, list[tuple[int, str, bytes]]] = {seq: [] for seq in seqs}
    for seq, position, state, record in _OUTCOMES.rows(tx, seqs=seqs):
        found[seq].append((position, state, record))
    return found
