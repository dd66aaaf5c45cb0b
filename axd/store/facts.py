"""Single values that the store keeps by name. Each is declared here, with its type."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

import msgspec
from sqlalchemy import ColumnElement, Integer, bindparam, cast, select
from sqlalchemy.dialects.sqlite import insert

from axd.store.json_column import as_json
from axd.store.prepared import Bulk, Prepared
from axd.store.schema import facts
from axd.store.writer import Transaction
from crypto.records import Bookmark

T = TypeVar("T")
_GET = Prepared(select(facts.c.value).where(facts.c.name == bindparam("name")))
_BETWEEN = Prepared(
    select(facts.c.name)
    .where(facts.c.name > bindparam("after"), facts.c.name < bindparam("before"))
    .order_by(facts.c.name)
    .limit(bindparam("limit"))
)
_new = insert(facts)
_PUT = Bulk(_new.on_conflict_do_update(["name"], set_={"value": _new.excluded.value}), ("name", "value"))


@dataclass(frozen=True)
class Fact(Generic[T]):
    """`write` turns a value into text, which `parse` reads back. The names are part of the format."""

    name: str
    parse: Callable[[str], T]
    write: Callable[[T], object] = str

    def of(self, subject: str) -> "Fact[T]":
        """Return the fact of this kind about one peer, mailbox or file."""
        return Fact(f"{self.name} {subject}", self.parse, self.write)

    def get(self, tx: Transaction) -> T | None:
        return next((self.parse(value) for (value,) in _GET.rows(tx, name=self.name)), None)

    def in_query(self, subject: ColumnElement[str] | None = None) -> ColumnElement[int]:
        """Return a subquery for this number, or for that of a subject. It is null if there is none."""
        name = self.name if subject is None else f"{self.name} " + subject
        return select(cast(facts.c.value, Integer)).where(facts.c.name == name).scalar_subquery()

    def put(self, tx: Transaction, value: T) -> None:
        _PUT.run(tx, [(self.name, self.write(value))])

    def drop(self, tx: Transaction) -> None:
        tx.db.execute(facts.delete().where(facts.c.name == self.name))

    def subjects(self, tx: Transaction, after: str = "", limit: int = -1) -> list[str]:
        """Return the subjects that have a fact of this kind, or a page of them, in order."""
        prefix = f"{self.name} "
        found = _BETWEEN.rows(tx, after=prefix + after, before=prefix + "~", limit=limit)
        return [name.removeprefix(prefix) for (name,) in found]

    def drop_of(self, tx: Transaction, subjects: Sequence[str]) -> None:
        tx.db.execute(facts.delete().where(facts.c.name.in_([self.of(one).name for one in subjects])))

    def drop_of_all(self, tx: Transaction) -> None:
        tx.db.execute(facts.delete().where(facts.c.name.startswith(f"{self.name} ", autoescape=True)))


class Waste(NamedTuple):
    day: int
    size: int

    def __str__(self) -> str:
        return f"{self.day} {self.size}"


class PruneTimes(NamedTuple):
    """Says where the background prune stands. The times are in milliseconds."""

    seen: int  # The clock showed this when a prune last fell due.
    trusted: int  # The ages of messages are counted up to this.
    unindexed: int  # This was `trusted` when pruned words last left the search index.


class Fleet(msgspec.Struct, frozen=True):
    """Says which fleet this host is in, or was last in. All but the first two fields follow the roster."""

    id: str
    sponsor: str | None = None  # This member admitted this host, which trusts it until the roster is here.
    state: str = "joining"
    role: str | None = None
    name: str | None = None
    carrier: bool = False
    digest: bytes = b""

    @property
    def is_member(self) -> bool:
        return self.state == "member"


class Control(msgspec.Struct, frozen=True):
    """Says which hosts, by ID, may control this host's agents, and under which real paths one may start."""

    hosts: tuple[str, ...]
    folders: tuple[str, ...]


class Alerted(msgspec.Struct, frozen=True):
    """Says which targets have been told of an item in a host's feed."""

    host: str
    key: tuple[str, str, str]
    prompt_id: str | None
    targets: tuple[str, ...]


def _json(name: str, kind: type[T]) -> Fact[T]:
    return Fact(name, msgspec.json.Decoder(kind).decode, as_json)


def _flag(text: str) -> bool:
    return text == "True"


