"""What is owed after a restore, of this host's store or a peer's, besides mail and receipts."""

from typing import cast

from axd.delivery import control_records, outcomes
from axd.delivery.core import Node
from axd.peers.exchange import waste
from axd.store import facts
from axd.store.hosts import peers
from axd.store.mail import deliveries
from axd.store.mail.deliveries import Delivery
from axd.store.mail.pruning import following
from axd.store.writer import Transaction
from crypto.records import Control, Mark, Outcome, Withdrawal

_BATCH = 200


def remind(tx: Transaction, host: str) -> None:
    """This peer was restored, and has to hear again how requests ended."""
    facts.RETOLD_UP_TO.of(host).put(tx, 0)


async def run(node: Node) -> None:
    with node.signals.watch(("peers", "")) as watch:
        while True:
            if not await node.store.insist(lambda tx: _step(node, tx)):
                await watch.wait()


def _step(node: Node, tx: Transaction) -> bool:
    """True if there may be more to do."""
    if facts.LISTING_OUTDATED.get(tx):
        control_records.issue_listings(node, tx)
        facts.LISTING_OUTDATED.drop(tx)
    cursors = {host: seq for host in node.links if (seq := facts.RETOLD_UP_TO.of(host).get(tx)) is not None}
    for host, after in cursors.items():
        seqs = following(tx, after, _BATCH)
        if seqs:
            _remind_of(node, tx, host, deliveries.of(tx, *seqs))
            facts.RETOLD_UP_TO.of(host).put(tx, seqs[-1])
        else:
            facts.RETOLD_UP_TO.of(host).drop(tx)
    return bool(cursors)


def _remind_of(node: Node, tx: Transaction, host: str, rows: list[Delivery]) -> None:
    owed: list[Control] = [
        Outcome(
            by=node.id,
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
    # Also those that the peer itself answered, which its agent would otherwise be asked to answer twice.
    # A withdrawal ends a request for all of a host's recipients, so none may still owe an answer.
    asked = [row for row in rows if row.host == host and row.asker and row.state not in outcomes.LOST]
    ended = {row.id for row in asked} - {row.id for row in asked if row.open}
    owed += [Withdrawal(by=node.id, audience=host, id=one) for one in sorted(ended)]
    for record in owed:
        control_records.issue(node, tx, record)
    if (peer := peers.get(tx, host)) and peer.guest:  # who could claim a restore with every link
        waste.charge(tx, host, waste.ROW_BYTES * len(owed))
