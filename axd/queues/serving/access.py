"""Says which of this host's queues another host or team may see, and take from."""

from collections.abc import Collection

from ax.protocol.errors import AxError
from axd.base.local_host import LocalHost
from axd.base.peer_rights import Privilege, Role
from axd.delivery.naming import Names
from axd.queues.queries import Taker
from axd.store.hosts import mailboxes, peers
from axd.store.hosts.mailboxes import Mailbox
from axd.store.hosts.peers import Peer
from axd.store.mail.messages import Head
from axd.store.queues import queues
from axd.store.queues.grants import Grant
from axd.store.queues.queues import Queue
from axd.store.writer import Transaction
from crypto.records import Party


def is_visible(mailbox: Mailbox, peer: Peer | None, teams: Collection[str] | None) -> bool:
    """A queue is seen by whoever could send to it. A `peer` of None stands for this host."""
    if peer and not peer.may(Privilege.REACH_EVERY_MAILBOX):
        return mailbox.is_queue and mailbox.name in peer.allow
    return mailbox.is_queue and (teams is None or mailbox.team in teams)


def visible(tx: Transaction, name: str, peer: Peer | None, teams: Collection[str] | None) -> Mailbox:
    mailbox = mailboxes.by_name(tx, name)
    if mailbox is None or not is_visible(mailbox, peer, teams):
        raise AxError("unknown_queue", "No queue of that name is open to this agent.")
    return mailbox


def may_take(local: LocalHost, queue: Queue, peer: Peer | None) -> bool:
    if queue.takers is None:
        return peer is None or peer.role is Role.OWN
    return (peer.id if peer else local.id) in queue.takers


def may_look_inside(local: LocalHost, queue: Queue, peer: Peer | None) -> bool:
    """Say whether a host may see a queue's tasks and agents, and not only how many there are."""
    return peer is None or peer.role is Role.OWN or may_take(local, queue, peer)


def to_take_from(
    local: LocalHost, tx: Transaction, name: str, peer: Peer | None, taker: Taker
) -> tuple[Mailbox, Queue]:
    mailbox = visible(tx, name, peer, [taker.team])
    if not may_take(local, queue := queues.get(tx, mailbox.id), peer):
        raise not_a_taker()
    return mailbox, queue


def may_keep(local: LocalHost, tx: Transaction, grant: Grant) -> bool:
    """Say whether the host of a lease could still be granted it."""
    peer, mailbox = peers.get(tx, grant.host), mailboxes.get(tx, grant.queue)
    if mailbox is None or (grant.host != local.id and (peer is None or peer.removed)):
        return False
    return is_visible(mailbox, peer, None) and may_take(local, queues.get(tx, grant.queue), peer)


def not_a_taker() -> AxError:
    return AxError("may_not_take", "This host is not among the queue's takers.")


def sender_of(names: Names, head: Head) -> Party:
    return names.as_party(head.origin, head.sender_name, is_mailbox=head.source == "mailbox")
