"""Turns stored mail into the results that clients get, and finds the message that an ID names."""

from collections.abc import Sequence
from typing import Literal

from ax.protocol import VERSION, results
from ax.protocol.errors import AxError
from axd.base.timestamps import timestamp
from axd.delivery import outcomes, states
from axd.delivery.core import Core
from axd.delivery.naming import Names, ambiguous
from axd.mail.recipients import takes_answer_in_feed
from axd.store.mail import deliveries, handovers, history, messages
from axd.store.mail.deliveries import Delivery
from axd.store.mail.history import Marking
from axd.store.mail.messages import Head, Scope
from axd.store.queues import leases
from axd.store.writer import RECOVERY, Transaction
from crypto import records
from crypto.codec import ProtocolError
from crypto.records import Message, TooNew


def open_record(tx: Transaction, head: Head) -> Message:
    """Return a message's content. Raise if it was pruned, or if its stored bytes are damaged."""
    signed = messages.records(tx, [head.seq])[head.seq]
    if signed == b"":
        raise AxError("pruned", f"{head.id} was pruned.", "Only its ID and its state are left.", id=head.id)
    try:
        if signed is None or records.digest(signed) != head.digest:
            raise ProtocolError("its bytes have changed")
        return records.read_message(signed)
    except (ProtocolError, TooNew) as error:
        raise AxError("damaged_store", f"{head.id} cannot be read: {error}.", RECOVERY, id=head.id) from error


def without_text(found: results.Status) -> results.Status:
    """Blank a status's subject and notes, in place.

    An agent that looks at the owner's views sees where mail is, and nothing that was written in it.
    """
    for outcome in filter(None, (found["outcome"], *(one["outcome"] for one in found["recipients"]))):
        outcome["note"] = None
    for event in found["events"]:
        event["note"] = None
    found["subject"] = None
    return found


