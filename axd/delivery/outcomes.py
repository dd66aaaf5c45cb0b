"""Records outcomes, which say what a recipient did about a message. Both hosts keep them as history."""

from axd.base.local_host import LocalHost
from axd.delivery import control_records
from axd.store import facts
from axd.store.mail import deliveries, history, messages
from axd.store.mail.deliveries import Delivery
from axd.store.writer import Transaction
from crypto.records import Mark, Outcome

ENDING = ("handled", "rejected", "closed")
LOST = ("cancelled", "failed")


def mark(
    local: LocalHost,
    tx: Transaction,
    row: Delivery,
    state: Mark,
    note: str | None,
    reply: str | None = None,
    *,
    by_ax: bool = False,
) -> None:
    """Record a recipient's outcome, and issue it to the sender's host.

    An outcome can overtake mail, so it names the latest reply. The asker then knows that one is coming.
    """
    last = latest(tx, row.message).get(row.position)
    outcome = Outcome(
        by=local.id,
        audience=row.origin,
        id=row.id,
        position=row.position,
        # A restored store has forgotten the counters that it used since its backup.
        counter=max(last.counter + 1 if last else 1, facts.RESTORED_AT.get(tx) or 0),
        state=state,
        at=tx.now,
        note=note,
        reply=reply or _latest_reply(local, tx, row),
        by_ax=by_ax,
    )
    merge(tx, row, outcome, control_records.issue(local, tx, outcome))


def merge(tx: Transaction, row: Delivery, outcome: Outcome, signed: bytes) -> None:
    """Store an outcome. A request that has ended stays ended, so the order of arrival does not matter."""
    history.add_outcome(tx, row.message, outcome, signed)
    if outcome.state in ENDING:
        _close(tx, [row])
    tx.announce(("message", row.id))
    tx.log(f"marked {outcome.state}", [row.id])


def retract(local: LocalHost, tx: Transaction, lost: list[Delivery]) -> None:
    """Tell whoever was promised one of these deliveries as a reply that it will never come."""
    # A reply's first recipient is the asker, and the rest get copies.
    replies = {row.message: row for row in lost if row.sender and row.position == 0}
    for head in messages.by_seqs(tx, replies).values() if replies else ():
        reply = replies[head.seq]
        parents = messages.with_prefix(tx, head.parent, None, 6) if head.parent else []
        # An answer to the owner stays on this host, wherever the request came from.
        asked = [one.seq for one in parents if one.origin == reply.host or reply.target.owner]
        for row in (row for row in deliveries.of(tx, *asked) if row.mailbox == head.sender):
            last = latest(tx, row.message).get(row.position)
            if last and last.reply == head.id:
                note = f"Its reply {'was cancelled' if reply.state == 'cancelled' else 'failed'}."
                mark(local, tx, row, "closed" if last.state in ENDING else last.state, note)


def latest(tx: Transaction, message: int) -> dict[int, history.Marking]:
    """Return each recipient's latest outcome for the message, by the recipient's position."""
    return {one.position: one for one in history.markings(tx, message, most=1)}


def withdraw(tx: Transaction, rows: list[Delivery]) -> None:
    """Close these requests, because their asker no longer wants an answer."""
    history.add_events(tx, ((row.key, "withdrawn") for row in rows if row.open))
    _close(tx, rows)


def _latest_reply(local: LocalHost, tx: Transaction, row: Delivery) -> str | None:
    own = messages.replies_from(tx, row.id, local.id, row.mailbox)
    return next((one.id for one in own if deliveries.of(tx, one.seq)[0].state not in LOST), None)


def _close(tx: Transaction, rows: list[Delivery]) -> None:
    deliveries.save(tx, [row._replace(open=False) for row in rows if row.open])
    for row in rows:
        tx.announce(("message", row.id))
