"""Picks the next records that a peer is owed, a frame's worth at a time, for a link or a route."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

from axd.base.size_budget import fitting
from axd.delivery import transitions
from axd.delivery.core import Core
from axd.delivery.states import Event
from axd.peers.exchange import bookmarks
from axd.peers.exchange.frames import RECORDS_IN_A_FRAME
from axd.store.mail import messages, outbox, outgoing
from axd.store.mail.outgoing import Waiting
from axd.store.writer import Transaction
from crypto.records import Bookmark

_FRAME_BYTES = 384 * 1024  # A control record waits behind at most one window of frames of this size.
_ROWS = 257  # This is more deliveries than one message can have.
_CONTROL_ROWS = 64

Mail = list[list[Waiting]]  # Each inner list has one message's deliveries to one host.


class Batch(NamedTuple):
    cursor: int
    records: dict[int, bytes]  # They are keyed by `seq`, in order.
    mail: Mail
    more: bool = False  # More may be owed beyond the cursor.
    bookmark: Bookmark | None = None  # This goes with control records.


def control(core: Core, tx: Transaction, host: str, after: int) -> Batch:
    owed = outbox.owed(tx, host, after, _CONTROL_ROWS)
    some = owed[: _in_one_frame([len(record) for _, record in owed])]
    cursor = some[-1][0] if some else after
    more = len(some) < len(owed) or len(owed) == _CONTROL_ROWS
    return Batch(cursor, dict(some), [], more, bookmarks.current(core.local, tx, host) if some else None)


def mail(core: Core, tx: Transaction, host: str, after: int, choose: Callable[[Mail], Mail]) -> Batch:
    """Return the next mail, and mark it as "may have left". `choose` leaves out what is not to go now."""
    found = outgoing.waiting(tx, host, after, _ROWS)
    groups = [list(rows) for _, rows in itertools.groupby(found, lambda row: row.message)]
    if more := len(found) == _ROWS:  # The limit may have cut the last message's rows short.
        groups.pop()
    last = groups[-1][0].message if groups else after
    due = choose([rows for rows in groups if rows[0].expires_at > tx.now])
    if not due:
        return Batch(last, {}, [], more)
    due = due[: _in_one_frame([rows[0].size for rows in due])]
    if unmarked := [row.message for rows in due for row in rows if not row.uncertain]:
        transitions.advance(core, tx, outgoing.whole(tx, host, unmarked), Event.LEFT)
    seqs = [rows[0].message for rows in due]
    signed = messages.records(tx, seqs)
    # A record that is missing or damaged is offered all the same: the peer's deferral sets it aside.
    return Batch(seqs[-1], {seq: signed[seq] or b"" for seq in seqs}, due, more or seqs[-1] < last)


def _in_one_frame(sizes: list[int]) -> int:
    return fitting(sizes[:RECORDS_IN_A_FRAME], _FRAME_BYTES)
