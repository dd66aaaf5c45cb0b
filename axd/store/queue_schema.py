"""Defines the tables of queues, as the newest migration leaves them. A task is a row of `deliveries`."""

from sqlalchemy import Boolean, Column, Float, Index, Integer, LargeBinary, Table, Text

from axd.store.json_column import Json
from axd.store.schema import metadata

# The first two are kept by a queue's host.

queues = Table(
    "queues",
    metadata,
    Column("mailbox", Text, nullable=False, primary_key=True),
    Column("lease_ms", Integer, nullable=False),
    Column("tries", Integer, nullable=False),
    Column("takers", Json(tuple[str, ...])),
)

grants = Table(
    "grants",
    metadata,
    Column("token", Text, nullable=False, primary_key=True),
    Column("queue", Text, nullable=False),
    Column("message", Integer, nullable=False),
    Column("position", Integer, nullable=False),
    Column("host", Text, nullable=False),
    Column("taker", Text, nullable=False),
    Column("lease_ms", Integer, nullable=False),
    Column("result", Integer),
)
Index("grants_answered", grants.c.result, sqlite_where=grants.c.result.is_not(None))

# The rest are kept by a taker's host.

leases = Table(
    "leases",
    metadata,
    Column("mailbox", Text, nullable=False, primary_key=True),
    Column("id", Text, nullable=False, primary_key=True),
    Column("token", Text, nullable=False),
    Column("host", Text, nullable=False),
    Column("lease_ms", Integer, nullable=False),
    Column("taken_at", Integer, nullable=False),
    Column("pid", Integer),
    Column("started", Float),
    Column("client", Text),
    Column("reminded", Boolean, nullable=False),
    Column("result", Text),
    Column("ended", Boolean, nullable=False),
)
Index("leases_by_age", leases.c.ended, leases.c.taken_at)
Index("leases_by_taker", leases.c.mailbox, leases.c.ended, leases.c.result, leases.c.taken_at)

leased_tasks = Table(
    "leased_tasks",
    metadata,
    Column("token", Text, nullable=False, primary_key=True),
    Column("task", LargeBinary, nullable=False),
)

queue_joins = Table(
    "queue_joins",
    metadata,
    Column("mailbox", Text, nullable=False, primary_key=True),
    Column("host", Text, nullable=False, primary_key=True),
    Column("queue", Text, nullable=False, primary_key=True),
)
