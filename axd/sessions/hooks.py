"""What `ax-hook` prints. Hooks re-attach, remind and carry notices; they never create a mailbox."""

import contextlib
import math

import trio

from ax.protocol.errors import AxError
from ax.protocol.requests.agents import Hook
from axd.agents.acting import Call
from axd.delivery.core import Node
from axd.delivery.naming import Names
from axd.sessions import attaching, notices, parked_mail, setup_notices
from axd.store.hosts import mailboxes, pauses
from axd.store.hosts.mailboxes import Mailbox
from axd.store.mail import deliveries
from axd.store.mail.deliveries import Delivery
from axd.store.writer import Transaction
from registry.harnesses import Session, hooks

_RECALLED = 10


async def hook(call: Call, request: Hook) -> str:
    event = hooks.parse(request.input)
    if event is None or event.in_subagent:  # a subagent would take its parent's notice, and lose it
        return ""
    call.caller = call.caller._replace(harness_session=event.session)
    session = None
    with contextlib.suppress(AxError):
        session = await call.harness_session()
    if session is None or session.harness != request.harness:
        return ""
    if event.mode:
        call.node.harnesses.note_mode(session, event.mode)
    attached = await call.attached()
    if not attached:
        said = await _without_mailbox(call.node, session, event)
    elif event.moment == "start":
        # Not the notice: context given now starts no turn, so the mail would sit unread.
        said = await call.node.store.run(lambda tx: [_reminder(tx, mailbox) for mailbox in attached])
    else:
        said = [await _notice(call, session, mailbox, event) for mailbox in attached]
    text = "\n".join(filter(None, said))
    return hooks.output(event, text) if text else ""


async def _notice(call: Call, session: Session, mailbox: Mailbox, event: hooks.Event) -> str:
    """A notice that cannot be pushed. The courier gives all others."""
    node, courier = call.node, call.node.notifier.courier(mailbox.id)

    def compose(tx: Transaction) -> tuple[list[Delivery], str]:
        rows = []
        if event.moment == "tool" or not session.reachable:
            rows = notices.due(tx, mailbox.id, urgent_only=event.moment == "tool")
        if event.moment == "prompt":
            rows = rows or notices.dropped(tx, mailbox.id)
        if rows and pauses.is_paused(tx, mailbox.id):
            return [], ""
        return rows, notices.of_mail(Names(node, tx), mailbox, rows)

    with trio.move_on_after(1) as patience:  # the courier may be in a slow wake, and a hook must not stall
        async with courier.speaking:
            patience.deadline = math.inf
            rows, text = await node.store.run(compose)
            if not rows or not (event.moment == "prompt" or courier.brake.allows(rows)):
                return ""
            call.client.noticed += notices.keys(rows)  # first, so that it is owed again if the hook vanishes
            await node.store.run(lambda tx: notices.record(node, tx, notices.keys(rows), "sent"))
            if event.moment != "prompt":
                courier.brake.count_wake(rows)
            return text
    return ""


def _reminder(tx: Transaction, mailbox: Mailbox) -> str:
    recent = deliveries.received(tx, mailbox.id, None, _RECALLED)
    asked = deliveries.of(tx, *deliveries.asked(tx, mailbox.id, 0, _RECALLED))
    lists = {
        "Unread": deliveries.unread(tx, mailbox.id, limit=_RECALLED),
        "You owe an answer to": deliveries.open_for(tx, mailbox.id, limit=_RECALLED),
        "You await an answer to": asked,
        "Fetched lately, so not to be done again": [row for row in recent if not row.unread],
    }
    lines = [
        f"{title}: {' '.join(dict.fromkeys(row.id for row in rows))}" for title, rows in lists.items() if rows
    ]
    following = [f"For what to do next: {notices.command('todo', mailbox)}"] if lines else []
    return "\n".join([f"ax: this session's mailbox is {mailbox.name}.", *lines, *following])


async def _without_mailbox(node: Node, session: Session, event: hooks.Event) -> list[str]:
    if event.moment in ("start", "stop"):  # it can soon be asked
        node.signals.fire([("parked", "")])
    if event.moment == "start":
        here = await node.store.run(
            lambda tx: [
                (one, mailboxes.attachment(tx, one.id))
                for one in mailboxes.in_workspace(tx, session.workspace)
            ]
        )
        ours = [(one, row) for one, row in here if one.harness == session.harness and not one.handle]
        return [await _offer(node, one, row) for one, row in ours[:_RECALLED]]
    if event.moment == "tool" or session.reachable:
        return []
    notice = await setup_notices.compose(node, session, await parked_mail.running(node, session.harness))
    if notice is None:
        return []
    await setup_notices.record(node, session, notice)
    return [notice.text]


async def _offer(node: Node, mailbox: Mailbox, attachment: mailboxes.Attachment | None) -> str:
    setup = f"ax agent setup --name {mailbox.name}"
    if await attaching.live(node, attachment):
        # That may be this terminal's last thread, which Codex keeps for a minute after `/new`.
        return (
            f"ax: this workspace's mailbox {mailbox.name} belongs to another running session. "
            f"Only if the user says that this session replaces that one, run:\n{setup} --takeover"
        )
    return (
        f"ax: this workspace has the mailbox {mailbox.name}. To take its mail in this session, run:\n{setup}"
    )
