"""Waits for one message, which is either any that passes the filters or the reply to one request."""

import contextlib
import functools
import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import trio

from ax.protocol import results
from ax.protocol.errors import AxError
from ax.protocol.requests.mail import Wait
from ax_platform import processes
from axd.base.task_signals import Topic, Watch
from axd.delivery.core import Core, Passed
from axd.delivery.failure_reports import awaiting
from axd.delivery.naming import Names
from axd.mail.fetcher import Fetcher
from axd.mail.portions import Room
from axd.mail.refusals import ATTENTIONS, check_attention, check_timeout
from axd.mail.replies import Replies
from axd.mail.views import Views
from axd.sessions import takeover
from axd.sessions.attaching import SessionTracker
from axd.store.hosts import mailboxes
from axd.store.hosts.mailboxes import Attachment, Mailbox
from axd.store.mail import deliveries, messages
from axd.store.mail.deliveries import Delivery, Key
from axd.store.mail.messages import Head, Scope
from axd.store.writer import Transaction
from axd.waking import notices
from axd.waking.unconfirmed import Unconfirmed
from registry.harnesses import Session


async def wait(
    core: Core,
    tracker: SessionTracker,
    mailbox: Mailbox,
    request: Wait,
    unconfirmed: Unconfirmed,
    room: Room | None,
    *,
    is_shared: bool = False,
) -> results.Message | results.Header:
    """Any number of `is_shared` waiters may peek at once, since a remote reader can vanish unnoticed."""
    scope = Scope(core.local.id, [mailbox.id])
    check_attention(request.min_attention)
    check_timeout(request.timeout)
    deadline = trio.current_time() + (request.timeout or math.inf)
    asked = None
    if (reply_to := request.reply_to) is not None:
        asked = core.reader.look(lambda tx: Views(core, tx).find(reply_to, scope))
        if not scope.sent(asked):
            message = f"{asked.id} is not a message that you sent."
            raise AxError("unknown_message", message, next="ax messages sent")
    attachment = _attachment(core, mailbox)
    session = await tracker.live(attachment)
    waiter = _Waiter(
        core, mailbox, request, asked, attachment if session else None, room, is_shared, unconfirmed
    )

    topics: list[Topic] = [("mailbox", mailbox.id), ("attachment", mailbox.id)]
    if asked is not None:
        topics.append(("message", asked.id))
    with contextlib.ExitStack() as stack:
        if asked is None:
            stack.enter_context(
                _peeking(core, mailbox) if is_shared else _sole_waiter(core, mailbox, request)
            )
        else:
            # With several recipients, one's failure does not end this wait, and so needs its report.
            if len(core.reader.look(lambda tx: deliveries.of(tx, asked.seq))) == 1:
                stack.enter_context(awaiting(core, [asked.id]))
            stack.enter_context(reserving_replies(core, mailbox.id, asked.id))
        watch = stack.enter_context(core.signals.watch(*topics))
        while (found := await waiter.look()) is None:
            with trio.move_on_at(deadline) as timer:
                # A session has to be seen running before mail is fetched for it, which no job can do.
                async with contextlib.nullcontext() if session else waiter.looking_at_arrival():
                    fired = await _any_change(tracker, watch, attachment, session)
            if waiter.found is not None:
                return waiter.found
            if timer.cancelled_caught:
                raise _timeout(request, asked)
            if session is not None:
                now = await tracker.live(attachment)
                if now is None or now.id != session.id:
                    raise _ended(mailbox)
                session = now
            elif ("attachment", mailbox.id) in fired and _attachment(core, mailbox) is None:
                raise _ended(mailbox)  # `detach` also ends a waiter that has no session.
    return found


@contextlib.contextmanager
def reserving_replies(core: Core, mailbox: str, message_id: str) -> Iterator[None]:
    """Make this mailbox's general waiter pass over replies to this message during the block."""
    core.waiters.reserved[mailbox, message_id] += 1
    try:
        yield
    finally:
        core.waiters.reserved -= Counter([(mailbox, message_id)])
        core.signals.fire([("mailbox", mailbox)])


