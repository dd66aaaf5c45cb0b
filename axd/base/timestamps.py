"""Takes a time from a request, and writes one as results and exports show it."""

import datetime
import functools

_EPOCH = datetime.datetime(1970, 1, 1)
_LATEST = 2**53 - 1  # Both SQLite and a query to a peer take this, and nothing is stored as late.


def lower_bound(since: int | None) -> int:
    """Return a time that selects the same rows as `since`, which may be any number that a client sent."""
    return min(max(since or 0, 0), _LATEST)


def timestamp(milliseconds: float) -> str:
    seconds, rest = divmod(int(milliseconds // 1), 1000)
    return f"{_whole(seconds)}.{rest:03}Z"


@functools.lru_cache(maxsize=64)  # The times in one answer mostly lie within the same few seconds.
def _whole(seconds: int) -> str:
    return (_EPOCH + datetime.timedelta(seconds=seconds)).isoformat()
