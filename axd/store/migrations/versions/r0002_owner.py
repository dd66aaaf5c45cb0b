"""The owner's feed, carriers and hubs, and the ways of waking that the owner opts into."""

from alembic import op

revision = "0002"
down_revision = "0001"

_CHANGES = """
CREATE INDEX outcomes_escalated ON outcomes (message) WHERE state = 'escalated';

INSERT INTO facts (name, value)
    SELECT 'by folder ' || id, 'True' FROM mailboxes WHERE NOT removed AND harness NOT IN ('claude', 'codex');

ALTER TABLE peers ADD COLUMN via TEXT;
ALTER TABLE peers ADD COLUMN heard_via TEXT;
ALTER TABLE peers ADD COLUMN carry BOOLEAN DEFAULT 0 NOT NULL;

CREATE TABLE handovers (
    host TEXT NOT NULL, control BOOLEAN NOT NULL, seq INTEGER NOT NULL, route TEXT NOT NULL,
    serial INTEGER NOT NULL, PRIMARY KEY (host, control, seq, route)
) WITHOUT ROWID;
CREATE INDEX handovers_by_serial ON handovers (route, host, serial);

CREATE TABLE parcels (
    number INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, recipient TEXT NOT NULL, sender TEXT NOT NULL,
    serial INTEGER, expires_at INTEGER NOT NULL, size INTEGER NOT NULL, sealed BLOB NOT NULL
);
CREATE INDEX parcels_by_deadline ON parcels (expires_at);
CREATE INDEX parcels_by_pair ON parcels (recipient, sender, serial, size);
CREATE INDEX parcels_by_recipient ON parcels (recipient);

CREATE TABLE hubs (
    name TEXT NOT NULL, dsn TEXT NOT NULL, schema TEXT NOT NULL, password_env TEXT, password_command TEXT,
    PRIMARY KEY (name)
);

CREATE TABLE wake_routes (
    mailbox TEXT NOT NULL PRIMARY KEY, kind TEXT NOT NULL, command TEXT NOT NULL, env TEXT NOT NULL
);
CREATE TABLE panes (
    mailbox TEXT NOT NULL PRIMARY KEY, program TEXT NOT NULL, socket TEXT NOT NULL, pane TEXT NOT NULL,
    pid INTEGER NOT NULL, started FLOAT NOT NULL
);
CREATE TABLE launches (
    mailbox TEXT NOT NULL PRIMARY KEY, attachment TEXT NOT NULL, pid INTEGER NOT NULL, started FLOAT NOT NULL,
    at INTEGER NOT NULL, harness TEXT, env TEXT NOT NULL, earlier TEXT NOT NULL
)
"""


def upgrade() -> None:
    for statement in _CHANGES.split(";"):
        op.execute(statement)
