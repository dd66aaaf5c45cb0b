"""Writes and reads frames on the local socket. A frame is a 4-byte length, and then msgpack.

A request is `[client version, request name, Caller, request]`. The answer is a map with `data`
(and perhaps `attention`) or with `error`. A connection's requests are answered in order.

Importing msgpack takes a third as long as Python takes to start, and `ax-hook` runs at every tool call. So it
is imported late, and a hook that has nothing to print does without it: see `plain_frame` and `receive`.
"""

import os

from ax.protocol.harnesses import CONFIG_VARIABLES, SESSION_VARIABLES
from ax.protocol.path_spelling import for_daemon

TYPE_CHECKING = False  # `ax-hook` loads this module, and does without `typing`.
if TYPE_CHECKING:
    from collections.abc import Sized
    from typing import Any, Protocol

    class Source(Protocol):
        def recv_into(self, buffer: memoryview, /) -> int: ...


HEADER_BYTES = 4
_EMPTY_ANSWER = b"\x81\xa4data\xa0"  # This is `{"data": ""}`, packed.

# The daemon needs these of a caller's variables to tell which session it is. None may hold a token.
CALLER_VARIABLES = ("HOME", *CONFIG_VARIABLES, *SESSION_VARIABLES)


def frame(value: object, unicode_errors: str = "strict") -> bytes:
    import msgpack

    return with_length(msgpack.packb(value, unicode_errors=unicode_errors))


def plain_frame(value: object) -> bytes:
    """Do as `frame` does, without the library, for a value of None, text, bytes, lists and dicts."""
    return with_length(_pack_plain(value))


def with_length(payload: bytes) -> bytes:
    return _length(payload) + payload


def caller_variables() -> dict[str, str]:
    present = filter(os.environ.__contains__, CALLER_VARIABLES)
    return {name: for_daemon(os.environ[name], "backslashreplace") for name in present}


def release(version: str) -> tuple[int, ...]:
    """Turn a version into numbers that can be compared."""
    return tuple(int(part) for part in version.split(".") if part.isdecimal())


def receive(sock: "Source") -> "Any":
    payload = _exactly(sock, int.from_bytes(_exactly(sock, HEADER_BYTES), "big"))
    if payload == _EMPTY_ANSWER:
        return {"data": ""}
    import msgpack

    return msgpack.unpackb(payload)


def _pack_plain(value: object) -> bytes:
    """msgpack has a form of each of these types with a 4-byte length, which serves for any size."""
    match value:
        case None:
            return b"\xc0"
        case bytes():
            return b"\xc6" + _length(value) + value
        case str():
            return b"\xdb" + _length(text := value.encode()) + text
        case list():
            return b"\xdd" + _length(value) + b"".join(map(_pack_plain, value))
        case dict():
            pairs = (_pack_plain(key) + _pack_plain(item) for key, item in value.items())
            return b"\xdf" + _length(value) + b"".join(pairs)
    raise TypeError(f"{type(value).__name__} is not a plain type")


def _length(value: "Sized") -> bytes:
    return len(value).to_bytes(4, "big")


def _exactly(sock: "Source", size: int) -> bytearray:
    buffer = bytearray(size)
    rest = memoryview(buffer)
    while rest:
        count = sock.recv_into(rest)
        if not count:
            raise ConnectionResetError
        rest = rest[count:]
    return buffer
