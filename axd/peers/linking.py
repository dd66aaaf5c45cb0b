"""Between the peer table and the network: whom to link with, and what became of each try."""

import functools
import logging
from collections.abc import Callable
from typing import TypeVar

import trio

from ax.protocol import limits
from axd.delivery import control_records, expiry, transitions
from axd.delivery.core import Node
from axd.delivery.states import Event
from axd.owner import pausing
from axd.peers import after_restore
from axd.peers.exchange import waste
from axd.peers.exchange.frames import Query
from axd.peers.exchange.link import Exchange
from axd.peers.routes import carrier_server
from axd.peers.routes.carrier_client import Carrier
from axd.peers.routes.interface import carrier_key, carrier_of
from axd.store import facts
from axd.store.hosts import peers
from axd.store.hosts.peers import Peer
from axd.store.mail import deliveries
from axd.store.writer import StoreError, Transaction
from crypto.cards import parse_card
from crypto.codec import ProtocolError
from transport.links.link import Link
from transport.network import Contact

T = TypeVar("T")

log = logging.getLogger(__name__)

_HINTS_KEPT = 8

_card = functools.lru_cache(maxsize=1024)(parse_card)  # each link would else check every card again


async def refresh(node: Node) -> None:
    _hand_over(node, await node.store.insist(peers.paired))


async def change(node: Node, job: Callable[[Transaction], T]) -> T:
    """Commit a change to the peer table. The network learns of it even if the caller has gone meanwhile."""
    result, paired = await node.store.run(lambda tx: (job(tx), peers.paired(tx)))
    _hand_over(node, paired)
    return result


def _hand_over(node: Node, paired: list[Peer]) -> None:
    readable = []
    for peer in paired:
        try:
            readable.append((peer, _card(peer.card)))
        except ProtocolError as error:
            log.error("%s is set aside, since its stored card is damaged: %s", peer.alias, error)
    node.network.set_contacts([Contact(card, peer.all_addresses) for peer, card in readable])
    node.hosts = [peer.id for peer in paired]
    node.routes.update(readable)
    node.signals.fire([("peers", "")])


def with_hints(peer: Peer, hints: tuple[str, ...]) -> Peer:
    return peer._replace(hints=tuple(dict.fromkeys(hints + peer.hints))[:_HINTS_KEPT])


async def heard(node: Node, host: str, route: str, epoch: str, software: str) -> Peer:
    """A route has brought a parcel from this peer. It may be an old one, so only a later epoch counts."""
    carrier = carrier_of(route)

    def job(tx: Transaction) -> tuple[Peer, Peer]:
        known = _paired(tx, host)
        peer = known._replace(heard_via=carrier or known.heard_via)
        if epoch >= (known.epoch or ""):
            peer = peer._replace(epoch=epoch, version=known.version if host in node.links else software)
        if peer != known:
            _save(node, tx, known, peer)
        return known, peer

    known, peer = await node.store.insist(job)
    if peer.heard_via != known.heard_via:
        await refresh(node)
    return peer


class Peering:
    """The network's `Events`."""

    def __init__(self, node: Node) -> None:
        self._node = node

    async def linked(self, link: Link) -> None:
        node = self._node
        peer = await self._greet(link)
        exchange = node.links[peer.id] = Exchange(node, peer, link, self._answer)
        try:
            await refresh(node)
            await exchange.run(
                functools.partial(node.routes.keep, Carrier(node, peer.id, exchange)),
                functools.partial(carrier_server.announce, node, peer.id, exchange),
            )
        finally:
            del node.links[peer.id]
            node.signals.fire([("peers", ""), ("outbox", peer.id)])  # which a route may now take
            with trio.CancelScope(shield=True):
                await self._note(peer.id, last_seen=node.now())

    async def missed(self, host: str, error: str) -> None:
        await self._note(host, attempts=1, last_error=error)
        self._node.signals.fire([("peers", "")])
        expiry.tried(self._node, host)
        expiry.tried(self._node, carrier_key(host))

    async def listening(self, port: int) -> None:
        if self._node.config.endpoint is None:
            try:
                await self._node.store.run(lambda tx: facts.PORT.put(tx, port))
            except StoreError as error:
                log.error("%s", error.message)

    async def _answer(self, host: str, query: Query) -> object:
        answer = carrier_server.answer if query.topic in carrier_server.TOPICS else pausing.answer
        return await answer(self._node, host, query)

    async def _greet(self, link: Link) -> Peer:
        node, hello = self._node, link.hello

        def job(tx: Transaction) -> Peer:
            known = _paired(tx, link.peer)
            peer = with_hints(known, link.addresses)._replace(
                attempts=known.attempts + 1,
                epoch=hello.epoch,
                version=hello.software,
                last_seen=tx.now,
                last_error=None,
            )
            _save(node, tx, known, peer)
            return peer

        try:
            return await node.store.run(job)
        except waste.Spent as error:
            raise ProtocolError(str(error)) from error
        except StoreError:
            # With a full disk the link still serves to tell the peer why its mail has to wait.
            known = await node.store.insist(lambda tx: peers.get(tx, link.peer))
            if known is not None and known.epoch in (None, hello.epoch):
                return known
            return await node.store.insist(job)

    async def _note(
        self, host: str, *, attempts: int = 0, last_error: str | None = None, last_seen: int | None = None
    ) -> None:
        def job(tx: Transaction) -> None:
            if peer := peers.get(tx, host):
                seen = last_seen or peer.last_seen
                peers.save(
                    tx,
                    peer._replace(attempts=peer.attempts + attempts, last_error=last_error, last_seen=seen),
                )

        try:
            await self._node.store.run(job)
        except StoreError as error:
            log.error("%s", error.message)


def _paired(tx: Transaction, host: str) -> Peer:
    peer = peers.get(tx, host)
    if peer is None or peer.removed:
        raise ProtocolError("the peer was removed")
    return peer


def _save(node: Node, tx: Transaction, known: Peer, peer: Peer) -> None:
    peers.save(tx, peer)
    if known.epoch not in (None, peer.epoch):
        if peer.guest:
            waste.check(node, tx, peer.id)
        _offer_again(node, tx, peer)


def _offer_again(node: Node, tx: Transaction, peer: Peer) -> None:
    """The peer's store was restored from a backup, so it may have forgotten anything that it confirmed."""
    log.info("%s has a restored store", peer.alias)
    received = deliveries.between(tx, peer.id, node.id, "delivered", "fetched", "cancelled", "failed")
    if peer.guest:  # who could claim a restore with every link
        waste.charge(tx, peer.id, waste.ROW_BYTES * (1 + len(received)))
    deadline = tx.now + limits.LIFETIME_SECONDS * 1000
    unfetched = deliveries.between(tx, node.id, peer.id, "delivered")
    transitions.advance(
        node, tx, (row._replace(expires_at=deadline, revision=0) for row in unfetched), Event.PEER_RESTORED
    )
    control_records.issue_cancellations(
        node, tx, deliveries.between(tx, node.id, peer.id, "cancel_pending", "cancelled")
    )
    control_records.issue_receipts(node, tx, received)
    control_records.issue_listings(node, tx, peer)
    after_restore.remind(tx, peer.id)
