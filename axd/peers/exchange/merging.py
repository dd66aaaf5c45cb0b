"""Applies a peer's control records. Each may come twice, late or early, to the same effect.

Only a message's origin cancels or withdraws it, and only a delivery's host speaks for it: every lookup here
is by the record's issuer, so a third host's word changes nothing.
"""

from collections.abc import Sequence
from typing import Any, cast

from msgspec.structs import replace

from axd.delivery import control_records, outcomes, transitions
from axd.delivery.core import Core
from axd.delivery.settling import tasks, unanswered
from axd.delivery.states import Event
from axd.delivery.transitions import Move
from axd.peers.exchange import bookmarks, waste_quota
from axd.peers.roster import news
from axd.store.hosts import peers
from axd.store.mail import deliveries, history, messages, outbox
from axd.store.mail.deliveries import Delivery, Key
from axd.store.writer import Transaction
from crypto.records import (
    BookmarkCheck,
    Cancellation,
    Confirmation,
    Control,
    Listing,
    Outcome,
    Receipt,
    RosterNews,
    Standing,
    Task,
    Withdrawal,
)
from registry import addresses


def merge(core: Core, tx: Transaction, host: str, signed: Sequence[tuple[Control, bytes]]) -> None:
    standings: list[Standing] = []
    wasted = 0
    for record, raw in signed:
        match record:
            case Receipt():
                standings += map(_tidied, record.deliveries)
            case Cancellation():
                waste_quota.charge(tx, host, _cancel(core, tx, record))
            case Withdrawal():
                wasted += waste_quota.ROW_BYTES
                history.add_tombstone(tx, host, record.id, "withdrawn")
                outcomes.withdraw(tx, rows := list(deliveries.of_ids(tx, host, [record.id]).values()))
                tasks.withdraw(core, tx, rows)
            case Outcome():
                row = deliveries.of_ids(tx, core.local.id, [record.id]).get((record.id, record.position))
                if row is not None and row.host == host:
                    wasted += waste_quota.ROW_BYTES + 2 * len(raw)
                    if record.by_ax:
                        unanswered.report(core, tx, row)
                    outcomes.merge(tx, row, record, raw)
            case Listing():
                peers.merge_listing(tx, record)
            case BookmarkCheck():
                bookmarks.check(core.local, tx, host, record.bookmark)
            case RosterNews():
                news.merge(core, tx, host, record)
            case Confirmation():
                outbox.confirm(tx, host, record.digests)
    if wasted:
        waste_quota.check(core.local, tx, host)
        waste_quota.charge(tx, host, wasted)
    for some in _rounds(standings):
        moved = set()
        if all(map(_says_only_delivered, some.values())):  # A mixed round keeps the order of its events.
            reasons = {place: one.reason for place, one in some.items()}
            moved = transitions.deliver_waiting(core.local, tx, host, reasons)
        if rest := [one for place, one in some.items() if place not in moved]:
            _receive(core, tx, host, rest)


def _tidied(standing: Standing) -> Standing:
    """Drop the choices that do not look like addresses, since the sender is invited to type them."""
    if standing.reason is None or not standing.reason.choices:
        return standing
    choices = tuple(one for one in standing.reason.choices if addresses.is_place(one))
    return replace(standing, reason=replace(standing.reason, choices=choices))


def _rounds(standings: list[Standing]) -> list[dict[tuple[str, int], Standing]]:
    """Split the standings into ordered batches, each of which has them by their ID and position."""
    rounds: list[dict[tuple[str, int], Standing]] = []
    for standing in standings:
        key = (standing.id, standing.position)
        if not rounds or key in rounds[-1] or len(rounds[-1]) == 512:
            rounds.append({})
        rounds[-1][key] = standing
    return rounds


def _says_only_delivered(standing: Standing) -> bool:
    return standing.state == "delivered" and not standing.revision and standing.task is None


def _receive(core: Core, tx: Transaction, host: str, standings: list[Standing]) -> None:
    """Move deliveries as the peer's receipts say, and keep its latest word on those still unfetched."""
    rows = deliveries.of_ids(tx, core.local.id, (standing.id for standing in standings))
    moves, news, of_tasks = [], {}, {}
    for standing in standings:
        row = rows.get((standing.id, standing.position))
        if row is not None and row.host == host:
            moves.append(Move(row, Event(standing.state), standing.reason))
            if standing.state == "delivered" and standing.revision > row.revision:
                news[row.key] = (row, standing)
            if standing.task and _is_later(row, standing.task, standing.revision):
                of_tasks[row.key] = (standing.task, standing.revision)
    moved = {row.key: row for row in transitions.apply(core, tx, moves)}
    revised = [
        # A later version may report a state of a notice that is not known here. It is only ever shown.
        moved.get(key, row)._replace(
            revision=one.revision, reason=one.reason, notice=cast(Any, one.notice), noticed_at=one.noticed_at
        )
        for key, (row, one) in news.items()
    ]
    deliveries.save(tx, [row for row in revised if row.state == "delivered"])
    if of_tasks:
        _follow_tasks(core, tx, of_tasks)


def _is_later(row: Delivery, task: Task, revision: int) -> bool:
    """An ending counts whatever its revision, since the queue's host may have gone back in time."""
    if row.task in tasks.UNFINISHED:
        return revision > row.revision or task.state not in tasks.UNFINISHED
    return row.task is None


def _follow_tasks(core: Core, tx: Transaction, news: dict[Key, tuple[Task, int]]) -> None:
    changed = []
    for row in deliveries.with_keys(tx, news):
        task, revision = news[row.key]
        # A receipt from before a cancellation or a failure can come after it.
        if row.state not in outcomes.LOST or task.state not in tasks.UNFINISHED:
            changed.append(
                row._replace(task=task.state, tries=task.tries, taken_by=task.taken_by, revision=revision)
            )
            tx.announce(("message", row.id))
    deliveries.save(tx, changed)
    tasks.report_failures(
        core, tx, [row for row in changed if (row.state, row.task) == ("fetched", "failed")]
    )


def _cancel(core: Core, tx: Transaction, record: Cancellation) -> int:
    """Cancel what has not been fetched yet, and return the bytes that count as waste.

    Whichever of this and a fetch commits first wins, and either way the origin hears the result. Mail that
    waits here can be cancelled even when `quota_waste` is spent.
    """
    history.add_tombstone(tx, record.by, record.id, "cancelled")
    rows = deliveries.of_ids(tx, record.by, [record.id])
    if any(row.state == "delivered" for row in rows.values()):
        size = messages.by_ids(tx, record.by, [record.id])[record.id].size
    else:
        size = 0
        waste_quota.check(core.local, tx, record.by)
    transitions.advance(core, tx, rows.values(), Event.CANCELLED)
    settled = [control_records.standing(row) for row in rows.values() if row.state != "delivered"]
    unseen = [position for position in record.positions if (record.id, position) not in rows]
    settled += [Standing(id=record.id, position=at, state="cancelled") for at in unseen]
    control_records.issue_standings(core.local, tx, record.by, settled)
    return size + waste_quota.ROW_BYTES * (1 + len(rows) + len(unseen))
