"""What can still be read of the host that a restore replaces. Its store may be damaged, or of any schema."""

import contextlib
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec
from sqlalchemy import Table, select

from ax.protocol.errors import AxError
from ax.protocol.paths import Home
from axd.store import schema, wal
from axd.store.facts import HOST, Fact
from axd.store.hosts.hubs import Hub
from axd.store.hosts.mailboxes import Attachment, Mailbox
from axd.store.hosts.peers import Peer
from axd.store.hosts.waking import Launch
from axd.store.opening import snapshot
from axd.store.prepared import Prepared
from axd.store.writer import Transaction
from crypto.identity import DamagedIdentity, load_identity

R = TypeVar("R", bound=tuple[Any, ...])


class _Fact(NamedTuple):
    name: str
    value: str


class _Stored(NamedTuple):
    seq: int


class MailboxFallback(NamedTuple):
    mailbox: str
    kind: str
    command: tuple[str, ...]
    env: dict[str, str]


class MailboxPane(NamedTuple):
    mailbox: str
    program: str
    socket: str
    pane: str
    pid: int
    started: float


class PreviousHost(NamedTuple):
    """Each part is None if it cannot be read."""

    key: str | None = None  # the host that the key file is of
    facts: dict[str, str] | None = None
    peers: list[Peer] | None = None
    mailboxes: list[Mailbox] | None = None
    attachments: list[Attachment] | None = None
    panes: list[MailboxPane] | None = None
    launches: list[Launch] | None = None
    routes: list[MailboxFallback] | None = None
    hubs: list[Hub] | None = None
    has_mail: bool = False

    def fact(self, fact: Fact[str]) -> str | None:
        return (self.facts or {}).get(fact.name)

    @property
    def host(self) -> str | None:
        return self.key or self.fact(HOST)

    @property
    def is_in_use(self) -> bool:
        """Whether it is a whole host, and has something to lose."""
        kept = [one for some in (self.peers, self.mailboxes) for one in some or () if not one.removed]
        return self.key is not None and self.key == self.fact(HOST) and (bool(kept) or self.has_mail)


def read(home: Home) -> PreviousHost:
    key, store = None, Path(home.store)
    with contextlib.suppress(OSError, DamagedIdentity):
        key = load_identity(Path(home.root)).key.id
    # Opening an empty store would delete its log, and opening a damaged log would hide that it is.
    if not store.is_file() or not store.stat().st_size or wal.has_lost_commits(home.store):
        return PreviousHost(key)
    facts = _rows(home, schema.facts, _Fact)
    return PreviousHost(
        key,
        None if facts is None else dict(facts),
        _rows(home, schema.peers, Peer),
        _rows(home, schema.mailboxes, Mailbox),
        _rows(home, schema.attachments, Attachment),
        _rows(home, schema.panes, MailboxPane),
        _rows(home, schema.launches, Launch),
        _rows(home, schema.wake_routes, MailboxFallback),
        _rows(home, schema.hubs, Hub),
        bool(_rows(home, schema.messages, _Stored, limit=1)),
    )


def _rows(home: Home, table: Table, kind: type[R], limit: int | None = None) -> list[R] | None:
    """Each table by itself, so that damage to one hides no other. Types are checked, as SQLite does not."""
    with contextlib.suppress(AxError, TypeError, msgspec.MsgspecError), snapshot(home.store) as tx:
        names = [name for name in _columns(tx, table) if name in kind.__annotations__]
        rows = Prepared(select(*table.c[tuple(names)]).limit(limit)).rows(tx) if names else ()
        return [msgspec.convert(tuple(kind(**dict(zip(names, row, strict=True)))), kind) for row in rows]
    return None


def _columns(tx: Transaction, table: Table) -> list[str]:
    """An older schema lacks some, or the whole table."""
    return list(tx.db.exec_driver_sql("SELECT name FROM pragma_table_info(?)", (table.name,)).scalars())
