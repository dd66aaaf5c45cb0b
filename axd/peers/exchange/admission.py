"""Admits a peer's messages exactly once, in order and within its quota."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from ax.protocol import limits
from ax.protocol.errors import AxError
from axd.base.peer_rights import Privilege
from axd.delivery import control_records, message_limits
from axd.delivery.core import Core
from axd.delivery.filing import Filing, Parked, size_of
from axd.delivery.settling import owner_questions, tasks
from axd.peers.exchange import waste_quota
from axd.sessions.placement import Placer, Survey, Undecided
from axd.store.hosts import mailboxes
from axd.store.hosts.mailboxes import Mailbox
from axd.store.hosts.peers import Peer
from axd.store.mail import deliveries, history, messages, tallies
from axd.store.mail.deliveries import Delivery
from axd.store.mail.messages import Head
from axd.store.writer import Transaction
from crypto import records
from crypto.codec import encode
from crypto.records import Message, Reason, Recipient, Sender, Standing, Target

# A pair is a sending mailbox (None for the owner) and a receiving one. The second is "" for parked mail, and
# is the target as written while no harness can say which mailbox it means.
Pair = tuple[str | None, str | Target]
_Decision = tuple[int, Recipient, Mailbox | Parked | Reason | None]
_PLACES = (Mailbox, Parked)

FILES = Reason(code="files", text="Its attachments are on their way.")
_FULL = Reason(code="mailbox_full", text="The mailbox holds too much unfetched mail from this host.")
_QUEUE_FULL = Reason(code="mailbox_full", text="The queue holds too many open tasks.")
_NOT_AN_AGENTS = Reason(code="owner_only", text="A worker cannot speak as the owner. Send from a mailbox.")
_CONFLICT = Reason(code="id_conflict", text="A message with this ID and other content came before.")


class Arrival(Struct, frozen=True):
    message: Message
    sender: Sender | None
    signed: bytes
    complete: bool  # All of its files are here.


class Delay(NamedTuple):
    """The message has to be offered again, and so has all later mail of its pair."""

    reason: Reason


class Admission:
    def __init__(
        self, core: Core, tx: Transaction, peer: Peer, found: Survey, stalled: Mapping[Pair, Reason]
    ) -> None:
        self.stalled = dict(stalled)
        """These pairs have a deferred message, which their later messages must not overtake."""
        self._core = core
        self._tx = tx
        self._peer = peer
        self._placer = Placer(core.local, tx, peer, found)
        self._filing = Filing(core, tx)
        self._room: dict[str, tuple[int, int]] = {}
        self._standings: list[Standing] = []
        self._heads: dict[str, Head] = {}
        self._rows: dict[tuple[str, int], Delivery] = {}
        self._tombstones: set[tuple[str, history.Tombstone]] = set()
        self._wasted = 0

    def admit(self, arrivals: Sequence[Arrival]) -> list[Delay | None]:
        """Store what can be stored, issue its receipts, and say which messages must come again."""
        waste_quota.check(self._core.local, self._tx, self._peer.id)
        ids = [arrival.message.id for arrival in arrivals]
        self._heads = messages.by_ids(self._tx, self._peer.id, ids)
        self._rows = deliveries.of_ids(self._tx, self._peer.id, self._heads) if self._heads else {}
        self._tombstones = history.tombstones_of(self._tx, self._peer.id, ids)
        delays = [self._admit(arrival) for arrival in arrivals]
        self._filing.flush()
        for message in (one.message for one in arrivals if one.sender is None):
            if message.parent and self._peer.may(Privilege.SPEAK_AS_OWNER):
                rows = deliveries.of_ids(self._tx, self._peer.id, [message.id]).values()
                owner_questions.note_answer(self._core, self._tx, message, rows)
        control_records.issue_standings(self._core.local, self._tx, self._peer.id, self._standings)
        waste_quota.charge(self._tx, self._peer.id, self._wasted)
        return delays

    def _admit(self, arrival: Arrival) -> Delay | None:
        message = arrival.message
        decided: list[_Decision] = []
        delay: Delay | None = None
        head = self._heads.get(message.id)
        is_in_conflict = head is not None and not self._repeats(arrival, head)
        for position, to in enumerate(message.to):
            if to.host != self._core.local.id:
                continue
            if is_in_conflict:
                self._wasted += waste_quota.ROW_BYTES
                refused = Standing(id=message.id, position=position, state="failed", reason=_CONFLICT)
                self._standings.append(refused)
            elif known := self._rows.get((message.id, position)):
                self._wasted += waste_quota.ROW_BYTES
                self._standings.append(control_records.standing(known))
            elif isinstance(verdict := self._judge(arrival, to), Delay):
                delay = delay or verdict
            else:
                decided.append((position, to, verdict))
        if decided:
            self._file(arrival, head, decided)
        if delay and arrival.complete and message.id not in self._heads:
            waste_quota.refund_deferred(self._core.local, self._tx, self._peer.id, message.files)
        return delay

    def _repeats(self, arrival: Arrival, head: Head) -> bool:
        """Say whether this is the stored message again, apart from its time of sending.

        A host that went back in time during a send signs the client's retry anew, with a later time.
        """
        if head.digest == records.digest(arrival.signed):
            return True
        if head.size != size_of(arrival.message, arrival.signed):
            return False
        self._filing.flush()
        stored = messages.records(self._tx, [head.seq])[head.seq] or b""
        if len(stored) != len(arrival.signed):  # By naming a file, a short message has caused a long read.
            self._wasted += len(stored)
            return False
        first = messages.readable(stored)
        return first is not None and replace(first, sent_at=arrival.message.sent_at) == arrival.message

    def _judge(self, arrival: Arrival, to: Recipient) -> Mailbox | Parked | Reason | Delay | None:
        """Return its place, a reason to refuse it for good, a delay, or None if it was cancelled first."""
        message = arrival.message
        if (message.id, "cancelled") in self._tombstones:
            return None
        if arrival.sender is None and not self._peer.may(Privilege.SEND_WITHOUT_MAILBOX):
            return _NOT_AN_AGENTS
        sender = arrival.sender.id if arrival.sender else None
        as_written = (sender, to.target)
        try:
            message_limits.check(message)
            team = (message.team or mailboxes.DEFAULT_TEAM) if arrival.sender else None
            where = self._placer.place(to.target, team, message.parent)
        except AxError as error:
            return Reason(code=error.code, text=error.message[:200])
        except Undecided as error:
            self.stalled[as_written] = Reason(code="harness_error", text=str(error)[:200])
        if as_written in self.stalled:
            return Delay(self.stalled[as_written])
        if isinstance(where, Reason):
            return tasks.LEASE_LOST if message.result else where
        mailbox, is_queue = (where.id, where.is_queue) if isinstance(where, Mailbox) else ("", False)
        if is_queue and (message.id, "withdrawn") in self._tombstones:
            return None
        # A result must not wait for room, or behind its sender's tasks, since its lease would run out.
        is_result = is_queue and message.result is not None
        if message.result and is_result and not tasks.leased(self._tx, message.result.token, self._peer.id):
            return tasks.LEASE_LOST
        pair = as_written if is_result else (sender, mailbox)
        if pair not in self.stalled:
            if not (is_result or self._take_room(mailbox, size_of(message, arrival.signed), is_queue)):
                self.stalled[pair] = _QUEUE_FULL if is_queue else _FULL
            elif not arrival.complete:
                takes_files = waste_quota.takes_files(self._core.local, self._tx, self._peer.id)
                self.stalled[pair] = FILES if takes_files else waste_quota.TOO_MANY_FILES
            else:
                return where
        return Delay(self.stalled[pair])

    def _take_room(self, mailbox: str, size: int, is_queue: bool) -> bool:
        if mailbox not in self._room:
            used, config = tallies.of(self._tx, mailbox, self._peer.id), self._core.local.config
            count = config.quota_messages - used.unread
            if is_queue:
                count = min(count, limits.OPEN_TASKS - tallies.of(self._tx, mailbox).unread)
            self._room[mailbox] = (count, config.quota_bytes - used.bytes)
        count, space = self._room[mailbox]
        if count < 1 or space < size:
            return False
        self._room[mailbox] = (count - 1, space - size)
        return True

    def _file(self, arrival: Arrival, head: Head | None, decided: list[_Decision]) -> None:
        message = arrival.message
        keep = any(isinstance(verdict, _PLACES) for _, _, verdict in decided)
        if head is None:
            sender = arrival.sender or ("owner" if self._peer.may(Privilege.SPEAK_AS_OWNER) else "guest")
            head = self._heads[message.id] = self._filing.add(message, arrival.signed, sender, keep=keep)
        elif keep:  # If its earlier recipients were all refused, its record was not kept then.
            self._filing.flush()
            messages.keep_record(self._tx, head.seq, arrival.signed)
        if keep:
            waste_quota.refund_accepted(self._tx, self._peer.id, message.files)
        withdrawn = (message.id, "withdrawn") in self._tombstones
        for position, to, verdict in decided:
            if message.result and isinstance(verdict, Mailbox) and verdict.is_queue:
                row = tasks.file_result(self._core, self._tx, self._filing, head, message, position, verdict)
            elif isinstance(verdict, _PLACES):
                row = self._filing.deliver(head, position, to, verdict, withdrawn=withdrawn)
            else:
                row = self._filing.turn_away(head, position, to, verdict)
                self._wasted += waste_quota.ROW_BYTES + len(
                    encode([head.subject, head.kind, to.target, verdict])
                )
            self._rows[message.id, position] = row
            self._standings.append(control_records.standing(row))
