"""Pages of a list. A cursor is the key of the last item, as text."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from ax.protocol import limits
from ax.protocol.errors import AxError
from ax.protocol.requests import Paging
from ax.protocol.results import Page

R = TypeVar("R")
T = TypeVar("T")


def size(paging: Paging) -> int:
    if paging.limit is not None and not 1 <= paging.limit <= limits.LARGEST_PAGE:
        raise AxError(
            "usage", f"--limit takes 1 to {limits.LARGEST_PAGE}.", "Go on from a page with --after."
        )
    return paging.limit or limits.PAGE


def probe(paging: Paging) -> int:
    """How many rows to read: one more than a page shows whether another follows."""
    return size(paging) + 1


def seq(paging: Paging) -> int | None:
    if paging.after is None:
        return None
    if not (paging.after.isascii() and paging.after.isdecimal() and len(paging.after) < 18):
        raise AxError(
            "usage",
            f"{paging.after[:80]!r} is not a place in this list.",
            "Give --after a page's `next_after`.",
        )
    return int(paging.after)


def page(
    paging: Paging, rows: Sequence[R], key: Callable[[R], object], show: Callable[[Sequence[R]], list[T]]
) -> Page[T]:
    shown, more = rows[: size(paging)], len(rows) > size(paging)
    return {"items": show(shown), "has_more": more, "next_after": str(key(shown[-1])) if more else None}


def of_all(paging: Paging, items: Sequence[T], key: Callable[[T], str]) -> Page[T]:
    """A page of a short list that is already in memory."""
    rest = sorted((item for item in items if key(item) > (paging.after or "")), key=key)
    return page(paging, rest, key, list)
