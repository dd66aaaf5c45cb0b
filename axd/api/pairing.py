"""Pairing, and the peer table."""

import trio

from ax.protocol import results
from ax.protocol.errors import AxError
from ax.protocol.requests.hosts import (
    AddPeer,
    AwaitJoin,
    Invite,
    Join,
    ListPeers,
    OwnCard,
    RemovePeer,
    SetPeer,
    Terms,
)
from axd import control, ledger, peering
from axd.api import paging
from axd.api.call import Call
from axd.api.views import timestamp
from axd.naming import LOCAL, Names, parse_name
from axd.node import Node
from axd.routes.interface import carrier_key
from axd.states import Event
from axd.store import deliveries, handovers, parcels, peers
from axd.store.peers import Peer
from axd.store.writer import Transaction
from crypto.cards import Card, parse_card
from crypto.codec import ProtocolError
from crypto.records import Reason
from registry import names
from transport.endpoints import format_endpoint, parse_endpoint
from transport.network import Accept, NetworkError

_INVITATION_MS = 10 * 60 * 1000
_LINK_SECONDS = 2
_REMOVED = Reason(code="peer_removed", text="Its host was removed from this one's peers.")
_HINTS = {
    "listen_failed": "Free that port, or choose another with `listen` in config.toml.",
    "invalid_code": "Type the code as `ax peer invite` printed it.",
    "wrong_code": "Check the code. After three misses or ten minutes, invite again.",
    "inviter_not_found": "Give --address, swap roles and invite from here, or pair by `ax peer card`.",
    "pairing_refused": "Invite again, swap roles, or pair by `ax peer card`.",
}


async def invite(call: Call, request: Invite) -> results.Invitation:
    node = call.node
    await call.require_owner()
    try:
        invitation = node.invitation = await node.network.invite(await _acceptor(node, request.terms))
    except NetworkError as error:
        raise _explained(error) from error
    return {
        "code": invitation.code,
        "expires_at": timestamp(node.now() + _INVITATION_MS),
        "addresses": list(invitation.addresses),
    }


async def await_join(call: Call, request: AwaitJoin) -> results.Peer:
    invitation = call.node.invitation
    if invitation is not None and invitation.code == request.code and (card := await invitation.wait()):
        if invitation.refusal:
            hint = "This host trusts it, but not the other way round. Invite again, or remove it."
            raise AxError("pairing_refused", f"The other host refused: {invitation.refusal}", hint)
        return await _once_linked(call.node, card.id)
    ending = invitation.ended if invitation and invitation.code == request.code else "closed"
    raise AxError("invitation_ended", f"Nobody joined: the invitation was {ending}.", next="ax peer invite")


async def join(call: Call, request: Join) -> results.Peer:
    await call.require_owner()
    accept = await _acceptor(call.node, request.terms)
    address = next(iter(request.terms.addresses or ()), None)
    try:
        card = await call.node.network.join(request.code, address, accept)
    except NetworkError as error:
        raise _explained(error) from error
    return await _once_linked(call.node, card.id)


async def own_card(call: Call, request: OwnCard) -> dict[str, str]:
    return {"card": (await call.node.network.card()).text}


async def add_peer(call: Call, request: AddPeer) -> results.Peer:
    await call.require_owner()
    try:
        card = parse_card(request.card)
    except ProtocolError as error:
        raise AxError(
            "invalid_card",
            f"That is not a usable card: {error}.",
            "Copy the whole line that `ax peer card` prints.",
        ) from error
    await _pair(call.node, card, card.addresses, request.terms)
    return await _once_linked(call.node, card.id)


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
        peer = _on_terms(node, tx, _named(node, tx, request.host), request.terms)
        peers.save(tx, peer)
        control.issue_listings(node, tx, peer)
        return peer

    peer = await peering.change(node, job)
    if request.terms.via and peer.via in node.links:
        await _once_carried(node, peer.id, peer.via)
    return await node.store.run(lambda tx: shown(node, tx, peer))


async def remove_peer(call: Call, request: RemovePeer) -> results.Peer:
    node = call.node
    await call.require_owner()

    def job(tx: Transaction) -> results.Peer:
        peer = _named(node, tx, request.host)._replace(removed=True)
        peers.save(tx, peer)
        parcels.drop_of(tx, peer.id)
        handovers.forget_host(tx, peer.id)
        for other in peers.paired(tx):
            if peer.id in (other.via, other.heard_via):
                peers.save(tx, _through(tx, other, None if other.via == peer.id else other.via))
        failed = ledger.advance(
            node, tx, deliveries.unfinished_for(tx, peer.id), Event.PEER_REMOVED, _REMOVED
        )
        return {**shown(node, tx, peer), "connected": False, "failed": len(failed)}

    return await peering.change(node, job)


