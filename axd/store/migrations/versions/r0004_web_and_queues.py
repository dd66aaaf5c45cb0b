"""The hashes of sign-in links, devices and programs' tokens, and queues with their tasks and leases."""

from alembic import op

revision = "0004"
down_revision = "0003"

_CHANGES = """
CREATE TABLE credentials (
    id TEXT NOT NULL PRIMARY KEY, hash BLOB NOT NULL UNIQUE, kind TEXT NOT NULL, name TEXT NOT NULL,
    created_at INTEGER NOT NULL, expires_at INTEGER, used_at INTEGER, revoked BOOLEAN NOT NULL, mailbox TEXT,
    recipients TEXT, metrics BOOLEAN NOT NULL, issuer TEXT
);

ALTER TABLE deliveries ADD COLUMN task TEXT;
ALTER TABLE deliveries ADD COLUMN tries INTEGER DEFAULT '0' NOT NULL;
ALTER TABLE deliveries ADD COLUMN taken_by TEXT;
CREATE INDEX deliveries_tasks ON deliveries (mailbox, task, arrival) WHERE task IS NOT NULL;
CREATE TABLE queues (
    mailbox TEXT NOT NULL PRIMARY KEY, lease_ms INTEGER NOT NULL, tries INTEGER NOT NULL, takers TEXT
);
CREATE TABLE grants (
    token TEXT NOT NULL PRIMARY KEY, queue TEXT NOT NULL, message INTEGER NOT NULL, position INTEGER NOT NULL,
    host TEXT NOT NULL, taker TEXT NOT NULL, lease_ms INTEGER NOT NULL, result INTEGER
);
CREATE INDEX grants_answered ON grants (result) WHERE result IS NOT NULL;
CREATE TABLE leases (
    mailbox TEXT NOT NULL, id TEXT NOT NULL, token TEXT NOT NULL, host TEXT NOT NULL,
    lease_ms INTEGER NOT NULL, taken_at INTEGER NOT NULL, pid INTEGER, started FLOAT, client TEXT,
    reminded BOOLEAN NOT NULL, result TEXT, ended BOOLEAN NOT NULL, PRIMARY KEY (mailbox, id)
);
CREATE INDEX leases_by_age ON leases (ended, taken_at);
CREATE INDEX leases_by_taker ON leases (mailbox, ended, result, taken_at);
CREATE TABLE leased_tasks (token TEXT NOT NULL PRIMARY KEY, task BLOB NOT NULL);
CREATE TABLE queue_joins (
    mailbox TEXT NOT NULL, host TEXT NOT NULL, queue TEXT NOT NULL, PRIMARY KEY (mailbox, host, queue)
)
"""


def upgrade() -> None:
    for statement in _CHANGES.split(";"):
        op.execute(statement)
