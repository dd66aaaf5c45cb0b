"""Control records that their audience has yet to confirm."""

from collections.abc import Iterable

from sqlalchemy import bindparam, select

from axd.store.schema import outbox
from axd.store.writer import Transaction

_o = outbox.c
_INSERT = outbox.insert()
_OWED = (
    select(_o.seq, _o.record)
    .where(_o.host == bindparam("host"), _o.seq > bindparam("after"))
    .order_by(_o.seq)
    .limit(bindparam("limit"))
)
_CONFIRM = outbox.delete().where(_o.digest == bindparam("confirmed"), _o.host == bindparam("by"))


def add(tx: Transaction, host: str, kind: str, digest: bytes, record: bytes) -> None:
    tx.db.execute(_INSERT, {"host": host, "kind": kind, "digest": digest, "record": record})
    tx.announce(("outbox", host))


def owed(tx: Transaction, host: str, after: int, limit: int) -> list[tuple[int, bytes]]:
    return [
        (seq, record) for seq, record in tx.db.execute(_OWED, {"host": host, "after": after, "limit": limit})
    ]


def confirm(tx: Transaction, host: str, digests: Iterable[bytes]) -> None:
    if values := [{"confirmed": digest, "by": host} for digest in digests]:
        tx.db.execute(_CONFIRM, values)


def supersede(tx: Transaction, host: str, kind: str) -> None:
    tx.db.execute(outbox.delete().where(_o.host == host, _o.kind == kind))
