"""Tracks which routes are up and which peers each reaches, and runs each route while it is up."""

import contextlib
import functools
from collections.abc import Callable, Collection, Iterable

import trio
from msgspec.structs import replace

from ax.protocol import VERSION
from axd.base import background
from axd.base.task_signals import Signals, Watch
from axd.delivery.core import Core
from axd.delivery.reach import Unanswered, carrier_key, carrier_of
from axd.peers.exchange import bookmarks
from axd.peers.exchange.frames import Query
from axd.peers.exchange.link import Reception
from axd.peers.roster import news
from axd.peers.routes.collecting import ANSWER_LIFETIME, Collector, Unseal
from axd.peers.routes.interface import (
    LABELS,
    LONGEST_LIFETIME,
    PARCEL_BYTES,
    Parcel,
    Priority,
    Route,
    StoredParcel,
    Unavailable,
)
from axd.peers.routes.parcel_contents import Contents
from axd.peers.routes.route_outbox import RouteOutbox
from axd.store.hosts.peers import Peer
from axd.store.mail import handovers
from axd.store.writer import Transaction
from crypto.cards import Card
from crypto.codec import ProtocolError, encode
from crypto.keys import HostKey
from crypto.sealing import Seal

# A daemon that has just started gives its direct links this long to come up before it uses a route.
_DIRECT_SECONDS = 1


class Routes:
    """Knows every route and each peer's seal. `RouteReach` says what the lower layers may ask of it."""

    def __init__(self, key: HostKey, signals: Signals, links: Collection[str]) -> None:
        self.hub_keys: list[str] = []
        self.up: dict[str, ActiveRoute] = {}
        self.carried: dict[str, set[str]] = {}
        """For each carrier's key, these are the peers that are to be reached through it."""
        self.on_knock: Callable[[Route, StoredParcel], None] = lambda route, parcel: None
        self.greeted: set[str] = set()
        """These peers were greeted by a route since the daemon started, slept or changed its network."""
        self._key = key
        self._signals = signals
        self._links = links
        self._cards: dict[str, Card] = {}
        self._seals: dict[str, Seal] = {}
        self.direct_by = trio.current_time() + _DIRECT_SECONDS

    def keys(self) -> list[str]:
        return [*self.carried, *self.hub_keys]

    def network_changed(self) -> None:
        self.greeted.clear()
        self._signals.fire([("network", "")])

    def update(self, paired: Collection[tuple[Peer, Card]]) -> None:
        """Follow a change to the peers, which may bring new cards or other carriers."""
        cards, carried = {}, dict[str, set[str]]()
        of_the_fleet = [peer.id for peer, _ in paired if peer.is_carrier]
        for peer, card in paired:
            cards[peer.id] = card
            shared = (carrier for carrier in of_the_fleet if peer.member_role and carrier != peer.id)
            for carrier in filter(None, (peer.via, peer.heard_via, *shared)):
                carried.setdefault(carrier_key(carrier), set()).add(peer.id)
        if (cards, carried) != (self._cards, self.carried):
            self._cards, self.carried, self._seals = cards, carried, {}
            self._signals.fire([("members", key) for key in self.up])
            # Parcels from a new peer may already be waiting.
            self._signals.fire([("parcels", key) for key in self.up])

    def seal(self, host: str) -> Seal:
        if host not in self._cards:
            raise ProtocolError("it is not from a paired host")
        if host not in self._seals:
            self._seals[host] = Seal(self._key, self._cards[host])
        return self._seals[host]

    def _reaching(self, host: str) -> list["ActiveRoute"]:
        serving = [key for key, active in self.up.items() if host in active.outboxes]
        return [self.up[key] for key in serving if not carrier_of(key) or host in self.carried.get(key, ())]

    def taking(self, host: str) -> list[str]:
        """Return the keys of the routes that take mail for this peer now."""
        return [active.route.key for active in self._reaching(host) if active.outboxes[host].trouble is None]

    def troubles(self, host: str) -> dict[str, str]:
        """Return, by each route's key, why it takes nothing for this peer."""
        down = [key for key, hosts in self.carried.items() if host in hosts and key not in self.up]
        found = dict.fromkeys(down, "not connected")
        for key in self.hub_keys:
            if (active := self.up.get(key)) is None:
                found[key] = "not connected"
            elif active.knows_its_peers and host not in active.outboxes and host not in self._links:
                found[key] = "that host has not added it"
        refusals = {active.route.key: active.outboxes[host].trouble for active in self._reaching(host)}
        return found | {key: trouble for key, trouble in refusals.items() if trouble}

    async def present(self, hosts: Iterable[str]) -> set[str]:
        """Return those of the hosts that have no direct link, and are connected to a route now."""
        return {host for host in sorted(hosts) if host not in self._links and await self._find_peer(host)}

    async def _find_peer(self, host: str) -> "ActiveRoute | None":
        """Return a route that the peer is connected to now. All are asked at once, since one may hang."""
        found: list[ActiveRoute] = []

        async def ask(active: ActiveRoute) -> None:
            with contextlib.suppress(Unavailable):
                if await active.route.is_present(host):
                    found.append(active)
                    nursery.cancel_scope.cancel()

        async with trio.open_nursery() as nursery:
            for active in self._reaching(host):
                nursery.start_soon(ask, active)
        return next(iter(found), None)

    async def put_query(self, host: str, query: Query) -> None:
        if (active := await self._find_peer(host)) is None:
            raise Unanswered("it is not connected")
        try:
            await active.send(host, Contents(query=query), ANSWER_LIFETIME)
        except Unavailable as error:
            raise Unanswered(str(error)) from error


