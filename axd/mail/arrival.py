"""Waits until a sent message has come as far as its sender asks, or can no longer do so."""

import math

import trio

from ax.protocol import results
from ax.protocol.errors import AxError, ErrorCode
from ax.protocol.requests.mail import AwaitArrival
from axd.delivery.core import Core
from axd.delivery.failure_reports import awaiting
from axd.mail.refusals import check_timeout, refusal
from axd.mail.views import Views
from axd.store.hosts.mailboxes import Mailbox
from axd.store.mail import deliveries
from axd.store.mail.messages import Scope
from axd.store.writer import Transaction

_ENDED = ("failed", "expired", "cancelled")
_NAMED = 4


async def wait(core: Core, sender: Mailbox | None, request: AwaitArrival) -> results.Sent:
    """One recipient's failure does not end the wait, since the others' mail still needs this host."""
    scope = Scope(core.local.id, [sender.id]) if sender else None

    def read(tx: Transaction) -> results.Sent:
        views = Views(core, tx)
        head = views.find(request.id, scope)
        if head.origin != core.local.id or (scope and not scope.sent(head)):
            raise AxError("unknown_message", f"{head.id} is not a message that you sent.")
        rows = deliveries.of(tx, head.seq)
        sent = views.sent(head, rows, duplicate=False)
        # A refusal has the same error as in a plain send, however late it comes.
        reason, first = rows[0].reason, sent["recipients"][0]
        if reason and reason.code != "peer_removed" and all(row.state == "failed" for row in rows):
            raise refusal(reason, first["to"], first["choices"], head.id)
        return sent

    check_timeout(request.timeout)
    deadline = trio.current_time() + (request.timeout or math.inf)
    with awaiting(core, [request.id]), core.signals.watch(("message", request.id)) as watch:
        while True:
            sent = await core.store.run(read)
            short = [one for one in sent["recipients"] if not _has_arrived(one, request.until)]
            if not short:
                return sent
            if trio.current_time() >= deadline or all(one["state"] in _ENDED for one in short):
                raise _fell_short(request, sent, short)
            with trio.move_on_at(deadline):
                await watch.wait()


def _has_arrived(one: results.Recipient, until: str) -> bool:
    """A copy wakes nobody, so it need only be delivered."""
    is_enough = until == "delivered" or one["role"] == "cc"
    return one["state"] == "fetched" or (one["state"] == "delivered" and is_enough)


def _fell_short(request: AwaitArrival, sent: results.Sent, short: list[results.Recipient]) -> AxError:
    short = sorted(short, key=lambda one: one["state"] not in _ENDED)
    state, verb = short[0]["state"], "status"
    code: ErrorCode = "delivery_failed"
    hint = None
    if state not in _ENDED:
        code, hint = "timeout", "It is stored, and goes on while this host is up. Do not send it again."
    elif state == "cancelled":
        code = "cancelled"
    elif state == "expired":
        hint, verb = "It goes out only if it is retried.", "retry"
    elif len(short) < len(sent["recipients"]):
        hint = "Do not send it again to the others."
    named = "; ".join(map(_standing, short[:_NAMED])) + ("; and more" if len(short) > _NAMED else "")
    return AxError(
        code,
        f"{sent['id']} was not {request.until}{' in time' * (code == 'timeout')}. {named}.",
        hint,
        next=f"ax {'admin' if request.owner else 'messages'} {verb} {sent['id']}",
        retry="never",
        stored=True,
        id=sent["id"],
        state=state,
        recipients=sent["recipients"],
    )


def _standing(one: results.Recipient) -> str:
    """A reason is quoted, since it may be a peer's words."""
    reason = f" ({one['reason'][:200]!r})" if one["reason"] else ""
    return f"{one['to']}: {one['label']}{', but may have arrived' * one['uncertain']}{reason}"
