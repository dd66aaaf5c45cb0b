"""Moves a task through its states at its queue's host, which alone decides who has it.

A task is a delivery to a queue's mailbox. Each change goes to its sender in a receipt, in the same commit.
"""

from collections.abc import Iterable

from ax.protocol import limits
from axd.delivery import control_records, failure_reports, outcomes, transitions
from axd.delivery.core import Core
from axd.delivery.filing import Filing
from axd.delivery.naming import Names
from axd.delivery.settling import owner_questions
from axd.delivery.states import Event
from axd.store.hosts.mailboxes import Mailbox
from axd.store.mail import deliveries
from axd.store.mail.deliveries import Delivery
from axd.store.mail.messages import Head
from axd.store.queues import grants, queues
from axd.store.queues.grants import Grant
from axd.store.writer import Transaction
from crypto.records import Message, Party, Reason, TaskState

UNFINISHED: tuple[TaskState, ...] = ("open", "taken")
LEASE_LOST = Reason(
    code="lease_lost", text="The lease had ended: it ran out, or the task was withdrawn or has a result."
)


def grant(core: Core, tx: Transaction, row: Delivery, granted: Grant, taker: Party) -> Delivery:
    """Lease an open task, which uses one of its tries."""
    grants.save(tx, granted)
    taken = row._replace(task="taken", tries=row.tries + 1, taken_by=taker)
    if row.state == "fetched":
        return _change(core, tx, taken)
    [fetched] = transitions.advance(core, tx, [taken._replace(revision=row.revision + 1)], Event.FETCHED)
    return fetched


def leased(tx: Transaction, token: str, host: str) -> tuple[Grant, Delivery] | None:
    """Return the grant with this token and its task, if a taker on that host still has it."""
    found = grants.get(tx, token)
    if found is None or found.host != host or found.result is not None:
        return None
    [row] = deliveries.with_keys(tx, [(found.message, found.position)])
    return (found, row) if row.task == "taken" else None


def file_result(
    core: Core, tx: Transaction, filing: Filing, head: Head, message: Message, position: int, queue: Mailbox
) -> Delivery:
    """Apply a result if its sender still has the lease, and add its delivery, which says whether it did."""
    assert message.result, "the caller has looked"
    found, to = leased(tx, message.result.token, head.origin), message.to[position]
    # A token alone does not name the task, since a take that is repeated late can be granted another.
    if not found or (found[0].taker, found[0].queue, found[1].id) != (head.sender, queue.id, message.parent):
        return filing.turn_away(head, position, to, LEASE_LOST)
    accepted = filing.consume(head, position, to, queue)
    filing.give_way()  # A failure files a report and a note.
    (granted, row), outcome = found, message.result.outcome
    if outcome is None:
        grants.save(tx, granted._replace(result=head.seq))
        tx.announce(("result", ""))
        _change(core, tx, row._replace(task="done"))
    elif outcome == "deferred":
        reopen(core, tx, granted.token, row)
    else:
        grants.drop(tx, granted.token)
        row = _change(core, tx, row._replace(task="failed" if outcome == "rejected" else "done"))
        outcomes.mark(core.local, tx, row, outcome, message.body[: limits.NOTE_CHARACTERS] or None)
    return accepted


def reopen(core: Core, tx: Transaction, token: str, row: Delivery, *, was_seen: bool = True) -> None:
    """End a lease that gave no result. One whose task no agent has seen does not count as a try."""
    grants.drop(tx, token)
    queue = row.mailbox or ""
    if not was_seen or row.tries < queues.get(tx, queue).tries:
        _change(core, tx, row._replace(task="open", tries=row.tries - (not was_seen), taken_by=None))
        tx.announce(("opened", queue))
        return
    row, names = _change(core, tx, row._replace(task="failed")), Names(core.local, tx)
    cause = f"It was taken {row.tries} time{'s' * (row.tries != 1)}, and has no tries left."
    outcomes.mark(core.local, tx, row, "rejected", cause)
    if (row.origin, row.source) == (core.local.id, "owner"):  # The feed has it already.
        return
    where, taker = names.address(row.host, row.target), row.taken_by and names.party(row.taken_by, row.host)
    owner_questions.leave_note(core, tx, f"Task {row.id} in {where} has failed. {cause} {taker} had it last.")


def give_up(core: Core, tx: Transaction, row: Delivery, cause: str) -> None:
    """Fail an open task that no agent is to be given."""
    if row.state == "fetched":
        outcomes.mark(core.local, tx, _change(core, tx, row._replace(task="failed")), "rejected", cause)
    else:
        transitions.advance(core, tx, [row], Event.FAILED, Reason(code="unfit_task", text=cause))


def withdraw(core: Core, tx: Transaction, rows: Iterable[Delivery]) -> None:
    """Cancel the tasks among these. A taker learns of it when it next renews its lease."""
    for row in _unfinished_here(core, tx, rows):
        if row.state == "fetched":
            _change(core, tx, row._replace(task="cancelled"))
        else:
            transitions.advance(core, tx, [row], Event.CANCELLED)


def abandon(core: Core, tx: Transaction, rows: Iterable[Delivery]) -> None:
    """Fail the tasks among these, all of which have been taken once, because their queue is removed."""
    for row in _unfinished_here(core, tx, rows):
        _change(core, tx, row._replace(task="failed"))


def report_failures(core: Core, tx: Transaction, rows: list[Delivery]) -> None:
    """Tell those on this host who sent these tasks. The owner has no inbox, and gets a note in the feed."""
    failure_reports.send(core, tx, rows)
    for row in (one for one in rows if (one.origin, one.source) == (core.local.id, "owner")):
        where = Names(core.local, tx).address(row.host, row.target)
        owner_questions.leave_note(
            core, tx, f"Your task in {where} has failed. See: ax admin status {row.id}"
        )


def _unfinished_here(core: Core, tx: Transaction, rows: Iterable[Delivery]) -> list[Delivery]:
    """Read the rows again, since the caller may have changed them."""
    keys = [row.key for row in rows if row.host == core.local.id and row.task in UNFINISHED]
    return deliveries.with_keys(tx, keys) if keys else []


def _change(core: Core, tx: Transaction, row: Delivery) -> Delivery:
    row = row._replace(revision=row.revision + 1)
    deliveries.save(tx, [row])
    control_records.issue_receipts(core.local, tx, [row])
    if row.task == "failed":
        report_failures(core, tx, [row])
    tx.announce(("message", row.id))
    tx.log(f"task {row.task}", [row.id])
    return row
