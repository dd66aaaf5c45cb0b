"""Writes a time as results and exports show it."""

import datetime
import functools

_EPOCH = datetime.datetime(1970, 1, 1)


def timestamp(milliseconds: float) -> str:
    seconds, rest = divmod(int(milliseconds // 1), 1000)
    return f"{_whole(seconds)}.{rest:03}Z"


@functools.lru_cache(maxsize=64)  # The times in one answer mostly lie within the same few seconds.
def _whole(seconds: int) -> str:
    return (_EPOCH + datetime.timedelta(seconds=seconds)).isoformat()
