"""Merges the mail logs of the owner's hosts, and gives this host's to another."""

from typing import NamedTuple

from ax.protocol.overview import Logged, LoggedOn
from ax.protocol.requests import Paging
from ax.protocol.requests.owner import Log, LogThread
from ax.protocol.results import Page
from axd.agents.across_hosts import Host
from axd.delivery.core import Core
from axd.owner import feed_items, mail_log, merged_pages
from axd.owner.merged_pages import Window
from axd.peers.exchange import queries
from axd.peers.exchange.frames import Query
from axd.store.mail import messages, traffic
from axd.store.mail.traffic import Filter
from crypto.records import Counter

_Rows = list[tuple[Counter, Logged]]


class _Asked(NamedTuple):
    chosen: Filter
    window: Window


async def log(core: Core, request: Log) -> Page[LoggedOn]:
    chosen = await mail_log.filter_of(core, request.selection)
    page = await _merged(core, request.paging, chosen, None)
    if not page["items"] and not page["errors"]:
        await mail_log.check_names(core, chosen)
    return page


async def thread(core: Core, request: LogThread) -> Page[LoggedOn]:
    return await _merged(core, request.paging, Filter(), feed_items.prefix_of(request.id))


async def _merged(core: Core, paging: Paging, chosen: Filter, root: str | None) -> Page[LoggedOn]:
    """Return a page in which a message that two hosts have logged stands once."""

    async def rows(host: Host, before: int | None, limit: int) -> list[tuple[int, LoggedOn]]:
        asked = _Asked(chosen, Window(chosen.since, before, limit))
        found = await (
            core.reach.ask(host.peer.id, "log", _Rows, root, value=asked)
            if host.peer
            else _rows(core, asked, root)
        )
        # ax 0.3 ignores the thread, and answers with its latest mail.
        wanted = [(seq, item) for seq, item in found[:limit] if root in (None, item["thread"], item["id"])]
        return [(seq, {**item, "host": host.alias}) for seq, item in wanted]

    hosts = await feed_items.own_hosts(core)
    return await merged_pages.page(hosts, paging, rows, lambda one: one["sent_at"], lambda one: one["id"])


async def answer(core: Core, query: Query) -> _Rows:
    return await _rows(core, queries.value_of(query, _Asked), query.subject)


async def _rows(core: Core, asked: _Asked, root: str | None) -> _Rows:
    chosen, (since, before, limit) = asked
    heads = await (
        core.store.run(lambda tx: messages.newest_in_thread(tx, root, before, limit))
        if root is not None
        else mail_log.scan(
            core.local, lambda db: traffic.newest(db, chosen._replace(since=since), before, limit)
        )
    )
    items = await core.store.run(lambda tx: mail_log.logged(core, tx, heads))
    return [(head.seq, item) for head, item in zip(heads, items, strict=True)]
