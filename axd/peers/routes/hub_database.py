"""Defines a hub's tables and the statements on them. Calls here block, and need the `postgres` extra.

One connection both listens and asks, since a server's connections are few and a fleet's hosts many. Each
statement is a transaction of its own, and so takes one round trip.
"""

import contextlib
import hashlib
import selectors
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import psycopg
from psycopg import pq, sql
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy import (
    ARRAY,
    BigInteger,
    Boolean,
    Column,
    DateTime,
    Executable,
    Float,
    Identity,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    NullPool,
    Row,
    Table,
    Text,
    all_,
    any_,
    bindparam,
    case,
    column,
    create_engine,
    exists,
    func,
    inspect,
    literal_column,
    select,
    table,
)
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.exc import DBAPIError
from sqlalchemy.schema import CreateSchema

from ax.protocol import VERSION
from ax.protocol.ids import new_id
from axd.peers.routes import hub_hush
from axd.peers.routes.interface import (
    BULK_PAGE_BYTES,
    KNOCK_LABEL,
    LABEL_BYTES,
    LABELS,
    PAGE,
    PAGE_BYTES,
    Parcel,
    Priority,
    StoredParcel,
)

FORMAT = 1

# The DSN can override these. An idle connection has only TCP to tell it that the server has gone.
_DEFAULTS = {
    "application_name": "ax",
    "client_encoding": "utf8",
    "connect_timeout": "10",
    "keepalives_idle": "20",
    "keepalives_interval": "5",
    "keepalives_count": "4",
    "tcp_user_timeout": "40000",
}
# Without these, the server would take a host that lost its power to be present for two more hours.
_SERVER_KEEPALIVES = {
    "tcp_keepalives_idle": "20",
    "tcp_keepalives_interval": "5",
    "tcp_keepalives_count": "4",
}
_NOTIFICATION_SECONDS = 4
# With fewer hosts than this, a notification costs the server too little to delay a receipt for.
LARGE_HUB = 50

_metadata = MetaData()
_format = Table("ax_format", _metadata, Column("version", Integer, nullable=False))
_hosts = Table("ax_hosts", _metadata, Column("id", Text, primary_key=True))
_parcels = Table(
    "ax_parcels",
    _metadata,
    Column("number", BigInteger, Identity(), primary_key=True),
    Column("recipient", Text, nullable=False),
    Column("sender", Text, nullable=False),
    Column("serial", BigInteger),
    Column("expires_at", DateTime(timezone=True), nullable=False),
    Column("sealed", LargeBinary, nullable=False),
    Index("ax_parcels_by_recipient", "recipient", "number"),
    Index("ax_parcels_by_deadline", "expires_at"),
)

_p, _me, _channel = _parcels.c, bindparam("me", type_=Text), bindparam("channel", type_=Text)
_hosts_given, _done = bindparam("hosts", type_=ARRAY(Text)), bindparam("done", type_=ARRAY(BigInteger))
_LIVE = _p.expires_at > func.now()

_joined = insert(_hosts).values(id=_me).on_conflict_do_nothing().returning(_hosts.c.id).cte()
_JOIN = select(func.pg_notify(_channel, _joined.c.id))
_MEMBERS = select(_hosts.c.id).where(_hosts.c.id == any_(_hosts_given))
_SIZE = select(func.count()).select_from(_hosts)

_put = _parcels.insert().values(
    recipient=bindparam("to"),
    sender=_me,
    serial=bindparam("number_of_parcel"),
    expires_at=func.now() + bindparam("lifetime", type_=Float) * literal_column("interval '1 second'"),
    sealed=bindparam("bytes"),
)
_announced = select(func.pg_notify(_channel, "")).where(~bindparam("quiet", type_=Boolean))
_PUT = _announced.where(hub_hush.IS_TO_BE_TOLD).add_cte(_put.cte())

# A release that a crash undoes costs one repeat, so it need not wait for the server's disk.
_release = _parcels.delete().where(_p.recipient == _me, _p.number == any_(_done))
_released = _release.returning(func.set_config("synchronous_commit", "off", True)).cte()
_label = func.substr(_p.sealed, 1, LABEL_BYTES, type_=LargeBinary)
_expected = (_p.sender == any_(_hosts_given)) | (_label == KNOCK_LABEL)
_waiting = (_p.recipient == _me, _expected, _p.number != all_(_done), _LIVE)
_labelled = {label: int(priority) for priority, label in LABELS.items() if label}
_priority = case(_labelled, value=_label, else_=int(Priority.MAIL)).label("priority")
_ranked = select(_p.number, _p.sender, _p.sealed, _priority).where(*_waiting)
_first = _ranked.order_by(_priority, _p.number).limit(PAGE).subquery()
_size = func.octet_length(_first.c.sealed)
_total = func.sum(_size).over(order_by=(_first.c.priority, _first.c.number))
_room = case((_first.c.priority == int(Priority.BULK), BULK_PAGE_BYTES), else_=PAGE_BYTES)
_page = select(_first, ((_total == _size) | (_total <= _room)).label("fits")).subquery()
_fitting = select(_page.c.number, _page.c.sender, _page.c.sealed).where(_page.c.fits)
_COLLECT = _fitting.order_by(_page.c.priority, _page.c.number).add_cte(_released)

