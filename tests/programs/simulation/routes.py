"""A run's routes: which hosts have no direct path, what they use instead, and what that gets to see."""

import contextlib
import itertools
import random
from typing import NamedTuple
from unittest import mock

import trio

from ax.protocol.requests import hosts
from axd.peers.routes import carrier_server, hub_login
from axd.peers.routes.active import ActiveRoute
from axd.peers.routes.collecting import Collector
from axd.store.hosts import hubs
from crypto import records
from crypto.codec import encode
from crypto.sealing import Seal
from tests.programs.simulation import unreliable

KINDS = ("direct", "carrier", "direct", "hub", "direct", "carrier and hub")


def kind_of(seed):
    """In turn, so that a few seeds have every kind."""
    return KINDS[seed % len(KINDS)]


class _Inside(NamedTuple):
    ends: tuple = ()  # These are the IDs of its sender and its recipient.
    messages: tuple = ()
    cancelled: tuple = ()


class Routes:
    def __init__(self, seed, cluster, checker, note, *, apart=False):
        """With `apart`, the first two hosts never have a direct path if there is a route."""
        self.rng = random.Random(f"routes {seed}")
        self.cluster = cluster
        self.tally = cluster.faults
        self.note = note
        self.calm = trio.Event()
        self._checker = checker
        self._hosts = list(cluster.hosts.values())
        self._mail = {}  # by a parcel's bytes
        self._behind = {}  # by a route's key and a parcel's number: its mail whose cancellation is there too
        self._carrier = self._hub = None
        self._pairs = []
        self._apart = set()
        self._lasting = set()  # apart from the start, and never healed
        self._via = set()  # (host, peer) where the owner names the carrier
        self._plan(kind_of(seed), apart)

    def _plan(self, kind, apart):
        self.tally[f"seeds: {kind}"] += 1
        if kind == "direct":
            return
        users = self._hosts[:-1] if "carrier" in kind else self._hosts
        first, *others = itertools.combinations(users, 2)
        self._pairs = [first, *(pair for pair in others if self.rng.random() < 0.4)]
        for pair in self._pairs:
            if self.rng.random() < 0.5 or (apart and pair == first):
                self._lasting.add(pair)
                self._part(pair)
            # One end can learn the way from the other's first parcel, if there is sure to be one.
            one_end = pair in self._lasting and self.rng.random() < 0.5
            self._via.update([pair] if one_end else [pair, pair[::-1]])
        if "carrier" in kind:
            self._carrier = unreliable.Carrier(self, self._hosts[-1], users)
            if self.rng.random() < 0.3:
                self._carrier.host.config["quota_carried"] = 300_000  # one piece of a file
        if "hub" in kind:
            self._hub = unreliable.Hub(self, self._hosts)

    @property
    def _routes(self):
        return [route for route in (self._carrier, self._hub) if route]

    @contextlib.contextmanager
    def tapped(self):
        send, close, take, sending = ActiveRoute.send, Seal.close, Collector._take, []

        async def noting(relay, host, contents, *rest, **options):
            # A file is named after its message.
            if contents.piece and contents.piece.file.name in self._checker.mail:
                self._checker.uploading(relay.route.key, contents.piece.file.name, host)
            read = map(records.read, contents.records)
            cancelled = [record.id for record in read if isinstance(record, records.Cancellation)]
            judged = [one for one in contents.ids if one in self._checker.mail]
            # It is sealed before any other task runs.
            sending[:] = [_Inside((relay._core.local.id, host), judged, cancelled)]
            await send(relay, host, contents, *rest, **options)

        def sealing(seal, *arguments):
            sealed = close(seal, *arguments)
            self._mail[sealed] = sending.pop()
            return sealed

        async def taking(collector, parcel, replies):
            for message_id, host in self._behind.pop((collector._route.key, parcel.number), ()):
                self._checker.overtaking(message_id, host)
            await take(collector, parcel, replies)

        with contextlib.ExitStack() as patches:
            patches.enter_context(mock.patch.object(Collector, "_take", taking))
            patches.enter_context(mock.patch.object(ActiveRoute, "send", noting))
            patches.enter_context(mock.patch.object(Seal, "close", sealing))
            if self._carrier:
                patches.enter_context(mock.patch.object(carrier_server, "answer", self._carrier.answer))
            if self._hub:
                patches.enter_context(mock.patch.object(hub_login, "connected", self._hub.connected))
            yield

    # What the routes report

    def given(self, route, anything):
        self._checker.relayed(route, encode(anything))

    def handed_out(self, route, recipient, held, stored):
        """`stored` has the sender and the bytes of each parcel that the route had for the recipient."""
        [name] = [host.name for host in self._hosts if host.id == recipient]
        messages = self._inside(held.sender, recipient, held.sealed).messages
        self.tally[f"{route.name}: messages brought"] += sum(
            self._checker.brought(one, name) for one in messages
        )
        cancelled = {
            one for sender, sealed in stored for one in self._inside(sender, recipient, sealed).cancelled
        }
        self._behind[route.key, held.number] = [(one, name) for one in messages if one in cancelled]
        self.tally[f"{route.name}: messages behind their cancellation"] += len(
            self._behind[route.key, held.number]
        )

    def _inside(self, sender, recipient, sealed):
        inside = self._mail.get(sealed, _Inside())
        return inside if inside.ends == (sender, recipient) else _Inside()

    # What owners do

    async def set_up(self):
        for host in self._hosts:
            await self.set_terms(host)
            if self._hub:
                await host.core.store.run(lambda tx: hubs.save(tx, hubs.Hub("fleet", "memory", "ax")))
                await host.parts.hubs.refresh()
        if self._routes:
            self.cluster.nursery.start_soon(self._disturb)
        for pair in self._pairs:
            if pair not in self._lasting:
                self.cluster.nursery.start_soon(self._come_and_go, pair)

    def removing(self, host, other):
        """A host forgets a way that it had learned, along with the peer or the carrier."""
        for pair in self._pairs:
            if self._carrier and host in pair and other in (*pair, self._carrier.host):
                self._via.add(pair if pair[0] is host else pair[::-1])

    async def set_terms(self, host):
        """Only those that are missing, since a change would nudge the host into sending."""
        if not self._carrier:
            return
        carrier = self._carrier.host
        with host.serving():
            rows = await host.sql("SELECT alias, via, carry FROM peers WHERE NOT removed ORDER BY alias")
        for name, via, carry in rows:
            if host is carrier and not carry:
                await host.call(hosts.SetPeer(name, hosts.Terms(carry=True)))
            elif (host, self.cluster.hosts[name]) in self._via and not via:
                await host.call(hosts.SetPeer(name, hosts.Terms(via=carrier.name)))

    # What goes wrong

    @contextlib.contextmanager
    def dropping(self):
        with contextlib.ExitStack() as patches:
            for route in self._routes:
                patches.enter_context(mock.patch.object(route, "is_dropping", True))
            yield

    def keeps_apart(self, one, other):
        return not self._apart.isdisjoint([(one, other), (other, one)])

    def _part(self, pair):
        self._apart.add(pair)
        self.cluster.net.partition(*(host.ip for host in pair))

    async def _come_and_go(self, pair):
        """However it stands when calm comes, it stays."""
        ips = [host.ip for host in pair]
        while not self.calm.is_set():
            if pair in self._apart:
                self._apart.remove(pair)
                self.cluster.net.heal(*ips)
                await trio.sleep(self.rng.choice([2, 10, 40]))
            else:
                self._part(pair)
                if self.rng.random() < 0.7:  # else the link is dead long before it is missed
                    self.cluster.net.cut(*ips)
                await trio.sleep(self.rng.choice([5, 30, 120]))

    async def _disturb(self):
        while not self.calm.is_set():
            self.cluster.nursery.start_soon(self.rng.choice(self._routes).disturb)
            await trio.sleep(self.rng.choice([0.5, 5, 30]))

    # Calm

    def calm_down(self):
        self.calm.set()
        self.tally["pairs apart to the end"] += len(self._apart)

    async def bring_back(self):
        for route in self._routes:
            await route.bring_back()

    async def holding(self):
        """By route, how many parcels it has."""
        return {route.name: count for route in self._routes if (count := await route.count())}
