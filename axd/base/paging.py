"""Cuts lists into pages. A cursor is the key of a page's last item, as text."""

from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter, itemgetter
from typing import TypeVar

from ax.protocol import limits
from ax.protocol.errors import AxError
from ax.protocol.requests import Paging
from ax.protocol.results import Page
from axd.base.size_budget import fitting

R = TypeVar("R")
T = TypeVar("T")
_PAGE_BYTES = 16 * limits.MIB


def size(paging: Paging) -> int:
    """Return the page size that the client asked for, or the default."""
    if paging.limit is not None and not 1 <= paging.limit <= limits.LARGEST_PAGE:
        message = f"--limit takes 1 to {limits.LARGEST_PAGE}."
        raise AxError("usage", message, "Go on from a page with --after.")
    return paging.limit or limits.PAGE


def probe(paging: Paging) -> int:
    """Return how many rows to read. One more than a page shows whether another page follows."""
    return size(paging) + 1


def seq(paging: Paging) -> int | None:
    """Return the cursor as a number, or None for the first page."""
    if paging.after is None:
        return None
    if not (paging.after.isascii() and paging.after.isdecimal() and len(paging.after) < 18):
        message = f"{paging.after[:80]!r} is not a place in this list."
        raise AxError("usage", message, "Give --after a page's `next_after`.")
    return int(paging.after)


def page(
    paging: Paging,
    rows: Sequence[R],
    show: Callable[[Sequence[R]], list[T]],
    key: Callable[[R], object] = attrgetter("seq"),
) -> Page[T]:
    """Show the first page of `rows`. The `key` of its last row is the cursor of the next page."""
    shown, more = rows[: size(paging)], len(rows) > size(paging)
    return {"items": show(shown), "has_more": more, "next_after": str(key(shown[-1])) if more else None}


def of_pairs(paging: Paging, pairs: Sequence[tuple[int, T]]) -> Page[T]:
    """Show the first page of items that are each paired with their cursor."""
    return page(paging, pairs, lambda some: [item for _, item in some], itemgetter(0))


def by_position(paging: Paging, items: Sequence[T]) -> Page[T]:
    """Show a page of a whole list that is in order already."""
    return of_pairs(paging, list(enumerate(items, 1))[seq(paging) or 0 :])


def of_all(paging: Paging, items: Sequence[T], key: Callable[[T], str]) -> Page[T]:
    """Show a page of a whole list, in the order of `key`."""
    rest = sorted((item for item in items if key(item) > (paging.after or "")), key=key)
    return page(paging, rest, list, key)


def within_bytes(paging: Paging, sizes: Iterable[int]) -> Paging:
    """Shorten a page of messages with these sizes, so that their bodies fit in one answer."""
    return paging._replace(limit=min(size(paging), fitting(sizes, _PAGE_BYTES)))
