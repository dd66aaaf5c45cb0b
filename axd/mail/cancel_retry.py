"""Following a message, and changing its course: status, cancel and retry."""

from collections.abc import Callable

import trio

from ax.protocol import limits, results
from ax.protocol.errors import AxError
from ax.protocol.requests.mail import Cancel, Queue, Retry, Status
from axd.agents.acting import Call
from axd.base import paging
from axd.delivery import transitions
from axd.delivery.states import Event
from axd.mail.views import Views, discreet, open_record
from axd.store.hosts import peers
from axd.store.mail import deliveries, messages
from axd.store.mail.deliveries import Delivery
from axd.store.mail.messages import Head, Scope
from axd.store.writer import Transaction

_SETTLE_SECONDS = 2
_RECENT_MS = limits.LIFETIME_SECONDS * 1000


async def status(call: Call, request: Status) -> results.Status:
    viewers = None if request.owner else await call.viewers()
    scope = None if viewers is None else Scope(call.node.id, [one.id for one in viewers])
    found = await _status(call, request.id, scope)
    return found if scope or await call.is_owner() else discreet(found)


async def queue(call: Call, request: Queue) -> results.Queue:
    node = call.node
    place, probe = paging.seq(request.paging), paging.probe(request.paging)

    def job(tx: Transaction) -> results.Queue:
        if request.everything:
            heads = messages.newest(tx, place, probe)
        else:
            heads = sorted(messages.by_seqs(tx, deliveries.unfinished(tx, place or 0, probe)).values())
        page = paging.page(request.paging, heads, lambda some: Views(node, tx).statuses(some, None))
        return {
            **page,
            "recent": {"expired": 0, "failed": 0} | deliveries.count_given_up(tx, tx.now - _RECENT_MS),
        }

    found = await node.store.run(job)
    if not await call.is_owner():
        found["items"] = [discreet(one) for one in found["items"]]
    return found


async def cancel(call: Call, request: Cancel) -> results.Status:
    node = call.node

    def change(tx: Transaction, head: Head, rows: list[Delivery]) -> None:
        remote = [row for row in rows if row.host != node.id]
        # A removed peer can never answer, so what may have reached it stays as it is.
        beyond = [
            row for row in remote if _is_removed(tx, row.host) and (row.uncertain or row.state == "delivered")
        ]
        if len(beyond) == len(rows):
            raise _no_longer_paired(head)
        transitions.advance(node, tx, (row for row in remote if row not in beyond), Event.CANCEL)
        transitions.advance(node, tx, (row for row in rows if row.host == node.id), Event.CANCELLED)

    head, scope = await _change(call, request.id, request.owner, change)
    # A connected host decides within moments, and the caller wants to know who won.
    with (
        trio.move_on_after(_SETTLE_SECONDS),
        node.signals.watch(("message", head.id), ("peers", "")) as watch,
    ):
        rows = await node.store.run(lambda tx: deliveries.of(tx, head.seq))
        present = await node.routes.present({row.host for row in rows})
        while any(
            row.state == "cancel_pending" and (row.host in node.links or row.host in present)
            for row in await node.store.run(lambda tx: deliveries.of(tx, head.seq))
        ):
            await watch.wait()
    found = await _status(call, head, scope)
    if all(one["state"] == "fetched" for one in found["recipients"]):
        raise AxError(
            "too_late", f"{head.id} was already fetched.", "Send a follow-up to take it back.", id=head.id
        )
    return found


async def retry(call: Call, request: Retry) -> results.Status:
    node = call.node

    def change(tx: Transaction, head: Head, rows: list[Delivery]) -> None:
        views = Views(node, tx)
        expired = [row for row in rows if row.state == "expired"]
        if not expired:
            message = f"{head.id} has not expired. Its state: {views.status(head, None, rows)['label']}."
            raise AxError(
                "not_expired",
                message,
                "Only an expired message is retried.",
                next=f"ax messages status {head.id}",
                id=head.id,
            )
        open_record(tx, head)  # it may have been pruned
        paired = [row for row in expired if not _is_removed(tx, row.host)]
        if not paired:
            raise _no_longer_paired(head)
        deadline = tx.now + limits.LIFETIME_SECONDS * 1000
        transitions.advance(node, tx, (row._replace(expires_at=deadline) for row in paired), Event.RETRY)

    return await _status(call, *await _change(call, request.id, request.owner, change))


async def _change(
    call: Call, text: str, owner: bool, change: Callable[[Transaction, Head, list[Delivery]], None]
) -> tuple[Head, Scope | None]:
    """Apply `change` to a message that the caller sent: any from this host, for the owner."""
    node = call.node
    if owner:
        await call.require_owner()
    scope = None if owner else await call.scope()

    def job(tx: Transaction) -> Head:
        head = Views(node, tx).find(text, scope)
        if head.origin != node.id or (scope and not scope.sent(head)):
            message = f"{head.id} was not sent {'by this mailbox' if scope else 'from this host'}."
            raise AxError("unknown_message", message, "Only its sender can do this.", id=head.id)
        change(tx, head, deliveries.of(tx, head.seq))
        return head

    return await node.store.run(job), scope


async def _status(call: Call, message: str | Head, scope: Scope | None) -> results.Status:
    def job(tx: Transaction) -> results.Status:
        views = Views(call.node, tx)
        return views.status(message if isinstance(message, Head) else views.find(message, scope), scope)

    return await call.node.store.run(job)


def _is_removed(tx: Transaction, host: str) -> bool:
    peer = peers.get(tx, host)
    return peer is None or peer.removed


def _no_longer_paired(head: Head) -> AxError:
    message = f"The host that {head.id} is for is no longer paired."
    return AxError("unknown_host", message, "Pair the hosts again first.", next="ax peer list", id=head.id)
