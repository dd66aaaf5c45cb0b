"""The owner's pause: no session is woken, and mail keeps arriving.

What was last said of one mailbox stands over what was said of the whole host.
"""

from axd.store import facts
from axd.store.hosts import mailboxes, waking
from axd.store.writer import Transaction
from crypto.records import Reason

PAUSED = Reason(code="paused", text="the owner has paused wake-ups, until `ax admin resume`")


def is_paused(tx: Transaction, mailbox: str | None = None) -> bool:
    """With no mailbox, whether the host is: that covers sessions which have none yet."""
    own = facts.PAUSED.of(mailbox).get(tx) if mailbox else None
    return bool(facts.PAUSED.get(tx)) if own is None else own


def delays_notice(tx: Transaction, mailbox: str) -> bool:
    """Whether it is paused, and would else be woken."""
    if not is_paused(tx, mailbox):
        return False
    attachment = mailboxes.attachment(tx, mailbox)
    return bool((attachment and attachment.pid) or waking.fallback(tx, mailbox))


def set_paused(tx: Transaction, mailbox: str | None, paused: bool) -> None:
    if mailbox is None:
        facts.PAUSED.drop_of_all(tx)
    (facts.PAUSED.of(mailbox) if mailbox else facts.PAUSED).put(tx, paused)
    for one in [mailbox] if mailbox else [one.id for one in mailboxes.active(tx)]:
        tx.announce(("notice", one))
    tx.announce(("parked", ""))
    tx.log("paused" if paused else "resumed", [mailbox or "every mailbox"])


def note_if_latest(tx: Transaction, host: str, number: int) -> bool:
    """Note a peer's pause or resume. A route could otherwise undo a pause, with the resume before it."""
    if number <= (facts.LAST_PAUSE_QUERY.of(host).get(tx) or 0):
        return False
    facts.LAST_PAUSE_QUERY.of(host).put(tx, number)
    return True
