"""`ax peer list`, `set` and `remove`."""

import trio

from ax.protocol import results
from ax.protocol.errors import AxError
from ax.protocol.requests.hosts import ListPeers, RemovePeer, SetPeer
from axd.agents.acting import Call
from axd.base import paging
from axd.base.timestamps import timestamp
from axd.delivery import control_records, transitions
from axd.delivery.core import Node
from axd.delivery.naming import Names
from axd.delivery.states import Event
from axd.peers import linking
from axd.peers.routes.interface import carrier_key
from axd.peers.terms import named_peer, on_terms, through
from axd.store.hosts import parcels, peers
from axd.store.hosts.peers import Peer
from axd.store.mail import deliveries, handovers
from axd.store.writer import Transaction
from crypto.records import Reason

_CARRIER_SECONDS = 2
_REMOVED = Reason(code="peer_removed", text="Its host was removed from this one's peers.")


async def list_peers(call: Call, request: ListPeers) -> results.Page[results.Peer]:
    node = call.node
    paired = await node.store.run(lambda tx: {peer.id: shown(node, tx, peer) for peer in peers.paired(tx)})
    items = list(paired.values())
    if request.nearby:
        if not node.config.mdns:
            raise AxError(
                "invalid_config",
                "mDNS is turned off, so no host can be seen.",
                "Check `mdns` in config.toml, and AX_MDNS.",
            )
        items = [
            paired.get(one.id) or _stranger(one.name, one.id, one.addresses, node.now())
            for one in await node.network.nearby()
        ]
    return paging.of_all(request.paging, items, lambda item: f"{item['alias']}/{item['id']}")


async def set_peer(call: Call, request: SetPeer) -> results.Peer:
    node = call.node
    await call.require_owner()

    def job(tx: Transaction) -> Peer:
        peer = on_terms(node, tx, named_peer(node, tx, request.host), request.terms)
        peers.save(tx, peer)
        control_records.issue_listings(node, tx, peer)
        return peer

    peer = await linking.change(node, job)
    if request.terms.via and peer.via in node.links:
        await _once_carried(node, peer.id, peer.via)
    return await node.store.run(lambda tx: shown(node, tx, peer))


async def remove_peer(call: Call, request: RemovePeer) -> results.Peer:
    node = call.node
    await call.require_owner()

    def job(tx: Transaction) -> results.Peer:
        peer = named_peer(node, tx, request.host)._replace(removed=True)
        peers.save(tx, peer)
        parcels.drop_of(tx, peer.id)
        handovers.forget_host(tx, peer.id)
        for other in peers.paired(tx):
            if peer.id in (other.via, other.heard_via):
                peers.save(tx, through(tx, other, None if other.via == peer.id else other.via))
        failed = transitions.advance(
            node, tx, deliveries.unfinished_for(tx, peer.id), Event.PEER_REMOVED, _REMOVED
        )
        return {**shown(node, tx, peer), "connected": False, "failed": len(failed)}

    return await linking.change(node, job)


async def _once_carried(node: Node, host: str, carrier: str) -> None:
    """Waits a moment for the carrier to take or refuse the new listing, so that the result says which."""
    key = carrier_key(carrier)
    with trio.move_on_after(_CARRIER_SECONDS), node.signals.watch(("peers", "")) as watch:
        while not (
            (active := node.routes.up.get(key)) and host in active.outboxes and active.outboxes[host].tried
        ):
            await watch.wait()


def shown(node: Node, tx: Transaction, peer: Peer) -> results.Peer:
    connected, known = peer.id in node.links, Names(node, tx)
    seen = tx.now if connected else peer.last_seen
    return {
        "alias": peer.alias,
        "id": peer.id,
        "connected": connected,
        "addresses": list(peer.all_addresses),
        "last_seen": timestamp(seen) if seen else None,
        "last_error": None if connected else peer.last_error,
        "queued": deliveries.count_waiting(tx, peer.id),
        "guest": peer.guest,
        "allow": list(peer.allow),
        "paired": not peer.removed,
        "version": peer.version,
        "routes": [known.route(key) for key in node.routes.taking(peer.id)],
        "route_errors": [f"{known.route(key)}: {why}" for key, why in node.routes.troubles(peer.id).items()],
        "via": known.host(carrier) if (carrier := peer.via or peer.heard_via) else None,
        "carry": peer.carry,
        "carried": parcels.count_for(tx, peer.id) if peer.carry else 0,
    }


def _stranger(name: str, host: str, addresses: tuple[str, ...], now: int) -> results.Peer:
    return {
        "alias": name,
        "id": host,
        "connected": False,
        "addresses": list(addresses),
        "last_seen": timestamp(now),
        "last_error": None,
        "queued": 0,
        "guest": False,
        "allow": [],
        "paired": False,
        "version": None,
        "routes": [],
        "route_errors": [],
        "via": None,
        "carry": False,
        "carried": 0,
    }
