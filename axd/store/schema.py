"""Defines the tables as the newest migration leaves them.

Times are in milliseconds of this host's wall clock.
"""

from typing import Any

from sqlalchemy import (
    Boolean,
    Column,
    Float,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    false,
    literal_column,
    true,
)

from axd.store.json_column import Json
from crypto.records import Entry, Party, Reason, Target

REVISION = "0004"


def _required(name: str, kind: Any, *, key: bool = False) -> Column[Any]:
    return Column(name, kind, nullable=False, primary_key=key)


metadata = MetaData()
Texts = Json(tuple[str, ...], ())
Variables = Json(dict[str, str], {})

facts = Table("facts", metadata, _required("name", Text, key=True), _required("value", Text))

# A removed peer keeps its row, so that old mail still has a name and a key to be checked against.
peers = Table(
    "peers",
    metadata,
    _required("id", Text, key=True),
    _required("alias", Text),
    _required("key", LargeBinary),
    _required("card", Text),
    _required("guest", Boolean),
    _required("allow", Texts),
    _required("addresses", Texts),  # The owner gave these addresses.
    _required("hints", Texts),  # These addresses were learned from pairing and from links.
    _required("removed", Boolean),
    _required("attempts", Integer),  # This counts dials and links so far. See `deliveries.attempts_before`.
    Column("epoch", Text),
    Column("version", Text),
    Column("last_seen", Integer),
    Column("last_error", Text),
    Column("via", Text),  # The owner chose this carrier for the peer.
    Column("heard_via", Text),  # This carrier last brought something from the peer.
    Column("carry", Boolean, nullable=False, server_default=false()),
    # The rest are for a member of this host's fleet, and all but the last two follow the roster.
    Column("member_role", Text),
    Column("member_name", Text),
    Column("member_addresses", Texts, nullable=False, server_default="[]"),
    Column("is_carrier", Boolean, nullable=False, server_default=false()),
    Column("follows_name", Boolean, nullable=False, server_default=false()),  # It has no alias of its own.
    Column("roster_sent", Integer, nullable=False, server_default="0"),  # It has the roster up to this `seq`.
)
Index("peers_by_alias", peers.c.alias, unique=True, sqlite_where=~peers.c.removed)

listings = Table(
    "listings",
    metadata,
    _required("host", Text, key=True),
    _required("counter", Integer),
    _required("mailboxes", Json(tuple[Entry, ...], ())),
)

mailboxes = Table(
    "mailboxes",
    metadata,
    _required("id", Text, key=True),
    _required("name", Text),
    _required("workspace", Text),
    _required("harness", Text),
    _required("team", Text),
    _required("tags", Texts),
    Column("description", Text),
    Column("handle", LargeBinary),  # This is the hash of a private mailbox's secret.
    _required("removed", Boolean),
    Column("automatic", Boolean, nullable=False, server_default=false()),  # Any new session may take it.
    Column("dormant_since", Integer),  # It was then found unused, and with its session ended.
)
Index("mailboxes_by_name", mailboxes.c.name, unique=True, sqlite_where=~mailboxes.c.removed)
Index(
    "mailboxes_by_handle", mailboxes.c.handle, mailboxes.c.name, sqlite_where=mailboxes.c.handle.is_not(None)
)
Index("mailboxes_by_workspace", mailboxes.c.workspace, mailboxes.c.name)

attachments = Table(
    "attachments",
    metadata,
    _required("mailbox", Text, key=True),
    _required("id", Text),
    _required("harness", Text),
    _required("session", Text),
    # These four are null for a session that no harness's adapter knows.
    Column("workspace", Text),
    Column("pid", Integer),
    Column("started", Float),
    Column("config", Text),
    Column("watch_pid", Integer),
    Column("watch_started", Float),
)

# Rows are never deleted: an ID is remembered for good, and `seq` is never used twice.
messages = Table(
    "messages",
    metadata,
    _required("seq", Integer, key=True),
    _required("id", Text),
    _required("origin", Text),
    # This is "mailbox", "owner", "guest" for a guest host's owner, or "ax" for a report.
    _required("source", Text),
    Column("sender", Text),  # This is a mailbox's ID, which is unique only within `origin`.
    _required("sender_name", Text),
    Column("thread", Text),  # This is null if the message starts a thread.
    Column("parent", Text),
    Column("subject", Text),
    _required("attention", Text),
    _required("request", Boolean),
    Column("kind", Text),
    _required("size", Integer),
    _required("sent_at", Integer),
    _required("stored_at", Integer),
    _required("digest", LargeBinary),
    # These three recognise a send that is repeated.
    Column("fingerprint", LargeBinary),
    Column("key", Text),
    _required("guarded", Boolean),
    # The record comes last, so that reading a header touches none of its overflow pages. It is null if the
    # message was refused.
    Column("record", LargeBinary),
)
Index("messages_by_id", messages.c.id, messages.c.origin, unique=True)
Index("messages_by_sender", messages.c.sender, messages.c.origin)
Index("messages_by_thread", messages.c.thread, sqlite_where=messages.c.thread.is_not(None))
Index("messages_by_parent", messages.c.parent, sqlite_where=messages.c.parent.is_not(None))
Index(
    "messages_by_replier", messages.c.parent, messages.c.sender, sqlite_where=messages.c.parent.is_not(None)
)
Index("messages_by_key", messages.c.key, messages.c.sender, sqlite_where=messages.c.key.is_not(None))
Index("messages_by_fingerprint", messages.c.fingerprint, sqlite_where=messages.c.guarded == true())

