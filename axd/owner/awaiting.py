"""Waits for an agent's answer to the owner's request.

The answer stays on the agent's host. Its outcome comes here and names it, and that host is then asked for it.
"""

import math

import trio

from ax.protocol import results
from ax.protocol.errors import AxError
from ax.protocol.requests.owner import AwaitAnswer
from axd.agents.across_hosts import Host
from axd.base.timestamps import timestamp
from axd.delivery import states
from axd.delivery.core import Core
from axd.delivery.filing import size_of
from axd.delivery.reach import Unanswered
from axd.mail.refusals import check_timeout
from axd.mail.views import Views
from axd.owner import feed_items
from axd.store.mail import deliveries, history
from axd.store.writer import Transaction

_RETRY_SECONDS = 5  # No signal says that a host has come back to a route.


async def answer(core: Core, request: AwaitAnswer) -> results.Message:
    def read(tx: Transaction) -> tuple[results.Status, list[tuple[Host, str]]]:
        views = Views(core, tx)
        head = views.find(request.id, None)
        hosts = {row.position: row.host for row in deliveries.of(tx, head.seq)}
        named = {one.reply: hosts[one.position] for one in history.markings(tx, head.seq) if one.reply}
        return views.status(head, None), [
            (Host(views.names.host(host), views.names.peer(host)), reply) for reply, host in named.items()
        ]

    check_timeout(request.timeout)
    trouble = ""
    with (
        trio.move_on_after(request.timeout or math.inf),
        core.signals.watch(("message", request.id), ("peers", "")) as watch,
    ):
        while True:
            status, replies = await core.store.run(read)
            trouble = _latest(status)
            is_out_of_reach = False
            for host, reply in replies:
                try:
                    if found := await _read(core, host, reply, status):
                        return found
                except Unanswered as error:
                    is_out_of_reach = True
                    trouble = f" It was answered with {reply}, but {host.alias} cannot be asked: {error}."
            asked = [one for one in status["recipients"] if one["role"] == "to"]
            if not (is_out_of_reach or any(one["open"] and one["state"] != "expired" for one in asked)):
                message = f"No reply to {request.id} is coming: it is {status['label']}.{trouble}"
                following = f"ax admin status {request.id}"
                raise AxError(
                    "no_reply", message, next=following, stored=True, id=request.id, outcome=status["outcome"]
                )
            with trio.move_on_after(_RETRY_SECONDS if is_out_of_reach else math.inf):
                await watch.wait()
    message = f"No reply to {request.id} came in time.{trouble}"
    hint = "It is stored: do not send it again. The answer will wait in the feed."
    raise AxError("timeout", message, hint, next="ax admin feed", retry="never", stored=True, id=request.id)


def _latest(status: results.Status) -> str:
    if outcome := status["outcome"]:
        note = f", with the note {outcome['note']!r}" if outcome["note"] else ""
        return f" It was marked {outcome['state']}{note}."
    return f" Its host says: {status['reason']!r}." if status["reason"] else ""


async def _read(core: Core, host: Host, reply: str, asked: results.Status) -> results.Message | None:
    """Return the reply, or None if it has been cancelled or pruned."""
    found = await feed_items.matches_on(core, host, reply)
    message = feed_items.message_in(found, host)
    if message is None or message.parent != asked["id"] or not found.items:
        return None
    content = await core.store.run(lambda tx: Views(core, tx).content(message))
    shown: results.Message = {
        "id": message.id,
        "thread": asked["thread"],
        "revoked": False,
        "parent": message.parent,
        "from": f"{host.alias}/{found.items[0].mailbox}",
        "to": f"owner@{host.alias}",
        "recipients": [f"owner@{host.alias}"],
        "role": "to",
        "owner": False,
        "guest": bool(host.peer and host.peer.guest),
        "subject": message.subject,
        "sent_at": timestamp(message.sent_at),
        "fetched_at": None,
        "state": "delivered",
        "label": states.LABELS["delivered"],
        "attention": message.attention,
        "request": message.request,
        "open": message.request,
        "kind": message.kind,
        "size": size_of(message, found.record or b""),
        "body": content["body"],
        "data": content["data"],
        "refs": content["refs"],
        "attachments": content["attachments"],
        "repeat": False,
        "replies": [],
        "can_reply": True,
        "outcome": None,
    }
    return await core.store.run(lambda tx: Views(core, tx).with_doer(shown, message))
