"""Tells a sender that a mailbox has no session, and what would wake it."""

from ax.protocol.harnesses import VARIABLES
from ax_platform import processes
from axd.delivery.core import Core
from axd.store.hosts import mailboxes, waking
from axd.store.hosts.mailboxes import Mailbox
from axd.store.writer import Transaction
from crypto.records import Reason


def reason(mailbox: Mailbox) -> Reason:
    """Leave out the mailbox's folder, which a guest must not learn."""
    if mailbox.harness in VARIABLES:
        waker = f"a {mailbox.harness} session that starts in its folder and takes the mailbox is woken"
    elif mailbox.workspace == mailboxes.NO_FOLDER:
        waker = "a program reads this mailbox over HTTP"
    else:
        waker = "only `ax messages wait`, or a route set with `ax admin wake`, would wake it"
    return Reason(code="no_session", text=f"no session running: {waker}")


def if_known(core: Core, tx: Transaction, mailbox: Mailbox) -> Reason | None:
    """Return the reason if it is certain without asking a harness. The courier finds out the other cases."""
    if mailbox.id in core.waiters.general:
        return None
    row = mailboxes.attachment(tx, mailbox.id)
    if row and (row.pid is None or processes.started(row.pid) == row.started):
        return None
    if waking.fallback(tx, mailbox.id) or (row is None and waking.launch(tx, mailbox.id)):
        return None
    return reason(mailbox)
