"""Stores the hubs at which this host meets others. It keeps where to get a password, never the password."""

from typing import NamedTuple

from sqlalchemy import select

from axd.store.schema import hubs
from axd.store.writer import Transaction


class Hub(NamedTuple):
    name: str
    dsn: str
    schema: str
    password_env: str | None = None
    password_command: tuple[str, ...] | None = None

    @property
    def route(self) -> str:
        return f"hub {self.name}"


def every(tx: Transaction) -> list[Hub]:
    return [Hub._make(row) for row in tx.db.execute(select(hubs).order_by(hubs.c.name))]


def save(tx: Transaction, hub: Hub) -> None:
    tx.db.execute(hubs.insert().prefix_with("OR REPLACE"), hub._asdict())


def delete(tx: Transaction, name: str) -> None:
    tx.db.execute(hubs.delete().where(hubs.c.name == name))