def _attachment(core: Core, mailbox: Mailbox) -> Attachment | None:
    return core.reader.look(lambda tx: mailboxes.attachment(tx, mailbox.id))


@contextlib.contextmanager
def _sole_waiter(core: Core, mailbox: Mailbox, request: Wait) -> Iterator[None]:
    """Register the mailbox's general waiter during the block. A mailbox can have only one."""
    if mailbox.id in core.waiters.general:
        message = f"{mailbox.name} already has a waiter."
        raise AxError("already_waiting", message, "Use its result, or end it first.")
    core.waiters.general[mailbox.id] = _levels(request)
    try:
        yield
    finally:
        del core.waiters.general[mailbox.id]
        core.signals.fire([("notice", mailbox.id)])


@contextlib.contextmanager
def _peeking(core: Core, mailbox: Mailbox) -> Iterator[None]:
    core.waiters.peeking[mailbox.id] += 1
    try:
        yield
    finally:
        core.waiters.peeking -= Counter([mailbox.id])


def _levels(request: Wait) -> tuple[str, ...]:
    return ATTENTIONS[ATTENTIONS.index(request.min_attention) :]


async def _any_change(
    tracker: SessionTracker, watch: Watch, attachment: Attachment | None, session: Session | None
) -> set[Topic]:
    """Wait for a signal, for the attached session to change, or for the watched process to end."""
    if attachment is None or session is None or not (attachment.pid or attachment.watch_pid):
        return await watch.wait()
    async with trio.open_nursery() as nursery:

        async def session_changes() -> None:
            await tracker.harnesses.changed(session)
            watch.wake(("attachment", attachment.mailbox))

        async def process_ends(pid: int) -> None:
            await processes.wait_for_exit(pid, attachment.watch_started or 0)
            watch.wake(("attachment", attachment.mailbox))

        if attachment.pid:
            nursery.start_soon(session_changes)
        if attachment.watch_pid:
            nursery.start_soon(process_ends, attachment.watch_pid)
        fired = await watch.wait()
        nursery.cancel_scope.cancel()
    return fired


_Found = tuple[results.Message | results.Header | None, Unconfirmed]


class _Look(NamedTuple):
    found: _Found
    passed: Passed | None = None
    more: bool = False  # The inbox goes on beyond what one job looks at.
    replies: Replies | None = None


