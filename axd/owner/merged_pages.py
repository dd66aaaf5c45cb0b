"""Merges one list from each of the owner's hosts into pages, newest first.

The cursor names each host's last item that was shown, so that no clock decides what a page leaves out.
"""

from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import Annotated, NamedTuple, TypeVar

from msgspec import Meta

from ax.protocol.errors import AxError
from ax.protocol.requests import Paging
from ax.protocol.results import Page
from axd.agents import across_hosts
from axd.agents.across_hosts import Host
from axd.base import paging
from axd.delivery.reach import Unanswered
from crypto.records import Counter

T = TypeVar("T")

ROWS_FROM_A_HOST = 200
"""An answer with this many keeps within the decoder's limit on items."""
_ID_CHARACTERS = 8
_HERE = "here"


class Window(NamedTuple):
    """Says which part of its list a host is asked for."""

    since: Counter
    before: Counter | None
    limit: Annotated[int, Meta(ge=1, le=ROWS_FROM_A_HOST)]


Rows = Callable[[Host, int | None, int], Awaitable[Sequence[tuple[int, T]]]]
"""This returns up to so many of a host's items below a number, each with its own number, newest first."""


async def page(
    hosts: list[Host], asked: Paging, rows: Rows[T], at: Callable[[T], str], same: Callable[[T], object] = id
) -> Page[T]:
    """Return a page. Items of which `same` gives one value are shown once, if they meet in one page.

    If this host has one of them, that is the one shown.
    """
    size, cursors = min(paging.size(asked), ROWS_FROM_A_HOST - 1), _parse(asked.after)

    async def ask(host: Host) -> deque[tuple[int, T]] | Unanswered:
        try:
            return deque(await rows(host, cursors.get(_key(host)), size + 1))
        except Unanswered as error:
            return error

    answers = await across_hosts.ask_each(hosts, ask)
    left = {_key(host): found for host, found in answers if not isinstance(found, Unanswered)}
    items: dict[object, T] = {}
    full = [key for key, found in left.items() if len(found) > size]
    # A host that has run out of what it sent may have more, which could be newer than the others' rest.
    while any(left.values()) and all(left[key] for key in full):
        heads = {key: found[0][1] for key, found in left.items() if found}
        key = max(heads, key=lambda key: (same(heads[key]) in items, at(heads[key])))
        if len(items) == size and same(heads[key]) not in items:
            break
        cursors[key], item = left[key].popleft()
        if key == _HERE or same(item) not in items:
            items[same(item)] = item
    more = bool(full) or any(left.values())
    return {
        "items": list(items.values()),
        "has_more": more,
        "next_after": ",".join(f"{key}.{seq}" for key, seq in cursors.items()) if more else None,
        "errors": [across_hosts.problem(host, one) for host, one in answers if isinstance(one, Unanswered)],
    }


def _key(host: Host) -> str:
    return host.peer.id[:_ID_CHARACTERS] if host.peer else _HERE


def _parse(after: str | None) -> dict[str, int]:
    cursors = {}
    for part in after.split(",") if after else ():
        key, dot, seq = part.partition(".")
        if not dot:
            hint = "Give --after the `next_after` of a page of the same command."
            raise AxError("usage", f"{part[:80]!r} is not a place in this list.", hint)
        cursors[key] = paging.seq(Paging(after=seq)) or 0
    return cursors
