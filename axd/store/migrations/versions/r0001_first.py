"""The first schema."""

from alembic import op

revision = "0001"
down_revision = None

_TABLES = """
CREATE TABLE facts (
    name TEXT NOT NULL, value TEXT NOT NULL, PRIMARY KEY (name)
);

CREATE TABLE peers (
    id TEXT NOT NULL, alias TEXT NOT NULL, "key" BLOB NOT NULL, card TEXT NOT NULL,
    guest BOOLEAN NOT NULL, allow TEXT NOT NULL, addresses TEXT NOT NULL, hints TEXT NOT NULL,
    removed BOOLEAN NOT NULL, attempts INTEGER NOT NULL, epoch TEXT, version TEXT, last_seen INTEGER,
    last_error TEXT, PRIMARY KEY (id)
);
CREATE UNIQUE INDEX peers_by_alias ON peers (alias) WHERE removed = 0;

CREATE TABLE listings (
    host TEXT NOT NULL, counter INTEGER NOT NULL, mailboxes TEXT NOT NULL, PRIMARY KEY (host)
);

CREATE TABLE mailboxes (
    id TEXT NOT NULL, name TEXT NOT NULL, workspace TEXT NOT NULL, harness TEXT NOT NULL,
    team TEXT NOT NULL, tags TEXT NOT NULL, description TEXT, handle BLOB, removed BOOLEAN NOT NULL,
    PRIMARY KEY (id)
);
CREATE UNIQUE INDEX mailboxes_by_name ON mailboxes (name) WHERE removed = 0;

CREATE TABLE attachments (
    mailbox TEXT NOT NULL, id TEXT NOT NULL, harness TEXT NOT NULL, session TEXT NOT NULL,
    workspace TEXT, pid INTEGER, started FLOAT, config TEXT, watch_pid INTEGER, watch_started FLOAT,
    PRIMARY KEY (mailbox)
);

CREATE TABLE messages (
    seq INTEGER NOT NULL, id TEXT NOT NULL, origin TEXT NOT NULL, source TEXT NOT NULL, sender TEXT,
    sender_name TEXT NOT NULL, thread TEXT, parent TEXT, subject TEXT, attention TEXT NOT NULL,
    request BOOLEAN NOT NULL, kind TEXT, size INTEGER NOT NULL, sent_at INTEGER NOT NULL,
    stored_at INTEGER NOT NULL, digest BLOB NOT NULL, fingerprint BLOB, "key" TEXT,
    guarded BOOLEAN NOT NULL, record BLOB, PRIMARY KEY (seq)
);
CREATE INDEX messages_by_fingerprint ON messages (fingerprint) WHERE guarded = 1;
CREATE UNIQUE INDEX messages_by_id ON messages (id, origin);
CREATE INDEX messages_by_key ON messages ("key", sender) WHERE "key" IS NOT NULL;
CREATE INDEX messages_by_parent ON messages (parent) WHERE parent IS NOT NULL;
CREATE INDEX messages_by_sender ON messages (sender, origin);
CREATE INDEX messages_by_thread ON messages (thread) WHERE thread IS NOT NULL;

CREATE TABLE deliveries (
    message INTEGER NOT NULL, position INTEGER NOT NULL, host TEXT NOT NULL, target TEXT NOT NULL,
    role TEXT NOT NULL, asker TEXT, arrival INTEGER NOT NULL, counted BOOLEAN NOT NULL,
    urgent BOOLEAN NOT NULL, state TEXT NOT NULL, changed_at INTEGER NOT NULL, open BOOLEAN NOT NULL,
    uncertain BOOLEAN NOT NULL, reason TEXT, revision INTEGER NOT NULL, expires_at INTEGER,
    attempts_before INTEGER NOT NULL, attempts INTEGER NOT NULL, mailbox TEXT, unread BOOLEAN NOT NULL,
    unconfirmed BOOLEAN NOT NULL, notice TEXT, noticed_at INTEGER, PRIMARY KEY (message, position)
) WITHOUT ROWID;
CREATE INDEX deliveries_asked ON deliveries (asker, open, message) WHERE open = 1;
CREATE INDEX deliveries_by_deadline ON deliveries (expires_at) WHERE state = 'waiting';
CREATE INDEX deliveries_by_mailbox ON deliveries (mailbox, arrival) WHERE mailbox IS NOT NULL;
CREATE INDEX deliveries_by_notice ON deliveries (mailbox, notice, message) WHERE notice IS NOT NULL;
CREATE INDEX deliveries_counted ON deliveries (mailbox, unread, counted, arrival) WHERE unread = 1;
CREATE INDEX deliveries_given_up ON deliveries (changed_at) WHERE state IN ('expired', 'failed');
CREATE INDEX deliveries_open ON deliveries (mailbox, open, message) WHERE open = 1;
CREATE INDEX deliveries_unconfirmed ON deliveries (unconfirmed) WHERE unconfirmed = 1;
CREATE INDEX deliveries_unfinished ON deliveries (message)
    WHERE state IN ('waiting', 'delivered', 'cancel_pending');
CREATE INDEX deliveries_unread ON deliveries (mailbox, unread, arrival) WHERE unread = 1;
CREATE INDEX deliveries_urgent ON deliveries (mailbox, notice, urgent, message) WHERE urgent = 1;
CREATE INDEX deliveries_waiting ON deliveries (host, message) WHERE state = 'waiting';

CREATE TABLE tallies (
    mailbox TEXT NOT NULL, origin TEXT NOT NULL, unread INTEGER NOT NULL, bytes INTEGER NOT NULL,
    counted INTEGER NOT NULL, open INTEGER NOT NULL, PRIMARY KEY (mailbox, origin)
) WITHOUT ROWID;

CREATE TABLE holds (
    message INTEGER NOT NULL, position INTEGER NOT NULL, harness TEXT NOT NULL, workspace TEXT NOT NULL,
    session TEXT, pid INTEGER, asked TEXT, PRIMARY KEY (message, position)
) WITHOUT ROWID;
CREATE INDEX holds_by_place ON holds (harness, workspace);

CREATE TABLE events (
    seq INTEGER NOT NULL, message INTEGER NOT NULL, position INTEGER NOT NULL, at INTEGER NOT NULL,
    event TEXT NOT NULL, PRIMARY KEY (seq)
);
CREATE INDEX events_by_message ON events (message);

CREATE TABLE outcomes (
    message INTEGER NOT NULL, position INTEGER NOT NULL, counter INTEGER NOT NULL, state TEXT NOT NULL,
    at INTEGER NOT NULL, note TEXT, reply TEXT, record BLOB NOT NULL,
    PRIMARY KEY (message, position, counter)
);

CREATE TABLE tombstones (
    id TEXT NOT NULL, origin TEXT NOT NULL, kind TEXT NOT NULL, PRIMARY KEY (id, origin, kind)
) WITHOUT ROWID;

CREATE TABLE outbox (
    seq INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, host TEXT NOT NULL, kind TEXT NOT NULL,
    digest BLOB NOT NULL, record BLOB NOT NULL
);
CREATE INDEX outbox_by_digest ON outbox (digest, host);
CREATE INDEX outbox_by_host ON outbox (host);

CREATE TABLE posts (
    seq INTEGER NOT NULL, repository TEXT NOT NULL, team TEXT NOT NULL, author TEXT NOT NULL,
    worktree TEXT NOT NULL, branch TEXT, at INTEGER NOT NULL, text TEXT NOT NULL, PRIMARY KEY (seq)
);
CREATE INDEX posts_by_board ON posts (repository, team);

CREATE VIRTUAL TABLE search USING fts5(
    subject, body, content='', tokenize='unicode61 remove_diacritics 2'
)
"""


def upgrade() -> None:
    for statement in _TABLES.split(";"):
        op.execute(statement)
