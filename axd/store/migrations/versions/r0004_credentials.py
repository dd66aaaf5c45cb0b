"""The hashes of sign-in links, devices and programs' tokens."""

from alembic import op

revision = "0004"
down_revision = "0003"

_CREDENTIALS = """
CREATE TABLE credentials (
    id TEXT NOT NULL PRIMARY KEY, hash BLOB NOT NULL UNIQUE, kind TEXT NOT NULL, name TEXT NOT NULL,
    created_at INTEGER NOT NULL, expires_at INTEGER, used_at INTEGER, revoked BOOLEAN NOT NULL, mailbox TEXT,
    recipients TEXT, metrics BOOLEAN NOT NULL, issuer TEXT
)
"""


def upgrade() -> None:
    op.execute(_CREDENTIALS)
