"""Threads and search. Neither fetches, so neither shows a body that the mailbox has not fetched."""

import contextlib
import functools
from collections.abc import Sequence

from ax.protocol import results
from ax.protocol.errors import AxError
from ax.protocol.requests.conversations import Search, Thread
from axd.agents.acting import Call
from axd.base import paging
from axd.delivery.core import Node
from axd.mail import search as indexer
from axd.mail.views import Views, open_record
from axd.store.mail import deliveries, messages, pruning, search_index
from axd.store.mail.messages import Head, Scope
from axd.store.opening import snapshot
from axd.store.writer import Transaction

_PREVIEW = 100


async def thread(call: Call, request: Thread) -> results.Page[results.Entry]:
    node, scope = call.node, await call.scope()

    def job(tx: Transaction) -> results.Page[results.Entry]:
        root = root_of(node, tx, request.id, scope)
        heads = messages.in_thread(
            tx, root, scope, paging.seq(request.paging) or 0, paging.probe(request.paging)
        )
        asked = paging.within_bytes(request.paging, (head.size for head in heads))
        return paging.page(asked, heads, lambda some: entries(node, tx, scope, some, full=request.full))

    return await node.store.run(job)


async def search_mail(call: Call, request: Search) -> results.Page[results.Entry]:
    node, scope = call.node, await call.scope()
    before, probe = paging.seq(request.paging), paging.probe(request.paging)

    def find(last: int) -> list[Head] | None:
        """None if a prune has emptied the index since it caught up."""
        with snapshot(node.home.store) as tx:
            whole = indexer.watermark(tx) >= last
            return search_index.find(tx.db, request.text[:4096], scope, before, probe) if whole else None

    heads = None
    while heads is None:
        heads = await node.offload(functools.partial(find, await indexer.catch_up(node)))
    around = next(iter(request.text.lower().split()), "")
    return await node.store.run(
        lambda tx: paging.page(
            request.paging, heads, lambda some: entries(node, tx, scope, some, around=around)
        )
    )


def entries(
    node: Node, tx: Transaction, scope: Scope, heads: Sequence[Head], *, full: bool = False, around: str = ""
) -> list[results.Entry]:
    views, rows, found = Views(node, tx), deliveries.by_message(tx, (head.seq for head in heads)), []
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
            with contextlib.suppress(AxError):  # one damaged message does not hide its thread
                message = open_record(tx, head)
                entry["preview"] = _preview(message.body, around)
                entry = {**entry, **views.content(message)} if full else entry
        found.append(entry)
    return found


def root_of(node: Node, tx: Transaction, text: str, scope: Scope) -> str:
    try:
        return Views(node, tx).find(text, scope).root
    except AxError:
        # One who was brought in later knows the thread's ID, and never had its first message.
        if messages.in_thread(tx, text.strip().lower(), scope, 0, 1):
            return text.strip().lower()
        raise


def _preview(body: str, around: str) -> str:
    start = max(0, body.lower().find(around) - _PREVIEW // 4)
    excerpt = " ".join(body[start : start + _PREVIEW].split())
    return f"{'...' * (start > 0)}{excerpt}{'...' * (start + _PREVIEW < len(body))}"
