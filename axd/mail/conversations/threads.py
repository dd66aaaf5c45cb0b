"""Shows a thread. This fetches nothing, so it shows no body that the mailbox has not yet fetched."""

import contextlib
from collections.abc import Sequence

from ax.protocol import results
from ax.protocol.errors import AxError
from ax.protocol.requests.conversations import Thread
from axd.base import paging
from axd.delivery.core import Core
from axd.mail.views import Views, open_record
from axd.store.hosts.mailboxes import Mailbox
from axd.store.mail import deliveries, messages, pruning
from axd.store.mail.messages import Head, Scope
from axd.store.writer import Transaction

_PREVIEW = 100


async def thread(core: Core, mailbox: Mailbox, request: Thread) -> results.Page[results.Entry]:
    scope = Scope(core.local.id, [mailbox.id])
    after, probe = paging.seq(request.paging) or 0, paging.probe(request.paging)
    # One who was brought in late passes over all that came before.
    heads = await core.read(
        lambda tx: messages.in_thread(tx, root_of(core, tx, request.id, scope), scope, after, probe)
    )
    asked = paging.within_bytes(request.paging, (head.size for head in heads))

    def job(tx: Transaction) -> results.Page[results.Entry]:
        return paging.page(asked, heads, lambda some: entries(core, tx, scope, some, full=request.full))

    return await core.store.run(job)


def entries(
    core: Core, tx: Transaction, scope: Scope, heads: Sequence[Head], *, full: bool = False, around: str = ""
) -> list[results.Entry]:
    """Return messages as entries of a thread or a search, with previews near the word `around`."""
    views, rows, found = Views(core, tx), deliveries.by_message(tx, (head.seq for head in heads)), []
    for head in heads:
        status = views.status(head, scope, rows[head.seq])
        entry: results.Entry = {
            "id": head.id,
            "thread": head.root,
            "parent": head.parent,
            "direction": "outgoing" if scope.sent(head) else "incoming",
            "from": status["from"],
            "to": status["to"],
            "owner": head.source == "owner",
            "revoked": status["revoked"],
            "subject": head.subject,
            "sent_at": status["sent_at"],
            "state": status["state"],
            "label": status["label"],
            "request": head.request,
            "outcome": status["outcome"],
            "preview": None,
        }
        if pruning.is_pruned(tx, head.seq):
            entry["pruned"] = True
        elif scope.sent(head) or status["state"] == "fetched":
            with contextlib.suppress(AxError):  # One damaged message must not hide its thread.
                message = open_record(tx, head)
                entry["preview"] = _preview(message.body, around)
                if task := views.done(message):
                    entry["task"] = task
                entry = {**entry, **views.content(message)} if full else entry
        found.append(entry)
    return found


def root_of(core: Core, tx: Transaction, text: str, scope: Scope) -> str:
    """Return the ID of the thread that `text` names, by its own ID or by any of its messages."""
    try:
        return Views(core, tx).find(text, scope).root
    except AxError:
        # One who was brought in later knows the thread's ID, and never had its first message.
        if messages.in_thread(tx, text.strip().lower(), scope, 0, 1):
            return text.strip().lower()
        raise


def _preview(body: str, around: str) -> str:
    start = max(0, body.lower().find(around) - _PREVIEW // 4)
    excerpt = " ".join(body[start : start + _PREVIEW].split())
    return f"{'...' * (start > 0)}{excerpt}{'...' * (start + _PREVIEW < len(body))}"
