"""Frames on the local socket: a 4-byte length, then msgpack.

A request is `[client version, request name, Caller, request]`. The answer is a map with `data`
(and perhaps `attention`) or with `error`. A connection's requests are answered in order.
"""

import msgpack

HEADER_BYTES = 4


def frame(value: object) -> bytes:
    payload = msgpack.packb(value)
    return len(payload).to_bytes(HEADER_BYTES, "big") + payload


def release(version: str) -> tuple[int, ...]:
    """A version as something that can be compared."""
    return tuple(int(part) for part in version.split(".") if part.isdecimal())
