"""Moves deliveries through the table in `states`, and does all that follows from a move.

Whatever changes a delivery's state comes here, so the history, the receipt, the cancellation and
the report to the sender are always committed with the change itself.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple, cast

from ax.protocol.results import EventName
from axd.base.local_host import LocalHost
from axd.delivery import control_records, failure_reports, outcomes
from axd.delivery.core import Core
from axd.delivery.states import STAGES, Event, Stage, after
from axd.store.hosts import peers
from axd.store.mail import deliveries, handovers, history, outgoing, parking
from axd.store.mail.deliveries import Delivery, NoticeState
from axd.store.writer import Transaction
from crypto.records import Reason, TaskState

_GIVEN_UP = ("expired", "failed")
_TASK_ENDINGS: dict[Stage, TaskState] = {Stage.CANCELLED: "cancelled", Stage.FAILED: "failed"}


class Move(NamedTuple):
    row: Delivery
    event: Event
    reason: Reason | None = None


def advance(
    core: Core, tx: Transaction, rows: Iterable[Delivery], event: Event, reason: Reason | None = None
) -> list[Delivery]:
    """Apply one event to all the rows, and return those that changed."""
    return apply(core, tx, [Move(row, event, reason) for row in rows])


def apply(core: Core, tx: Transaction, moves: list[Move]) -> list[Delivery]:
    """Make the moves, and return the rows that changed as they now are. No row may be in `moves` twice."""
    moves = [_unless_begun(move) for move in moves]
    dials = {host: _dial_count(core.local, tx, host) for host in {move.row.host for move in moves}}
    changes = [(move, new) for move in moves if (new := _moved(move, tx.now, dials[move.row.host]))]
    changed = [new for _, new in changes]
    deliveries.save(tx, changed)
    happened = [(new, _history_name(move.event, new)) for move, new in changes]
    history.add_events(tx, ((row.key, name) for row, name in happened))
    for name in dict.fromkeys(name for _, name in happened):
        tx.log(name, (row.id for row, its_name in happened if its_name == name))

    for move, new in changes:
        tx.announce(("message", new.id))
        if new.state == "waiting" and move.row.state != "waiting":
            handovers.forget(tx, [new])
            tx.announce(("rewind", new.host))
            tx.announce(("deadline", ""))
    parking.delete(tx, (new for new in changed if new.host == core.local.id and new.mailbox is None))
    control_records.issue_receipts(core.local, tx, changed)
    asked = [new for move, new in changes if move.event is Event.CANCEL and new.state == "cancel_pending"]
    control_records.issue_cancellations(core.local, tx, asked)
    failure_reports.send(core, tx, [new for move, new in changes if _is_news(move, new)])
    lost = [new for new in changed if new.origin == core.local.id and new.state in outcomes.LOST]
    outcomes.retract(core.local, tx, lost)
    return changed


def deliver_waiting(
    local: LocalHost, tx: Transaction, host: str, reasons: Mapping[tuple[str, int], Reason | None]
) -> set[tuple[str, int]]:
    """Do as `apply` would with `DELIVERED`, for those of these IDs and positions that wait for `host`.

    Return which they were. Nearly all remote mail makes this move, and nothing follows from it but its
    history, so no row is read whole.
    """
    found = outgoing.keys_of(tx, local.id, host, {name for name, _ in reasons})
    keys = {place: found[place] for place in reasons if place in found}
    if keys:
        outgoing.deliver(tx, {keys[place]: reasons[place] for place in keys}, _dial_count(local, tx, host))
        history.add_events(tx, ((key, "delivered") for key in keys.values()))
        tx.log("delivered", (name for name, _ in keys))
    for name, _ in keys:
        tx.announce(("message", name))
    return set(keys)


def explain(
    local: LocalHost,
    tx: Transaction,
    rows: Iterable[Delivery],
    reason: Reason | None,
    notice: NoticeState | None = None,
) -> list[Delivery]:
    """Save these rows at their destination, with why their mail waits and perhaps how its notice stands.

    Senders get a receipt for whatever is new to them. Return all the rows as they now are.
    """
    saved, news = [], []
    for row in rows:
        if row.reason != reason or notice not in (None, row.notice):
            if notice is not None:
                given_at = tx.now if row.notice in ("owed", "dropped") else row.noticed_at
                row = row._replace(notice=notice, noticed_at=None if notice == "owed" else given_at)
            row = row._replace(reason=reason, revision=row.revision + 1)
            news.append(row)
        saved.append(row)
    deliveries.save(tx, saved)
    control_records.issue_receipts(local, tx, (row for row in news if row.state == "delivered"))
    return saved


def explain_waiting(tx: Transaction, host: str, reasons: dict[int, Reason]) -> None:
    """Note at the origin why a host has not taken these messages yet. `reasons` is by message number."""
    rows = deliveries.of(tx, *reasons) if reasons else []
    waiting = [row for row in rows if row.host == host and row.state == "waiting"]
    stale = [row for row in waiting if row.reason != reasons[row.message]]
    deliveries.save(tx, [row._replace(reason=reasons[row.message]) for row in stale])
    for row in stale:
        tx.announce(("message", row.id))


def _dial_count(local: LocalHost, tx: Transaction, host: str) -> int:
    peer = None if host == local.id else peers.get(tx, host)
    return peer.attempts if peer else 0


def _unless_begun(move: Move) -> Move:
    """Let the fetch win over a cancellation if a part of the message has been handed out."""
    too_late = move.event is Event.CANCELLED and move.row.parts_shown is not None
    return move._replace(event=Event.FETCHED) if too_late else move


def _moved(move: Move, now: int, dials: int) -> Delivery | None:
    row = move.row
    before = STAGES[row.state, row.uncertain]
    stage = after(before, move.event)
    if stage is before:
        return None
    attempts = dials - row.attempts_before if row.state == "waiting" else row.attempts
    return row._replace(
        state=stage.state,
        uncertain=stage.uncertain,
        changed_at=now,
        reason=move.reason,
        attempts=attempts,
        attempts_before=dials - attempts,
        open=row.open and stage not in (Stage.CANCELLED, Stage.FAILED),
        # Mail arrives unread, and every move at its destination ends that, unless parts are left to read.
        unread=stage is Stage.FETCHED and row.parts_shown is not None,
        notice=None,
        task=_TASK_ENDINGS.get(stage, row.task) if row.task else None,
    )


def _history_name(event: Event, new: Delivery) -> EventName:
    if event in (Event.DEADLINE, Event.CANCEL, Event.PEER_REMOVED):
        return new.state
    return cast(EventName, event.value)


def _is_news(move: Move, new: Delivery) -> bool:
    """Say whether the sender gets a report, because sending was given up or a receipt has corrected that."""
    if move.event in (Event.RETRY, Event.CANCEL):
        return False
    return new.state in _GIVEN_UP or move.row.state in _GIVEN_UP
