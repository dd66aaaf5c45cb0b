"""Puts new messages in the store. Local mail, mail from peers and reports all come this way."""

from typing import Any, NamedTuple

from ax.protocol.results import State
from axd.delivery import no_session
from axd.delivery.core import Core
from axd.store import facts
from axd.store.hosts import pauses
from axd.store.hosts.mailboxes import Mailbox
from axd.store.hosts.peers import Peer
from axd.store.mail import deliveries, messages, parking
from axd.store.mail.deliveries import Delivery, NoticeState
from axd.store.mail.messages import Head
from axd.store.mail.parking import Spot
from axd.store.writer import Transaction
from crypto import records
from crypto.records import Message, Reason, Recipient, Sender


class Parked(NamedTuple):
    """This says where mail waits that has no mailbox yet, and what its sender is told."""

    spot: Spot
    reason: Reason


def notice_for(attention: str, role: str) -> NoticeState | None:
    return "owed" if role == "to" and attention in ("next-checkpoint", "interrupt") else None


def announce_returned(tx: Transaction, row: Delivery) -> None:
    """Announce mail that becomes unread in a mailbox some time after it arrived."""
    tx.announce(("returned", row.mailbox or ""))
    _announce_unread(tx, row)


def _announce_unread(tx: Transaction, row: Delivery) -> None:
    if row.mailbox is None:
        tx.announce(("parked", ""))
        return
    tx.announce(("mailbox", row.mailbox))
    if row.notice:
        tx.announce(("notice", row.mailbox))


def size_of(message: Message, signed: bytes) -> int:
    return len(signed) + (sum(file.size for file in message.files) if message.files else 0)


class Filing:
    """Gathers rows so that a batch costs two statements. Nothing is stored before `flush`."""

    def __init__(self, core: Core, tx: Transaction) -> None:
        self._core = core
        self._tx = tx
        self._number: int | None = None
        self._messages: list[tuple[Head, bytes | None]] = []
        self._deliveries: list[Delivery] = []
        self._parked: list[tuple[Delivery, Spot]] = []
        self._unwoken: dict[str, Reason | None] = {}

    def add(
        self,
        message: Message,
        signed: bytes,
        sender: Sender | str,
        *,
        keep: bool = True,
        fingerprint: bytes | None = None,
        key: str | None = None,
        guarded: bool = False,
    ) -> Head:
        """Add a message, without its deliveries, and return its head.

        `sender` is the mailbox that sent it, or else its `source`. Without `keep`, only the head is stored.
        """
        if isinstance(sender, Sender):
            source, sender_id, name = "mailbox", sender.id, sender.name
        else:
            # A label with a slash could pass for an address.
            source, sender_id, name = sender, None, (message.label or sender).replace("/", "-")
        head = Head(
            self._next_number(),
            message.id,
            message.by,
            source,
            sender_id,
            name,
            message.thread,
            message.parent,
            message.subject,
            message.attention,
            message.request,
            message.kind,
            size_of(message, signed),
            message.sent_at,
            self._tx.now,
            records.digest(signed),
            fingerprint,
            key,
            guarded,
        )
        self._messages.append((head, signed if keep else None))
        return head

    def queue(self, head: Head, position: int, to: Recipient, peer: Peer, expires_at: int) -> Delivery:
        """Add a delivery to another host.

        If a link or a route to that host is open, the same commit records that the message may have left.
        """
        linked = peer.id in self._core.reach.links
        leaving = linked or bool(self._core.reach.routes.taking(peer.id))
        self._tx.announce(("outbox", peer.id))
        if expires_at < self._core.deadlines.next:
            self._tx.announce(("deadline", ""))
        waiting = {"uncertain": leaving, "expires_at": expires_at, "attempts_before": peer.attempts - linked}
        row = self._row(head, position, to, "waiting", **waiting)
        self._deliveries.append(row)
        return row

    def deliver(
        self, head: Head, position: int, to: Recipient, where: Mailbox | Parked, *, withdrawn: bool = False
    ) -> Delivery:
        """Add an unread delivery to this host. If `withdrawn`, it is no longer an open request."""
        if isinstance(where, Mailbox) and where.is_queue:
            self._tx.announce(("opened", where.id))
            row = self._row(head, position, to, "delivered", mailbox=where.id, unread=True, task="open")
            return self._arrive(row._replace(open=True))
        mailbox, reason = (None, where.reason) if isinstance(where, Parked) else (where.id, None)
        notice = None if to.target.owner else notice_for(head.attention, to.role)
        if isinstance(where, Mailbox) and notice:
            reason = self._why_unwoken(where)  # This goes in the first receipt, so that the send shows it.
        row = self._row(
            head, position, to, "delivered", mailbox=mailbox, reason=reason, unread=True, notice=notice
        )
        row = self._arrive(row._replace(open=False) if withdrawn else row)
        if isinstance(where, Parked):
            self._parked.append((row, where.spot))
        _announce_unread(self._tx, row)
        return row

    def consume(self, head: Head, position: int, to: Recipient, queue: Mailbox) -> Delivery:
        """Add the delivery of a result that its queue has accepted. It is fetched, and so past cancelling."""
        row = self._row(head, position, to, "fetched", mailbox=queue.id)._replace(open=False)
        self._deliveries.append(row)
        return row

    def turn_away(self, head: Head, position: int, to: Recipient, reason: Reason | None) -> Delivery:
        """Add a delivery that is refused for `reason` or, with none, was cancelled before it came.

        It is stored so that a repeat of the message always gets the same answer.
        """
        row = self._row(head, position, to, "failed" if reason else "cancelled", reason=reason)._replace(
            open=False
        )
        self._deliveries.append(row)
        return row

    def flush(self) -> None:
        if self._messages:
            messages.insert(self._tx, self._messages)
            self._tx.log("stored", (head.id for head, _ in self._messages))
            self._tx.announce(("stored", ""))
        if self._deliveries:
            deliveries.insert(self._tx, self._deliveries)
        parking.save(self._tx, self._parked)
        self._messages, self._deliveries, self._parked = [], [], []

    def give_way(self) -> None:
        """Store what is gathered, so that another `Filing` can add messages before this one goes on."""
        self.flush()
        self._number = None

    def _next_number(self) -> int:
        self._number = (messages.last_number(self._tx) if self._number is None else self._number) + 1
        return self._number

    def _arrive(self, row: Delivery) -> Delivery:
        if row.message != self._number:  # The message was stored before, for another recipient.
            row = row._replace(arrival=self._next_number())
            facts.LAST_ARRIVAL.put(self._tx, row.arrival)
        self._deliveries.append(row)
        return row

    def _why_unwoken(self, mailbox: Mailbox) -> Reason | None:
        if mailbox.id not in self._unwoken:
            is_paused = pauses.delays_notice(self._tx, mailbox.id)
            self._unwoken[mailbox.id] = (
                pauses.PAUSED if is_paused else no_session.if_known(self._core, self._tx, mailbox)
            )
        return self._unwoken[mailbox.id]

    def _row(self, head: Head, position: int, to: Recipient, state: State, **more: Any) -> Delivery:
        asks = head.request and to.role == "to"
        return Delivery(
            head.id,
            head.origin,
            head.source,
            head.sender,
            head.attention,
            head.seq,
            position,
            to.host,
            to.target,
            to.role,
            head.sender if asks and head.origin == self._core.local.id else None,
            head.seq,
            head.attention != "fyi",
            head.attention == "interrupt",
            state,
            self._tx.now,
            asks,
            **more,
        )
