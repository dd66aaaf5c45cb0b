"""Settles the mail of a mailbox or a peer that was removed."""

import functools

from axd.delivery import outcomes, transitions
from axd.delivery.core import Core
from axd.delivery.settling import owner_questions, sweeps, tasks
from axd.delivery.settling.sweeps import BATCH, Sweep, Swept
from axd.delivery.states import Event
from axd.store import facts
from axd.store.hosts import peers
from axd.store.mail import deliveries, handovers
from axd.store.mail.deliveries import Delivery
from axd.store.writer import Transaction
from crypto.records import Reason

_MAILBOX_REMOVED = Reason(code="mailbox_removed", text="The mailbox was removed before it fetched this.")
_PEER_REMOVED = Reason(code="peer_removed", text="Its host was removed from this one's peers.")
_CLOSED_AT_ONCE = 50  # Each request that is closed costs a signed record of its own.


def of_mailbox(core: Core, mailbox: str) -> Sweep:
    """Fail its unread mail, close the requests to it, and drop its questions. It counts what fails."""
    return Sweep(facts.REMOVING_MAILBOX.of(mailbox), functools.partial(_mailbox_batch, core, mailbox))


def of_peer(core: Core, host: str) -> Sweep:
    """Fail the mail and the cancellations that wait for it. It counts what fails."""
    return Sweep(facts.REMOVING_PEER.of(host), functools.partial(_peer_batch, core, host))


def silence(tx: Transaction, host: str, *, at_once: bool = False) -> None:
    """Drop the notices of a revoked host's unread mail. Unless `at_once`, `resume` does all but one batch."""
    sweep = _silencing(host)
    sweep.begin(tx, sweeps.past_newest(tx))
    while at_once and sweep.step(tx).cursor is not None:
        pass


async def resume(core: Core) -> None:
    """Take up the removals that no task is finishing, as after a restart or a change of the roster."""
    for mailbox in await core.store.insist(facts.REMOVING_MAILBOX.subjects):
        of_mailbox(core, mailbox).resume(core)
    for host in await core.store.insist(facts.REMOVING_PEER.subjects):
        of_peer(core, host).resume(core)
    for host in await core.store.insist(facts.SILENCING.subjects):
        _silencing(host).resume(core)


def _silencing(host: str) -> Sweep:
    def drop_notices(tx: Transaction, rows: list[Delivery]) -> None:
        deliveries.save(tx, [row._replace(notice=None) for row in rows if row.origin == host and row.notice])

    return sweeps.backwards(facts.SILENCING.of(host), drop_notices)


def _mailbox_batch(core: Core, mailbox: str, tx: Transaction, after: int) -> Swept:
    """Only the search for its questions needs the cursor, since the other rows leave their lists."""
    unread = deliveries.unread(tx, mailbox, 0, BATCH)
    failed = len(transitions.advance(core, tx, unread, Event.FAILED, _MAILBOX_REMOVED))
    # What a vanished client fetched cannot fail any more, and has no reader left either.
    deliveries.save(tx, [row._replace(unread=False, notice=None) for row in unread if row.state == "fetched"])
    if len(unread) == BATCH:
        return Swept(after, failed)
    requests = deliveries.open_for(tx, mailbox, 0, _CLOSED_AT_ONCE)
    tasks.abandon(core, tx, requests)
    failed += sum(row.task in tasks.UNFINISHED for row in requests)
    for row in deliveries.with_keys(tx, (row.key for row in requests)):
        outcomes.mark(core.local, tx, row, "closed", "The mailbox was removed.")
    if len(requests) == _CLOSED_AT_ONCE:
        return Swept(after, failed)
    asked = deliveries.open_for(tx, owner_questions.OWNER.id, after, BATCH)
    owner_questions.drop(core, tx, (row for row in asked if row.sender == mailbox))
    return Swept(asked[-1].message if len(asked) == BATCH else None, failed)


def _peer_batch(core: Core, host: str, tx: Transaction, after: int) -> Swept:
    peer = peers.get(tx, host)
    if peer and not peer.removed:  # It was paired again meanwhile, so what is left can still go.
        tx.announce(("rewind", host))
        return Swept(None)
    rows, cursor = deliveries.owed_to(tx, host, after, BATCH)
    handovers.forget(tx, rows)
    if cursor is None:
        handovers.forget_host(tx, host)
    return Swept(cursor, len(transitions.advance(core, tx, rows, Event.PEER_REMOVED, _PEER_REMOVED)))
