"""Lists the requests that a mailbox has to answer or is waiting on, and lets it mark or withdraw one."""

import functools
import itertools
from collections.abc import Iterator
from typing import Literal, cast, get_args

from ax.protocol import limits, results
from ax.protocol.errors import AxError, too_large
from ax.protocol.requests.conversations import Mark, Pending, Resolve, Todo
from axd.base import paging
from axd.base.timestamps import timestamp
from axd.delivery import control_records, outcomes, states
from axd.delivery.core import Core
from axd.delivery.settling import owner_questions, tasks
from axd.mail import leased
from axd.mail.fetcher import received
from axd.mail.recipients import Absence, absence_of, takes_answer_in_feed
from axd.mail.views import Views
from axd.store.hosts.mailboxes import Mailbox
from axd.store.mail import deliveries, messages, tallies
from axd.store.mail.deliveries import Delivery
from axd.store.mail.messages import Head, Scope
from axd.store.queues import leases
from axd.store.writer import Transaction
from crypto import records
from crypto.records import Withdrawal

_STALE_MS = 24 * 3600 * 1000
_LISTED = 10
_AT_ONCE = 64
_MARKS = get_args(records.Mark)
_NEXT_FOR_ASKER = {"expired": "retry", "failed": "resolve", "cancel_pending": "status"}

_Item = tuple[int, results.Owed]


def mark(core: Core, tx: Transaction, mailbox: Mailbox, request: Mark) -> results.Status:
    """Record the recipient's outcome for a message. A request that has ended cannot be opened again."""
    if request.state not in _MARKS:
        message = f"{request.state[:80]!r} is not an outcome."
        raise AxError("usage", message, f"Choose from {', '.join(_MARKS)}.")
    if len(request.note or "") > limits.NOTE_CHARACTERS:
        raise too_large("The note", f"{limits.NOTE_CHARACTERS} characters", "Shorten it, or reply.")
    scope = Scope(core.local.id, [mailbox.id])
    views = Views(core, tx)
    head = views.find(request.id, scope)
    for row in received(tx, head, mailbox.id):
        last = outcomes.latest(tx, head.seq).get(row.position)
        if last and last.state in outcomes.ENDING and request.state not in outcomes.ENDING:
            message = f"{head.id} is already {last.state}."
            raise AxError("too_late", message, "Reply if there is more to say.", id=head.id)
        if last is None or (last.state, last.note) != (request.state, request.note):
            outcomes.mark(core.local, tx, row, cast(records.Mark, request.state), request.note)
    return views.status(head, scope)


def resolve(core: Core, tx: Transaction, mailbox: Mailbox, request: Resolve) -> results.Status:
    """Withdraw a request that this mailbox sent, from every recipient that still has it open."""
    scope = Scope(core.local.id, [mailbox.id])
    views = Views(core, tx)
    head = views.find(request.id, scope)
    if not scope.sent(head):
        hint = "Only its sender withdraws a request."
        command = f"ax messages mark {head.id} closed"
        raise AxError("not_a_request", f"{head.id} is not your own.", hint, next=command)
    every = deliveries.of(tx, head.seq)
    if not (head.request or any(row.task for row in every)):
        raise AxError("not_a_request", f"{head.id} asked for no answer.", "There is nothing to withdraw.")
    rows = [row for row in every if row.open or row.task in tasks.UNFINISHED]
    outcomes.withdraw(tx, rows)
    tasks.withdraw(core, tx, rows)
    owner_questions.drop(core, tx, rows)
    for host in dict.fromkeys(row.host for row in rows):
        control_records.issue(core.local, tx, Withdrawal(by=core.local.id, audience=host, id=head.id))
    return views.status(head, scope)


async def pending(core: Core, mailbox: Mailbox, request: Pending) -> results.Page[results.Owed]:
    if request.direction not in (None, "incoming", "outgoing"):
        raise AxError("usage", f"{request.direction!r} is not a direction.", "Give incoming or outgoing.")
    after, probe = paging.seq(request.paging) or 0, paging.probe(request.paging)
    items: list[_Item] = []

    def incoming(tx: Transaction, after: int) -> tuple[list[_Item], int | None]:
        rows = deliveries.open_for(tx, mailbox.id, after, _AT_ONCE)
        owed = _Agenda(core, tx, mailbox).owes(rows, only_stale=request.stale)
        return list(itertools.islice(owed, probe)), rows[-1].message if len(rows) == _AT_ONCE else None

    def outgoing(tx: Transaction) -> list[_Item]:
        awaited = _Agenda(core, tx, mailbox).awaits(after, only_stale=request.stale)
        return list(itertools.islice(awaited, probe))

    cursor = None if request.direction == "outgoing" else after
    while cursor is not None and len(items) < probe:  # Few of very many requests may be stale.
        some, cursor = await core.store.run(functools.partial(incoming, after=cursor))
        items += some
    if request.direction != "incoming":
        items += await core.store.run(outgoing)
    page = paging.of_pairs(request.paging, sorted(items, key=lambda item: item[0]))
    # A task that was taken has no number in this store to page by, so all of those lead the first page.
    if request.direction != "outgoing" and not (after or request.stale):
        page["items"][:0] = await core.read(
            lambda tx: [
                leased.owed(core, tx, one) for one in leases.held(tx, mailbox.id, limits.LARGEST_PAGE)
            ]
        )
    return page


