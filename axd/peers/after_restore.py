"""Sends again what a restore from backup, of this host's store or a peer's, may have lost."""

import functools
import logging

from ax.protocol import limits
from axd.base.local_host import LocalHost
from axd.base.peer_rights import Privilege
from axd.delivery import control_records, outcomes, transitions
from axd.delivery.core import Core
from axd.delivery.settling import sweeps, tasks
from axd.delivery.settling.sweeps import Sweep
from axd.delivery.states import Event
from axd.peers.exchange import waste_quota
from axd.peers.roster import news
from axd.store import facts
from axd.store.hosts import peers
from axd.store.hosts.peers import Peer
from axd.store.mail.deliveries import Delivery
from axd.store.writer import Transaction
from crypto.records import Control, Outcome, Withdrawal

log = logging.getLogger(__name__)

_CANCELLED = ("cancel_pending", "cancelled")
_RECEIPTED = ("delivered", "fetched", "cancelled", "failed")


def offer_again(core: Core, tx: Transaction, peer: Peer) -> None:
    """Offer a restored peer everything again, since it may have forgotten anything that it confirmed.

    This job covers the newest mail, which is the likeliest to be forgotten, and `run` covers the rest. Until
    then no mail leaves for the peer, so that it arrives in order. A guest pays for all this from its
    `quota_waste`, because it could claim a restore with every link.
    """
    log.info("%s has a restored store", peer.alias)
    _charge(tx, peer, 1)
    control_records.issue_listings(core.local, tx, peer)
    if peer.member_role:
        news.catch_up(core, tx, peer._replace(roster_sent=0))
    _sweep(core, peer).begin(tx, sweeps.past_newest(tx))
    tx.announce(("peers", ""))


async def run(core: Core) -> None:
    """Send listings and cancellations after this host's own restore, and finish what `offer_again` began."""
    with core.signals.watch(("peers", "")) as watch:
        await core.store.insist(_take_up_leftovers)
        while True:
            if not await core.store.insist(lambda tx: _step(core, tx)):
                await watch.wait()


def _take_up_leftovers(tx: Transaction) -> None:
    """Start over for the peers that ax 0.2 had not finished with, since it went in the other direction."""
    for host in facts.RETOLD_UP_TO.subjects(tx):
        facts.REOFFERING.of(host).put(tx, sweeps.past_newest(tx))
        facts.RETOLD_UP_TO.of(host).drop(tx)


def _step(core: Core, tx: Transaction) -> bool:
    """Do one batch of the work, and return True if there may be more."""
    recancelling = sweeps.backwards(facts.RECANCELLING, functools.partial(_cancel_again, core.local))
    if facts.LISTING_OUTDATED.get(tx):
        control_records.issue_listings(core.local, tx)
        facts.LISTING_OUTDATED.drop(tx)
        # A member with no standing link has to hear of the new epoch too.
        news.push(core, tx, [], urgent=True)
        facts.RECANCELLING.put(tx, sweeps.past_newest(tx))
    if recancelling.step(tx).cursor is not None:
        return True
    for host in facts.REOFFERING.subjects(tx):
        # A removed peer's sweep rests, and goes on if it is paired again.
        if (peer := peers.get(tx, host)) and not peer.removed:
            _sweep(core, peer).step(tx)
            return True
    return False


def _cancel_again(local: LocalHost, tx: Transaction, rows: list[Delivery]) -> None:
    """Repeat this host's cancellations after its own restore.

    It may have lost the answer to one, or have cancelled mail as never sent that had in fact left.
    """
    cancelled = (row for row in rows if row.host != local.id and row.state in _CANCELLED)
    control_records.issue_cancellations(local, tx, cancelled)


def _sweep(core: Core, peer: Peer) -> Sweep:
    cursor, visit = facts.REOFFERING.of(peer.id), functools.partial(_offer_batch, core, peer)
    return sweeps.backwards(cursor, visit, then=("rewind", peer.id))


def _offer_batch(core: Core, peer: Peer, tx: Transaction, rows: list[Delivery]) -> None:
    local = core.local
    sent = [row for row in rows if (row.origin, row.host) == (local.id, peer.id)]
    deadline = tx.now + limits.LIFETIME_SECONDS * 1000
    # Its next receipt says how a task stands, in revisions that may have started again.
    renewed = (
        row._replace(state="delivered", expires_at=deadline, revision=0, task=None, tries=0, taken_by=None)
        for row in sent
        if _is_left_with_the_peer(row)
    )
    transitions.advance(core, tx, renewed, Event.PEER_RESTORED)
    cancelled = (row for row in sent if row.state in _CANCELLED)
    control_records.issue_cancellations(local, tx, cancelled)
    received = [row for row in rows if row.origin == peer.id and row.state in _RECEIPTED]
    control_records.issue_receipts(local, tx, received)
    _charge(tx, peer, len(received) + _retell(local, tx, peer.id, rows))


def _is_left_with_the_peer(row: Delivery) -> bool:
    """Fetched mail is with its reader. A task that was taken still needs its queue, until that answers."""
    is_unanswered = row.task in tasks.UNFINISHED or (row.task == "done" and row.open)
    return row.state == "delivered" or (row.state == "fetched" and is_unanswered)


def _retell(local: LocalHost, tx: Transaction, host: str, rows: list[Delivery]) -> int:
    """Issue again the latest outcomes of the peer's messages, and withdraw ended requests to it.

    Return how many records that took.
    """
    owed: list[Control] = [
        Outcome(
            by=local.id,
            audience=host,
            id=row.id,
            position=row.position,
            counter=last.counter,
            state=last.state,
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
    return len(owed)


def _charge(tx: Transaction, peer: Peer, rows: int) -> None:
    if not peer.may(Privilege.RESTORE_UNMETERED):
        waste_quota.charge(tx, peer.id, waste_quota.ROW_BYTES * rows)