# There is a row for each recipient of mail from this host, and for each local recipient of mail from a peer.
deliveries = Table(
    "deliveries",
    metadata,
    _required("message", Integer, key=True),
    _required("position", Integer, key=True),
    _required("host", Text),
    _required("target", Json(Target, Target())),
    _required("role", Text),
    Column("asker", Text),  # At the origin, this is the mailbox that sent a request.
    # A mailbox's mail is ordered by this. It is the message's `seq`, or a later number if the message was
    # stored earlier for another recipient.
    _required("arrival", Integer),
    _required("counted", Boolean),  # The message's attention is more than "fyi".
    _required("urgent", Boolean),  # The message's attention is "interrupt".
    # The columns above are fixed, and those below change.
    _required("state", Text),
    _required("changed_at", Integer),
    _required("open", Boolean),  # It is a request that awaits its answer.
    _required("uncertain", Boolean),
    Column("reason", Json(Reason, Reason(code="damaged", text="its reason cannot be read"))),
    _required("revision", Integer),
    # These three are used at the origin.
    Column("expires_at", Integer),
    # A failed dial updates one peer and not its whole queue: while a row waits, its attempts are
    # the peer's less `attempts_before`.
    _required("attempts_before", Integer),
    _required("attempts", Integer),
    # The rest are used at the destination.
    Column("mailbox", Text),
    _required("unread", Boolean),  # It is unfetched, or was fetched by a client that vanished.
    _required("unconfirmed", Boolean),  # The client that fetched it has yet to confirm its output.
    # This is "owed", "sent", "held" or "dropped", or null for mail that wakes nobody.
    Column("notice", Text),
    Column("noticed_at", Integer),
    # While a long message is being read in parts, this has the numbers of those shown, with spaces between.
    Column("parts_shown", Text),
    # A delivery to a queue is a task. Both of its hosts have its state, its tries and its latest taker.
    Column("task", Text),
    Column("tries", Integer, nullable=False, server_default="0"),
    Column("taken_by", Json(Party)),
    sqlite_with_rowid=False,
)

# SQLite uses a partial index only where a query repeats its condition, with no bound parameter.
WAITING = deliveries.c.state == literal_column("'waiting'")
UNFINISHED = deliveries.c.state.op("IN")(literal_column("('waiting', 'delivered', 'cancel_pending')"))
GIVEN_UP = deliveries.c.state.op("IN")(literal_column("('expired', 'failed')"))
FOR_ONE_SESSION = deliveries.c.target.op("GLOB", is_comparison=True)(literal_column("""'*"session":"*'"""))

# Some indexes repeat their condition's column, which makes the planner prefer them without statistics.
_d = deliveries.c
Index("deliveries_waiting", _d.host, _d.state, _d.message, sqlite_where=WAITING)
Index("deliveries_by_deadline", _d.expires_at, sqlite_where=WAITING)
Index("deliveries_unfinished", _d.message, sqlite_where=UNFINISHED)
Index("deliveries_given_up", _d.changed_at, sqlite_where=GIVEN_UP)
Index("deliveries_by_mailbox", _d.mailbox, _d.state, _d.arrival, sqlite_where=_d.mailbox.is_not(None))
Index("deliveries_unread", _d.mailbox, _d.unread, _d.arrival, sqlite_where=_d.unread == true())
Index("deliveries_for_one_session", _d.mailbox, _d.unread, _d.state, _d.arrival, sqlite_where=FOR_ONE_SESSION)
Index("deliveries_counted", _d.mailbox, _d.unread, _d.counted, _d.arrival, sqlite_where=_d.unread == true())
Index("deliveries_unconfirmed", _d.unconfirmed, sqlite_where=_d.unconfirmed == true())
Index("deliveries_by_notice", _d.mailbox, _d.notice, _d.message, sqlite_where=_d.notice.is_not(None))
Index("deliveries_urgent", _d.mailbox, _d.notice, _d.urgent, _d.message, sqlite_where=_d.urgent == true())
Index("deliveries_tasks", _d.mailbox, _d.task, _d.arrival, sqlite_where=_d.task.is_not(None))
Index("deliveries_open", _d.mailbox, _d.open, _d.message, sqlite_where=_d.open == true())
Index("deliveries_asked", _d.asker, _d.open, _d.message, sqlite_where=_d.open == true())

tallies = Table(
    "tallies",
    metadata,
    _required("mailbox", Text, key=True),  # This is "" for parked mail, which has no mailbox yet.
    _required("origin", Text, key=True),
    _required("unread", Integer),
    _required("bytes", Integer),
    _required("counted", Integer),  # This counts unread mail that is more than "fyi".
    _required("open", Integer),
    sqlite_with_rowid=False,
)