async def _acceptor(node: Node, terms: Terms) -> Accept:
    """Checks the terms now, so that a mistake in them does not use up a code."""
    await node.store.run(lambda tx: _on_terms(node, tx, Peer("", "", b"", ""), terms._replace(alias=None)))
    if terms.alias is not None:
        parse_name(terms.alias)

    async def accept(card: Card, hints: tuple[str, ...]) -> None:
        try:
            await _pair(node, card, hints, terms)
        except AxError as error:
            raise NetworkError("pairing_refused", error.message) from error

    return accept


async def _pair(node: Node, card: Card, hints: tuple[str, ...], terms: Terms) -> None:
    if card.id == node.id:
        hint = "Add the other machine's card. If it is a clone, move its AX_HOME aside to get a new key."
        raise AxError("invalid_card", "That card holds this host's own key.", hint)

    def job(tx: Transaction) -> None:
        known = peers.get(tx, card.id)
        if known is None or known.removed:
            taken = {LOCAL, node.config.name, *(peer.alias for peer in peers.paired(tx))}
            new = Peer(card.id, names.unused(card.name, taken), card.key, card.text)
            known = new._replace(attempts=known.attempts, epoch=known.epoch) if known else new
        peer = _on_terms(node, tx, peering.with_hints(known._replace(card=card.text), hints), terms)
        peers.save(tx, peer)
        control.issue_listings(node, tx, peer)
        tx.log(f"paired with {peer.alias}", [peer.id])

    await peering.change(node, job)


def _on_terms(node: Node, tx: Transaction, peer: Peer, terms: Terms) -> Peer:
    if terms.alias is not None:
        alias = parse_name(terms.alias)
        holder = peers.by_alias(tx, alias)
        if alias in (LOCAL, node.config.name):
            raise AxError("alias_taken", f"{alias} names this host.", "Choose another --alias.")
        if holder and holder.id != peer.id:
            hint = f"Choose another --alias. If it was reinstalled, first run `ax peer remove {alias}`."
            raise AxError("alias_taken", f"{alias} already names another host.", hint)
        peer = peer._replace(alias=alias)
    if terms.addresses is not None:
        try:
            peer = peer._replace(
                addresses=tuple(format_endpoint(*parse_endpoint(one)) for one in terms.addresses if one)
            )
        except ValueError as error:
            raise AxError(
                "invalid_address", f"{str(error).rstrip('.')}.", "Write HOST:PORT, or [IPv6]:PORT."
            ) from error
    if terms.allow is not None:
        if terms.guest is False:
            raise AxError(
                "usage",
                "--allow is for guests: your own hosts reach every mailbox.",
                "Leave out one of the two.",
            )
        peer = peer._replace(
            guest=True, allow=tuple(sorted({parse_name(name) for name in terms.allow if name}))
        )
    if terms.guest is not None:
        peer = peer._replace(guest=terms.guest, allow=peer.allow if terms.guest else ())
    if terms.via is not None:
        peer = _through(tx, peer, _named(node, tx, terms.via).id if terms.via else None)
    if terms.carry is not None:
        peer = peer._replace(carry=terms.carry)
        if not terms.carry:
            parcels.drop_of(tx, peer.id)
    return peer


def _through(tx: Transaction, peer: Peer, carrier: str | None) -> Peer:
    if carrier == peer.id:
        raise AxError(
            "usage", "A host cannot be its own carrier.", "Give --via a third host, paired with both."
        )
    for former in {peer.via, peer.heard_via} - {carrier}:
        if former:
            handovers.forget_route(tx, carrier_key(former), peer.id)
    return peer._replace(via=carrier, heard_via=None)


def _named(node: Node, tx: Transaction, host: str) -> Peer:
    peer = Names(node, tx).resolve(host)
    if peer is None:
        raise AxError("unknown_host", f"{host} is this host, and not a peer.", next="ax peer list")
    return peer


async def _once_linked(node: Node, host: str) -> results.Peer:
    """Waits a moment for the first try, so that the result says how it went."""

    def job(tx: Transaction) -> results.Peer:
        return shown(node, tx, _named(node, tx, host))

    with trio.move_on_after(_LINK_SECONDS), node.signals.watch(("peers", "")) as watch:
        while not (now := await node.store.run(job))["connected"] and not (
            now["last_error"] or now["routes"]
        ):
            await watch.wait()
    return await node.store.run(job)


async def _once_carried(node: Node, host: str, carrier: str) -> None:
    """Waits a moment for the carrier to take or refuse the new listing, so that the result says which."""
    key = carrier_key(carrier)
    with trio.move_on_after(_LINK_SECONDS), node.signals.watch(("peers", "")) as watch:
        while not (
            (relay := node.relays.up.get(key)) and host in relay.dispatches and relay.dispatches[host].tried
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
        "routes": [known.route(key) for key in node.relays.taking(peer.id)],
        "route_errors": [f"{known.route(key)}: {why}" for key, why in node.relays.troubles(peer.id).items()],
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


def _explained(error: NetworkError) -> AxError:
    cause = str(error).rstrip(".")
    return AxError(error.code, f"Cannot pair: {cause}.", _HINTS.get(error.code))
