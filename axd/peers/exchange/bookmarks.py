"""Notices that this host's store has gone back in time, as when a disk's snapshot is put back.

A host counts the store jobs in which it takes a peer's records, and tells the peer the count in a bookmark. A
store that went back could count up to the same number again. So a bookmark also names its stretch, and each
new link or route begins a new stretch. When the peer hears of another stretch, it gives back the last
bookmark that it had. A store that does not know that bookmark has lost something, and begins a new epoch.
"""

import hmac
import logging

from axd.base.local_host import LocalHost
from axd.delivery import control_records, epochs
from axd.peers.exchange import waste_quota
from axd.store import facts
from axd.store.mail import outbox
from axd.store.writer import Transaction
from crypto.records import Bookmark, BookmarkCheck, Receipt

log = logging.getLogger(__name__)

_STRETCHES_KEPT = 16
GREETING = "greeting"


def greet(local: LocalHost, tx: Transaction, host: str, stretch: int) -> None:
    """Begin this stretch, and make sure that the peer hears of it even if there is nothing else to say."""
    advance(tx, host, stretch, jobs=0)
    # A receipt for nothing is owed like any other record, and every version of ax confirms it.
    outbox.supersede(tx, host, GREETING)
    control_records.issue(local, tx, Receipt(by=local.id, audience=host, deliveries=()), GREETING)


def advance(tx: Transaction, host: str, stretch: int, jobs: int = 1) -> None:
    """Count a job that takes the peer's records, which came by the link or route that began `stretch`.

    A job that changes the roster and tells the peer counts too, in a stretch that began with the daemon.
    """
    stretches = facts.STRETCHES.of(host).get(tx) or []
    if all(name != stretch for name, _ in stretches):
        stretches.append((stretch, stretches[-1][1] if stretches else 0))
    # An earlier route may still be up. It adds to the latest stretch, or two would take turns for ever.
    name, count = stretches.pop()
    facts.STRETCHES.of(host).put(tx, [*stretches, (name, count + jobs)][-_STRETCHES_KEPT:])


def current(local: LocalHost, tx: Transaction, host: str) -> Bookmark | None:
    """Return the bookmark that has to go with whatever this transaction has read for the peer."""
    if not (stretches := facts.STRETCHES.of(host).get(tx)):
        return None
    return _made(local, host, facts.EPOCH.get(tx) or "", *stretches[-1])


def hear(local: LocalHost, tx: Transaction, host: str, bookmark: Bookmark | None) -> None:
    """Keep the peer's bookmark. Call this in the transaction that relies on what came with it."""
    if bookmark is None:
        return
    last = facts.BOOKMARK.of(host).get(tx)
    if last and (last.epoch, last.stretch) != (bookmark.epoch, bookmark.stretch):
        # A peer could name a new stretch in each frame. It is then checked once it has an allowance again.
        if waste_quota.is_spent(local, tx, host):
            return
        waste_quota.charge(tx, host, waste_quota.ROW_BYTES)
        control_records.issue(local, tx, BookmarkCheck(by=local.id, audience=host, bookmark=last))
    elif last and last.count >= bookmark.count:
        return
    facts.BOOKMARK.of(host).put(tx, bookmark)


def check(local: LocalHost, tx: Transaction, host: str, bookmark: Bookmark) -> None:
    """Settle as after a restore if this host made the bookmark, and its store no longer knows that."""
    genuine = _made(local, host, bookmark.epoch, bookmark.stretch, bookmark.count)
    if not hmac.compare_digest(genuine.tag, bookmark.tag) or _is_accounted_for(tx, host, bookmark):
        return
    log.warning("this store has gone back in time, so peers are asked for what it has lost")
    epochs.begin(tx, [bookmark.epoch])
    tx.announce(("epoch", ""))


def _is_accounted_for(tx: Transaction, host: str, bookmark: Bookmark) -> bool:
    epoch = facts.EPOCH.get(tx) or ""
    if bookmark.epoch != epoch:
        return bookmark.epoch < epoch  # Peers make up for all that came before a new epoch.
    stretches = facts.STRETCHES.of(host).get(tx) or []
    too_old_to_tell = len(stretches) == _STRETCHES_KEPT and bookmark.count <= stretches[0][1]
    return too_old_to_tell or any(
        name == bookmark.stretch and end >= bookmark.count for name, end in stretches
    )


def _made(local: LocalHost, host: str, epoch: str, stretch: int, count: int) -> Bookmark:
    tag = local.key.tag(f"bookmark {host} {stretch} {count} {epoch}")
    return Bookmark(epoch=epoch, stretch=stretch, count=count, tag=tag)
