"""Holds what composing needs to know about queues: which recipients are queues, and what a result may be."""

from msgspec.structs import replace

from ax.protocol import limits
from ax.protocol.errors import AxError
from ax.protocol.requests.mail import Draft
from axd.base.local_host import LocalHost
from axd.delivery.core import Core
from axd.store import facts
from axd.store.hosts import mailboxes
from axd.store.hosts.mailboxes import Mailbox
from axd.store.mail import deliveries, messages, tallies
from axd.store.mail.messages import Head
from axd.store.queues import leases
from axd.store.queues.leases import Lease
from axd.store.writer import Transaction
from crypto.records import LeasedTask, Message, Recipient


class QueueFinder:
    """Finds the queues among recipients, within one transaction."""

    def __init__(self, local: LocalHost, tx: Transaction) -> None:
        self._local = local
        self._tx = tx
        self._has_queue: dict[tuple[Recipient, ...], bool] = {}
        self._room: dict[str, int] = {}

    def has_queue(self, recipients: tuple[Recipient, ...]) -> bool:
        """A peer's queue is known from its listing. Mail to an unlisted one is a task all the same."""
        if (known := self._has_queue.get(recipients)) is not None:
            return known
        count = sum(self._is_queue(one.host, one.target.name) for one in recipients if one.target.name)
        if count > 1:  # An agent that took it from both could not say which it answers.
            raise AxError("usage", "A task goes to one queue.", "Send it to each of them by itself.")
        return self._has_queue.setdefault(recipients, count > 0)

    def take_room(self, queue: Mailbox) -> None:
        """Raise if this host's own queue is full, since local mail has nowhere to wait."""
        if queue.id not in self._room:
            self._room[queue.id] = limits.OPEN_TASKS - tallies.of(self._tx, queue.id).unread
        if self._room[queue.id] < 1:
            message = f"{queue.name} holds {limits.OPEN_TASKS:,} open tasks."
            raise AxError("queue_full", message, "Send it again once some are taken.", next="ax queue list")
        self._room[queue.id] -= 1

    def _is_queue(self, host: str, name: str) -> bool:
        if host != self._local.id:
            return name in (facts.QUEUES.of(host).get(self._tx) or ())
        mailbox = mailboxes.by_name(self._tx, name)
        return mailbox is not None and mailbox.is_queue


def check(draft: Draft, task: LeasedTask) -> None:
    """Refuse what a queue could not pass on."""
    if draft.keep_open or draft.request or draft.cc or draft.handoff:
        message = "A task has one result, which ends it and goes only to its sender."
        raise AxError("usage", message, "Leave out --keep-open, --request, --wait and --cc.")
    if task.from_owner and draft.files:
        raise AxError("usage", "The owner's feed takes no files.", "Name each with --ref instead.")


def repeated(core: Core, tx: Transaction, lease: Lease, result: Message) -> Head | None:
    """Return the result that stands if this one says the same. A refusal would read as if that had failed."""
    head = _standing_result(core, tx, lease)
    earlier = messages.readable(messages.records(tx, [head.seq])[head.seq]) if head else None
    return head if earlier and earlier == replace(result, id=earlier.id, sent_at=earlier.sent_at) else None


def note_sent(core: Core, tx: Transaction, lease: Lease, result: Message) -> None:
    """Record the result, unless an earlier one still stands. The queue will refuse this one then."""
    if _standing_result(core, tx, lease) is None:
        leases.save(tx, lease._replace(result=result.id))


def _standing_result(core: Core, tx: Transaction, lease: Lease) -> Head | None:
    head = messages.by_ids(tx, core.local.id, [lease.result]).get(lease.result) if lease.result else None
    return head if head and deliveries.of(tx, head.seq)[0].state in ("waiting", "fetched") else None
