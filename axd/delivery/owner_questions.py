"""Keeps track of the questions that agents ask the owner.

A question is a request that waits on the asker's host, in a mailbox that belongs to no agent.
The answer is an owner's message, from any of the owner's hosts, that names the question as its parent.
"""

from collections.abc import Iterable

from axd.base.local_host import LocalHost
from axd.delivery import outcomes, transitions
from axd.delivery.core import Core
from axd.delivery.states import Event
from axd.store.hosts.mailboxes import Mailbox
from axd.store.mail import deliveries
from axd.store.mail.deliveries import Delivery
from axd.store.writer import Transaction
from crypto.records import Message, Recipient, Target

OWNER = Mailbox(id="owner", name="owner", workspace="", harness="")


def recipient(local: LocalHost) -> Recipient:
    return Recipient(host=local.id, target=Target(owner=True))


def is_question(row: Delivery) -> bool:
    return row.mailbox == OWNER.id


def note_answer(core: Core, tx: Transaction, answer: Message, rows: Iterable[Delivery]) -> None:
    """End the question that an owner's message answers, but only if one of its `rows` reached the asker."""
    if answer.parent is None:
        return
    reached = {row.mailbox for row in rows if row.state == "delivered"}
    for row in deliveries.of_ids(tx, core.local.id, [answer.parent]).values():
        if is_question(row) and row.open and row.sender in reached:
            [fetched] = transitions.advance(core, tx, [row], Event.FETCHED)
            outcomes.mark(core.local, tx, fetched, "handled", None, answer.id)


def drop(core: Core, tx: Transaction, rows: Iterable[Delivery]) -> None:
    """Cancel those of the deliveries that are questions, because they need no answer any more."""
    transitions.advance(core, tx, filter(is_question, rows), Event.CANCELLED)
