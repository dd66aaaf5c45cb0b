"""Issues control records, which are the receipts, cancellations, outcomes and listings that peers get.

Each joins the outbox in the transaction that caused it.
"""

from collections.abc import Iterable
from typing import Any, cast

from msgspec.structs import replace

from axd.base.local_host import LocalHost
from axd.base.peer_rights import Privilege
from axd.store import facts
from axd.store.hosts import automatic_mailboxes, peers
from axd.store.hosts.mailboxes import Mailbox
from axd.store.hosts.peers import Peer
from axd.store.mail import outbox
from axd.store.mail.deliveries import Delivery
from axd.store.writer import Transaction
from crypto import records
from crypto.records import Cancellation, Control, Entry, Listing, Reason, Receipt, Standing

# This limit keeps a record within the decoder's limit on items, and within a frame.
_STANDINGS_IN_A_RECEIPT = 256
# These reasons quote a harness or tmux, which may name a folder or a session. A peer that may not see
# those is given this text instead.
_QUOTING = {
    "unreachable": "the session cannot be woken",
    "route_failed": "it was not woken; ax tries again",
}


def issue(local: LocalHost, tx: Transaction, record: Control, kind: str | None = None) -> bytes:
    """Sign the record, put it in the outbox unless it is for this host, and return the signed bytes.

    The outbox files it under `kind`, which is by default the record's own.
    """
    signed = records.sign(record, local.key)
    if record.audience != local.id:
        outbox.add(tx, record.audience, kind or record.KIND.decode(), records.digest(signed), signed)
    return signed


def issue_standings(local: LocalHost, tx: Transaction, origin: str, standings: list[Standing]) -> None:
    if any(one.reason and one.reason.code in _QUOTING for one in standings):
        peer = peers.get(tx, origin)
        if not (peer and peer.may(Privilege.SEE_MAILBOX_DETAILS)):
            standings = [_without_quote(one) for one in standings]
    for start in range(0, len(standings), _STANDINGS_IN_A_RECEIPT):
        some = tuple(standings[start : start + _STANDINGS_IN_A_RECEIPT])
        issue(local, tx, Receipt(by=local.id, audience=origin, deliveries=some))


def _without_quote(one: Standing) -> Standing:
    if one.reason and (text := _QUOTING.get(one.reason.code)):
        return replace(one, reason=Reason(code=one.reason.code, text=text))
    return one


def standing(row: Delivery) -> Standing:
    """Describe a delivery to this host as a receipt does."""
    state = cast(Any, row.state)  # A destination's rows are only ever in a receipt's four states.
    plain = Standing(id=row.id, position=row.position, state=state, revision=row.revision, reason=row.reason)
    if row.task:
        return replace(plain, task=row.as_task())
    if row.notice in (None, "owed"):
        return plain
    return replace(plain, notice=row.notice, noticed_at=row.noticed_at)


def issue_receipts(local: LocalHost, tx: Transaction, rows: Iterable[Delivery]) -> None:
    """Issue receipts for those of the rows that came from another host."""
    by_origin: dict[str, list[Standing]] = {}
    for row in rows:
        if row.origin != local.id:
            by_origin.setdefault(row.origin, []).append(standing(row))
    for origin, standings in by_origin.items():
        issue_standings(local, tx, origin, standings)


def issue_cancellations(local: LocalHost, tx: Transaction, rows: Iterable[Delivery]) -> None:
    positions: dict[tuple[str, str], list[int]] = {}
    for row in rows:
        positions.setdefault((row.host, row.id), []).append(row.position)
    for (host, message_id), some in positions.items():
        issue(local, tx, Cancellation(by=local.id, audience=host, id=message_id, positions=tuple(some)))


def entry_for(peer: Peer | None, mailbox: Mailbox) -> Entry | None:
    """Return what a peer may know of a mailbox, if anything. A `peer` of None stands for this host."""
    if peer and not peer.may(Privilege.REACH_EVERY_MAILBOX) and mailbox.name not in peer.allow:
        return None
    detailed = peer is None or peer.may(Privilege.SEE_MAILBOX_DETAILS)
    return Entry(
        id=mailbox.id,
        name=mailbox.name,
        harness=mailbox.harness,
        team=mailbox.team if peer is None or peer.may(Privilege.REACH_EVERY_MAILBOX) else None,
        workspace=mailbox.workspace if detailed and mailbox.workspace else None,
        description=mailbox.description,
        tags=mailbox.tags,
        queue=mailbox.is_queue,
    )


def issue_listings(local: LocalHost, tx: Transaction, *only: Peer) -> None:
    """Tell peers which mailboxes they can address, so that a broadcast includes a host that is away."""
    # The clock keeps the counter rising across a restore from backup.
    counter = max(tx.now, (facts.LISTING_COUNTER.get(tx) or 0) + 1)
    facts.LISTING_COUNTER.put(tx, counter)
    first = automatic_mailboxes.listed(tx, limit=peers.ENTRIES_IN_A_LISTING)
    for peer in only or peers.paired(tx):
        reaches_all = peer.may(Privilege.REACH_EVERY_MAILBOX)
        reached = first if reaches_all else automatic_mailboxes.listed_among(tx, peer.allow)
        entries = [entry for mailbox in reached if (entry := entry_for(peer, mailbox))]
        outbox.supersede(tx, peer.id, Listing.KIND.decode())
        listed = tuple(entries[: peers.ENTRIES_IN_A_LISTING])
        issue(local, tx, Listing(by=local.id, audience=peer.id, counter=counter, mailboxes=listed))
