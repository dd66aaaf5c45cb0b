"""Works out what `ax-hook` prints: a reminder, a notice, a collision, an offer, or the end of a turn."""

import math
from typing import NamedTuple

import trio

from axd.delivery.core import Core
from axd.delivery.naming import Names
from axd.sessions import automatic, offers, parked_mail
from axd.sessions.attaching import SessionTracker
from axd.store.hosts import pauses
from axd.store.hosts.mailboxes import Mailbox
from axd.store.mail import deliveries
from axd.store.mail.deliveries import Delivery
from axd.store.writer import Transaction
from axd.waking import notices, setup_notices
from axd.waking.collisions import Collisions
from axd.waking.notifier import Courier, Notifier
from axd.waking.unconfirmed import Unconfirmed
from registry.harnesses import Session, hooks

_RECALLED = 10
# A harness shows about 10,000 characters from a hook, so no mailbox's text is added to this many.
_ENOUGH = 6000


class Invocation(NamedTuple):
    """This describes one run of a hook."""

    session: Session
    event: hooks.Event
    unconfirmed: Unconfirmed


def event_to_answer(given: bytes) -> hooks.Event | None:
    """Parse a hook's input. Of a subagent's, only an edit matters."""
    event = hooks.parse(given)
    return None if event is None or (event.in_subagent and not event.edited) else event


async def answer(
    core: Core,
    tracker: SessionTracker,
    notifier: Notifier,
    collisions: Collisions,
    hook: Invocation,
    attached: list[Mailbox],
) -> str:
    """Return what the hook is to print, in a session that has the `attached` mailboxes."""
    session, event, _ = hook
    await collisions.note(session, event.edited)
    if event.in_subagent:  # It would take what is meant for its parent, and lose it.
        return ""
    if event.mode:
        tracker.harnesses.note_mode(session, event.mode)
    abort = tracker.aborts.get((session.id, session.pid))
    if event.is_abort or (abort and abort.claim(event)):
        return hooks.abort_output()
    if not attached and event.moment != "stop" and (made := await automatic.set_up(core, tracker, session)):
        said = [await core.store.run(lambda tx: _reminder(core, tx, made))]
        said += await offers.of_folder(core, tracker, session)
    elif not attached:
        said = await _without_mailbox(core, tracker, session, event)
    elif event.moment == "start":
        # This is only a reminder. Context that is given now starts no turn, so a notice would go unheeded.
        said = await core.store.run(lambda tx: _reminders(core, tx, attached))
    else:
        said = []
        for one in attached:
            if sum(map(len, said)) < _ENOUGH:  # The other mailboxes' notices stay owed, for the next hook.
                said.append(await _notice(core, notifier.courier(one.id), hook, one))
        if event.moment == "stop" and not any(said):
            said = [await notifier.courier(one.id).reminders.at_stop(session) for one in attached[:_RECALLED]]
    if event.moment != "stop":  # Words at a stop would make the turn go on.
        said = [*collisions.take_untold(session), *said]
    text = "\n".join(filter(None, said))
    return hooks.output(event, text) if text else ""


async def _notice(core: Core, courier: Courier, hook: Invocation, mailbox: Mailbox) -> str:
    """Return a notice that cannot be pushed to the session just now. The courier gives all others."""
    session, event, unconfirmed = hook

    def compose(tx: Transaction) -> tuple[list[Delivery], str]:
        rows = []
        if event.moment == "tool" or not session.reachable:
            rows = notices.due(tx, mailbox.id, urgent_only=event.moment == "tool")
        if event.moment == "prompt":
            rows = rows or notices.dropped(tx, mailbox.id)
        if rows and pauses.is_paused(tx, mailbox.id):
            return [], ""
        return rows, notices.of_mail(Names(core.local, tx), mailbox, rows)

    # The courier may be in the middle of a slow wake, and a hook must not stall its session.
    with trio.move_on_after(1) as patience:
        async with courier.speaking:
            patience.deadline = math.inf
            rows, text = await core.store.run(compose)
            if not rows or not (event.moment == "prompt" or courier.brake.allows(rows)):
                return ""
            # This comes before the commit, so that the notice is owed again if the hook vanishes.
            unconfirmed.noticed += notices.keys(rows)
            await core.store.run(lambda tx: notices.record(core.local, tx, notices.keys(rows), "sent"))
            if event.moment != "prompt":
                courier.brake.count_wake(rows)
            return text
    return ""


def _reminders(core: Core, tx: Transaction, attached: list[Mailbox]) -> list[str]:
    said: list[str] = []
    for mailbox in attached:
        if sum(map(len, said)) >= _ENOUGH:
            return [
                *said,
                f"ax: this session has {len(attached) - len(said)} more mailboxes. See: ax agent list",
            ]
        said.append(_reminder(core, tx, mailbox))
    return said


def _reminder(core: Core, tx: Transaction, mailbox: Mailbox) -> str:
    """Tell a session that has just started which mailbox it has, and where its mail stands."""
    recent = deliveries.received(tx, mailbox.id, None, _RECALLED)
    asked = deliveries.of(tx, *deliveries.asked(tx, mailbox.id, 0, _RECALLED))
    lists = {
        "Unread": deliveries.unread(tx, mailbox.id, limit=_RECALLED),
        "You owe an answer to": deliveries.open_for(tx, mailbox.id, limit=_RECALLED),
        "You await an answer to": asked,
        "Fetched lately, so not to be done again": [row for row in recent if not row.unread],
    }
    lines = [f"{title}: {' '.join(notices.message_ids(rows))}" for title, rows in lists.items() if rows]
    following = [f"For what to do next: {notices.command('todo', mailbox)}"] if lines else []
    name = automatic.address(core.local, tx, mailbox) if mailbox.automatic else mailbox.name
    return "\n".join([f"ax: this session's mailbox is {name}.", *lines, *following])


async def _without_mailbox(
    core: Core, tracker: SessionTracker, session: Session, event: hooks.Event
) -> list[str]:
    if event.moment in ("start", "stop"):  # The session can soon be sent a setup notice.
        core.signals.fire([("parked", "")])
    if event.moment == "start":
        return await offers.of_folder(core, tracker, session)
    if event.moment == "tool" or session.reachable:
        return []
    running = await parked_mail.running(core.store, tracker, session.harness)
    notice = await setup_notices.compose(core, tracker, session, running)
    if notice is None:
        return []
    await setup_notices.record(core.store, session, notice)
    return [notice.text]
