"""Lists a mailbox's received and sent mail, fetches its messages, and reads their files."""

import contextlib
import hashlib
import itertools
import shlex

from ax.protocol import limits, results
from ax.protocol.errors import AxError, too_large
from ax.protocol.requests.conversations import ReadAttachment
from ax.protocol.requests.mail import Fetch, Inbox, Sent
from ax.protocol.requests.owner import ReadFile
from axd.base import paging
from axd.delivery.core import Core
from axd.mail.fetcher import Fetcher, received
from axd.mail.portions import Room
from axd.mail.views import Views, open_record
from axd.store.hosts.mailboxes import Mailbox
from axd.store.mail import deliveries, messages
from axd.store.mail.messages import Head, Scope
from axd.store.writer import Transaction
from axd.waking.unconfirmed import Unconfirmed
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
    core: Core, mailbox: Mailbox, request: Fetch, unconfirmed: Unconfirmed, room: Room | None
) -> results.Page[results.Message]:
    """Fetch as many as there is room for. One that fails is named in `skipped`, and stops no other."""
    if len(request.ids) > limits.LARGEST_PAGE:
        raise too_large("The number of IDs", str(limits.LARGEST_PAGE), "Fetch them in turns.")

    def job(tx: Transaction) -> tuple[results.Page[results.Message], Unconfirmed]:
        fetcher = Fetcher(core, tx, mailbox.id, room, request.save_to)
        page: results.Page[results.Message] = {"items": fetcher.items, "has_more": False, "next_after": None}
        if request.ids:
            rest = _fetch_named(fetcher, request)
        else:
            page["next_after"] = _fetch_unread(fetcher, tx, request)
            rest = _inbox_from(page["next_after"], request) if page["next_after"] and room else []
        if fetcher.next_part:
            del fetcher.items[0]["next"]  # The page's command stands for it.
            rest = [
                fetcher.items[0]["id"],
                *(rest[1:] if request.ids else ()),
                "--part",
                str(fetcher.next_part),
            ]
        elif not rest and fetcher.has_ended_long_mail:
            rest = ["--all"]  # The mail behind a long message may have been waiting for its turn.
        if rest:
            saving = ["--save-to", request.save_to] if request.save_to else []
            page["next"] = shlex.join(["ax", "messages", "fetch", *rest, *saving])
        page["has_more"] = bool(rest or page["next_after"])
        if fetcher.skipped:
            page["skipped"] = fetcher.skipped
        return page, fetcher.taken

    page, taken = await core.store.run(job)
    unconfirmed.add(taken)
    return page


async def read_file(core: Core, mailbox: Mailbox | None, request: ReadAttachment | ReadFile) -> bytes:
    """Read a file of a message that the mailbox has fetched or, for the owner (None), of any message."""
    scope = Scope(core.local.id, [mailbox.id]) if mailbox else None

    def job(tx: Transaction) -> tuple[Head, File]:
        head = Views(core, tx).find(request.id, scope)
        if mailbox and received(tx, head, mailbox.id)[0].state != "fetched":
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


def _fetch_named(fetcher: Fetcher, request: Fetch) -> list[str]:
    """Fetch the messages in turn, and return the arguments that would fetch those for which room ran out."""
    ids = list(dict.fromkeys(request.ids))
    rest = ids[fetcher.fetch_each(ids, request.part) :]
    if fetcher.first_error and not (fetcher.items or rest):
        raise fetcher.first_error
    if len(rest) <= limits.PAGE:
        return rest
    return rest[:1] if fetcher.next_part else ["--all"]


def _fetch_unread(fetcher: Fetcher, tx: Transaction, request: Fetch) -> str | None:
    """Fetch a page of unread messages, and return its cursor if more follow."""
    after = paging.seq(request.paging) or 0
    rows = deliveries.unread(tx, fetcher.mailbox, after, paging.probe(request.paging))
    heads = messages.by_seqs(tx, (row.message for row in rows))
    shortened = paging.within_bytes(request.paging, (heads[row.message].size for row in rows))
    chosen = rows[: paging.size(shortened)]
    wanted = list(dict.fromkeys(heads[row.message] for row in chosen))
    if rest := wanted[fetcher.fetch_each(wanted, request.part) :]:
        chosen = list(itertools.takewhile(lambda row: row.message != rest[0].seq, chosen))
    return str(chosen[-1].arrival if chosen else after) if len(chosen) < len(rows) else None


def _inbox_from(cursor: str, request: Fetch) -> list[str]:
    limit = request.paging.limit
    return ["--all", "--after", cursor, *(["--limit", str(limit)] if limit else [])]
