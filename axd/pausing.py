"""The owner's pause: no session is woken, and mail keeps arriving.

What was last said of one mailbox stands over what was said of the whole host.
"""

from axd.naming import named_mailbox
from axd.store import facts, mailboxes
from axd.store.writer import Transaction


def is_paused(tx: Transaction, mailbox: str | None = None) -> bool:
    """With no mailbox, whether the host is: that covers sessions which have none yet."""
    own = facts.get(tx, f"paused {mailbox}") if mailbox else None
    return (own or facts.get(tx, "paused")) == "True"


def set_paused(tx: Transaction, mailbox: str | None, paused: bool) -> None:
    if mailbox is None:
        facts.drop(tx, "paused ")
    facts.put(tx, f"paused {mailbox}" if mailbox else "paused", paused)
    for one in [mailbox] if mailbox else [one.id for one in mailboxes.active(tx)]:
        tx.announce(("notice", one))
    tx.announce(("hold", ""))
    tx.log("paused" if paused else "resumed", [mailbox or "every mailbox"])


def set_by_name(tx: Transaction, name: str | None, paused: bool) -> None:
    set_paused(tx, None if name is None else named_mailbox(tx, name).id, paused)
