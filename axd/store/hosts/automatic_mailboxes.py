"""Finds automatic mailboxes, and those of them that are unused or dormant.

An unused one never sent or received. It is dormant from when it is found free, and is then in no list.
"""

from collections.abc import Collection

from sqlalchemy import ColumnElement, exists, select, union

from axd.store.hosts.mailboxes import Mailbox, change
from axd.store.schema import deliveries, mailboxes, messages, wake_routes
from axd.store.writer import Transaction

_m, _d = mailboxes.c, deliveries.c
_UNUSED = (
    _m.automatic
    & ~exists().where(messages.c.sender == _m.id)
    & ~exists().where(_d.mailbox == _m.id)
    & ~exists().where(wake_routes.c.mailbox == _m.id)
)
_DORMANT = _m.dormant_since.is_not(None) & _UNUSED


def _where(tx: Transaction, *conditions: ColumnElement[bool], limit: int = -1) -> list[Mailbox]:
    query = select(mailboxes).where(~_m.removed, *conditions).order_by(_m.name).limit(limit)
    return [Mailbox._make(row) for row in tx.db.execute(query)]


def listed(tx: Transaction, after: str = "", limit: int = -1) -> list[Mailbox]:
    """Return the mailboxes of every kind that lists show, or a page of those whose names follow `after`."""
    return _where(tx, ~_DORMANT, _m.name > after, limit=limit)


def listed_among(tx: Transaction, names: Collection[str]) -> list[Mailbox]:
    return _where(tx, ~_DORMANT, _m.name.in_(names)) if names else []


def listed_near(tx: Transaction, ids: Collection[str], workspaces: Collection[str]) -> list[Mailbox]:
    """Return the listed mailboxes that have one of these IDs or one of these workspaces."""
    near = union(select(_m.id).where(_m.id.in_(ids)), select(_m.id).where(_m.workspace.in_(workspaces)))
    return _where(tx, ~_DORMANT, _m.id.in_(near))


def is_unused(tx: Transaction, mailbox: str) -> bool:
    return bool(_where(tx, _UNUSED, _m.id == mailbox))


def unused_and_listed(tx: Transaction) -> list[Mailbox]:
    return _where(tx, _m.dormant_since.is_(None), _UNUSED)


def dormant(tx: Transaction, until: int, limit: int) -> list[Mailbox]:
    """Return some of those that were already dormant at this time."""
    return _where(tx, _m.dormant_since <= until, _UNUSED, limit=limit)


def set_dormant(tx: Transaction, mailbox: str, since: int | None) -> bool:
    """Make an unused mailbox dormant or, with None, list it again. Say whether that changed anything."""
    differs = _m.dormant_since.is_not(None) if since is None else _m.dormant_since.is_(None) & _UNUSED
    return change(tx, mailboxes.update().where(_m.id == mailbox, differs).values(dormant_since=since))


def revive_used(tx: Transaction) -> bool:
    """Clear the mark of those that were used while dormant, and say whether there were any."""
    used = mailboxes.update().where(_m.dormant_since.is_not(None), ~_UNUSED)
    return change(tx, used.values(dormant_since=None))


def delete(tx: Transaction, mailbox: str) -> None:
    change(tx, mailboxes.delete().where(_m.id == mailbox))


def with_unread(tx: Transaction) -> list[Mailbox]:
    """Return the automatic mailboxes that have unread mail which calls for a notice."""
    return _where(tx, _m.automatic, exists().where(_d.mailbox == _m.id, _d.unread, _d.counted))