def todo(core: Core, tx: Transaction, mailbox: Mailbox, request: Todo) -> results.Todo:
    agenda, tally = _Agenda(core, tx, mailbox), tallies.of(tx, mailbox.id)
    oldest = deliveries.open_for(tx, mailbox.id, 0, _AT_ONCE)
    owes = [leased.owed(core, tx, one) for one in leases.held(tx, mailbox.id, _LISTED + 1)]
    owes += [one for _, one in itertools.islice(agenda.owes(oldest), _LISTED + 1)]
    awaits = [one for _, one in itertools.islice(agenda.awaits(0), _LISTED + 1)]
    listed = {one["id"] for one in owes[:_LISTED]}
    unread = [one for one in agenda.unread(2 * _LISTED + 1) if one["id"] not in listed]
    return {
        "mailbox": mailbox.name,
        "owes": owes[:_LISTED],
        "unread": unread[:_LISTED],
        "awaits": awaits[:_LISTED],
        "counts": {"owes": tally.open + leases.count_held(tx, mailbox.id), "unread": tally.counted},
        "has_more": max(map(len, (owes, unread, awaits))) > _LISTED,
    }


def attention(tx: Transaction, mailbox: Mailbox) -> str | None:
    """Return a few words on the mail that waits, to add to a result that is about something else."""
    tally = tallies.of(tx, mailbox.id)
    counts = {"unread": tally.counted, "to answer": tally.open + leases.count_held(tx, mailbox.id)}
    return ", ".join(f"{count} {what}" for what, count in counts.items() if count) or None


class _Agenda:
    """Lists what one mailbox owes and awaits, oldest first. Each item comes with its paging cursor."""

    def __init__(self, core: Core, tx: Transaction, mailbox: Mailbox) -> None:
        self._tx = tx
        self._mailbox = mailbox
        self._views = Views(core, tx)
        self._names = self._views.names
        self._absence = functools.cache(functools.partial(absence_of, core.local, tx))

    def owes(self, rows: list[Delivery], *, only_stale: bool = False) -> Iterator[_Item]:
        for head, row in self._with_heads(rows):
            if not only_stale or self._why_stale(head, row):
                yield head.seq, self._incoming(head, row)

    def awaits(self, after: int, *, only_stale: bool = False) -> Iterator[_Item]:
        while seqs := deliveries.asked(self._tx, self._mailbox.id, after, _AT_ONCE):
            heads, rows = messages.by_seqs(self._tx, seqs), deliveries.by_message(self._tx, seqs)
            for seq in seqs:
                item = self._outgoing(heads[seq], [row for row in rows[seq] if row.open])
                if only_stale and not item["stale"]:
                    return  # The rest are younger, so none of them is stale.
                yield seq, item
            after = seqs[-1]

    def unread(self, limit: int) -> list[results.Owed]:
        rows = deliveries.counted(self._tx, self._mailbox.id, limit)
        return [self._incoming(head, row) for head, row in self._with_heads(rows)]

    def _with_heads(self, rows: list[Delivery]) -> list[tuple[Head, Delivery]]:
        """Return one pair for each message, though it may have reached this mailbox by two addresses."""
        by_message = {row.message: row for row in rows}
        heads = messages.by_seqs(self._tx, by_message)
        return [(heads[seq], row) for seq, row in by_message.items()]

    def _incoming(self, head: Head, row: Delivery) -> results.Owed:
        absence = self._absence(head.origin, head.sender) if head.sender else None
        if row.unread:
            command = f"ax messages fetch {head.id}"
        elif absence is Absence.REMOVED:
            command = f"ax messages mark {head.id} closed"
        elif absence or not (head.sender or takes_answer_in_feed(self._names, head)):
            command = f"ax messages mark {head.id} handled --note 'TEXT'"
        else:
            command = f"ax reply {head.id} 'TEXT'"
        return self._item(head, [row], "incoming", command)

    def _outgoing(self, head: Head, rows: list[Delivery]) -> results.Owed:
        verb = _NEXT_FOR_ASKER.get(states.least_advanced(row.state for row in rows), "wait --reply-to")
        if all((peer := self._names.peer(row.host)) and peer.removed for row in rows):
            verb = "resolve"
        return self._item(head, rows, "outgoing", f"ax messages {verb} {head.id}")

    def _item(
        self, head: Head, rows: list[Delivery], direction: Literal["incoming", "outgoing"], command: str
    ) -> results.Owed:
        state = states.least_advanced(row.state for row in rows)
        latest = outcomes.latest(self._tx, head.seq)
        marks = [latest[row.position].state for row in rows if row.position in latest]
        why_stale = self._why_stale(head, rows[0])
        item: results.Owed = {
            "id": head.id,
            "thread": head.root,
            "direction": direction,
            "from": self._names.sender(head),
            "to": ",".join(self._names.address(row.host, row.target) for row in rows),
            "revoked": self._names.is_revoked(head.origin),
            "subject": head.subject,
            "sent_at": timestamp(head.sent_at),
            "age": max(0, self._tx.now - head.stored_at) / 1000,
            "state": state,
            "label": states.LABELS[state],
            "outcome": marks[-1] if marks else None,
            "stale": why_stale is not None,
            "why_stale": why_stale,
            "next": command,
        }
        if task := next((row for row in rows if row.task), None):
            item["task"] = self._views.task(task.as_task(), task.host)
        return item

    def _why_stale(self, head: Head, row: Delivery) -> str | None:
        if not row.open:
            return None
        absence = self._absence(head.origin, head.sender) if head.sender else None
        if absence and absence is not Absence.HIDDEN:
            return str(absence)
        return "over 24 hours old" if self._tx.now - head.stored_at > _STALE_MS else None
