"""Reads what it can of the host that a restore replaces, whose store may be damaged or of any schema."""

import contextlib
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, cast

import msgspec
from sqlalchemy import Table, select

from ax.protocol.errors import AxError
from ax.protocol.paths import Home
from axd.store import access_schema, fleet_schema, queue_schema, schema, wal
from axd.store.facts import HOST, Fact
from axd.store.hosts.audit import Row as AuditRow
from axd.store.hosts.hubs import Hub
from axd.store.hosts.mailboxes import Attachment, Mailbox
from axd.store.hosts.peers import Peer
from axd.store.hosts.waking import Fallback, Launch
from axd.store.opening import snapshot
from axd.store.prepared import Prepared
from axd.store.queues.queues import Queue
from axd.store.writer import Transaction
from crypto.identity import DamagedIdentity, load_identity
from registry.tmux import Pane

R = TypeVar("R", bound=tuple[Any, ...])
_UNREADABLE = (AxError, TypeError, msgspec.MsgspecError)


class _Fact(NamedTuple):
    name: str
    value: str


class _Stored(NamedTuple):
    seq: int


class _Rostered(NamedTuple):
    seq: int
    record: bytes


class PreviousHost(NamedTuple):
    """Each part is None if it cannot be read. Those that are dictionaries of rows are keyed by mailbox ID."""

    key: str | None = None  # This is the host ID of the key file.
    facts: dict[str, str] | None = None
    peers: list[Peer] | None = None
    mailboxes: list[Mailbox] | None = None
    attachments: dict[str, Attachment] | None = None
    panes: dict[str, Pane] | None = None
    launches: dict[str, Launch] | None = None
    fallbacks: dict[str, Fallback] | None = None
    hubs: list[Hub] | None = None
    has_mail: bool = False
    roster: list[bytes] | None = None
    audit: list[AuditRow] | None = None
    queues: dict[str, Queue] | None = None

    def fact(self, fact: Fact[str]) -> str | None:
        return (self.facts or {}).get(fact.name)

    @property
    def host(self) -> str | None:
        return self.key or self.fact(HOST)

    @property
    def is_in_use(self) -> bool:
        """Say whether it is a whole host that has something to lose."""
        kept = [one for some in (self.peers, self.mailboxes) for one in some or () if not one.removed]
        return self.key is not None and self.key == self.fact(HOST) and (bool(kept) or self.has_mail)


def read(home: Home) -> PreviousHost:
    key, store = None, Path(home.store)
    with contextlib.suppress(OSError, DamagedIdentity):
        key = load_identity(Path(home.root)).key.id
    # Opening an empty store would delete its log, and opening a damaged log would hide that it is.
    if not store.is_file() or not store.stat().st_size or wal.has_lost_commits(home.store):
        return PreviousHost(key)
    facts, roster = _rows(home, schema.facts, _Fact), _rows(home, fleet_schema.roster, _Rostered)
    return PreviousHost(
        key,
        None if facts is None else dict(facts),
        _rows(home, schema.peers, Peer),
        _rows(home, schema.mailboxes, Mailbox),
        _by_mailbox(home, schema.attachments, Attachment),
        _by_mailbox(home, schema.panes, Pane),
        _by_mailbox(home, schema.launches, Launch),
        _by_mailbox(home, schema.wake_routes, Fallback),
        _rows(home, schema.hubs, Hub),
        bool(_rows(home, schema.messages, _Stored, limit=1)),
        None if roster is None else [one.record for one in sorted(roster)],
        _rows(home, access_schema.audit, AuditRow),
        _by_mailbox(home, queue_schema.queues, Queue),
    )


def _rows(home: Home, table: Table, kind: type[R], limit: int | None = None) -> list[R] | None:
    """Read one table in a snapshot of its own, so that damage to it hides no other."""
    with contextlib.suppress(*_UNREADABLE), snapshot(home.store) as tx:
        return [_checked(kind, row) for row in _select(tx, table, [*kind.__annotations__], limit)]
    return None


def _by_mailbox(home: Home, table: Table, kind: type[R]) -> dict[str, R] | None:
    """Read a table that has one row for each mailbox, as `_rows` does, and key it by the mailbox's ID."""
    with contextlib.suppress(*_UNREADABLE), snapshot(home.store) as tx:
        rows = _select(tx, table, ["mailbox", *kind.__annotations__], None)
        return {msgspec.convert(row.get("mailbox"), str): _checked(kind, row) for row in rows}
    return None


def _select(tx: Transaction, table: Table, wanted: list[str], limit: int | None) -> list[dict[str, Any]]:
    """Read those of the wanted columns that exist, since an older schema lacks some, or the whole table."""
    columns = tx.db.exec_driver_sql("SELECT name FROM pragma_table_info(?)", (table.name,)).scalars()
    names = tuple(name for name in columns if name in wanted)
    rows = Prepared(select(*table.c[names]).limit(limit)).rows(tx) if names else ()
    return [dict(zip(names, row, strict=True)) for row in rows]


def _checked(kind: type[R], row: dict[str, Any]) -> R:
    """Build a row's value and check the types of its fields, which SQLite does not do."""
    unchecked = kind(**{name: value for name, value in row.items() if name in kind.__annotations__})
    return cast(R, msgspec.convert(tuple(unchecked), kind))
