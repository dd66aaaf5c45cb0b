"""Lists a mailbox's received and sent mail, fetches its messages, and reads their files."""

import contextlib
import hashlib
from collections.abc import Sequence

from ax.protocol import limits, results
from ax.protocol.errors import AxError, too_large
from ax.protocol.requests.conversations import ReadAttachment
from ax.protocol.requests.mail import Fetch, Inbox, Sent
from axd.base import paging
from axd.delivery import fetching
from axd.delivery.core import Core
from axd.mail.views import Views, open_record
from axd.sessions.unconfirmed import Unconfirmed
from axd.store.hosts.mailboxes import Mailbox
from axd.store.mail import deliveries, messages
from axd.store.mail.deliveries import Delivery, Key
from axd.store.mail.messages import Head, Scope
from axd.store.writer import Transaction
from crypto.records import File


def inbox(core: Core, tx: Transaction, mailbox: Mailbox, request: Inbox) -> results.Page[results.Header]:
    place, probe = paging.seq(request.paging), paging.probe(request.paging)
    if request.everything:
        rows = deliveries.received(tx, mailbox.id, place, probe)
    else:
        rows = deliveries.unread(tx, mailbox.id, place or 0, probe)
    return paging.page(request.paging, rows, Views(core, tx).headers, lambda row: row.arrival)


def sent(core: Core, tx: Transaction, mailbox: Mailbox, request: Sent) -> results.Page[results.Status]:
    scope = Scope(core.local.id, [mailbox.id])
    before, probe = paging.seq(request.paging), paging.probe(request.paging)
    heads = messages.sent(tx, core.local.id, mailbox.id, before, probe)
    return paging.page(request.paging, heads, lambda some: Views(core, tx).statuses(some, scope))


async def fetch(
    core: Core, mailbox: Mailbox, request: Fetch, unconfirmed: Unconfirmed
) -> results.Page[results.Message]:
    """Fetch messages. Of several IDs, one that fails is named in `skipped` and stops no other."""
    scope = Scope(core.local.id, [mailbox.id])
    if len(request.ids) > limits.LARGEST_PAGE:
        raise too_large("The number of IDs", str(limits.LARGEST_PAGE), "Fetch them in turns.")

    def job(tx: Transaction) -> tuple[results.Page[results.Message], list[Key]]:
        fetcher = Fetcher(core, tx, mailbox.id)
        page: results.Page[results.Message] = {"items": fetcher.items, "has_more": False, "next_after": None}
        wanted: Sequence[str | Head] = list(dict.fromkeys(request.ids))
        if not wanted:
            wanted, page["next_after"] = _next_unread(tx, mailbox.id, request)
            page["has_more"] = page["next_after"] is not None
        errors = []
        for one in wanted:
            try:
                fetcher.fetch(one if isinstance(one, Head) else fetcher.views.find(one, scope))
            except AxError as error:
                error.id = error.id or (one if isinstance(one, str) else None)
                errors.append(error)
        if errors and request.ids and not fetcher.items:
            raise errors[0]
        if errors:
            page["skipped"] = [
                {"id": error.id or "", "code": error.code, "message": error.message} for error in errors
            ]
        return page, fetcher.keys

    page, keys = await core.store.run(job)
    unconfirmed.fetched += keys
    return page


async def read_file(core: Core, mailbox: Mailbox, request: ReadAttachment) -> bytes:
    scope = Scope(core.local.id, [mailbox.id])

    def job(tx: Transaction) -> tuple[Head, File]:
        head = Views(core, tx).find(request.id, scope)
        if received(tx, head, mailbox.id)[0].state != "fetched":
            message = f"{head.id} has not been fetched."
            raise AxError("not_fetched", message, next=f"ax messages fetch {head.id}")
        files = open_record(tx, head).files
        if not 0 <= request.number < len(files):
            raise AxError("usage", f"{head.id} has {len(files)} attachments.")
        return head, files[request.number]

    head, file = await core.store.run(job)

    def read() -> bytes | None:
        with contextlib.suppress(FileNotFoundError):
            content = core.blobs.read(head.origin, file)
            if hashlib.sha256(content).digest() == file.sha256:
                return content
        return None

    if (content := await core.local.offload(read)) is not None:
        return content
    await core.store.run(job)  # This raises a better error if the message was pruned meanwhile.
    message = f"An attachment of {head.id} is missing or damaged here."
    raise AxError("damaged_store", message, "Ask for it again.")


class Fetcher:
    """Fetches messages for one mailbox in one transaction. The client has yet to confirm the `keys`."""

    def __init__(self, core: Core, tx: Transaction, mailbox: str) -> None:
        self.views = Views(core, tx)
        self.items: list[results.Message] = []
        self.keys: list[Key] = []
        self._core = core
        self._tx = tx
        self._mailbox = mailbox

    def fetch(self, head: Head) -> None:
        rows = received(self._tx, head, self._mailbox)
        message = open_record(self._tx, head)
        self.keys += fetching.fetch(self._core, self._tx, rows)
        row = rows[0]
        if row.state != "fetched":
            row = row._replace(state="fetched", changed_at=self._tx.now)
        # A fetch whose output nobody confirmed is no repeat: its reader may never have seen it.
        self.items.append(self.views.message(head, row, message, repeat=not row.unread))


def received(tx: Transaction, head: Head, mailbox: str) -> list[Delivery]:
    """Return this mailbox's deliveries of a message. There is one for each way that it was addressed."""
    rows = [row for row in deliveries.of(tx, head.seq) if row.mailbox == mailbox]
    if not rows:
        message = f"{head.id} is your own message."
        hint = "Only its recipient can do this."
        raise AxError("unknown_message", message, hint, next=f"ax messages status {head.id}", id=head.id)
    if rows[0].state == "failed":  # The mailbox was removed after this call found it.
        raise AxError("no_agent", "This mailbox has just been removed.", next="ax agent list", id=head.id)
    if rows[0].state == "cancelled":
        message = f"{head.id} was cancelled by its sender."
        raise AxError("cancelled", message, "There is nothing to do.", id=head.id)
    return rows


def _next_unread(tx: Transaction, mailbox: str, request: Fetch) -> tuple[list[Head], str | None]:
    """Return a page of unread messages, and its cursor if more follow."""
    rows = deliveries.unread(tx, mailbox, paging.seq(request.paging) or 0, paging.probe(request.paging))
    heads = messages.by_seqs(tx, (row.message for row in rows))
    shortened = paging.within_bytes(request.paging, (heads[row.message].size for row in rows))
    chosen = rows[: paging.size(shortened)]
    following = str(chosen[-1].arrival) if len(chosen) < len(rows) else None
    return list(dict.fromkeys(heads[row.message] for row in chosen)), following
