"""Carries out `ax peer list`, `set` and `remove`."""

from collections.abc import Callable

import trio

from ax.protocol import results
from ax.protocol.errors import AxError
from ax.protocol.requests.hosts import ListPeers, RemovePeer, SetPeer
from axd.base import paging
from axd.base.task_signals import Signals
from axd.base.timestamps import timestamp
from axd.delivery import control_records
from axd.delivery.core import Core
from axd.delivery.naming import Names
from axd.delivery.reach import carrier_key
from axd.delivery.settling import removals
from axd.peers import terms
from axd.peers.linking import Linker
from axd.peers.routes.active import Routes
from axd.peers.terms import named_peer, with_terms
from axd.store.hosts import parcels, peers
from axd.store.hosts.peers import Peer
from axd.store.mail import outgoing
from axd.store.writer import Transaction

_CARRIER_SECONDS = 2
_PRESENCE_SECONDS = 3


async def list_peers(core: Core, linker: Linker, request: ListPeers) -> results.Page[results.Peer]:
    paired = {one["id"]: one for one in await described(core, peers.paired)}
    for one in paired.values():
        one["present"] = None if one["routes"] and not one["connected"] else one["connected"]
    with trio.move_on_after(_PRESENCE_SECONDS):
        for host in (host for host, one in paired.items() if one["present"] is None):
            paired[host]["present"] = bool(await core.reach.routes.present([host]))
    items = list(paired.values())
    if request.nearby:
        if not core.local.config.mdns:
            hint = "Check `mdns` in config.toml, and AX_MDNS."
            raise AxError("invalid_config", "mDNS is turned off, so no host can be seen.", hint)
        nearby = await linker.network.nearby()
        now = core.local.now()
        items = [paired.get(one.id) or _stranger(one.name, one.id, one.addresses, now) for one in nearby]
    return paging.of_all(request.paging, items, lambda item: f"{item['alias']}/{item['id']}")


async def set_peer(core: Core, linker: Linker, request: SetPeer) -> results.Peer:
    def job(tx: Transaction) -> Peer:
        peer = with_terms(core.local, tx, named_peer(core.local, tx, request.host), request.terms)
        peers.save(tx, peer)
        control_records.issue_listings(core.local, tx, peer)
        return peer

    peer = await linker.change(job)
    if request.terms.via and peer.via and peer.via in core.reach.links:
        await _once_carried(core.signals, linker.connections.routes, peer.id, peer.via)
    return (await described(core, lambda tx: [peer]))[0]


async def remove_peer(core: Core, linker: Linker, request: RemovePeer) -> results.Peer:
    def job(tx: Transaction) -> tuple[Peer, int]:
        peer = named_peer(core.local, tx, request.host)
        if peer.member_role:
            message = f"{peer.alias} is a member of the fleet, whose roster decides that."
            raise AxError(
                "fleet_member", message, "Revoke it for everyone.", next=f"ax fleet revoke {peer.alias}"
            )
        return peer._replace(removed=True), terms.remove(core, tx, peer)

    peer, failed = await linker.change(job)
    failed += await removals.of_peer(core, peer.id).finish(core)
    return {**(await described(core, lambda tx: [peer]))[0], "connected": False, "failed": failed}


async def _once_carried(signals: Signals, routes: Routes, host: str, carrier: str) -> None:
    """Wait a moment for the carrier to take or refuse the new listing, so that the result says which."""
    key = carrier_key(carrier)
    with trio.move_on_after(_CARRIER_SECONDS), signals.watch(("peers", "")) as watch:
        while not (key in routes.up and routes.up[key].has_tried(host)):
            await watch.wait()


async def described(core: Core, choose: Callable[[Transaction], list[Peer]]) -> list[results.Peer]:
    """Describe the chosen peers as `ax peer list` shows them."""
    items = await core.store.run(lambda tx: [_uncounted(core, tx, peer) for peer in choose(tx)])

    def count(tx: Transaction) -> None:
        for one in items:
            one["queued"] = outgoing.count(tx, one["id"])
            one["carried"] = parcels.count_for(tx, one["id"]) if one["carry"] else 0

    await core.read(count)
    return items


def _uncounted(core: Core, tx: Transaction, peer: Peer) -> results.Peer:
    connected, known = peer.id in core.reach.links, Names(core.local, tx)
    seen = tx.now if connected else peer.last_seen
    troubles = core.reach.routes.troubles(peer.id)
    return {
        "alias": peer.alias,
        "id": peer.id,
        "connected": connected,
        "addresses": list(peer.all_addresses),
        "last_seen": timestamp(seen) if seen else None,
        "last_error": None if connected else peer.last_error,
        "queued": 0,
        "guest": peer.guest,
        "role": peer.role.value,
        "on_demand": core.reach.is_on_demand(peer.id),
        "allow": list(peer.allow),
        "paired": not peer.removed,
        "version": peer.version,
        "routes": [known.route(key) for key in core.reach.routes.taking(peer.id)],
        "route_errors": [f"{known.route(key)}: {why}" for key, why in troubles.items()],
        "via": known.host(carrier) if (carrier := peer.via or peer.heard_via) else None,
        "carry": peer.carry,
        "carried": 0,
    }


def _stranger(name: str, host: str, addresses: tuple[str, ...], now: int) -> results.Peer:
    """Describe a nearby host that is not paired."""
    return {
        "alias": name,
        "id": host,
        "connected": False,
        "addresses": list(addresses),
        "last_seen": timestamp(now),
        "last_error": None,
        "queued": 0,
        "guest": False,
        "role": None,
        "on_demand": False,
        "allow": [],
        "paired": False,
        "version": None,
        "routes": [],
        "route_errors": [],
        "via": None,
        "carry": False,
        "carried": 0,
    }