# Despite its name, this table has the parked mail: mail for a workspace or session with no mailbox yet.
holds = Table(
    "holds",
    metadata,
    _required("message", Integer, key=True),
    _required("position", Integer, key=True),
    _required("harness", Text),
    _required("workspace", Text),
    Column("session", Text),
    Column("pid", Integer),
    Column("asked", Text),  # This session was asked to set itself up.
    sqlite_with_rowid=False,
)
Index("holds_by_place", holds.c.harness, holds.c.workspace)

events = Table(
    "events",
    metadata,
    _required("seq", Integer, key=True),
    _required("message", Integer),
    _required("position", Integer),
    _required("at", Integer),
    _required("event", Text),
)
Index("events_by_message", events.c.message)

outcomes = Table(
    "outcomes",
    metadata,
    _required("message", Integer, key=True),
    _required("position", Integer, key=True),
    _required("counter", Integer, key=True),
    _required("state", Text),
    _required("at", Integer),
    Column("note", Text),
    Column("reply", Text),
    _required("record", LargeBinary),
)
ESCALATED = outcomes.c.state == literal_column("'escalated'")
Index("outcomes_escalated", outcomes.c.message, sqlite_where=ESCALATED)

# A cancellation or withdrawal is remembered here, in case it overtook its message.
tombstones = Table(
    "tombstones",
    metadata,
    _required("id", Text, key=True),
    _required("origin", Text, key=True),
    _required("kind", Text, key=True),
    sqlite_with_rowid=False,
)

# Control records wait here until their audience confirms them. Mail that is owed is in `deliveries`.
outbox = Table(
    "outbox",
    metadata,
    _required("seq", Integer, key=True),
    _required("host", Text),
    _required("kind", Text),
    _required("digest", LargeBinary),
    _required("record", LargeBinary),
    sqlite_autoincrement=True,  # A link's cursor must never see a number twice.
)
Index("outbox_by_host", outbox.c.host)
Index("outbox_by_kind", outbox.c.kind, outbox.c.host)
Index("outbox_by_digest", outbox.c.digest, outbox.c.host)

posts = Table(
    "posts",
    metadata,
    _required("seq", Integer, key=True),
    _required("repository", Text),
    _required("team", Text),
    _required("author", Text),
    _required("worktree", Text),
    Column("branch", Text),
    _required("at", Integer),
    _required("text", Text),
)
Index("posts_by_board", posts.c.repository, posts.c.team)

# These are the records that a route was given and, as far as this host knows, still stores.
handovers = Table(
    "handovers",
    metadata,
    _required("host", Text, key=True),
    _required("control", Boolean, key=True),
    # This is a `seq` of `outbox` if `control` is set, and of `messages` if not.
    _required("seq", Integer, key=True),
    _required("route", Text, key=True),
    _required("serial", Integer),  # This is the serial number of the record's parcel.
    sqlite_with_rowid=False,
)
Index("handovers_by_serial", handovers.c.route, handovers.c.host, handovers.c.serial)

# This host stores these parcels as a carrier for others.
parcels = Table(
    "parcels",
    metadata,
    _required("number", Integer, key=True),
    _required("recipient", Text),
    _required("sender", Text),
    Column("serial", Integer),
    _required("expires_at", Integer),
    _required("size", Integer),
    _required("sealed", LargeBinary),
    Column("priority", Integer, nullable=False, server_default="1"),  # Lower numbers are collected first.
    sqlite_autoincrement=True,  # A release that comes late must never delete a later parcel.
)
Index("parcels_by_pair", parcels.c.recipient, parcels.c.sender, parcels.c.serial, parcels.c.size)
Index("parcels_by_recipient", parcels.c.recipient, parcels.c.priority)
Index("parcels_by_deadline", parcels.c.expires_at)

hubs = Table(
    "hubs",
    metadata,
    _required("name", Text, key=True),
    _required("dsn", Text),  # This never includes a password.
    _required("schema", Text),
    Column("password_env", Text),
    Column("password_command", Texts),
)

# Despite its name, this table has each mailbox's fallback: the owner's tmux pane or command.
wake_routes = Table(
    "wake_routes",
    metadata,
    _required("mailbox", Text, key=True),
    _required("kind", Text),
    _required("command", Texts),
    _required("env", Variables),
)

panes = Table(
    "panes",
    metadata,
    _required("mailbox", Text, key=True),
    _required("program", Text),
    _required("socket", Text),
    _required("pane", Text),
    _required("pid", Integer),
    _required("started", Float),
)

# A row outlives its program, because other processes may still have the AX_AGENT that it was given.
launches = Table(
    "launches",
    metadata,
    _required("mailbox", Text, key=True),
    _required("attachment", Text),
    _required("pid", Integer),
    _required("started", Float),
    _required("at", Integer),
    Column("harness", Text),
    _required("env", Variables),
    _required("earlier", Texts),
)
