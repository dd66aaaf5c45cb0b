"""Turns drafts into signed, stored messages. One transaction stores all of them or none."""

import hashlib
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from ax.protocol import limits, results
from ax.protocol.errors import AxError
from ax.protocol.requests.mail import Draft
from axd.delivery import control_records, message_limits, outcomes
from axd.delivery.core import Core
from axd.delivery.filing import Filing, Parked
from axd.delivery.settling import owner_questions, tasks
from axd.mail import leased, task_replies
from axd.mail.recipients import RecipientFinder
from axd.mail.refusals import check_draft, refusal
from axd.mail.views import Views, open_record
from axd.sessions.placement import Placer, Survey, Undecided
from axd.store.hosts import automatic_mailboxes, mailboxes, peers
from axd.store.hosts.mailboxes import Mailbox
from axd.store.mail import deliveries, messages
from axd.store.mail.deliveries import Delivery
from axd.store.mail.messages import Head, Scope
from axd.store.queues import leases
from axd.store.queues.leases import Lease
from axd.store.writer import Transaction
from crypto import records
from crypto.codec import encode
from crypto.keys import SigningKey
from crypto.records import File, Message, Reason, Recipient, Result, Task
from registry import names

_REPEAT_WINDOW_MS = 10 * 60 * 1000
_QUOTED = 500


class Answered(NamedTuple):
    """Identifies a message that the owner answers, which may be stored only on another host."""

    id: str
    root: str
    subject: str | None
    to: str | None = None  # This is whom to answer, where the owner gave no address.


