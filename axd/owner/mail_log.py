"""Serves the owner's log of all mail: its pages, tail, graph and threads. None of these counts as a fetch."""

import contextlib
import functools
from collections import Counter
from collections.abc import Callable, Sequence
from typing import TypeVar

from sqlalchemy import Connection

from ax.protocol import limits
from ax.protocol.errors import AxError
from ax.protocol.overview import Logged, Opened, Pair, Traffic
from ax.protocol.requests.owner import Graph, Log, ReadThread, Selection, Tail
from ax.protocol.results import Page
from axd.base import paging
from axd.base.local_host import LocalHost
from axd.base.timestamps import lower_bound, timestamp
from axd.delivery.core import Core
from axd.delivery.naming import Names, did_you_mean, parse_name
from axd.mail.views import Views, open_record, without_text
from axd.store.hosts import mailboxes, peers
from axd.store.mail import messages, traffic
from axd.store.mail.messages import Head
from axd.store.mail.traffic import Filter, Party
from axd.store.opening import connect, store_errors
from axd.store.writer import Transaction
from crypto.records import Message, Target
from registry import names

T = TypeVar("T")

_PREVIEW = 100
_PREVIEWED_BYTES = 64 * limits.KIB  # A page of larger records would take too long to read.


async def log(core: Core, request: Log, is_owner: bool) -> Page[Logged]:
    chosen = await filter_of(core, request.selection)
    before, probe = paging.seq(request.paging), paging.probe(request.paging)
    heads = await scan(core.local, lambda db: traffic.newest(db, chosen, before, probe))
    if not heads:
        await check_names(core, chosen)
    return await core.store.run(
        lambda tx: paging.page(request.paging, heads, lambda some: logged(core, tx, some, with_text=is_owner))
    )


async def tail(core: Core, request: Tail, is_owner: bool) -> Traffic:
    """Wait for what follows the cursor, and return it. With no cursor, return the log's present end."""
    chosen = await filter_of(core, request.selection)
    if (cursor := request.cursor) is None:
        return {"items": [], "cursor": await core.store.run(traffic.end)}

    def job(tx: Transaction) -> Traffic:
        found, following = traffic.following(tx, chosen, cursor)
        items = logged(core, tx, [head for head, _ in found], with_text=is_owner)
        return {
            "items": [{**item, "event": event} for item, (_, event) in zip(items, found, strict=True)],
            "cursor": following,
        }

    with core.signals.watch(("stored", ""), ("message", "")) as watch:
        while (news := await core.store.run(job))["cursor"] == cursor:
            await watch.wait()
    return news


async def graph(core: Core, request: Graph) -> Page[Pair]:
    """Count the messages between each pair of parties, the busiest pair first."""
    chosen = await filter_of(core, request.selection)
    flows = await scan(core.local, lambda db: traffic.flows(db, chosen))
    if not flows:
        await check_names(core, chosen)

    def job(tx: Transaction) -> list[Pair]:
        called, counts, last = Names(core.local, tx), Counter[tuple[str, str]](), dict[frozenset[str], int]()
        for one in flows:
            target = Target(name=one.mailbox_name) if one.mailbox_name else one.target
            ends = called.author(one.origin, one.source, one.sender_name), called.address(one.host, target)
            counts[ends] += one.messages
            last[frozenset(ends)] = max(one.last_at, last.get(frozenset(ends), 0))
        return [
            {
                "a": a,
                "b": b,
                "count": count + (back := counts[b, a] if a != b else 0),
                "a_to_b": count,
                "b_to_a": back,
                "last_at": timestamp(last[frozenset((a, b))]),
            }
            for (a, b), count in counts.items()
            if (count, b) >= (counts[b, a], a)
        ]

    ranked = sorted(await core.store.run(job), key=lambda pair: (-pair["count"], pair["a"], pair["b"]))
    return paging.by_position(request.paging, ranked)


