"""Shows where one message stands, and which messages are still on their way."""

from ax.protocol import limits, results
from ax.protocol.errors import AxError
from ax.protocol.requests.mail import Queue, Status
from axd.base import paging
from axd.delivery.core import Core
from axd.mail import leased
from axd.mail.views import Views, without_text
from axd.store.hosts.mailboxes import Mailbox
from axd.store.mail import deliveries, messages
from axd.store.mail.messages import Scope
from axd.store.writer import Transaction

_RECENT_MS = limits.LIFETIME_SECONDS * 1000


def status(
    core: Core, tx: Transaction, request: Status, viewers: list[Mailbox] | None, sees_text: bool
) -> results.Status:
    """Look among the `viewers`' mail or, with None, among all mail."""
    scope = None if viewers is None else Scope(core.local.id, [one.id for one in viewers])
    views = Views(core, tx)
    found = views.status(views.find(request.id, scope), scope)
    return found if sees_text else without_text(found)


def of_taken_task(core: Core, tx: Transaction, mailbox: Mailbox, request: Status) -> results.Status | None:
    lease = leased.find(core, tx, mailbox.id, request.id)
    return leased.status(core, tx, lease) if lease else None


def status_of_sent(core: Core, tx: Transaction, mailbox: Mailbox, request: Status) -> results.Status:
    """Serve a caller that may not read the mailbox, and so may not see what it has received."""
    scope, views = Scope(core.local.id, [mailbox.id]), Views(core, tx)
    if not scope.sent(head := views.find(request.id, scope)):
        raise AxError("forbidden", "This token is only for sending, and did not send that message.")
    return views.status(head, scope)


async def queue(core: Core, request: Queue, is_owner: bool) -> results.Queue:
    place, probe = paging.seq(request.paging), paging.probe(request.paging)

    def job(tx: Transaction) -> results.Page[results.Status]:
        if request.everything:
            heads = messages.newest(tx, place, probe)
        else:
            heads = sorted(messages.by_seqs(tx, deliveries.unfinished(tx, place or 0, probe)).values())
        return paging.page(request.paging, heads, lambda some: Views(core, tx).statuses(some, None))

    def recent(tx: Transaction) -> dict[str, int]:
        return {"expired": 0, "failed": 0} | deliveries.count_given_up(tx, tx.now - _RECENT_MS)

    page = await core.store.run(job)
    found: results.Queue = {**page, "recent": await core.read(recent)}
    if not is_owner:
        found["items"] = [without_text(one) for one in found["items"]]
    return found
