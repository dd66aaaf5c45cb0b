"""Writes the notices that wake a session, and records how they stand.

A notice is fixed text. Nothing that a sender wrote is ever part of it.
"""

import shlex
from collections.abc import Sequence
from typing import NamedTuple

from axd.base.local_host import LocalHost
from axd.delivery import transitions
from axd.delivery.naming import Names
from axd.store.hosts.mailboxes import Mailbox
from axd.store.mail import deliveries
from axd.store.mail.deliveries import Delivery, Key, NoticeState
from axd.store.writer import Transaction
from crypto.records import Reason

_NAMED = 50  # A notice names at most this many IDs.
MERGED = 2000  # One notice stands for at most this many messages.
_TYPED = 20  # This many IDs fit in a line, even in the terminal with the shortest limit.


class Notice(NamedTuple):
    mailbox: Mailbox
    rows: list[Delivery]
    text: str
    line: str
    """This form is typed into a pane. It has no path, so no shell or prompt finds syntax in it."""


def command(words: str, mailbox: Mailbox) -> str:
    """Return an ax command line that acts as this mailbox."""
    has_folder = mailbox.workspace and mailbox.workspace.isprintable()
    workspace = f" --workspace {_quoted(mailbox.workspace)}" if has_folder else ""
    return f"ax {words}{workspace} --agent {mailbox.name}"


def of_mail(names: Names, mailbox: Mailbox, rows: Sequence[Delivery]) -> str:
    ids = message_ids(rows)
    fetch = command(f"messages fetch {' '.join(ids[:_NAMED])}", mailbox)
    more = f"\nThe inbox lists the other {len(ids) - _NAMED}." if len(ids) > _NAMED else ""
    return f"ax: {_count(names, rows)} for {mailbox.name}. To read, run:\n{fetch}{more}"


def compose(names: Names, mailbox: Mailbox, rows: list[Delivery]) -> Notice:
    ids = message_ids(rows)
    fetch = f"ax messages fetch {' '.join(ids) if len(ids) <= _TYPED else '--all'} --agent {mailbox.name}"
    line = f"ax: {_count(names, rows)} for {mailbox.name}. To read, run: {fetch}"
    return Notice(mailbox, rows, of_mail(names, mailbox, rows), line)


def of_parked_mail(names: Names, rows: Sequence[Delivery], name: str | None) -> str:
    return (
        f"ax: {_count(names, rows)} for this session, which has no mailbox yet. "
        "To get one, and the IDs, run:\n"
        f"ax agent setup{f' --name {name}' if name else ''}"
    )


def due(tx: Transaction, mailbox: str, *, urgent_only: bool = False) -> list[Delivery]:
    """Return what the next notice is to name.

    Mail whose notice was dropped is named along with other mail, but never causes a notice itself.
    """
    owed = deliveries.notice_owed(tx, mailbox, MERGED, urgent_only=urgent_only)
    if urgent_only or not owed:
        return owed
    return sorted(owed + dropped(tx, mailbox), key=lambda row: row.message)


def dropped(tx: Transaction, mailbox: str) -> list[Delivery]:
    return deliveries.with_notice(tx, mailbox, ("dropped",), MERGED)


def record(
    local: LocalHost, tx: Transaction, keys: Sequence[Key], state: NoticeState, reason: Reason | None = None
) -> None:
    """Note how the notice of these deliveries stands, unless they have been fetched meanwhile."""
    rows = [row for row in deliveries.with_keys(tx, keys) if row.notice is not None]
    for row in transitions.explain(local, tx, rows, reason, notice=state):
        if state == "owed" and row.mailbox:
            tx.announce(("notice", row.mailbox))
    if rows:
        tx.log(f"notice {state}", (row.id for row in rows))


def keys(rows: Sequence[Delivery]) -> list[Key]:
    return [row.key for row in rows]


def message_ids(rows: Sequence[Delivery]) -> list[str]:
    return list(dict.fromkeys(row.id for row in rows))


def _count(names: Names, rows: Sequence[Delivery]) -> str:
    count = len({row.message for row in rows})
    hosts = ", ".join(dict.fromkeys(names.host(row.origin) for row in rows))
    return f"{count} new message{'s' * (count != 1)} from {hosts}"


def _quoted(path: str) -> str:
    # Codex would ask for approval of a command with an apostrophe as `shlex` quotes it.
    return f'"{path}"' if "'" in path and not set(path) & set('"$`\\!') else shlex.quote(path)
