"""Writes a time as results and exports show it."""

import datetime

_EPOCH = datetime.datetime(1970, 1, 1)


def timestamp(milliseconds: float) -> str:
    return (_EPOCH + datetime.timedelta(milliseconds=milliseconds)).isoformat(timespec="milliseconds") + "Z"
