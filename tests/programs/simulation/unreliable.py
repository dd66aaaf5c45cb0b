"""A carrier and a hub that cannot be trusted: each loses, repeats, reorders and alters parcels, and lies."""

import contextlib
import itertools
import random
from typing import NamedTuple

import trio
from msgspec.structs import replace

from ax.protocol.errors import AxError
from axd.delivery.reach import Unanswered
from axd.peers.routes import carrier_server
from axd.peers.routes.carrier_client import Report
from axd.peers.routes.interface import PAGE, Parcel, StoredParcel, Unavailable, priority_of
from axd.store.hosts import parcels
from axd.store.writer import StoreError
from crypto.codec import shape
from tests.programs.simulation.world import Dead

_DAY_MS = 24 * 3600 * 1000
_FATES = ("dropped", "repeated", "delayed", "altered", "misattributed", "stored, but raised", "refused")


class Entry(NamedTuple):
    sender: str
    recipient: str
    serial: int | None
    sealed: bytes


class Unreliable:
    """The faults that both routes have. A subclass has the storage: `plant`, `wipe` and `count`."""

    def __init__(self, name, routes, users):
        self.name = name
        self.users = users
        self.rng = random.Random(routes.rng.random())
        self.rate = self.rng.choice([0.1, 0.25, 0.5])
        self.is_dropping = False  # Every parcel is dropped meanwhile.
        self._routes = routes
        self._history = []
        self._missed = []  # never stored as they were given

    def happens(self, fault, share=1.0):
        if happened := not self._routes.calm.is_set() and self.rng.random() < share * self.rate:
            self.count_fault(fault)
        return happened

    def count_fault(self, fault):
        self._routes.tally[f"{self.name}: {fault}"] += 1
        self._routes.note(self.name, fault)

    async def take(self, sender, parcel, store):
        """`store` is what an honest route would do with a parcel."""
        entry = Entry(sender, parcel.recipient, parcel.serial, parcel.sealed)
        self._routes.tally[f"{self.name}: parcels"] += 1
        self._history.append(entry)
        fate = "dropped" if self.is_dropping else self.rng.choice(_FATES)
        if not (self.is_dropping or self.happens(fate)):
            await store(parcel)
            return
        if fate in ("repeated", "stored, but raised"):
            await store(parcel)
        else:
            self._missed.append(entry)
        match fate:
            case "repeated" | "delayed":
                self._routes.cluster.nursery.start_soon(self._later, entry, self.rng.choice([0.1, 2, 10, 60]))
            case "altered":
                await store(replace(parcel, sealed=self._altered(parcel.sealed)))
            case "misattributed":
                await self.plant(self._misattributed(entry))
            case "stored, but raised" | "refused":
                raise Unavailable("it failed")

    def hand_out(self, recipient, page, stored):
        if len(page) > 1 and self.happens("shuffled pages", 2):
            page = self.rng.sample(page, len(page))
        for held in page:
            self._routes.handed_out(self, recipient, held, stored)
        return page

    def claim_oldest(self, serial):
        if not self.happens("lies about the oldest"):
            return serial
        return self.rng.choice([one for one in (None, 0, (serial or 0) + 2, 2**53 - 1) if one != serial])

    def claim_present(self, present):
        return present != self.happens("lies about presence")

    async def disturb(self):
        if self.rng.random() < 0.25:
            await self.wipe()
        elif self._history:
            self.count_fault("repeated much later")
            await self.plant(self.rng.choice(self._history))

    async def bring_back(self):
        """All that went missing turns up, in any order, among some of what did not."""
        entries = self._missed + self.rng.sample(self._history, min(len(self._history), 8))
        for entry in self.rng.sample(entries, len(entries)):
            self.count_fault("repeated much later")
            await self.plant(entry)

    async def _later(self, entry, seconds):
        with trio.move_on_after(seconds):
            await self._routes.calm.wait()
        await self.plant(entry)

    def _altered(self, sealed):
        at = self.rng.randrange(len(sealed))
        flipped = bytes([sealed[at] ^ 1 << self.rng.randrange(8)])
        return self.rng.choice([sealed[:at] + flipped + sealed[at + 1 :]] * 3 + [sealed[:at], sealed + b"\0"])

    def _misattributed(self, entry):
        """As from another host, to another, or back to its sender."""
        ends = itertools.permutations([host.id for host in self.users], 2)
        sender, recipient = self.rng.choice([pair for pair in ends if pair != entry[:2]])
        return entry._replace(sender=sender, recipient=recipient)