class Views:
    """Builds results within one transaction. It caches names, so it must not outlive that transaction."""

    def __init__(self, core: Core, tx: Transaction) -> None:
        self.names = Names(core.local, tx)
        self._core = core
        self._tx = tx

    def find(self, text: str, scope: Scope | None) -> Head:
        """Return the message that an ID, a prefix or `HOST/ID` names. Mail outside `scope` is not found."""
        host, _, prefix = text.strip().lower().rpartition("/")
        prefix = prefix if prefix.startswith("m_") else f"m_{prefix}"
        if scope and prefix != "m_" and messages.is_too_short(self._tx, prefix):
            message = f"{text[:80]!r} begins the IDs of too many messages on this host."
            raise AxError("ambiguous_id", message, "Give more of the ID.", choices=[])
        found = messages.with_prefix(self._tx, prefix, scope, 6) if prefix != "m_" else []
        found = [head for head in found if host in ("", self.names.host(head.origin), head.origin)]
        if not found and scope and any(leases.with_prefix(self._tx, one, prefix) for one in scope.mailboxes):
            message = f"{text[:80]!r} is a task that you took, which has no thread or delivery on this host."
            raise AxError(
                "unknown_message", message, "It can be fetched, answered and marked.", next="ax todo"
            )
        if not found:
            whose = "of this mailbox " if scope else ""
            own = "Check the ID, and which mailbox is acting. A task has to be taken first."
            elsewhere = "Check the ID. Another host's question is answered as `ax admin feed` says."
            message = f"No message {whose}has the ID {text[:80]!r}."
            hint = own if scope else elsewhere
            raise AxError("unknown_message", message, hint, next="ax messages inbox --all" if scope else None)
        if len(found) > 1:
            ids = [head.id for head in found]
            choices = [
                f"{self.names.host(head.origin)}/{head.id}" if ids.count(head.id) > 1 else head.id
                for head in found
            ]
            raise ambiguous("ambiguous_id", f"Several messages match {text!r}.", choices)
        return found[0]

    def headers(self, rows: Sequence[Delivery]) -> list[results.Header]:
        heads = messages.by_seqs(self._tx, (row.message for row in rows))
        return [self.header(heads[row.message], row) for row in rows]

    def header(self, head: Head, row: Delivery) -> results.Header:
        return {
            "id": head.id,
            "thread": head.root,
            "parent": head.parent,
            "from": self.names.sender(head),
            "to": self.names.address(row.host, row.target),
            "owner": head.source == "owner",
            "subject": head.subject,
            "sent_at": timestamp(head.sent_at),
            "fetched_at": timestamp(row.changed_at) if row.state == "fetched" else None,
            "state": row.state,
            "label": states.LABELS[row.state],
            "role": row.role,
            "revoked": self.names.is_revoked(head.origin),
            "attention": head.attention,
            "request": head.request,
            "open": row.open,
            "kind": head.kind,
            "size": head.size,
        }

    def content(self, message: Message) -> results.Content:
        """Return what a message says. `data` stays JSON text, as msgpack cannot carry every JSON number."""
        files = [_file(one) for one in message.files]
        return {"body": message.body, "data": message.data, "refs": list(message.refs), "attachments": files}

    def message(self, head: Head, row: Delivery, message: Message, *, repeat: bool) -> results.Message:
        answers = messages.replies_from(self._tx, head.id, self._core.local.id, row.mailbox) if repeat else []
        is_closed = head.request and not row.open
        ended = outcomes.latest(self._tx, head.seq).get(row.position) if is_closed else None
        peer = None if head.origin == self._core.local.id else self.names.peer(head.origin)
        # An owner writes across teams, and none may learn of another's members.
        shown = message.to if head.source == "mailbox" else [message.to[row.position]]
        found: results.Message = {
            **self.header(head, row),
            **self.content(message),  # type: ignore[typeddict-item]  # mypy misses the optional fields here.
            "recipients": [self.names.address(to.host, to.target) for to in shown],
            "repeat": repeat,
            "replies": [one.id for one in reversed(answers)],
            "can_reply": head.source == "mailbox" or takes_answer_in_feed(self.names, head),
            "guest": bool(peer and peer.guest),
            "outcome": _outcome(ended) if ended and ended.state in outcomes.ENDING else None,
        }
        return self.with_doer(found, message)

    def with_doer(self, found: results.Message, message: Message) -> results.Message:
        """If the message is a task's result, say who did it, so that a guest's work passes for no other's."""
        task = self.done(message)
        return (
            {**found, "task": task, "guest": found["guest"] or task["taker_role"] == "guest"}
            if task
            else found
        )

    def done(self, message: Message) -> results.Task | None:
        if not (message.done and message.done.taken_by):
            return None
        role = self.names.role_of(message.done.taken_by, message.by)
        return {**self.task(message.done, message.by), "taker_role": role}

    def task(self, task: records.Task, queue_host: str) -> results.Task:
        taker = self.names.party(task.taken_by, queue_host) if task.taken_by else None
        return {"state": task.state, "taken_by": taker, "tries": task.tries}

    def sent(self, head: Head, rows: list[Delivery], *, duplicate: bool) -> results.Sent:
        recipients = self._recipients(rows, history.markings(self._tx, head.seq) if duplicate else [])
        lagging = _lagging(recipients)
        return {
            "id": head.id,
            "thread": head.root,
            "to": _addressed(recipients),
            "state": lagging["state"],
            "label": lagging["label"],
            "duplicate": duplicate,
            "reason": lagging["reason"],
            "recipients": recipients,
        }

    def statuses(self, heads: Sequence[Head], scope: Scope | None) -> list[results.Status]:
        rows = deliveries.by_message(self._tx, (head.seq for head in heads))
        return [self.status(head, scope, rows[head.seq]) for head in heads]

    def status(self, head: Head, scope: Scope | None, rows: list[Delivery] | None = None) -> results.Status:
        rows = deliveries.of(self._tx, head.seq) if rows is None else rows
        if scope and not scope.sent(head):
            rows = [row for row in rows if row.mailbox in scope.mailboxes]
        markings = history.markings(self._tx, head.seq)
        recipients = self._recipients(rows, markings)
        lagging = _lagging(recipients)
        waiting = [row for row in rows if row.state in ("waiting", "cancel_pending")]
        attempts_in = (self._core.reach.next_attempt_in(row.host) for row in waiting)
        pauses = [seconds for seconds in attempts_in if seconds is not None]
        deadlines = [row.expires_at for row in rows if row.expires_at and row.state in ("waiting", "expired")]
        outcomes = [one["outcome"] for one in recipients if one["outcome"]]
        found: results.Status = {
            "id": head.id,
            "thread": head.root,
            "from": self.names.sender(head),
            "to": _addressed(recipients),
            "subject": head.subject,
            "revoked": self.names.is_revoked(head.origin),
            "direction": self._direction(head, rows),
            "sent_at": timestamp(head.sent_at),
            "state": lagging["state"],
            "label": lagging["label"],
            "uncertain": any(row.uncertain for row in rows),
            "reason": lagging["reason"],
            "attempts": max(map(self._attempts, rows)),
            "next_attempt_at": timestamp(self._tx.now + 1000 * min(pauses)) if pauses else None,
            "expires_at": timestamp(min(deadlines)) if deadlines else None,
            "request": head.request,
            "outcome": max(outcomes, key=lambda outcome: outcome["at"], default=None),
            "notice": lagging["notice"],
            "recipients": recipients,
            "events": self._events(head, rows, markings),
        }
        if task := next((row for row in rows if row.task), None):
            found["task"] = self.task(task.as_task(), task.host)
        return found

    def _recipients(self, rows: list[Delivery], markings: list[Marking]) -> list[results.Recipient]:
        latest = {marking.position: marking for marking in markings}
        return [self._recipient(row, latest.get(row.position)) for row in rows]

    def _recipient(self, row: Delivery, marking: Marking | None) -> results.Recipient:
        holders, choices = self._holders(row), row.reason.choices if row.reason else ()
        shown: results.Recipient = {
            "to": self.names.address(row.host, row.target),
            "role": row.role,
            "state": row.state,
            "label": states.LABELS[row.state],
            "uncertain": row.uncertain,
            "reason": self._reason(row, holders),
            "choices": [f"{self.names.host(row.host)}/{one}" for one in choices],
            "holders": holders,
            "open": row.open,
            "outcome": _outcome(marking) if marking else None,
            "notice": self._notice(row),
        }
        if (unsent := self._unsent_bytes(row, holders)) is not None:
            shown["unsent_bytes"] = unsent
        return shown

    def _unsent_bytes(self, row: Delivery, holders: list[str]) -> int | None:
        def files() -> "Sequence[records.File]":
            # A send asks for its result before its message is written.
            message = messages.readable(messages.records(self._tx, [row.message]).get(row.message))
            return message.files if message else ()

        has_left = holders and row.host not in self._core.reach.links
        return self._core.reach.unsent_bytes(row, files) if row.state == "waiting" and not has_left else None

    def _holders(self, row: Delivery) -> list[str]:
        """Return the names of the routes that store this delivery. JSON keeps the name `holders`."""
        under_way = row.uncertain and row.state in ("waiting", "cancel_pending")
        if not (under_way and self._core.reach.routes.keys()):
            return []
        return sorted(map(self.names.route, handovers.routes_storing(self._tx, row)))

    def _while_unlinked(self, row: Delivery, holders: list[str]) -> str:
        """Say how mail is getting to a peer that has no link, or why it is not."""
        routes, host = self._core.reach.routes, self.names.host(row.host)
        reason = row.reason
        deferral = f". At the last try: {reason.text}" if reason and reason.code != "files" else ""
        if holders and row.state == "waiting":
            return f"held for {host} by {' and '.join(holders)}{deferral}"
        if taking := [self.names.route(key) for key in routes.taking(row.host)]:
            what = "goes" if row.state == "waiting" else "the cancellation goes"
            return f"{what} to {host} by {' and '.join(taking)}{deferral}"
        peer = self.names.peer(row.host)
        cause = f": {peer.last_error}" if peer and peer.last_error else ""
        troubles = routes.troubles(row.host)
        others = "".join(f"; {self.names.route(key)}: {why}" for key, why in troubles.items())
        if peer and peer.member_role and peer.last_error and not routes.keys():
            others = (
                ". If neither can dial the other, they need a hub or a carrier: ax fleet set HOST --carrier"
            )
        return f"{host} is not connected{cause}{others}"

    def _reason(self, row: Delivery, holders: list[str]) -> str | None:
        if row.state in ("waiting", "cancel_pending") and row.host not in self._core.reach.links:
            return self._while_unlinked(row, holders)
        if row.state == "waiting" and row.reason is None:
            ahead = self._core.reach.stalled_by(row)
            return f"Behind earlier mail. {ahead.text}" if ahead else None
        if row.reason and row.reason.code == "version_too_new":
            return f"{row.reason.text} This host runs ax {VERSION}."
        return row.reason.text if row.reason else None

    def _notice(self, row: Delivery) -> results.Notice | None:
        if row.notice is None:
            return None
        if row.noticed_at is None:
            return {"state": row.notice, "at": None, "age": None}
        age = max(0, self._tx.now - row.noticed_at) / 1000
        return {"state": row.notice, "at": timestamp(row.noticed_at), "age": age}

    def _attempts(self, row: Delivery) -> int:
        peer = self.names.peer(row.host) if row.state == "waiting" else None
        return peer.attempts - row.attempts_before if peer else row.attempts

    def _direction(self, head: Head, rows: list[Delivery]) -> Literal["out", "in", "local"]:
        if head.origin != self._core.local.id:
            return "in"
        return "local" if all(row.host == self._core.local.id for row in rows) else "out"

    def _events(self, head: Head, rows: list[Delivery], markings: list[Marking]) -> list[results.Event]:
        to: dict[int | None, str] = {row.position: self.names.address(row.host, row.target) for row in rows}
        happened: list[tuple[int, results.EventName, int | None, str | None]]
        happened = [(head.stored_at, "stored", None, None)]
        happened += [(one.at, one.event, one.position, None) for one in history.events_of(self._tx, head.seq)]
        happened += [(one.at, one.state, one.position, one.note) for one in markings]
        happened.sort(key=lambda one: one[1] == "pruned")
        return [
            {"at": timestamp(at), "event": event, "to": to.get(position), "note": note}
            for at, event, position, note in happened
            if position is None or position in to
        ]


def _lagging(recipients: list[results.Recipient]) -> results.Recipient:
    """Return the recipient whose delivery is least advanced, which stands for the whole message."""
    return min(recipients, key=lambda one: states.RANKS[one["state"]])


def _addressed(recipients: list[results.Recipient]) -> str:
    return ",".join([one["to"] for one in recipients if one["role"] == "to"]) or recipients[0]["to"]


def _file(file: records.File) -> results.Attachment:
    return {"name": file.name, "size": file.size, "sha256": file.sha256.hex()}


def _outcome(marking: Marking) -> results.Outcome:
    return {"state": marking.state, "note": marking.note, "at": timestamp(marking.at), "reply": marking.reply}