async def read_thread(core: Core, request: ReadThread) -> Page[Opened]:
    def job(tx: Transaction) -> Page[Opened]:
        views = Views(core, tx)

        def opened(heads: Sequence[Head]) -> list[Opened]:
            found = (_message(tx, head) for head in heads)
            return [
                {**item, "content": views.content(message) if message else None}
                for item, message in zip(logged(core, tx, heads), found, strict=True)
            ]

        after, probe = paging.seq(request.paging) or 0, paging.probe(request.paging)
        heads = messages.in_thread(tx, views.find(request.id, None).root, None, after, probe)
        asked = paging.within_bytes(request.paging, (head.size for head in heads))
        return paging.page(asked, heads, opened)

    return await core.store.run(job)


def logged(core: Core, tx: Transaction, heads: Sequence[Head], *, with_text: bool = True) -> list[Logged]:
    """Return these messages as the log shows them. Unless `with_text`, leave out all that was written."""
    items: list[Logged] = []
    for head, status in zip(heads, Views(core, tx).statuses(heads, None), strict=True):
        message = _message(tx, head) if with_text and head.size <= _PREVIEWED_BYTES else None
        preview = " ".join(message.body[: 2 * _PREVIEW].split())[:_PREVIEW] if message else None
        shown = status if with_text else without_text(status)
        items.append({**shown, "parent": head.parent, "preview": preview})
    return items


def _message(tx: Transaction, head: Head) -> Message | None:
    with contextlib.suppress(AxError):
        return open_record(tx, head)
    return None


async def scan(local: LocalHost, query: Callable[[Connection], T]) -> T:
    """Run a long read on a connection and thread of its own, so that it does not delay the mail."""

    def work() -> T:
        with store_errors(), connect(local.home.store, read_only=True) as db:
            return query(db)

    return await local.offload(work)


async def check_names(core: Core, chosen: Filter) -> None:
    """Refuse a name that nobody has, so that a mistyped one does not look like a quiet agent."""

    def known(tx: Transaction) -> list[str]:
        here, paired = Names(core.local, tx).host(core.local.id), peers.paired(tx)
        listed = [f"{peer.alias}/{one.name}" for peer in paired for one in peers.listing(tx, peer.id) or ()]
        hosts = [f"{alias}/" for alias in (here, *(peer.alias for peer in paired))]
        return [*(f"{here}/{one.name}" for one in mailboxes.active(tx)), *listed, *hosts, "owner"]

    def has_mail(party: Party, db: Connection) -> bool:
        return bool(traffic.newest(db, Filter(between=(party, Party())), None, 1))

    parties = await core.store.run(known)
    for party in (chosen.sender, chosen.recipient, *(chosen.between or ())):
        if party.name is None or party.name in (one.rpartition("/")[2] for one in parties):
            continue
        if not await scan(core.local, functools.partial(has_mail, party)):
            near = names.near(party.name, {_last_word(one) for one in parties})
            choices = [one for one in parties if _last_word(one) in near][:5]
            message = f"Nobody called {party.name!r} is known here, or in the log."
            listing = "ax agent list --all-hosts"
            raise AxError("unknown_recipient", message, did_you_mean(choices), next=listing, choices=choices)


def _last_word(party: str) -> str:
    return party.rstrip("/").rpartition("/")[2]


async def filter_of(core: Core, selection: Selection) -> Filter:
    def job(tx: Transaction) -> Filter:
        def party(text: str | None) -> Party:
            if text is None:
                return Party()
            # The log itself writes a person as `owner@HOST`.
            host, _, name = "/".join(reversed(text.split("@", 1))).rpartition("/")
            if not host:
                return Party(None, parse_name(name))
            peer = Names(core.local, tx).resolve(host)
            return Party(peer.id if peer else core.local.id, parse_name(name) if name else None)

        between = selection.between and (party(selection.between[0]), party(selection.between[1]))
        since = lower_bound(selection.since)
        return Filter(party(selection.sender), party(selection.recipient), between, since)

    return await core.store.run(job)
