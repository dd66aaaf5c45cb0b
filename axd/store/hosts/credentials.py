"""Stores the hashes of the secrets that callers present: sign-in links, devices and programs' tokens."""

from typing import Literal, NamedTuple

from sqlalchemy import bindparam, select

from axd.store.access_schema import credentials
from axd.store.prepared import Prepared
from axd.store.writer import Transaction

CredentialKind = Literal["link", "device", "mailbox", "sender", "metrics"]
"""A "mailbox" token acts as its mailbox, and a "sender" token only sends as it."""

TO_OWNER = "owner"
"""Among a token's `recipients`, this lets it ask the owner."""

_c = credentials.c
_BY_HASH = Prepared(select(credentials).where(_c.hash == bindparam("value")))
_BY_ID = Prepared(select(credentials).where(_c.id == bindparam("value")))


class Credential(NamedTuple):
    id: str
    hash: bytes
    kind: CredentialKind
    name: str
    created_at: int
    expires_at: int | None
    used_at: int | None = None
    revoked: bool = False
    mailbox: str | None = None
    recipients: tuple[str, ...] | None = None
    """A token may write only to these addresses, whose hosts are given by ID. None means to anyone."""
    metrics: bool = False
    """A token may read the metrics, beside what its kind allows."""
    issuer: str | None = None
    """The device with this ID made the sign-in link. None means the person at a terminal."""

    def state(self, now: int) -> Literal["valid", "revoked", "expired"]:
        if self.revoked:
            return "revoked"
        return "expired" if self.expires_at is not None and now >= self.expires_at else "valid"


def save(tx: Transaction, credential: Credential) -> None:
    tx.db.execute(credentials.insert().prefix_with("OR REPLACE"), credential._asdict())


def by_hash(tx: Transaction, hashed: bytes) -> Credential | None:
    return next(map(Credential._make, _BY_HASH.rows(tx, value=hashed)), None)


def by_id(tx: Transaction, credential_id: str) -> Credential | None:
    return next(map(Credential._make, _BY_ID.rows(tx, value=credential_id)), None)


def every(tx: Transaction) -> list[Credential]:
    """Return all but the sign-in links, which last only minutes."""
    return [Credential._make(row) for row in tx.db.execute(select(credentials).where(_c.kind != "link"))]


def drop(tx: Transaction, credential_id: str) -> None:
    tx.db.execute(credentials.delete().where(_c.id == credential_id))


def drop_lapsed_links(tx: Transaction) -> None:
    tx.db.execute(credentials.delete().where(_c.kind == "link", _c.expires_at <= tx.now))


def revoke(tx: Transaction, credential_id: str | None) -> None:
    """Revoke one credential and the unused links that it has made or, with None, every credential."""
    chosen = credentials.update().values(revoked=True)
    if credential_id is not None:
        chosen = chosen.where((_c.id == credential_id) | ((_c.issuer == credential_id) & (_c.kind == "link")))
    tx.db.execute(chosen)
    tx.announce(("credential", ""))


def revoke_tokens_of(tx: Transaction, mailbox_id: str) -> None:
    tx.db.execute(credentials.update().values(revoked=True).where(_c.mailbox == mailbox_id))
    tx.announce(("credential", ""))
