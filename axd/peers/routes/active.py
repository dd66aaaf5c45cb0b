"""The routes that are up, and the peers that each reaches."""

import contextlib
import functools
from collections.abc import Iterable

import trio
from msgspec.structs import replace

from ax.protocol import VERSION
from axd.base import background
from axd.base.signals import Watch
from axd.delivery.core import Node
from axd.peers.exchange.frames import Query
from axd.peers.exchange.queries import Unanswered
from axd.peers.routes.collecting import ANSWER_LIFETIME, Collector
from axd.peers.routes.handing_over import RouteOutbox
from axd.peers.routes.interface import (
    LONGEST_LIFETIME,
    PARCEL_BYTES,
    Parcel,
    Route,
    Unavailable,
    carrier_key,
    carrier_of,
)
from axd.peers.routes.parcel_contents import Contents
from axd.store.hosts.peers import Peer
from axd.store.mail import handovers
from crypto.cards import Card
from crypto.codec import ProtocolError, encode
from crypto.sealing import Seal

_DIRECT_SECONDS = 1  # a daemon that has just started gives its direct links this long to come up first


class Routes:
    def __init__(self, node: Node) -> None:
        self.up: dict[str, ActiveRoute] = {}
        self.carried: dict[str, set[str]] = {}
        """By carrier's key, the peers that are to be reached through it."""
        self._node = node
        self._cards: dict[str, Card] = {}
        self._seals: dict[str, Seal] = {}
        self._direct_by = trio.current_time() + _DIRECT_SECONDS

    def update(self, paired: Iterable[tuple[Peer, Card]]) -> None:
        cards, carried = {}, dict[str, set[str]]()
        for peer, card in paired:
            cards[peer.id] = card
            for carrier in filter(None, (peer.via, peer.heard_via)):
                carried.setdefault(carrier_key(carrier), set()).add(peer.id)
        if (cards, carried) != (self._cards, self.carried):
            self._cards, self.carried, self._seals = cards, carried, {}
            self._node.signals.fire([("members", key) for key in self.up])
            self._node.signals.fire([("parcels", key) for key in self.up])  # a new peer's may wait there

    def seal(self, host: str) -> Seal:
        if host not in self._cards:
            raise ProtocolError("it is not from a paired host")
        if host not in self._seals:
            self._seals[host] = Seal(self._node.key, self._cards[host])
        return self._seals[host]

    async def keep(self, route: Route) -> None:
        """Use a route, until cancelled."""
        active = self.up[route.key] = ActiveRoute(self._node, route, self._direct_by)
        try:
            await active.run()
        finally:
            del self.up[route.key]
            self._node.signals.fire([("peers", "")])

    def reaching(self, host: str) -> list["ActiveRoute"]:
        return [
            active
            for key, active in self.up.items()
            if host in active.outboxes and (carrier_of(key) is None or host in self.carried.get(key, ()))
        ]

    def taking(self, host: str) -> list[str]:
        """The keys of the routes that take mail for this peer now."""
        return [active.route.key for active in self.reaching(host) if active.outboxes[host].trouble is None]

    def troubles(self, host: str) -> dict[str, str]:
        """By route's key, why it takes nothing for this peer."""
        found = {
            key: "not connected"
            for key, hosts in self.carried.items()
            if host in hosts and key not in self.up
        }
        for key in self._node.hubs.keys:
            if (active := self.up.get(key)) is None:
                found[key] = "not connected"
            elif active.knows_its_peers and host not in active.outboxes and host not in self._node.links:
                found[key] = "that host has not added it"
        refusals = {active.route.key: active.outboxes[host].trouble for active in self.reaching(host)}
        return found | {key: trouble for key, trouble in refusals.items() if trouble}

    async def present(self, hosts: Iterable[str]) -> set[str]:
        """Those of the hosts that have no direct link, and are at a route now."""
        return {host for host in sorted(hosts) if host not in self._node.links and await self.meeting(host)}

    async def meeting(self, host: str) -> "ActiveRoute | None":
        """A route at which that peer is now. All are asked at once, since one may hang."""
        found: list[ActiveRoute] = []

        async def ask(active: ActiveRoute) -> None:
            with contextlib.suppress(Unavailable):
                if await active.route.is_present(host):
                    found.append(active)
                    nursery.cancel_scope.cancel()

        async with trio.open_nursery() as nursery:
            for active in self.reaching(host):
                nursery.start_soon(ask, active)
        return next(iter(found), None)

    async def put_query(self, host: str, query: Query) -> None:
        if (active := await self.meeting(host)) is None:
            raise Unanswered("it is not connected")
        try:
            await active.send(host, Contents(query=query), ANSWER_LIFETIME)
        except Unavailable as error:
            raise Unanswered(str(error)) from error


class ActiveRoute:
    """One route at work."""

    def __init__(self, node: Node, route: Route, direct_by: float) -> None:
        self.route = route
        self.knows_its_peers = False
        self.outboxes: dict[str, RouteOutbox] = {}
        self._node = node
        self._direct_by = direct_by

    async def run(self) -> None:
        signals, key = self._node.signals, self.route.key
        with (
            signals.watch(("parcels", key), ("network", "")) as parcels,
            signals.watch(("members", key)) as members,
        ):
            async with trio.open_nursery() as nursery:
                collector = Collector(self._node, self.route, self.send, nursery)
                nursery.start_soon(background.forever, "collecting", lambda: collector.step(parcels))
                await background.forever("a route", lambda: self._serve(members, collector, nursery))

    async def send(self, host: str, contents: Contents, lifetime: float, serial: int | None = None) -> None:
        plain = encode(replace(contents, epoch=self._node.epoch, software=VERSION))
        try:
            sealed = self._node.routes.seal(host).close(plain)
        except ProtocolError as error:
            raise Unavailable("that host is no longer paired") from error
        if len(sealed) > PARCEL_BYTES:
            raise Unavailable("it is too large for a parcel")
        await self.route.put(Parcel(host, sealed, min(max(0, lifetime), LONGEST_LIFETIME), serial))

    async def _serve(self, members: Watch, collector: Collector, nursery: trio.Nursery) -> None:
        with contextlib.suppress(Unavailable):  # then the route is about to be down
            served = await self.route.serves(self._node.hosts)
            changed = served != self.outboxes.keys() or not self.knows_its_peers
            self.knows_its_peers = True
            for host in sorted(self.outboxes.keys() - served):
                self.outboxes.pop(host).scope.cancel()
            for host in sorted(served - self.outboxes.keys()):
                outbox = RouteOutbox(self._node, self.route, host, functools.partial(self.send, host))
                self.outboxes[host] = outbox
                nursery.start_soon(self._run_outbox, outbox, collector)
            if changed:
                await self._node.soon(lambda tx: handovers.keep_only(tx, self.route.key, served))
                self._node.signals.fire([("peers", "")])
        await members.wait()

    async def _run_outbox(self, outbox: RouteOutbox, collector: Collector) -> None:
        await trio.sleep_until(self._direct_by)
        await outbox.run(collector.catch_up)