class Carrier(Unreliable):
    """A real host, with the faults between its link and its store."""

    def __init__(self, routes, host, users):
        super().__init__("carrier", routes, users)
        self.host = host
        self._answer = carrier_server.answer

    @property
    def key(self):
        return f"carrier {self.host.id}"

    async def answer(self, core, asker, question):
        self._routes.given(self.name, question)
        if core.local.id != self.host.id:
            return await self._answer(core, asker, question)
        if question.topic != "carrier.put":
            stored = await self._in_store(lambda tx: _stored_for(tx, asker)) or ()
            report = await self._answer(core, asker, question)
            if question.topic == "carrier.collect":
                left = [
                    (sender, sealed)
                    for number, sender, sealed in stored
                    if number not in question.value["done"]
                ]
                return Report(held=tuple(self.hand_out(asker, report.held, left)))
            return Report(oldest=self.claim_oldest(report.oldest), present=self.claim_present(report.present))

        async def store(parcel):
            await self._answer(core, asker, replace(question, value=_as_sent(parcel)))

        try:
            await self.take(asker, shape(question.value, Parcel), store)
        except Unavailable as error:
            raise Unanswered(str(error)) from error
        return Report()

    async def plant(self, entry):
        priority = priority_of(entry.sealed)
        await self._in_store(lambda tx: parcels.add(tx, *entry[:3], tx.now + _DAY_MS, entry.sealed, priority))

    async def wipe(self):
        def job(tx):
            return tx.db.exec_driver_sql("DELETE FROM parcels").rowcount

        if await self._in_store(job):
            self.count_fault("wipes")

    async def count(self):
        return (await self.host.sql("SELECT count(*) FROM parcels"))[0][0]

    async def _in_store(self, job):
        with contextlib.suppress(Dead, StoreError), self.host.serving():
            return await self.host.core.store.run(job)


def _stored_for(tx, recipient):
    query = "SELECT number, sender, sealed FROM parcels WHERE recipient = ? AND expires_at > ?"
    return tx.db.exec_driver_sql(query, (recipient, tx.now)).all()


def _as_sent(parcel):
    return {name: getattr(parcel, name) for name in parcel.__struct_fields__}


