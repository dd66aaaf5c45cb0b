"""Says whether a mailbox belongs to a session, in which case no program's token may act as it."""

from ax.protocol.errors import AxError
from axd.sessions import attaching
from axd.store.hosts import mailboxes
from axd.store.hosts.mailboxes import Mailbox
from axd.store.writer import Transaction

TOKENS_HARNESS = "http"


def is_a_sessions(tx: Transaction, mailbox: Mailbox) -> bool:
    """A harness's mailbox counts even while no session is attached, since one will come back to it."""
    is_a_harnesses = mailbox.automatic or mailbox.harness not in (TOKENS_HARNESS, attaching.SHELL)
    return bool(is_a_harnesses or mailbox.handle or mailboxes.attachment(tx, mailbox.id))


def refuse_token(tx: Transaction, mailbox: Mailbox) -> None:
    if is_a_sessions(tx, mailbox):
        message = f"A session has taken over {mailbox.name}, so no token may act as it."
        raise AxError("forbidden", message, "Ask the owner for a token with a mailbox of its own.")
