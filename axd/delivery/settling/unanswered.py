"""Keeps track of requests that an agent fetched and then neither answered nor marked.

The agent is reminded once. If that does not help, ax marks the request itself, which tells the asker once.
"""

from axd.delivery import failure_reports, outcomes
from axd.delivery.core import Core
from axd.delivery.naming import Names
from axd.store.mail import deliveries, history, messages
from axd.store.mail.deliveries import Delivery
from axd.store.writer import Transaction

_NEWEST = 50  # Only so many of a mailbox's open requests are looked at, so that a backlog costs nothing.
_NOTE = "Marked by ax: the agent fetched this and was reminded, but ended two turns without answering."


def of(core: Core, tx: Transaction, mailbox: str) -> list[Delivery]:
    names = Names(core.local, tx)

    def is_neglected(row: Delivery) -> bool:
        if names.is_revoked(row.origin):
            return False
        if row.state != "fetched" or row.unread or row.position in outcomes.latest(tx, row.message):
            return False
        return not messages.replies_from(tx, row.id, core.local.id, mailbox, limit=1)

    return [row for row in reversed(deliveries.newest_open(tx, mailbox, _NEWEST)) if is_neglected(row)]


def note_reminder(tx: Transaction, rows: list[Delivery]) -> None:
    history.add_events(tx, ((row.key, "reminded") for row in rows))


def was_reminded(tx: Transaction, row: Delivery) -> bool:
    return any(
        (one.position, one.event) == (row.position, "reminded") for one in history.events_of(tx, row.message)
    )


def give_up(core: Core, tx: Transaction, row: Delivery) -> None:
    """Mark the request, which stays open. The owner has no inbox, and hears of it as of any escalation."""
    if row.origin == core.local.id:
        report(core, tx, row)
    outcomes.mark(
        core.local, tx, row, "escalated" if row.source == "owner" else "deferred", _NOTE, by_ax=True
    )


def report(core: Core, tx: Transaction, row: Delivery) -> None:
    """Tell the mailbox that asked, before the outcome is stored. A repeated or late one so tells nothing."""
    if row.sender and row.open and row.position not in outcomes.latest(tx, row.message):
        to = Names(core.local, tx).address(row.host, row.target)
        account = f"{to} fetched your request and was reminded, but has ended two turns without answering."
        account += " The request is still open."
        failure_reports.file(core, tx, {(row.sender, "No answer yet", account, "status"): [row.id]})