class ActiveRoute:
    """Runs one route: a collector for what it brings, and an outbox for each peer that it serves."""

    def __init__(self, core: Core, routes: Routes, route: Route, reception: Reception) -> None:
        self.route = route
        self.knows_its_peers = False
        self.outboxes: dict[str, RouteOutbox] = {}
        self._core = core
        self._routes = routes
        self._reception = reception

    def has_tried(self, host: str) -> bool:
        """Say whether a hand-over for this peer has succeeded or failed yet."""
        return host in self.outboxes and self.outboxes[host].tried

    async def run(self, unseal: Unseal) -> None:
        """Use the route until cancelled. Meanwhile it is listed in `Routes.up`."""
        signals, key = self._core.signals, self.route.key
        self._routes.up[key] = self
        try:
            with (
                signals.watch(("parcels", key), ("network", "")) as parcels,
                signals.watch(("members", key)) as members,
            ):
                async with trio.open_nursery() as nursery:
                    collector = Collector(
                        self._core,
                        self.route,
                        self._reception,
                        unseal,
                        self.send,
                        self._routes.on_knock,
                        nursery,
                    )
                    nursery.start_soon(background.forever, "collecting", lambda: collector.step(parcels))
                    await background.forever("a route", lambda: self._serve(members, collector, nursery))
        finally:
            del self._routes.up[key]
            signals.fire([("peers", "")])

    async def send(
        self,
        host: str,
        contents: Contents,
        lifetime: float,
        serial: int | None = None,
        priority: Priority = Priority.CONTROL,
        *,
        quiet: bool = False,
    ) -> None:
        """Seal the contents for this peer and give the parcel to the route, or raise `Unavailable`."""
        plain = encode(replace(contents, epoch=self._core.local.epoch, software=VERSION))
        # Nobody waits for a quiet parcel, so it must not hold up the mail that it is collected with.
        label = LABELS[Priority.BULK if quiet else priority]
        try:
            sealed = self._routes.seal(host).close(plain, label)
        except ProtocolError as error:
            raise Unavailable("that host is no longer paired") from error
        if len(sealed) > PARCEL_BYTES:
            raise Unavailable("it is too large for a parcel")
        await self.route.put(Parcel(host, sealed, min(max(0, lifetime), LONGEST_LIFETIME), serial, quiet))

    async def _serve(self, members: Watch, collector: Collector, nursery: trio.Nursery) -> None:
        """Keep one outbox for each peer that the route serves, and wait until those may have changed."""
        with contextlib.suppress(Unavailable):  # If this fails, the route is about to go down.
            served = await self.route.serves(self._core.reach.paired)
            changed = served != self.outboxes.keys() or not self.knows_its_peers
            self.knows_its_peers = True
            for host in sorted(self.outboxes.keys() - served):
                self.outboxes.pop(host).scope.cancel()
            for host in sorted(served - self.outboxes.keys()):
                outbox = RouteOutbox(self._core, self.route, host, functools.partial(self.send, host))
                self.outboxes[host] = outbox
                nursery.start_soon(self._run_outbox, outbox, collector)
            if changed:
                # One peer that has dealt with this host is enough, so a large fleet is not greeted whole.
                standing = {host for host in served if not self._core.reach.is_on_demand(host)}
                ungreeted = standing.difference(self._routes.greeted, self._core.reach.links)
                await self._core.commit_soon(
                    lambda tx: self._begin_with(tx, served, ungreeted, collector.began)
                )
                self._routes.greeted |= ungreeted
                self._core.signals.fire([("peers", "")])
        await members.wait()

    def _begin_with(self, tx: Transaction, served: set[str], ungreeted: set[str], stretch: int) -> None:
        handovers.keep_only(tx, self.route.key, served)
        for host in sorted(ungreeted):
            bookmarks.greet(self._core.local, tx, host, stretch)
            news.show_digest(self._core, tx, host)  # A parcel has no hello that would show it.

    async def _run_outbox(self, outbox: RouteOutbox, collector: Collector) -> None:
        await trio.sleep_until(self._routes.direct_by)
        await outbox.run(collector.catch_up)
