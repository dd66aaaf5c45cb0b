"""Encodes typed values as msgpack, and decodes them. Any input either decodes or raises `ProtocolError`."""

from collections.abc import Sized
from typing import TypeVar

import msgpack
import msgspec

T = TypeVar("T")
S = TypeVar("S", bound=Sized)

# One byte of msgpack can ask for a 56-byte list, so a bound on bytes does not bound memory.
MAX_ARRAY = 4096
MAX_MAP = 64
MAX_ITEMS = 65536


class ProtocolError(Exception):
    """Bytes from elsewhere are malformed, forged or over a limit."""


def encode(value: object, *, sort: bool = False) -> bytes:
    """With `sort`, a set gives the same bytes in every process."""
    return msgspec.msgpack.encode(value, order="deterministic" if sort else None)


def unpack(data: bytes) -> object:
    """Decode to plain values, within the limits above."""
    budget = MAX_ITEMS

    def count(container: S) -> S:
        nonlocal budget
        budget -= len(container) + 1
        if budget < 0:
            raise ProtocolError(f"more than {MAX_ITEMS} items")
        return container

    # A byte takes at most two from the budget, so most data is too short to need counting.
    hook = count if 2 * len(data) > MAX_ITEMS else None
    try:
        return msgpack.unpackb(
            data,
            list_hook=hook,
            object_hook=hook,
            max_array_len=MAX_ARRAY,
            max_map_len=MAX_MAP,
            max_ext_len=0,
        )
    except (ValueError, msgpack.UnpackException) as error:
        raise ProtocolError(f"not valid msgpack: {error or type(error).__name__}") from error


def shape(value: object, kind: type[T]) -> T:
    """Check plain values against a type. Unknown fields are ignored, so that formats can grow."""
    try:
        return msgspec.convert(value, kind, builtin_types=(bytes,))
    except msgspec.ValidationError as error:
        raise ProtocolError(str(error)) from error


def decode(data: bytes, kind: type[T]) -> T:
    return shape(unpack(data), kind)
