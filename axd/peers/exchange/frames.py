"""The frames of an exchange. None changes a delivery's state: only the signed records inside do."""

from typing import Annotated, Any

from msgspec import Meta, Struct

from crypto.codec import shape, unpack
from crypto.keys import HostId
from crypto.records import Counter, Digest, Line, Reason, Text

CHUNK_BYTES = 256 * 1024
RECORDS_IN_A_FRAME = 256
WINDOW = 4  # frames of control records, and of bulk, that may await their answers


class Frame(Struct, frozen=True, kw_only=True, omit_defaults=True, tag_field="type"):
    pass


class Records(Frame, frozen=True, tag="records"):
    """`fresh` begins a new pass over the outbox, from its oldest record."""

    records: Annotated[tuple[bytes, ...], Meta(max_length=RECORDS_IN_A_FRAME)]
    fresh: bool = False


class Chunk(Frame, frozen=True, tag="chunk"):
    sha256: Digest
    offset: Counter
    data: Annotated[bytes, Meta(max_length=CHUNK_BYTES)]


class Deferral(Struct, frozen=True, omit_defaults=True):
    """The record at `index` was not taken, or not for all of its recipients. Offer it in the next pass."""

    index: Counter
    reason: Reason
    stalls: bool = False  # so is all later mail from that sender to that recipient, in this pass
    wants: tuple[tuple[Digest, Counter], ...] = ()  # files, each from an offset


class Taken(Frame, frozen=True, tag="taken"):
    """Answers each `Records` and each `Chunk`, in order, after its commit."""

    confirmation: bytes | None = None
    deferred: tuple[Deferral, ...] = ()


class CaughtUp(Frame, frozen=True, tag="caught_up"):
    """Every control record that was owed when the link came up has been offered."""


class Query(Frame, frozen=True, tag="question"):
    id: Counter
    topic: Line
    subject: Line | None = None
    value: Any = None


class Answer(Frame, frozen=True, tag="answer"):
    id: Counter
    value: Any = None
    error: Text | None = None


class ParcelsWaiting(Frame, frozen=True, tag="holding"):
    """A carrier holds parcels from these hosts."""

    senders: tuple[HostId, ...]


class _Typed(Struct):
    type: str


_KNOWN = (Records, Chunk, Taken, CaughtUp, Query, Answer, ParcelsWaiting)
_BY_TAG: dict[object, type[Frame]] = {kind.__struct_config__.tag: kind for kind in _KNOWN}


def parse(payload: bytes) -> Frame | None:
    """None for a frame from a later version."""
    fields = unpack(payload)
    kind = _BY_TAG.get(shape(fields, _Typed).type)
    return shape(fields, kind) if kind else None