HOST = Fact("host", str)
"""This is the ID of the key that the store was made with."""
EPOCH = Fact("epoch", str)
"""A restore changes this, which is how peers learn that the store has gone back in time."""
RESTORED_AT = Fact("restored", int)
"""This is the time of the latest restore, in milliseconds."""
MAY_HAVE_LEFT = Fact("may have left", int)
"""The store has gone back in time, and may have forgotten that a message up to this number has left."""
PORT = Fact("port", int)
"""The daemon last listened on this port, and tries it first so that peers' addresses stay right."""
LISTING_COUNTER = Fact("listing", int)
"""The latest listing of this host's mailboxes had this counter."""
LISTING_OUTDATED = Fact("unlisted", _flag)
"""After a restore, peers still know the mailboxes of the store that it replaced."""
RECANCELLING = Fact("recancelling", int)
"""After a restore, the cancellations of the messages below this number have yet to be issued again."""
LAST_ARRIVAL = Fact("spent", int)
"""This is the highest message number that was used for a late delivery, and so has no message."""
INDEXED_UP_TO = Fact("indexed", int)
"""The search index covers the messages up to this number."""
PRUNED_WORDS_INDEXED = Fact("pruned words", _flag)
"""The search index still has words of pruned mail."""
PRUNED_SPACE_KEPT = Fact("pruned space", _flag)
"""The space of pruned mail has not been given back yet."""
PRUNE_TIMES = _json("prune times", PruneTimes)
FLEET = _json("fleet", Fleet)
LEAVING = _json("leaving", bytes)
"""This host has offered the members this record of its leaving, and has yet to leave."""
CONTROL = _json("control", Control)
"""Control is off while this is absent."""
ALERTED = _json("alerted", list[Alerted])
"""These items were told, and have not been seen to leave their feeds."""
PAUSED = Fact("paused", _flag)
"""The owner has paused the host's wake-ups or, with `of` a mailbox, that mailbox's."""

# The following are used only with `of`.
FOUND_BY_FOLDER = Fact("by folder", _flag)
"""This mailbox was made by ax 0.1, and sessions in its folder act as it without being attached."""
ASKED_TO_TAKE = Fact("asked to take", str)
"""This session was asked to run setup, because this automatic mailbox had mail and was free."""
LAST_PAUSE_QUERY = Fact("steered", int)
"""This is the number of the latest query by which this peer paused or resumed."""
RETOLD_UP_TO = Fact("reminding", int)
"""ax 0.2 had yet to tell this restored peer how the requests after this message number ended."""
REOFFERING = Fact("reoffering", int)
"""This restored peer has yet to be offered again what concerns the messages below this number."""
REMOVING_PEER = Fact("removing peer", int)
"""This peer was removed, and its mail after this message number has yet to fail."""
REMOVING_MAILBOX = Fact("removing mailbox", int)
"""This mailbox was removed, and its mail has yet to be settled. The number is its sweep's cursor."""
ADOPTING = Fact("adopting", int)
"""This mailbox has yet to adopt the parked mail after this message number."""
WASTE = Fact("waste", lambda text: Waste(*map(int, text.split())))
"""This is what this peer wasted on the last day on which it wasted anything."""
UNCLAIMED_FILES = Fact("unclaimed", WASTE.parse)
"""This is the size of this peer's files that lacked their message, on the last day on which any did."""
DEFERRED_FILE = Fact("deferred file", _flag)
"""This file is here ahead of a message that was deferred."""
DEFERRED_BYTES = Fact("deferred bytes", int)
"""This is the size of all such files from this peer."""
STRETCHES = _json("stretches", list[tuple[int, int]])
"""These are the latest stretches with this peer, each with its name and the count at its end."""
BOOKMARK = _json("bookmark", Bookmark)
"""This is the latest bookmark that was heard from this peer."""
OUT = Fact("out", str)
"""A roster has put this host out, as "revoked", "replaced" or "void". That outlasts the roster."""
SILENCING = Fact("silencing", int)
"""This revoked host's unread mail below this message number may still wake an agent."""
FORGOTTEN_UP_TO = Fact("forgotten", int)
"""This lane's hand-overs up to this serial number no longer count, and have yet to be deleted."""
LOOSE_FILE = Fact("loose", _flag)
"""Pruned mail had this file, which can be deleted unless kept mail has it too."""
QUEUES = _json("queues", tuple[str, ...])
"""A peer's listing has queues of these names. Every send needs them, and a whole listing is slow to read."""
