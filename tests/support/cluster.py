"""Real daemons in one process: real stores, records and TLS, on memory streams and trio's clock.

async def test_something(cluster, autojump_clock):
    a, b = await cluster.paired("a", "b")
    ann, bob = await a.agent("ann"), await b.agent("bob")
    sent = await ann.send("b/bob", "hello")
"""

import random
import shutil

import pytest
import trio

from ax.protocol import VERSION, wire
from ax.protocol.errors import AxError
from ax.protocol.ids import new_id
from ax.protocol.paths import Home
from ax.protocol.requests import Caller, Paging, agents, hosts, mail
from axd import wiring
from axd.api import server
from axd.api.call import Client
from axd.base.config import Config
from axd.peers.exchange.frames import Records
from axd.peers.exchange.intake import Intake
from axd.store.hosts import peers
from crypto import records
from crypto.identity import create_identity
from tests.support.sockets import MemoryNet

NEW_YEAR = 1_798_761_600_000


async def inline(work):
    """In place of a thread, during which a jumping clock would jump."""
    await trio.lowlevel.checkpoint()
    return work()


async def until(condition, seconds=600):
    """The first true result of an async condition. Under a jumping clock the pauses cost nothing."""
    pause = 0.01
    with trio.fail_after(seconds):
        while not (result := await condition()):
            await trio.sleep(pause)
            pause = min(2 * pause, max(0.05, seconds / 200))
    return result


async def refused(code, call):
    """The error of a call that must fail with this code."""
    with pytest.raises(AxError) as caught:
        await call
    assert caught.value.code == code, caught.value
    return caught.value


class Cluster:
    def __init__(self, nursery, folder, empty_store, seed=0):
        self.net = MemoryNet()
        self.hosts = {}
        self.nursery = nursery
        self.folder = folder
        self.empty_store = empty_store
        self.rng = random.Random(seed)
        self.began = trio.current_time()
        self.quick_commit_seconds = 0  # Other tasks then run during every commit, as on a slow disk.

    async def host(self, name, **config):
        host = self.hosts[name] = Host(self, name, f"192.0.2.{len(self.hosts) + 1}", config)
        await host.start()
        return host

    async def paired(self, *names, **config):
        """New hosts, each paired and linked with every other."""
        made = [await self.host(name, **config) for name in names]
        for index, one in enumerate(made):
            for other in made[:index]:
                await one.trust(other)
                await other.trust(one)
                await one.linked(other)
        return made