_swept = _parcels.delete().where(_p.sender == _me, _p.expires_at <= func.now()).cte()
_outgoing = (_p.recipient == bindparam("to"), _p.sender == _me, _LIVE)
_OLDEST = select(func.min(_p.serial)).where(*_outgoing).add_cte(_swept)

_locks = table("pg_locks", *map(column, ("locktype", "database", "classid", "objid")), schema="pg_catalog").c
_databases = table("pg_database", column("oid"), column("datname"), schema="pg_catalog").c
_PRESENT = select(
    exists().where(
        _locks.locktype == "advisory",
        _locks.database
        == select(_databases.oid).where(_databases.datname == func.current_database()).scalar_subquery(),
        _locks.classid == bindparam("space", type_=Integer),
        _locks.objid == bindparam("key", type_=Integer),
    )
)
_schemas = table("pg_namespace", column("nspname"), column("nspowner"), schema="pg_catalog").c
_OWNER = select(func.pg_get_userbyid(_schemas.nspowner)).where(_schemas.nspname == bindparam("schema"))


class Census(NamedTuple):
    hosts: int
    parcels: int
    bytes: int
    outgoing: int  # This counts the parcels from this host.


class Failed(Exception):
    """The database could not be used. The text is usually the server's or the network's own."""


class _BinaryCursor(psycopg.Cursor[Any]):
    """As text, the server would send each parcel in hexadecimal, which is twice as long."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.format = pq.Format.BINARY


class Database:
    def __init__(self, dsn: str, schema: str, password: str | None, host: str) -> None:
        self._schema = schema
        self._me = host
        self._space = _key(schema)
        self._heard: list[tuple[str, str]] = []
        self._has_left = False
        self._size: int | None = None  # The hosts are counted again after one has joined or left.
        self._is_hushed = False
        # If no password were given, libpq would take PGPASSWORD, which may be another hub's.
        settings: dict[str, Any] = _DEFAULTS | conninfo_to_dict(dsn) | {"password": password or ""}
        engine = create_engine(
            "postgresql+psycopg://",
            creator=lambda: psycopg.connect(**settings, cursor_factory=_BinaryCursor),
            poolclass=NullPool,
            isolation_level="AUTOCOMMIT",
            hide_parameters=True,
            use_native_hstore=False,
        )
        with _failures():
            self._db = engine.connect().execution_options(schema_translate_map={None: schema})
        driver = self._db.connection.driver_connection
        assert isinstance(driver, psycopg.Connection)
        driver.add_notify_handler(lambda event: self._heard.append((event.channel, event.payload)))
        self._driver = driver
        self._settings = settings
        self.fileno = driver.fileno()

    def close(self) -> None:
        with contextlib.suppress(DBAPIError):
            self._db.close()

    def check_pooling(self) -> None:
        """Refuse a pooler that lends a session for one transaction at a time, and so loses notifications.

        A pooler shows itself by a made-up process ID. It may still keep sessions, so a second connection
        tries it with a notification.
        """
        with _failures():
            if self._driver.execute("SELECT pg_backend_pid()").fetchone() == (self._driver.info.backend_pid,):
                return
            channel = new_id("ax")
            self._driver.execute(f"LISTEN {channel}")
            with psycopg.connect(**self._settings, autocommit=True) as other:
                other.execute(f"NOTIFY {channel}")
            with selectors.DefaultSelector() as selector:
                selector.register(self.fileno, selectors.EVENT_READ)
                heard = selector.select(_NOTIFICATION_SECONDS)
            self._driver.execute(f"UNLISTEN {channel}")
        if not heard:
            raise Failed("a connection pooler in transaction mode is in the way, and drops notifications")

    def prepare(self) -> None:
        """Create the tables if there are none, check their format, and drop expired parcels."""
        with _failures():
            if not inspect(self._db).has_table(_format.name, self._schema):
                self._create()
        [(version,)] = self._run(select(func.max(_format.c.version)))
        if version is None:
            self._run(_format.insert().values(version=FORMAT))
        elif version != FORMAT:
            raise Failed(f"its tables have format {version}, and ax {VERSION} knows {FORMAT}; upgrade ax")
        self._run(_parcels.delete().where(_p.expires_at <= func.now()))

    def join(self) -> None:
        """Enrol this host. It listens first, so that every parcel after the first collection is announced."""
        with _failures():
            for name in (self._me, "hosts"):
                self._db.exec_driver_sql(f"LISTEN {self._channel(name)}")
        self._run(select(*(func.set_config(*setting, False) for setting in _SERVER_KEEPALIVES.items())))
        # The lock ends with the connection, and so shows who is here without a heartbeat.
        self._run(select(func.pg_advisory_lock_shared(self._space, _key(self._me))))
        self._enrol()

    def leave(self) -> None:
        self._has_left = True
        self._run(_parcels.delete().where(_p.recipient == _me))
        gone = _hosts.delete().where(_hosts.c.id == _me).returning(_hosts.c.id).cte()
        self._run(select(func.pg_notify(_channel, gone.c.id)), channel=self._channel("hosts"))

    def news(self) -> tuple[bool, set[str]]:
        """Say whether parcels were announced, and which hosts joined or left. This call does not block."""
        with _failures():
            self._driver.pgconn.consume_input()
        while event := self._driver.pgconn.notifies():
            self._heard.append((event.relname.decode(), event.extra.decode(errors="replace")))
        heard, self._heard = self._heard, []
        hosts = self._channel("hosts")
        joined_or_left = {who for channel, who in heard if channel == hosts}
        if joined_or_left:
            self._size = None
        return any(channel != hosts for channel, _ in heard), joined_or_left

    def members(self, hosts: Collection[str]) -> set[str]:
        """Return those of the hosts that use this hub.

        This host enrols again each time. That happens whenever a peer joins, so hosts put each other back
        after the table was emptied.
        """
        self._enrol()
        return {host for (host,) in self._run(_MEMBERS, hosts=list(hosts))}

    def is_present(self, host: str) -> bool:
        return bool(self._run(_PRESENT, space=self._space, key=_key(host))[0][0])

    def put(self, *parcels: Parcel) -> None:
        """Store the parcels. psycopg pipelines them as one transaction, which wakes the listeners once."""
        rows = [
            {
                "me": self._me,
                "to": parcel.recipient,
                "number_of_parcel": parcel.serial,
                "lifetime": parcel.lifetime,
                "bytes": parcel.sealed,
                "channel": self._channel(parcel.recipient),
                "quiet": parcel.quiet,
                **hub_hush.locks(self._schema, parcel.recipient),
            }
            for parcel in parcels
        ]
        with _failures():
            self._db.execute(_PUT, rows).close()

    def hush(self) -> bool:
        """Ask not to be notified of parcels, if the hub is large. Say whether that has begun."""
        if self._size is None:
            self._size = self._run(_SIZE)[0][0]
        if self._size >= LARGE_HUB:
            self._is_hushed = self._run(hub_hush.BEGIN, **hub_hush.locks(self._schema, self._me))[0][0]
        return self._is_hushed

    def end_hush(self) -> bool:
        """End any hush. Return True if every parcel that the next collection misses will be announced."""
        statement, self._is_hushed = hub_hush.END if self._is_hushed else hub_hush.IS_OVER, False
        return bool(self._run(statement, **hub_hush.locks(self._schema, self._me))[0][0])

    def collect(self, senders: Collection[str], done: Collection[int]) -> list[StoredParcel]:
        return [StoredParcel(*row) for row in self._run(_COLLECT, hosts=list(senders), done=list(done))]

    def oldest(self, recipient: str) -> int | None:
        serial: int | None = self._run(_OLDEST, to=recipient)[0][0]
        return serial

    def census(self) -> Census:
        sizes = func.coalesce(func.sum(func.octet_length(_p.sealed)), 0)
        query = select(
            _SIZE.scalar_subquery(), func.count(), sizes, func.count().filter(_p.sender == _me)
        ).where(_LIVE)
        return Census._make(self._run(query)[0])

    def _enrol(self) -> None:
        if not self._has_left:
            self._run(_JOIN, channel=self._channel("hosts"))

    def _create(self) -> None:
        db = self._db
        db.exec_driver_sql("BEGIN")
        # The lock is needed because a fleet's hosts may all start at once.
        db.execute(select(func.pg_advisory_xact_lock(self._space, 0)))
        if not inspect(db).has_table(_format.name, self._schema):
            # IF NOT EXISTS would need the right to create a schema even when there is one.
            if not inspect(db).has_schema(self._schema):
                db.execute(CreateSchema(self._schema))
            _metadata.create_all(db, checkfirst=False)
            # The tables belong to this role. Hosts with other roles reach them through the schema's owner.
            owner = sql.Identifier(db.execute(_OWNER, {"schema": self._schema}).scalar_one())
            for one in _metadata.tables:
                named = sql.Identifier(self._schema, one)
                self._driver.execute(sql.SQL("GRANT ALL ON {} TO {}").format(named, owner))
        db.exec_driver_sql("COMMIT")

    def _channel(self, name: str) -> str:
        return f"ax_{self._space:x}_{name}"

    def _run(self, statement: Executable, **values: object) -> list[Row[*tuple[Any, ...]]]:
        with _failures():
            result = self._db.execute(statement, {"me": self._me, **values})
            return list(result) if result.returns_rows else []


def _key(name: str) -> int:
    """Return a positive 32-bit number for the name, since an advisory lock takes two of those."""
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:4]) >> 1 or 1


@contextlib.contextmanager
def _failures() -> Iterator[None]:
    try:
        yield
    except (DBAPIError, psycopg.Error) as error:
        cause = str(error.orig if isinstance(error, DBAPIError) else error)
        line = " ".join(cause.removeprefix("connection failed: ").partition("\n")[0].split())
        raise Failed(line[:300]) from error
