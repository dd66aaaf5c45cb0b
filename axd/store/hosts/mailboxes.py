"""Stores this host's mailboxes, and the attachments that tie sessions to them."""

from typing import NamedTuple

from sqlalchemy import Delete, Insert, Update, bindparam, select

from axd.store.prepared import Prepared
from axd.store.schema import attachments, mailboxes
from axd.store.writer import Transaction

DEFAULT_TEAM = "default"
NO_FOLDER = ""
"""This is the workspace of a queue, and of a mailbox that was made for a program's token."""
QUEUE = "queue"
"""A queue's mailbox has this as its harness."""


class Mailbox(NamedTuple):
    id: str
    name: str
    workspace: str
    harness: str
    team: str = DEFAULT_TEAM
    tags: tuple[str, ...] = ()
    description: str | None = None
    handle: bytes | None = None
    removed: bool = False
    automatic: bool = False
    dormant_since: int | None = None

    @property
    def is_queue(self) -> bool:
        return self.harness == QUEUE and self.workspace == NO_FOLDER


class Attachment(NamedTuple):
    mailbox: str
    id: str
    harness: str
    session: str
    workspace: str | None = None
    pid: int | None = None
    started: float | None = None
    config: str | None = None
    watch_pid: int | None = None
    watch_started: float | None = None


_m = mailboxes.c
_ACTIVE = select(mailboxes).where(~_m.removed).order_by(_m.name)
_BY_ID = Prepared(select(mailboxes).where(_m.id == bindparam("value")))
_BY_NAME = Prepared(_ACTIVE.where(_m.name == bindparam("value")))
_BY_HANDLE = Prepared(_ACTIVE.where(_m.handle == bindparam("value")))
_IN_WORKSPACE = Prepared(_ACTIVE.where(_m.workspace == bindparam("workspace")))
_ATTACHMENT = Prepared(select(attachments).where(attachments.c.mailbox == bindparam("mailbox")))
_NEAR_SESSION = Prepared(
    select(attachments).where(
        attachments.c.harness == bindparam("harness"),
        (attachments.c.session == bindparam("session")) | (attachments.c.pid == bindparam("pid")),
    )
)


def _one(tx: Transaction, query: Prepared, value: object) -> Mailbox | None:
    return next(map(Mailbox._make, query.rows(tx, value=value)), None)


def get(tx: Transaction, mailbox_id: str) -> Mailbox | None:
    """Return the mailbox with this ID, even if it has been removed."""
    return _one(tx, _BY_ID, mailbox_id)


def by_name(tx: Transaction, name: str) -> Mailbox | None:
    return _one(tx, _BY_NAME, name)


class TakenNames:
    """Contains the names that mailboxes have, and looks each one up only when asked."""

    def __init__(self, tx: Transaction) -> None:
        self._tx = tx

    def __contains__(self, name: object) -> bool:
        return _one(self._tx, _BY_NAME, name) is not None


def by_handle(tx: Transaction, handle: bytes) -> Mailbox | None:
    return _one(tx, _BY_HANDLE, handle)


def active(tx: Transaction) -> list[Mailbox]:
    return [Mailbox._make(row) for row in tx.db.execute(_ACTIVE)]


def in_workspace(tx: Transaction, workspace: str) -> list[Mailbox]:
    return [Mailbox._make(row) for row in _IN_WORKSPACE.rows(tx, workspace=workspace)]


def save(tx: Transaction, mailbox: Mailbox) -> None:
    if not change(tx, mailboxes.update().where(_m.id == mailbox.id).values(mailbox._asdict())):
        change(tx, mailboxes.insert().values(mailbox._asdict()))


def change(tx: Transaction, statement: Insert | Update | Delete) -> bool:
    """Say whether this changed any mailbox. All writes come here, since a connection remembers its own."""
    if changed := bool(tx.db.execute(statement).rowcount):
        tx.announce(("mailboxes", ""))
    return changed


def attachment(tx: Transaction, mailbox_id: str) -> Attachment | None:
    return next(map(Attachment._make, _ATTACHMENT.rows(tx, mailbox=mailbox_id)), None)


def all_attachments(tx: Transaction) -> list[Attachment]:
    return [Attachment._make(row) for row in tx.db.execute(select(attachments))]


def attachments_near(tx: Transaction, harness: str, session: str, pid: int) -> list[Attachment]:
    """Return the harness's attachments that have either this session's ID or its pid."""
    return [
        Attachment._make(row) for row in _NEAR_SESSION.rows(tx, harness=harness, session=session, pid=pid)
    ]


def save_attachment(tx: Transaction, row: Attachment) -> None:
    tx.db.execute(attachments.insert().prefix_with("OR REPLACE"), row._asdict())


def delete_attachment(tx: Transaction, mailbox_id: str) -> None:
    tx.db.execute(attachments.delete().where(attachments.c.mailbox == mailbox_id))
