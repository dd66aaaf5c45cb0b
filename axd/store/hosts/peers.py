"""Stores the paired hosts, and the mailboxes that each of them last listed."""

from typing import NamedTuple

from sqlalchemy import bindparam, select

from axd.base.peer_rights import TABLE, Right, Role
from axd.store import facts
from axd.store.prepared import Prepared
from axd.store.schema import listings, peers
from axd.store.writer import Transaction
from crypto.cards import Card
from crypto.records import Entry, Listing

FIRST_VERSION = "0.1.0"  # This version has no routes, feed or pause.
ENTRIES_IN_A_LISTING = 2000  # This keeps a listing within the decoder's limit on items.
_HINTS_KEPT = 8


class Peer(NamedTuple):
    id: str
    alias: str
    key: bytes
    card: str
    guest: bool = False
    allow: tuple[str, ...] = ()
    addresses: tuple[str, ...] = ()
    hints: tuple[str, ...] = ()
    removed: bool = False
    attempts: int = 0
    epoch: str | None = None
    version: str | None = None
    last_seen: int | None = None
    last_error: str | None = None
    via: str | None = None
    heard_via: str | None = None
    carry: bool = False
    member_role: str | None = None
    member_name: str | None = None
    member_addresses: tuple[str, ...] = ()
    is_carrier: bool = False
    follows_name: bool = False
    roster_sent: int = 0

    @property
    def all_addresses(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.addresses + self.member_addresses + self.hints))

    @property
    def role(self) -> Role:
        if self.member_role:
            return Role(self.member_role)
        return Role.GUEST if self.guest else Role.OWN

    def with_hints(self, hints: tuple[str, ...]) -> "Peer":
        """Return the peer with these newly learned addresses ahead of those that were learned before."""
        return self._replace(hints=tuple(dict.fromkeys(hints + self.hints))[:_HINTS_KEPT])

    def may(self, right: Right) -> bool:
        """Say whether the table of rights gives this peer's role the right. A removed peer has none."""
        return not self.removed and self.role in TABLE.get(right, ())


_BY_ID = Prepared(select(peers).where(peers.c.id == bindparam("id")))
_BY_ALIAS = Prepared(select(peers).where(peers.c.alias == bindparam("alias"), ~peers.c.removed))
_ALIAS = Prepared(select(peers.c.alias, peers.c.removed).where(peers.c.id == bindparam("id")))
_ALIAS_IN_USE = Prepared(select(peers.c.id).where(peers.c.alias == bindparam("alias"), ~peers.c.removed))
_CALLED = Prepared(select(peers).where(peers.c.member_name == bindparam("name"), ~peers.c.removed))
_USING = Prepared(
    select(peers).where(bindparam("carrier").in_([peers.c.via, peers.c.heard_via]), ~peers.c.removed)
)
_CARRIED = Prepared(select(peers.c.id).where(peers.c.carry, ~peers.c.removed))
_SAVE = peers.update().where(peers.c.id == bindparam("of"))
_PAIRED = Prepared(select(peers).where(~peers.c.removed).order_by(peers.c.alias))


def get(tx: Transaction, host: str) -> Peer | None:
    """Return the peer with this ID, even if it has been removed."""
    return next(map(Peer._make, _BY_ID.rows(tx, id=host)), None)


def from_card(tx: Transaction, card: Card) -> Peer:
    """Return a new peer, whose alias is its ID, for the caller to save.

    A host that was a peer before keeps its count of attempts, to which old mail refers, and its epoch, by
    which a restore in the meantime is noticed.
    """
    new, former = Peer(card.id, card.id, card.key, card.text), get(tx, card.id)
    return new._replace(attempts=former.attempts, epoch=former.epoch) if former else new


def by_alias(tx: Transaction, alias: str) -> Peer | None:
    return next(map(Peer._make, _BY_ALIAS.rows(tx, alias=alias)), None)


def alias_of(tx: Transaction, host: str) -> str | None:
    """Return a present or former peer's alias. An old key never borrows the name of a new one."""
    for alias, is_removed in _ALIAS.rows(tx, id=host):
        return None if is_removed and is_alias(tx, alias) else alias
    return None


def is_alias(tx: Transaction, name: str) -> bool:
    return bool(_ALIAS_IN_USE.rows(tx, alias=name))


def called(tx: Transaction, name: str) -> list[Peer]:
    """Return the members that the roster gives this name."""
    return [Peer._make(row) for row in _CALLED.rows(tx, name=name)]


def using_carrier(tx: Transaction, carrier: str) -> list[Peer]:
    return [Peer._make(row) for row in _USING.rows(tx, carrier=carrier)]


def carried(tx: Transaction) -> set[str]:
    """Return the IDs of the peers that this host carries for."""
    return {host for (host,) in _CARRIED.rows(tx)}


def paired(tx: Transaction) -> list[Peer]:
    return [Peer._make(row) for row in _PAIRED.rows(tx)]


def save(tx: Transaction, peer: Peer) -> None:
    # OR REPLACE would not do, since it would delete another peer that has this alias.
    if not tx.db.execute(_SAVE, {**peer._asdict(), "of": peer.id}).rowcount:
        tx.db.execute(peers.insert(), peer._asdict())


def listing(tx: Transaction, host: str) -> tuple[Entry, ...] | None:
    entries: tuple[Entry, ...] | None = tx.db.scalar(
        select(listings.c.mailboxes).where(listings.c.host == host)
    )
    return entries


def is_whole(entries: tuple[Entry, ...]) -> bool:
    """Say whether a listing had room for all of its host's mailboxes."""
    return len(entries) < ENTRIES_IN_A_LISTING


def merge_listing(tx: Transaction, record: Listing) -> None:
    known = tx.db.scalar(select(listings.c.counter).where(listings.c.host == record.by))
    if known is None or record.counter > known:
        values = {"host": record.by, "counter": record.counter, "mailboxes": record.mailboxes}
        tx.db.execute(listings.insert().prefix_with("OR REPLACE"), values)
        facts.QUEUES.of(record.by).put(tx, tuple(one.name for one in record.mailboxes if one.queue))