class Host:
    def __init__(self, cluster, name, ip, config):
        self.cluster = cluster
        self.name = name
        self.ip = ip
        self.config = config
        self.folder = cluster.folder / name
        self.home = Home(self.folder / "ax")
        self.skew = 0  # seconds that the wall clock is ahead of trio's, as after a sleep
        self.parts = None
        self.home.create()
        shutil.copy(cluster.empty_store, self.home.store)

    @property
    def core(self):
        return self.parts and self.parts.core

    def now(self):
        return NEW_YEAR + round(1000 * (trio.current_time() - self.cluster.began + self.skew))

    async def start(self):
        rng = random.Random(self.cluster.rng.random())
        world = wiring.World(
            {"HOME": str(self.folder)},
            self.now,
            inline,
            rng,
            self.cluster.net.sockets(self.ip),
            create_identity,
            self.cluster.quick_commit_seconds,
        )
        self._stopped = trio.Event()

        async def run(task_status):
            try:
                async with wiring.running(
                    self.home, Config(name=self.name, mdns=False, **self.config), world
                ) as parts:
                    task_status.started(parts)
                    await parts.stopping.wait()
            finally:
                self._stopped.set()

        self.parts = await self.cluster.nursery.start(run)
        self.id, self.key = self.core.local.id, self.core.local.key

    def without_harnesses(self):
        """Looking for sessions takes threads, during which a jumping clock would jump."""

        async def discover(configs):
            return [], {}

        self.parts.tracker.harnesses.discover = discover

    async def stop(self):
        self.parts.stopping.set()
        await self._stopped.wait()
        self.parts = None

    async def restart(self):
        await self.stop()
        await self.start()

    async def call(self, request, *, confirm=True, pid=0, show=lambda data: None, **caller):
        """One request on a connection of its own, through the same bytes as a real client's.

        `show` gets what was fetched before that is confirmed, as a real reader does. If `confirm` is None,
        the client of a take neither confirms nor goes.
        """
        parts, client = self.parts, Client(pid)
        who = Caller(str(self.folder), {"HOME": str(self.folder)})._replace(**caller)
        payload = wire.frame([VERSION, type(request).__name__, who, request])[wire.HEADER_BYTES :]
        answer = await server.answer(parts, client, payload)
        if client.unconfirmed.fetched:
            show(answer["data"])
        with trio.CancelScope(shield=True):
            if confirm:
                await client.unconfirmed.confirm(parts.core)
            elif confirm is False:
                await client.unconfirmed.take_back(parts.core)
        if "error" in answer:
            raise AxError(**answer["error"])
        return answer["data"]

    async def trust(self, other, **terms):
        card = (await other.call(hosts.OwnCard()))["card"]
        return await self.call(hosts.AddPeer(card, hosts.Terms(**terms)))

    async def linked(self, other):
        async def both():
            return other.id in self.core.reach.links and self.id in other.core.reach.links

        await until(both)

    async def agent(self, name, session=None, **setup):
        workspace = self.folder / name
        workspace.mkdir(exist_ok=True)
        await self.call(agents.Setup(name, **setup), workspace=str(workspace), session=session)
        return Agent(self, name, workspace, session)

    async def status(self, message_id):
        return await self.call(mail.Status(message_id, owner=True))

    async def reaches(self, message_id, state, seconds=600):
        async def there():
            status = await self.status(message_id)
            return status if status["state"] == state else None

        return await until(there, seconds)

    async def sql(self, statement, *values):
        def job(tx):
            result = tx.db.exec_driver_sql(statement, values)
            return [tuple(row) for row in result] if result.returns_rows else None

        return await self.core.store.run(job)

    async def record(self, message_id):
        """A message's signed bytes."""
        [(signed,)] = await self.sql("SELECT record FROM messages WHERE id = ?", message_id)
        return signed

    async def drained(self):
        """Wait until peers have confirmed every control record."""

        async def empty():
            return not await self.sql("SELECT 1 FROM outbox")

        await until(empty)

    def signed(self, kind, **fields):
        """A record under this host's key, which may claim anything."""
        return records.sign(kind(**{"by": self.id, **fields}), self.key)

    def letter(self, host, target, **fields):
        """A message from this host's owner that is in no outbox."""
        to = (records.Recipient(host=host.id, target=target),)
        usual = {"id": new_id("m"), "to": to, "sent_at": self.now(), "body": "text"}
        return self.signed(records.Message, **usual | fields)

    async def offer(self, other, *signed):
        """Hand records to another host as if over this one's link. Gives the codes of its deferrals."""
        peer = await other.core.store.run(lambda tx: peers.get(tx, self.id))
        intake = Intake(other.core, other.parts.tracker, peer, other.now())
        taken = await intake.take(await intake.verify(Records(records=signed, fresh=True)))
        return [deferral.reason.code for deferral in taken.deferred]


class Agent:
    def __init__(self, host, name, workspace, session):
        self.host = host
        self.name = name
        self.workspace = workspace
        self.session = session

    async def call(self, request, **more):
        return await self.host.call(request, **{"agent": self.name, "session": self.session, **more})

    async def send(self, to, text="text", *, settle=True, **fields):
        draft = mail.Draft(fields.pop("id", None) or new_id("m"), text, to, **fields)
        return (await self.call(mail.Send([draft], settle)))[0]

    async def reply(self, message_id, text="answer", **fields):
        return await self.send(None, text, reply_to=message_id, **fields)

    async def inbox(self, everything=False):
        return (await self.call(mail.Inbox(everything, Paging(1000))))["items"]

    async def unread(self):
        return [header["id"] for header in await self.inbox()]

    async def reports(self):
        """Fetch what ax itself has told this agent."""
        return [await self.fetch(one["id"]) for one in await self.inbox() if one["kind"] == "report"]

    async def fetch(self, message_id, **more):
        return (await self.call(mail.Fetch([message_id]), **more))["items"][0]

    async def wait(self, timeout=600, **filters):
        return await self.call(mail.Wait(timeout, **filters))
