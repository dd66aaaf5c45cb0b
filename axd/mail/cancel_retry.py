"""Cancels a message that has not been fetched, and sends an expired one again."""

from collections.abc import Callable, Sequence

import trio

from ax.protocol import limits, results
from ax.protocol.errors import AxError
from ax.protocol.requests.mail import Cancel, Retry
from axd.delivery import transitions
from axd.delivery.core import Core
from axd.delivery.naming import Names
from axd.delivery.states import Event
from axd.mail.recipients import RecipientFinder
from axd.mail.views import Views, open_record
from axd.store.hosts import peers
from axd.store.hosts.mailboxes import Mailbox
from axd.store.mail import deliveries
from axd.store.mail.deliveries import Delivery
from axd.store.mail.messages import Head, Scope
from axd.store.writer import Transaction

_WAIT_SECONDS = 2


async def cancel(core: Core, sender: Mailbox | None, request: Cancel) -> results.Status:

    def change(tx: Transaction, head: Head, rows: list[Delivery]) -> None:
        remote = [row for row in rows if row.host != core.local.id]
        # A removed peer can never answer, so what may have reached it stays as it is.
        maybe_arrived = [row for row in remote if row.uncertain or row.state == "delivered"]
        beyond = [row for row in maybe_arrived if _is_removed(tx, row.host)]
        if len(beyond) == len(rows):
            raise _no_longer_paired(head)
        transitions.advance(core, tx, (row for row in remote if row not in beyond), Event.CANCEL)
        transitions.advance(core, tx, (row for row in rows if row.host == core.local.id), Event.CANCELLED)

    head, scope = await _change(core, sender, request.id, change)
    # A connected host soon says whether the cancellation came before a fetch, so wait for that.
    with trio.move_on_after(_WAIT_SECONDS), core.signals.watch(("message", head.id), ("peers", "")) as watch:
        rows = await core.store.run(lambda tx: deliveries.of(tx, head.seq))
        present = await core.reach.routes.present({row.host for row in rows})
        while any(
            row.state == "cancel_pending" and (row.host in core.reach.links or row.host in present)
            for row in await core.store.run(lambda tx: deliveries.of(tx, head.seq))
        ):
            await watch.wait()
    found = await core.store.run(lambda tx: Views(core, tx).status(head, scope))
    if all(one["state"] == "fetched" for one in found["recipients"]):
        if "task" in found and sender:
            message, withdraw = f"{head.id} was already taken.", f"ax messages resolve {head.id}"
            raise AxError(
                "too_late", message, "Withdraw it, which tells its taker.", next=withdraw, id=head.id
            )
        message = f"{head.id} was already {'taken' if 'task' in found else 'fetched'}."
        hint = "Write to its taker." if "task" in found else "Send a follow-up to take it back."
        raise AxError("too_late", message, hint, id=head.id)
    return found


async def retry(
    core: Core, sender: Mailbox | None, request: Retry, allowed: Sequence[str] | None
) -> results.Status:
    """With `allowed`, every recipient that is tried again has to be among those addresses."""

    def change(tx: Transaction, head: Head, rows: list[Delivery]) -> None:
        expired = [row for row in rows if row.state == "expired"]
        if not expired:
            status = Views(core, tx).status(head, None, rows)
            message = f"{head.id} has not expired. Its state: {status['label']}."
            hint = "Only an expired message is retried."
            raise AxError("not_expired", message, hint, next=f"ax messages status {head.id}", id=head.id)
        record = open_record(tx, head)  # This raises if the message was pruned or is damaged.
        paired = [row for row in expired if not _is_removed(tx, row.host)]
        if not paired:
            raise _no_longer_paired(head)
        finder = RecipientFinder(core.local, tx, Names(core.local, tx), sender, allowed)
        finder.check_allowed([record.to[row.position] for row in paired])
        deadline = tx.now + limits.LIFETIME_SECONDS * 1000
        transitions.advance(core, tx, (row._replace(expires_at=deadline) for row in paired), Event.RETRY)

    head, scope = await _change(core, sender, request.id, change)
    return await core.store.run(lambda tx: Views(core, tx).status(head, scope))


async def _change(
    core: Core, sender: Mailbox | None, text: str, change: Callable[[Transaction, Head, list[Delivery]], None]
) -> tuple[Head, Scope | None]:
    """Apply `change` to a message that `sender` sent. The owner (None) may change any from this host."""
    scope = Scope(core.local.id, [sender.id]) if sender else None

    def job(tx: Transaction) -> Head:
        head = Views(core, tx).find(text, scope)
        if head.origin != core.local.id or (scope and not scope.sent(head)):
            message = f"{head.id} was not sent {'by this mailbox' if scope else 'from this host'}."
            raise AxError("unknown_message", message, "Only its sender can do this.", id=head.id)
        change(tx, head, deliveries.of(tx, head.seq))
        return head

    return await core.store.run(job), scope


def _is_removed(tx: Transaction, host: str) -> bool:
    peer = peers.get(tx, host)
    return peer is None or peer.removed


def _no_longer_paired(head: Head) -> AxError:
    message = f"The host that {head.id} is for is no longer paired."
    return AxError("unknown_host", message, "Pair the hosts again first.", next="ax peer list", id=head.id)
