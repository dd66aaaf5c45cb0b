"""Lists the audit log of this host, or of all of the owner's hosts."""

from msgspec import Struct

from ax.protocol.errors import CATALOGUE, AxError
from ax.protocol.requests.remote import Audit, Audited, NoteRefusal
from ax.protocol.results import Page
from axd import auditing
from axd.agents.across_hosts import Host
from axd.base.timestamps import lower_bound, timestamp
from axd.delivery.core import Core
from axd.delivery.naming import Names
from axd.owner import feed_items, mail_log, merged_pages
from axd.owner.merged_pages import Window
from axd.peers.exchange import queries
from axd.peers.exchange.frames import Query
from axd.store.hosts import audit
from axd.store.writer import Transaction
from crypto.keys import HostId
from crypto.records import Counter, Line, Text, Time


class Entry(Struct, frozen=True):
    """This is a row of the log as it crosses hosts."""

    seq: Counter
    at: Time
    origin: HostId
    caller: Line
    action: Line
    target: Text | None
    result: Line


async def listed(core: Core, request: Audit) -> Page[Audited]:
    async def rows(host: Host, before: int | None, limit: int) -> list[tuple[int, Audited]]:
        window = Window(lower_bound(request.since), before, limit)
        if host.peer is None:
            entries = await _entries(core, window)
        else:
            entries = await core.reach.ask(host.peer.id, "audit", list[Entry], value=window)
        return await core.store.run(lambda tx: _shown(core, tx, host, entries[:limit]))

    hosts = await feed_items.own_hosts(core)
    return await merged_pages.page(
        hosts if request.all_hosts else hosts[:1], request.paging, rows, lambda item: item["at"]
    )


async def note_refusal(core: Core, asker: audit.Asker, request: NoteRefusal) -> None:
    """Take only the code of an error, so that a client cannot record that something was done."""
    if request.code not in CATALOGUE:
        raise AxError("usage", "There is no such error code.")
    await auditing.refused(core, asker, auditing.Act(request.action), request.code)


async def answer(core: Core, query: Query) -> list[Entry]:
    return await _entries(core, queries.value_of(query, Window))


async def _entries(core: Core, window: Window) -> list[Entry]:
    rows = await mail_log.scan(core.local, lambda db: audit.newest(db, *window))
    return [Entry(*row) for row in rows]


def _shown(core: Core, tx: Transaction, host: Host, entries: list[Entry]) -> list[tuple[int, Audited]]:
    names = Names(core.local, tx)
    return [
        (
            one.seq,
            {
                "at": timestamp(one.at),
                "host": host.alias,
                "by": names.host(one.origin),
                "caller": one.caller,
                "action": one.action,
                "target": one.target,
                "result": one.result,
            },
        )
        for one in entries
    ]
