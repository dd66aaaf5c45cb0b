"""Defines the tables of who may call and of what the owner did, as the newest migration leaves them."""

from sqlalchemy import Boolean, Column, Integer, LargeBinary, Table, Text

from axd.store.json_column import Json
from axd.store.schema import metadata

audit = Table(
    "audit",
    metadata,
    Column("seq", Integer, nullable=False, primary_key=True),
    Column("at", Integer, nullable=False),
    Column("origin", Text, nullable=False),
    Column("caller", Text, nullable=False),
    Column("action", Text, nullable=False),
    Column("target", Text),
    Column("result", Text, nullable=False),
)

credentials = Table(
    "credentials",
    metadata,
    Column("id", Text, nullable=False, primary_key=True),
    Column("hash", LargeBinary, nullable=False, unique=True),  # The secret itself is never stored.
    Column("kind", Text, nullable=False),
    Column("name", Text, nullable=False),
    Column("created_at", Integer, nullable=False),
    Column("expires_at", Integer),
    Column("used_at", Integer),
    Column("revoked", Boolean, nullable=False),
    Column("mailbox", Text),
    Column("recipients", Json(tuple[str, ...])),
    Column("metrics", Boolean, nullable=False),
    Column("issuer", Text),
)
