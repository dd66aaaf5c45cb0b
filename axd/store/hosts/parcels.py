"""Stores the sealed parcels that this host keeps for others as a carrier."""

from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import func, select

from axd.base.size_budget import fitting
from axd.store.schema import parcels
from axd.store.writer import Transaction

_p = parcels.c


class Load(NamedTuple):
    parcels: int
    bytes: int
    oldest: int | None  # This is the lowest serial number among the parcels.


def add(tx: Transaction, sender: str, recipient: str, serial: int | None, until: int, sealed: bytes) -> None:
    values = {"sender": sender, "recipient": recipient, "serial": serial, "expires_at": until}
    tx.db.execute(parcels.insert(), {**values, "size": len(sealed), "sealed": sealed})
    tx.announce(("carried", recipient))


def load(tx: Transaction, sender: str, recipient: str) -> Load:
    query = select(func.count(), func.coalesce(func.sum(_p.size), 0), func.min(_p.serial))
    return Load._make(tx.db.execute(query.where(_p.recipient == recipient, _p.sender == sender)).one())


def count_for(tx: Transaction, recipient: str) -> int:
    return tx.db.scalar(select(func.count()).where(_p.recipient == recipient)) or 0


def senders(tx: Transaction, recipient: str) -> list[str]:
    return list(tx.db.scalars(select(_p.sender).distinct().where(_p.recipient == recipient)))


def oldest(
    tx: Transaction, recipient: str, senders: Collection[str], limit: int, room: int
) -> list[tuple[int, str, bytes]]:
    """Return the number, sender and bytes of the oldest parcels from `senders`, within `limit` and `room`."""
    wanted = (_p.recipient == recipient, _p.sender.concat("").in_(senders))
    sizes = tx.db.execute(select(_p.number, _p.size).where(*wanted).order_by(_p.number).limit(limit)).all()
    numbers = [number for number, _ in sizes[: fitting((size for _, size in sizes), room)]]
    query = select(_p.number, _p.sender, _p.sealed).where(_p.number.in_(numbers)).order_by(_p.number)
    return [(number, sender, sealed) for number, sender, sealed in tx.db.execute(query)]


def release(tx: Transaction, recipient: str, numbers: Collection[int]) -> None:
    if numbers:
        tx.db.execute(parcels.delete().where(_p.number.in_(numbers), _p.recipient.concat("") == recipient))


def drop_expired(tx: Transaction) -> int | None:
    """Delete the parcels that have expired, and return when the next one will."""
    tx.db.execute(parcels.delete().where(_p.expires_at <= tx.now))
    deadline: int | None = tx.db.scalar(select(func.min(_p.expires_at)))
    return deadline


def drop_of(tx: Transaction, host: str) -> None:
    tx.db.execute(parcels.delete().where((_p.recipient == host) | (_p.sender == host)))
