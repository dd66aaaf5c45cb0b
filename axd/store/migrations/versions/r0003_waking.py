"""Ways to wake an agent that the owner opts into."""

from alembic import op

revision = "0003"
down_revision = "0002"

_CHANGES = """
CREATE TABLE routes (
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