class Hub(Unreliable):
    """In place of PostgreSQL. The daemon's own reconnector connects to it, and comes back after an outage."""

    def __init__(self, routes, users):
        super().__init__("hub", routes, users)
        self.key = "hub fleet"
        self.members = set()
        self.connections = {}
        self._down = False
        self._rows = {}  # by number: (entry, deadline, whether it is quiet)
        self._numbers = itertools.count(1)
        self._now = users[-1].now  # a clock that jumps with all the others, and sometimes alone

    @contextlib.asynccontextmanager
    async def connected(self, core, hub, variables):
        cluster = self._routes.cluster
        await trio.sleep(2 * cluster.net.latency)
        if self._down:
            raise AxError("hub_unavailable", "The hub is down.")
        connection = self.connections[core.local.id] = Connection(
            self, hub.route, cluster.hosts[core.local.config.name], core
        )
        if core.local.id not in self.members:
            self.members.add(core.local.id)
            for other in self.connections.values():
                other.notify("members")
        try:
            yield connection
        finally:
            del self.connections[core.local.id]

    async def disturb(self):
        if self.rng.random() < 0.7:
            await super().disturb()
            return
        self.count_fault("outages")
        self._down = True
        for connection in self.connections.values():
            connection.lost.set()
        with trio.move_on_after(self.rng.choice([0, 5, 40])):
            await self._routes.calm.wait()
        self._down = False

    def heard(self, *arguments):
        self._routes.given(self.name, arguments)

    async def put(self, sender, parcel):
        async def store(parcel):
            entry = Entry(sender, parcel.recipient, parcel.serial, parcel.sealed)
            await self.plant(entry, 1000 * parcel.lifetime, quiet=parcel.quiet)

        await self.take(sender, parcel, store)

    def collect(self, recipient, senders, done):
        if not (done and self.happens("releases undone")):
            self._rows = {
                number: row
                for number, row in self._rows.items()
                if number not in done or row[0].recipient != recipient
            }
        page = [
            StoredParcel(number, entry.sender, entry.sealed)
            for number, entry in self._live()
            if entry.recipient == recipient and entry.sender in senders
        ]
        first = sorted(page, key=lambda one: priority_of(one.sealed))[:PAGE]
        return self.hand_out(recipient, first, [(one.sender, one.sealed) for one in page])

    def oldest(self, sender, recipient):
        serials = [entry.serial for _, entry in self._live() if entry[:2] == (sender, recipient)]
        return self.claim_oldest(min((one for one in serials if one is not None), default=None))

    async def plant(self, entry, lifetime=_DAY_MS, *, quiet=False):
        self._rows[next(self._numbers)] = (entry, self._now() + lifetime, quiet)
        if not quiet and (connection := self.connections.get(entry.recipient)):
            connection.notify("parcels")

    async def wipe(self):
        if self._live():
            self.count_fault("wipes")
        self._rows.clear()

    async def count(self):
        """Nobody need come for a quiet parcel. The checker finds a record that stays unconfirmed."""
        return sum(not self._rows[number][2] for number, _ in self._live())

    def _live(self):
        now = self._now()
        self._rows = {number: row for number, row in self._rows.items() if row[1] > now}
        return [(number, entry) for number, (entry, *_) in self._rows.items()]


class Connection:
    """One host's `Route` to the hub."""

    def __init__(self, hub, key, host, core):
        self.key = key
        self.warnings = []
        self.lost = trio.Event()
        self._hub = hub
        self._host = host
        self._core = core
        self._turn = trio.Lock()

    def notify(self, topic):
        self._core.signals.fire([(topic, self.key)])

    async def listen(self):
        await self.lost.wait()
        return "it was reset"

    async def probe(self):
        with contextlib.suppress(Unavailable):
            await self._travel()

    async def serves(self, peers):
        async with self._statement(list(peers)):
            return self._hub.members.intersection(peers)

    async def is_present(self, peer):
        async with self._statement(peer):
            return self._hub.claim_present(peer in self._hub.connections)

    async def put(self, parcel):
        async with self._statement(parcel):
            await self._hub.put(self._core.local.id, parcel)

    async def collect(self, senders, done):
        async with self._statement(list(senders), list(done)):
            return self._hub.collect(self._core.local.id, senders, done)

    async def oldest(self, recipient):
        async with self._statement(recipient):
            return self._hub.oldest(self._core.local.id, recipient)

    @contextlib.asynccontextmanager
    async def _statement(self, *arguments):
        """The connection can be lost on the way there, or on the way back."""
        async with self._turn:
            await self._travel()
            self._hub.heard(*arguments)
            yield
            await self._travel()

    async def _travel(self):
        await trio.sleep(self._host.cluster.net.latency)
        if self._host.dead or (not self.lost.is_set() and self._hub.happens("lost connections", 0.03)):
            self.lost.set()
        if self.lost.is_set():
            raise Unavailable("it was reset")
