"""Single values: the host's ID, the store's epoch, the remembered port, counters."""

from sqlalchemy import bindparam, select

from axd.store.prepared import Prepared
from axd.store.schema import facts
from axd.store.writer import Transaction

_GET = Prepared(select(facts.c.value).where(facts.c.name == bindparam("name")))


def get(tx: Transaction, name: str) -> str | None:
    return next((value for (value,) in _GET.rows(tx, name=name)), None)


def drop(tx: Transaction, prefix: str) -> None:
    tx.db.execute(facts.delete().where(facts.c.name.startswith(prefix, autoescape=True)))


def put(tx: Transaction, name: str, value: object) -> None:
    tx.db.execute(facts.insert().prefix_with("OR REPLACE"), {"name": name, "value": str(value)})
