"""Single values: the host's ID, the store's epoch, the remembered port, counters."""

from sqlalchemy import select

from axd.store.schema import facts
from axd.store.writer import Transaction


def get(tx: Transaction, name: str) -> str | None:
    value: str | None = tx.db.scalar(select(facts.c.value).where(facts.c.name == name))
    return value


def drop(tx: Transaction, prefix: str) -> None:
    tx.db.execute(facts.delete().where(facts.c.name.startswith(prefix, autoescape=True)))


def put(tx: Transaction, name: str, value: object) -> None:
    tx.db.execute(facts.insert().prefix_with("OR REPLACE"), {"name": name, "value": str(value)})