class Composer:
    """Composes one sender's drafts within one transaction.

    `sender` is None for the owner, who may give a `label`. `answered` is keyed by a draft's `answers`.
    """

    def __init__(
        self,
        core: Core,
        tx: Transaction,
        sender: Mailbox | None,
        label: str | None,
        found: Survey,
        answered: Mapping[str, Answered],
        allowed: Sequence[str] | None = None,
    ) -> None:
        if sender is not None and ((now := mailboxes.get(tx, sender.id)) is None or now.removed):
            raise AxError("no_agent", f"{sender.name} was removed.", next="ax agent setup")
        self._core = core
        self._tx = tx
        self._sender = sender
        self._sender_id = sender.id if sender else None
        self._scope = Scope(core.local.id, [sender.id]) if sender else None
        self._label = label
        self._answered = answered
        self._views = Views(core, tx)
        self._recipients = RecipientFinder(core.local, tx, self._views.names, sender, allowed)
        self._placer = Placer(core.local, tx, None, found)
        self._filing = Filing(core, tx)
        self._task_targets = task_replies.QueueFinder(core.local, tx)
        self._results: dict[tuple[object, ...], results.Sent] = {}
        self.done: Task | None = None
        """A queue sets this before it passes on a result, which then says who did the task."""
        self._key: SigningKey = core.local.key
        self._certificate: bytes | None = None
        if sender is not None:
            self._key, self._certificate = records.certify(core.local.key, sender.id, sender.name)

    def preview(self, draft: Draft, files: tuple[File, ...], *, thorough: bool) -> results.Preview:
        """Check a draft and say where it would go, without storing it.

        If `thorough`, refuse a name that a connected peer does not list, as that peer would.
        """
        message, _ = self._compose(draft, files)
        self._place(message)
        remote = [one for one in message.to if one.host != self._core.local.id]
        unchecked = [self._address(one) for one in remote if not (thorough and self._is_listed(one))]
        to, cc = ([self._address(one) for one in message.to if one.role == role] for role in ("to", "cc"))
        duplicate = self._repeat(draft, self._fingerprint(draft, message)) is not None
        return {
            "id": None,
            "thread": None,
            "state": None,
            "to": ",".join(to),
            "duplicate": duplicate,
            "dry_run": True,
            "cc": cc,
            "unchecked": unchecked,
        }

    def store(self, drafts: list[tuple[Draft, tuple[File, ...]]]) -> list[results.Sent]:
        """Store the drafts. One that repeats an earlier send gives that send's result."""
        if (
            sender := self._sender
        ) and sender.dormant_since:  # Peers refuse to reply to one that is unlisted.
            automatic_mailboxes.set_dormant(self._tx, sender.id, None)
            control_records.issue_listings(self._core.local, self._tx)
        retried = messages.by_ids(self._tx, self._core.local.id, (draft.id for draft, _ in drafts))
        sent = [self._store(draft, files, retried.get(draft.id)) for draft, files in drafts]
        self._filing.flush()
        return sent

    def _store(self, draft: Draft, files: tuple[File, ...], retried: Head | None) -> results.Sent:
        if retried is not None:  # The client lost the daemon before it heard of the commit.
            first = open_record(self._tx, retried)
            if (retried.sender, first.body, first.files) != (self._sender_id, draft.text, files):
                raise AxError("key_conflict", f"Another message has the ID {draft.id}.", "Use a new ID.")
            return self._sent(retried, first, deliveries.of(self._tx, retried.seq), duplicate=False)
        message, parent = self._compose(draft, files)
        is_for_a_queue = message.result is not None or self._task_targets.has_queue(message.to)
        guarded = draft.repeats != "allow" and draft.key is None and not is_for_a_queue
        fingerprint = self._fingerprint(draft, message) if guarded or draft.key is not None else None
        earlier = self._repeat(draft, fingerprint) if fingerprint else None
        if isinstance(parent, Lease):
            earlier = earlier or task_replies.repeated(self._core, self._tx, parent, message)
        if earlier:
            return self._sent(earlier, message, deliveries.of(self._tx, earlier.seq), duplicate=True)

        places = self._place(message)
        signed = records.sign(message, self._key)
        host_key = self._core.local.key.public
        sender = records.certified(host_key, self._certificate) if self._certificate else "owner"
        head = self._filing.add(
            message, signed, sender, fingerprint=fingerprint, key=draft.key, guarded=guarded
        )
        expires_at = self._tx.now + math.ceil(1000 * (draft.ttl or limits.LIFETIME_SECONDS))
        rows = [self._file(head, message, at, places.get(at), expires_at) for at in range(len(message.to))]
        if isinstance(parent, Lease):
            task_replies.note_sent(self._core, self._tx, parent, message)
        for row in deliveries.of(self._tx, parent.seq) if isinstance(parent, Head) else ():
            if row.mailbox == self._sender_id:
                self._mark_answered(row, message, ends=row.open and not draft.keep_open)
        if draft.answers in self._answered:
            self._filing.flush()
            owner_questions.note_answer(self._core, self._tx, message, rows)
        # New messages whose rows are alike have the same result, apart from their IDs.
        alike = (files, message.result, *(row.shared for row in rows))
        if (sent := self._results.get(alike)) is None:
            sent = self._results[alike] = self._sent(head, message, rows, duplicate=False)
        return {**sent, "id": head.id, "thread": head.root}

    def _sent(self, head: Head, message: Message, rows: list[Delivery], *, duplicate: bool) -> results.Sent:
        sent = self._views.sent(head, rows, duplicate=duplicate)
        return {**sent, "accepted": rows[0].state == "fetched"} if message.result else sent

    def _mark_answered(self, row: Delivery, reply: Message, *, ends: bool) -> None:
        """An answer to the owner stays here, so the asking host learns of each only by its outcome.

        The note has the answer's beginning, which that host can show even while this one is off.
        """
        local, note = self._core.local, None
        if not (ends or row.source == "owner"):
            return
        if row.source == "owner" and row.origin != local.id:
            note = f"Answered in the feed: {reply.body[:_QUOTED]}{'...' * (len(reply.body) > _QUOTED)}"
        last = None if ends else outcomes.latest(self._tx, row.message).get(row.position)
        unchanged = last.state if last and last.state in outcomes.ENDING else "acknowledged"
        outcomes.mark(local, self._tx, row, "handled" if ends else unchanged, note, reply.id)

    def _file(
        self, head: Head, message: Message, position: int, place: Mailbox | Parked | None, expires_at: int
    ) -> Delivery:
        to = message.to[position]
        if isinstance(place, Mailbox) and place.is_queue:
            if message.result:
                return tasks.file_result(self._core, self._tx, self._filing, head, message, position, place)
            self._task_targets.take_room(place)
        if place is not None:
            return self._filing.deliver(head, position, to, place)
        peer = self._views.names.peer(to.host)
        assert peer is not None, "the router gives only paired hosts"
        return self._filing.queue(head, position, to, peer, expires_at)

    def _compose(self, draft: Draft, files: tuple[File, ...]) -> tuple[Message, Head | Lease | None]:
        """Return the unsigned message for a draft, and the message or task that it replies to, if any."""
        check_draft(draft, files)
        taker = self._sender_id if draft.reply_to else None
        if taker and (lease := leased.find(self._core, self._tx, taker, draft.reply_to or "")):
            return self._compose_result(draft, files, lease), lease
        if draft.outcome:
            raise AxError("usage", "Only a task that you have taken is marked by a message.")
        parent = self._received(draft.reply_to) if draft.reply_to is not None else None
        named = self._answered.get(draft.answers or "")
        answered = named or parent
        if parent and parent.source == "owner" and parent.request and files:
            raise AxError("usage", "The owner's feed takes no files.", "Name each with --ref instead.")
        context = answered or (self._views.find(draft.handoff, self._scope) if draft.handoff else None)
        address = draft.to or (named and named.to) or ""
        to = owner_questions.recipient(self._core.local) if draft.to_owner else parent or address
        recipients = self._recipients.recipients(to, draft.cc)
        message = replace(
            self._letter(draft, files, recipients, answered.subject if answered else None),
            thread=context.root if context else None,
            parent=answered.id if answered else None,
            request=draft.request
            or (draft.to_owner and not draft.fyi)
            or self._task_targets.has_queue(recipients),
            done=self.done,
        )
        message_limits.check(message)
        return message, parent

    def _compose_result(self, draft: Draft, files: tuple[File, ...], lease: Lease) -> Message:
        task = leases.task_of(self._tx, lease)
        task_replies.check(draft, task)
        to = self._recipients.recipients(Recipient(host=lease.host, target=task.queue), ())
        message = replace(
            self._letter(draft, files, to, task.message.subject),
            thread=task.message.thread or lease.id,
            parent=lease.id,
            result=Result(token=lease.token, outcome=draft.outcome),
        )
        message_limits.check(message)
        return message

    def _letter(
        self, draft: Draft, files: tuple[File, ...], to: tuple[Recipient, ...], replying_to: str | None
    ) -> Message:
        """Return the message as far as the draft alone says. `replying_to` is the subject that it answers."""
        attention: Any = draft.attention or ("next-checkpoint" if self._sender else "interrupt")
        return Message(
            by=self._core.local.id,
            id=draft.id,
            to=to,
            sent_at=self._tx.now,
            body=draft.text,
            certificate=self._certificate,
            label=self._label,
            team=self._sender.team if self._sender else None,
            subject=_reply_subject(replying_to) if draft.subject is None else draft.subject,
            attention=attention,
            kind=draft.kind,
            data=draft.data,
            refs=tuple(draft.refs),
            files=files,
        )

    def _received(self, text: str) -> Head:
        head = self._views.find(text, self._scope)
        if not any(row.mailbox == self._sender_id for row in deliveries.of(self._tx, head.seq)):
            message = f"{head.id} is your own message."
            hint = "Reply to a message that you received, or to a task that you took. Or send a new one."
            raise AxError("no_reply_mailbox", message, hint, next="ax messages inbox --all")
        return head

    def _place(self, message: Message) -> dict[int, Mailbox | Parked]:
        """Return where the message goes for each recipient on this host, by the recipient's position."""
        places: dict[int, Mailbox | Parked] = {}
        for position, to in enumerate(message.to):
            if to.target.owner:
                places[position] = owner_questions.OWNER
            elif to.host == self._core.local.id:
                try:
                    place = self._placer.place(to.target, message.team, message.parent)
                except Undecided as error:
                    problem = f"Cannot list sessions: {error}"
                    raise AxError("unknown_session", problem, next="ax doctor") from error
                if isinstance(place, Reason) and message.result:  # It is kept, and refused as too late.
                    place = mailboxes.get(self._tx, to.target.mailbox or "") or place
                if isinstance(place, Reason):
                    host = self._views.names.host(to.host)
                    choices = [one if to.target.name else f"{host}/{one}" for one in place.choices]
                    raise refusal(place, self._address(to), choices + self._elsewhere(to.target.name))
                places[position] = place
        return places

    def _elsewhere(self, name: str | None) -> list[str]:
        """Return addresses on peers that an unknown name may have meant, as a mailbox or as a host."""
        return [
            f"{peer.alias}/{listed}"
            for peer in (peers.paired(self._tx) if name else ())
            for listed in self._listed(peer.id) or ()
            if name in (listed, peer.alias)
        ][:5]

    def _is_listed(self, to: Recipient) -> bool:
        """Say whether a linked peer lists this name. Raise if it has a whole listing that lacks the name."""
        listed = self._listed(to.host) if to.host in self._core.reach.links and to.target.name else None
        if listed is None or to.target.name is None or to.target.mailbox:
            return False
        if to.target.name not in listed:
            if not peers.is_whole(peers.listing(self._tx, to.host) or ()):
                return False
            host = self._views.names.host(to.host)
            reason = Reason(code="unknown_recipient", text=f"No mailbox is called {to.target.name!r}.")
            choices = [f"{host}/{one}" for one in names.near(to.target.name, listed)]
            raise refusal(reason, self._address(to), choices)
        return True

    def _listed(self, host: str) -> list[str] | None:
        """Return the names in a peer's listing that the sender may see, or None if it has sent none."""
        entries, sender = peers.listing(self._tx, host), self._sender
        if entries is None:
            return None
        return [one.name for one in entries if sender is None or one.team in (None, sender.team)]

    def _address(self, to: Recipient) -> str:
        return self._views.names.address(to.host, to.target)

    def _fingerprint(self, draft: Draft, message: Message) -> bytes:
        """Return a digest of the content, which is the same for two sends that say the same thing."""
        # A group counts as written, so that a retry is the same send even if its members have changed.
        addresses = [text.lower() for text in (draft.to or "", *draft.cc)]
        written = addresses if any(text.startswith("@") for text in addresses) else []
        # A handoff's data is left out, because it has the thread, which the first send has since joined.
        data = None if draft.handoff else message.data
        timeless = replace(message, id="", sent_at=0, to=() if written else message.to, data=data)
        return hashlib.sha256(encode([timeless, written, draft.ttl, draft.keep_open])).digest()[:16]

    def _repeat(self, draft: Draft, fingerprint: bytes) -> Head | None:
        """Return the earlier send that has the draft's key or, if the draft is guarded, its content."""
        tx, origin = self._tx, self._core.local.id
        self._filing.flush()
        if draft.key is not None:
            first = messages.by_key(tx, origin, self._sender_id, draft.key)
            if first is not None and first.fingerprint != fingerprint:
                message = f"The key {draft.key!r} was used for {first.id}, which has other content."
                hint = "Use a new key for a new message."
                command = f"ax messages status {first.id}"
                raise AxError("key_conflict", message, hint, next=command, id=first.id)
            return first
        if draft.repeats != "guard":
            return None
        for head in messages.alike(tx, origin, self._sender_id, fingerprint, tx.now - _REPEAT_WINDOW_MS):
            if any(row.state in ("waiting", "delivered") for row in deliveries.of(tx, head.seq)):
                return head
        return None


def _reply_subject(subject: str | None) -> str | None:
    if not subject or subject.lower().startswith("re: "):
        return subject
    return f"Re: {subject}"[: limits.SUBJECT_CHARACTERS]
