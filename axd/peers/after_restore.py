"""Sends again what a restore from backup, of this host's store or a peer's, may have lost."""

import logging
from typing import cast

from ax.protocol import limits
from axd.base.local_host import LocalHost
from axd.base.peer_rights import Privilege
from axd.delivery import control_records, outcomes, transitions
from axd.delivery.core import Core
from axd.delivery.states import Event
from axd.peers.exchange import waste_quota
from axd.store import facts
from axd.store.hosts import peers
from axd.store.hosts.peers import Peer
from axd.store.mail import deliveries
from axd.store.mail.deliveries import Delivery
from axd.store.mail.pruning import following
from axd.store.writer import Transaction
from crypto.records import Control, Mark, Outcome, Withdrawal

log = logging.getLogger(__name__)

_BATCH = 200


async def run(core: Core) -> None:
    """Send this host's listings after its own restore, and tell restored peers again how requests ended."""
    with core.signals.watch(("peers", "")) as watch:
        while True:
            if not await core.store.insist(lambda tx: _step(core, tx)):
                await watch.wait()


def _step(core: Core, tx: Transaction) -> bool:
    """Do one batch of the work, and return True if there may be more."""
    if facts.LISTING_OUTDATED.get(tx):
        control_records.issue_listings(core.local, tx)
        facts.LISTING_OUTDATED.drop(tx)
    stored = {host: facts.RETOLD_UP_TO.of(host).get(tx) for host in core.reach.links}
    cursors = {host: seq for host, seq in stored.items() if seq is not None}
    for host, after in cursors.items():
        if seqs := following(tx, after, _BATCH):
            _retell(core.local, tx, host, deliveries.of(tx, *seqs))
            facts.RETOLD_UP_TO.of(host).put(tx, seqs[-1])
        else:
            facts.RETOLD_UP_TO.of(host).drop(tx)
    return bool(cursors)


def _retell(local: LocalHost, tx: Transaction, host: str, rows: list[Delivery]) -> None:
    """Issue again the latest outcomes of the peer's messages, and withdraw ended requests to it."""
    owed: list[Control] = [
        Outcome(
            by=local.id,
            audience=host,
            id=row.id,
            position=row.position,
            counter=last.counter,
            state=cast(Mark, last.state),
            at=last.at,
            note=last.note,
            reply=last.reply,
        )
        for row in rows
        if row.origin == host and (last := outcomes.latest(tx, row.message).get(row.position))
    ]
    # Requests that the peer itself answered are withdrawn too, or its agent would be asked to answer twice.
    # A withdrawal ends a request for all of a host's recipients, so none may still owe an answer.
    asked = [row for row in rows if row.host == host and row.asker and row.state not in outcomes.LOST]
    ended = {row.id for row in asked} - {row.id for row in asked if row.open}
    owed += [Withdrawal(by=local.id, audience=host, id=one) for one in sorted(ended)]
    for record in owed:
        control_records.issue(local, tx, record)
    if (peer := peers.get(tx, host)) and not peer.may(Privilege.RESTORE_UNMETERED):
        waste_quota.charge(tx, host, waste_quota.ROW_BYTES * len(owed))


def offer_again(core: Core, tx: Transaction, peer: Peer) -> None:
    """Offer a restored peer everything again, since it may have forgotten anything that it confirmed.

    A guest pays for this from its `quota_waste`, because it could claim a restore with every link.
    """
    log.info("%s has a restored store", peer.alias)
    received = deliveries.between(tx, peer.id, core.local.id, "delivered", "fetched", "cancelled", "failed")
    if not peer.may(Privilege.RESTORE_UNMETERED):
        waste_quota.charge(tx, peer.id, waste_quota.ROW_BYTES * (1 + len(received)))
    deadline = tx.now + limits.LIFETIME_SECONDS * 1000
    unfetched = deliveries.between(tx, core.local.id, peer.id, "delivered")
    renewed = (row._replace(expires_at=deadline, revision=0) for row in unfetched)
    transitions.advance(core, tx, renewed, Event.PEER_RESTORED)
    cancelled = deliveries.between(tx, core.local.id, peer.id, "cancel_pending", "cancelled")
    control_records.issue_cancellations(core.local, tx, cancelled)
    control_records.issue_receipts(core.local, tx, received)
    control_records.issue_listings(core.local, tx, peer)
    facts.RETOLD_UP_TO.of(peer.id).put(tx, 0)
