"""Sends reports, which are messages that tell an agent that its mail expired, failed or arrived after all."""

import contextlib
import functools
from collections.abc import Iterable, Iterator

from ax.protocol.errors import AxError
from ax.protocol.ids import new_id
from axd.delivery.core import Core
from axd.delivery.filing import Filing
from axd.delivery.naming import Names
from axd.delivery.states import LABELS
from axd.store.hosts import mailboxes
from axd.store.mail import deliveries
from axd.store.mail.deliveries import Delivery, Key
from axd.store.writer import Transaction
from crypto import records
from crypto.records import Message, Recipient, Target

# Three days' backlog may expire at once, and should not come back as one report for each message.
_MESSAGES_IN_A_REPORT = 500

# A report uses these fixed texts, because a reason's own text may be a peer's and must not pass for ax's.
# The message's status shows that text.
_CAUSES = {
    "unknown_recipient": " No such mailbox is open to you there.",
    "unknown_session": " No such session is running.",
    "unknown_workspace": " That folder does not exist there.",
    "ambiguous_destination": " Several agents could be meant.",
    "mailbox_removed": " The mailbox was removed before it fetched this.",
    "lease_lost": " It was a task's result, and the lease had ended. Stop work on that task.",
    "peer_removed": " Its host was removed from this one's peers.",
}


@contextlib.contextmanager
def awaiting(core: Core, ids: list[str]) -> Iterator[None]:
    """Withhold the reports on these messages while their sender waits on them, since it is told directly.

    It is told by an error that names the message. Whatever else ends the wait releases the report.
    """
    core.waiters.awaited.update(ids)
    told = None
    try:
        yield
    except AxError as error:
        told = error.id if error.code != "timeout" else None
        raise
    finally:
        for message_id in ids:
            core.waiters.awaited[message_id] -= 1
            if not core.waiters.awaited[message_id]:
                del core.waiters.awaited[message_id]
                if (keys := core.waiters.unreported.pop(message_id, None)) and message_id != told:
                    core.commit_later(functools.partial(_release, core, keys))


def _release(core: Core, keys: list[Key], tx: Transaction) -> None:
    rows = deliveries.with_keys(tx, keys)
    send(core, tx, (row for row in rows if row.state not in ("waiting", "cancel_pending")))


def _is_withheld(core: Core, row: Delivery) -> bool:
    if core.waiters.awaited[row.id]:
        core.waiters.unreported.setdefault(row.id, []).append(row.key)
    return row.id in core.waiters.unreported


def send(core: Core, tx: Transaction, rows: Iterable[Delivery]) -> None:
    """Report the state of these deliveries to the mailboxes here that sent them, merging like reports."""
    host = core.local.id
    names = Names(core.local, tx)
    alike: dict[tuple[str, str, str, str], list[str]] = {}
    for row in rows:
        if row.origin == host and row.sender and not _is_withheld(core, row):
            alike.setdefault((row.sender, *_wording(names, row)), []).append(row.id)
    file(core, tx, alike)


def file(core: Core, tx: Transaction, alike: dict[tuple[str, str, str, str], list[str]]) -> None:
    """Store reports on message IDs. Each key is a mailbox, a subject, an account and any next command."""
    host, filing = core.local.id, Filing(core, tx)
    for (sender, subject, account, command), ids in alike.items():
        mailbox = mailboxes.get(tx, sender)
        if mailbox is None or mailbox.removed or mailbox.is_queue:  # To a queue, it would be a task.
            continue
        to = Recipient(host=host, target=Target(mailbox=mailbox.id, name=mailbox.name))
        # A private mailbox cannot be selected by its name.
        selection = "" if mailbox.handle else f" --agent {mailbox.name}"
        for start in range(0, len(ids), _MESSAGES_IN_A_REPORT):
            some = ids[start : start + _MESSAGES_IN_A_REPORT]
            body = f"{' '.join(some)}\n{account}\n"
            body += f"Next: ax messages {command} {some[0]}{selection}\n" if command else ""
            report = Message(
                by=host, id=new_id("m"), to=(to,), sent_at=tx.now, subject=subject, kind="report", body=body
            )
            filing.deliver(filing.add(report, records.sign(report, core.local.key), "ax"), 0, to, mailbox)
    filing.flush()


def _wording(names: Names, row: Delivery) -> tuple[str, str, str]:
    """Return a report's subject, its account of what happened, and the command to run next."""
    to = names.address(row.host, row.target)
    cause = _CAUSES.get(row.reason.code, "") if row.reason else ""
    if row.state == "fetched" and row.task == "failed":
        return "Task failed", f"Your task in {to} has failed, and gets no result.", "status"
    if row.state == "expired" and row.uncertain:
        account = f"Your mail to {to} expired with no receipt. It may have arrived."
        return "Expired, but may have arrived", account, "retry"
    if row.state == "expired":
        account = f"Your mail to {to} expired before it could leave this host."
        return "Not delivered: expired", account, "retry"
    if row.state == "failed" and row.uncertain:
        account = f"Your mail to {to} failed.{cause} It may have arrived."
        return "Failed, but may have arrived", account, "status"
    if row.state == "failed":
        return "Not delivered: permanent failure", f"Your mail to {to} failed.{cause}", "status"
    account = f"A late receipt corrects the last report: your mail to {to} is now {LABELS[row.state]}."
    return f"Correction: {LABELS[row.state]}", f"{account} Do not send it again.", "status"