@dataclass
class _Waiter:
    """Looks in the store for the message that one wait is for."""

    core: Core
    mailbox: Mailbox
    request: Wait
    asked: Head | None
    attachment: Attachment | None
    room: Room | None
    is_shared: bool
    unconfirmed: Unconfirmed
    found: results.Message | results.Header | None = None

    async def look(self) -> results.Message | results.Header | None:
        """Return the awaited message if it has come."""
        replies = self._all_replies()
        while True:
            look = await self.core.store.run(functools.partial(self._look, replies))
            self._keep(look)
            if not look.more:
                return self.found
            replies = look.replies

    def looking_at_arrival(self) -> contextlib.AbstractAsyncContextManager[None]:
        """Look in the very commit that stores the mailbox's next mail, so that one sync serves for both."""
        look = functools.partial(self._look, self._all_replies())
        return self.core.store.standing_by(("mailbox", self.mailbox.id), look, self._keep)

    def _keep(self, look: _Look) -> None:
        """Call this only after the commit, since a rollback frees arrival numbers for other mail."""
        self.found, taken = look.found
        self.unconfirmed.add(taken)
        if look.passed:
            self.core.waiters.passed[self._filter] = look.passed

    def _all_replies(self) -> Replies | None:
        return Replies(self.asked, self.mailbox.id) if self.asked else None

    @property
    def _filter(self) -> tuple[str, str, bool]:
        return self.mailbox.id, self.request.min_attention, self.request.wake_on_cc

    def _look(self, replies: Replies | None, tx: Transaction) -> _Look:
        mailbox = mailboxes.get(tx, self.mailbox.id)
        current = mailboxes.attachment(tx, self.mailbox.id) if self.attachment else None
        is_replaced = (current and current.id) != (self.attachment and self.attachment.id)
        if mailbox is None or mailbox.removed or is_replaced:
            raise _ended(self.mailbox)
        if self.is_shared:  # A peek counts as the notice, which a session that has taken over would miss.
            takeover.refuse_token(tx, mailbox)
        return self._look_at_replies(tx, replies) if replies else self._look_further(tx)

    def _look_at_replies(self, tx: Transaction, replies: Replies) -> _Look:
        """Take an unread reply from the next page, or after the last page one that was read before."""
        unread, replies = replies.next_page(tx)
        if (found := self._take(tx, unread))[0] is not None:
            return _Look(found)
        if replies.more:
            return _Look(found, more=True, replies=replies)
        return _Look(self._take(tx, replies.last_resort(self.core, tx)))

    def _look_further(self, tx: Transaction) -> _Look:
        """Look at the next stretch of the inbox, so that mail which fails the filters is passed only once."""
        returns = self.core.signals.fired["returned"]
        passed = self.core.waiters.passed.get(self._filter)
        if passed is None or passed.returns != returns:
            passed = Passed(returns)
        following = deliveries.unread(tx, self.mailbox.id, passed.arrival, 1)
        until = following[0].arrival + deliveries.SPAN if following else passed.arrival
        reserved: list[Key] = []
        found = self._take(tx, self._unread(tx, passed, until, reserved))
        if found[0] is not None:
            return _Look(found)
        last = messages.last_number(tx) if following else until
        return _Look(found, Passed(returns, min(until, last), tuple(reserved)), more=until < last)

    def _take(self, tx: Transaction, candidates: Iterable[tuple[Head, Delivery]]) -> _Found:
        names = Names(self.core.local, tx)
        for head, row in candidates:
            if names.is_revoked(head.origin):  # Its mail wakes nobody, and is read only on purpose.
                continue
            if self.request.peek:
                notices.record(self.core.local, tx, [row.key], "sent")
                return Views(self.core, tx).header(head, row), Unconfirmed()
            fetcher = Fetcher(self.core, tx, self.mailbox.id, self.room, self.request.save_to)
            try:
                fetcher.fetch(head)
            except AxError as error:  # A damaged message must not hide those behind it.
                if error.code == "pruned":  # Only a reply that was read before can have been pruned.
                    raise
            else:
                return fetcher.items[0], fetcher.taken
        return None, Unconfirmed()

    def _unread(
        self, tx: Transaction, passed: Passed, until: int, reserved: list[Key]
    ) -> Iterator[tuple[Head, Delivery]]:
        """Yield the matches up to `until`, but add to `reserved` those that another waiter is to take."""
        for row in self._matches(tx, passed, until):
            head = messages.by_seqs(tx, [row.message])[row.message]
            if head.parent and self.core.waiters.reserved[self.mailbox.id, head.parent]:
                reserved.append(row.key)
            else:
                yield head, row

    def _matches(self, tx: Transaction, passed: Passed, until: int) -> Iterator[Delivery]:
        if passed.reserved:
            yield from (row for row in deliveries.with_keys(tx, passed.reserved) if row.unread)
        after, levels = passed.arrival, _levels(self.request)
        roles = ("to", "cc") if self.request.wake_on_cc else ("to",)
        while after < until and (
            row := deliveries.next_unread(tx, self.mailbox.id, after, until, levels, roles)
        ):
            after = row.arrival
            yield row


def _timeout(request: Wait, asked: Head | None) -> AxError:
    flags = (
        asked and f"--reply-to {asked.id}",
        request.min_attention != ATTENTIONS[0] and f"--min-attention {request.min_attention}",
        request.wake_on_cc and "--wake-on-cc",
        request.peek and "--peek",
    )
    again = " ".join(["ax messages wait", *(flag for flag in flags if isinstance(flag, str))])
    if asked is None:
        return AxError("timeout", "No message came in time.", next=again)
    message = f"No reply to {asked.id} came in time."
    hint = "It is stored: do not send it again."
    return AxError("timeout", message, hint, next=again, retry="never", stored=True, id=asked.id)


def _ended(mailbox: Mailbox) -> AxError:
    message = f"The attachment of {mailbox.name} has ended, or its session has changed."
    return AxError("attachment_ended", message, "Its mail keeps queueing.", next="ax agent whoami")
