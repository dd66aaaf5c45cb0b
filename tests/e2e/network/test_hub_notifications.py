"""What wakes a hub's listeners. Each notification costs the server in proportion to the number of hosts."""

import contextlib
import itertools

import psycopg
import pytest
import trio
import trio.testing

from ax.protocol.requests.hosts import AddHub
from axd.peers.routes import hub_hush
from axd.peers.routes.hub_database import LARGE_HUB, Database
from axd.peers.routes.interface import BULK_PAGE_BYTES, Parcel
from tests.support.cluster import until
from tests.support.machines import eventually
from tests.support.postgres import PASSWORD, Postgres

pytestmark = pytest.mark.slow

_schemas = (f"hub{number}" for number in itertools.count())
STRANGER = "f" * 32
_QUICKER = 3  # A review takes seconds. At this rate a statement still has five before it counts as lost.
_HUSHES = "SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND mode = 'ExclusiveLock'"


class Hub:
    """A schema of its own, and a connection that hears what any host of it is told."""

    def __init__(self, postgres, stack):
        self.schema = next(_schemas)
        self.postgres = postgres
        self._stack = stack
        self._heard = []
        self._names = self.database(STRANGER)
        self._listener = stack.enter_context(
            psycopg.connect(postgres.dsn, password=PASSWORD, autocommit=True)
        )
        self._listener.add_notify_handler(self._heard.append)

    def database(self, host):
        db = Database(self.postgres.dsn, self.schema, PASSWORD, host)
        self._stack.callback(db.close)
        db.prepare()
        return db

    def sql(self, statement):
        return self._listener.execute(statement.format(self.schema)).fetchall()

    def enlarge(self):
        self.sql(f"INSERT INTO {{}}.ax_hosts SELECT generate_series(1, {LARGE_HUB}) RETURNING id")

    def listen(self, host):
        self._listener.execute(f"LISTEN {self._names._channel(host)}")

    def notifications(self):
        self.sql("SELECT 1")
        return len(self._heard)

    def parcels(self):
        """Count all that have ever been stored."""
        return self.sql("SELECT last_value FROM {}.ax_parcels_number_seq")[0][0]

    async def add(self, host):
        await host.call(AddHub("fleet", self.postgres.dsn, self.schema, "PW", PASSWORD, None))

    async def pair(self, cluster):
        a, b = hosts = [await cluster.host(name) for name in "ab"]
        cluster.net.partition(a.ip, b.ip)
        agents = await a.agent("ann"), await b.agent("bob")
        for host, other in (hosts, hosts[::-1]):
            await self.add(host)
            await host.trust(other)
            self.listen(host.id)
        await self.at_rest(a, b)
        return a, b, *agents

    async def at_rest(self, *hosts):
        async def is_so():
            owed = [await host.sql("SELECT 1 FROM outbox UNION SELECT 1 FROM handovers") for host in hosts]
            return not any(owed) and not self.sql("SELECT 1 FROM {}.ax_parcels")

        await until(is_so)


@pytest.fixture(scope="module")
def postgres():
    with contextlib.closing(Postgres()) as server:
        yield server


@pytest.fixture
def hub(postgres):
    with contextlib.ExitStack() as stack:
        yield Hub(postgres, stack)


async def meanwhile(condition):
    """Wait without trio's clock, which may be stopped."""
    await trio.to_thread.run_sync(eventually, condition, abandon_on_cancel=True)


@pytest.mark.parametrize(("is_large", "notifications"), [(False, 2), (True, 1)])
async def test_a_lone_message_takes_three_parcels_and_few_notifications(
    hub, mock_clock, cluster, is_large, notifications
):
    mock_clock.rate = _QUICKER
    if is_large:
        hub.enlarge()
    a, b, ann, bob = await hub.pair(cluster)
    parcels, heard = hub.parcels(), hub.notifications()

    async def cost_of(state, expected):
        mock_clock.rate = 0.1  # No answer is so late that its parcel is handed over again.
        await meanwhile(lambda: hub.parcels() >= parcels + expected)
        mock_clock.rate = _QUICKER
        await a.reaches(sent, state)
        await hub.at_rest(a, b)
        return hub.parcels() - parcels, hub.notifications() - heard

    # While the clock stands, a hush lasts however slow the machine is. `b` is held up until it has begun.
    mock_clock.rate = 0
    async with b.parts.hubs.reconnectors["fleet"].connection._turn:
        sent = (await ann.send("b/bob", settle=False))["id"]
        await meanwhile(lambda: not is_large or hub.sql(_HUSHES))
    await meanwhile(lambda: not is_large or hub.sql(f"SELECT 1 FROM {{}}.ax_parcels WHERE sender = '{b.id}'"))
    assert await cost_of("delivered", 3) == (3, notifications)
    mock_clock.rate = 0
    await bob.fetch(sent)
    assert await cost_of("fetched", 5) == (5, notifications + 1)


async def test_parcels_that_are_put_at_once_share_a_commit_up_to_a_size(hub, cluster):
    await hub.add(a := await cluster.host("a"))
    connection = a.parts.hubs.reconnectors["fleet"].connection
    recipients = [f"{number:032}" for number in range(8)]
    for recipient in recipients:
        hub.listen(recipient)
    async with trio.open_nursery() as nursery, connection._turn:
        for recipient in recipients:
            nursery.start_soon(connection.put, Parcel(recipient, bytes(BULK_PAGE_BYTES // 4), 60))
        await trio.testing.wait_all_tasks_blocked()
    assert hub.sql("SELECT count(*) FROM {}.ax_parcels GROUP BY xmin::text") == [(4,), (4,)]
    assert hub.notifications() == len(recipients)


def test_a_hush_is_not_over_while_an_unannounced_parcel_is_being_stored(hub):
    hub.enlarge()
    hub.listen(host := "a" * 32)
    hushing, sending = hub.database(host), hub.database(STRANGER)
    assert hushing.hush()
    with sending._driver.transaction():
        sending.put(Parcel(host, b"late", 60))
        assert not hushing.end_hush()
        assert not hushing.end_hush()
    assert hushing.end_hush()
    assert ([one.sealed for one in hushing.collect([STRANGER], [])], hub.notifications()) == ([b"late"], 0)
    sending.put(Parcel(host, b"next", 60))
    assert hub.notifications() == 1


async def test_a_hush_that_a_dead_connection_left_behind_keeps_no_mail_back(hub, mock_clock, cluster):
    mock_clock.rate = _QUICKER
    a, b, ann, bob = await hub.pair(cluster)
    await b.stop()
    hub.sql(f"SELECT pg_advisory_lock({hub_hush.locks(hub.schema, b.id)['hushed']})")
    await b.start()
    await hub.add(b)
    await until(lambda: b.sql("SELECT 1 FROM handovers"))
    await hub.at_rest(a, b)  # The review of its greeting would collect too.
    sent = await ann.send("b/bob", settle=False)
    assert (await bob.wait(60))["id"] == sent["id"]
