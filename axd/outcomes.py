"""Outcomes: what a recipient did about a message, kept as history at both ends."""

from axd import control
from axd.node import Node
from axd.store import deliveries, history
from axd.store.deliveries import Delivery
from axd.store.writer import Transaction
from crypto.records import Mark, Outcome

ENDING = ("handled", "rejected", "closed")


def mark(
    node: Node, tx: Transaction, row: Delivery, state: Mark, note: str | None, reply: str | None = None
) -> None:
    earlier = [one.counter for one in history.markings(tx, row.message) if one.position == row.position]
    outcome = Outcome(
        by=node.id,
        audience=row.origin,
        id=row.id,
        position=row.position,
        counter=max(earlier, default=0) + 1,
        state=state,
        at=tx.now,
        note=note,
        reply=reply,
    )
    merge(tx, row, outcome, control.issue(node, tx, outcome))


def merge(tx: Transaction, row: Delivery, outcome: Outcome, signed: bytes) -> None:
    """A request that has ended stays ended, so the order in which outcomes arrive does not matter."""
    history.add_outcome(tx, row.message, outcome, signed)
    if outcome.state in ENDING:
        _close(tx, [row])
    tx.announce(("message", row.id))
    tx.log(f"marked {outcome.state}", [row.id])


def withdraw(tx: Transaction, rows: list[Delivery]) -> None:
    history.add_events(tx, ((row, "withdrawn") for row in rows if row.open))
    _close(tx, rows)


def _close(tx: Transaction, rows: list[Delivery]) -> None:
    deliveries.save(tx, [row._replace(open=False) for row in rows if row.open])
    for row in rows:
        tx.announce(("message", row.id))
