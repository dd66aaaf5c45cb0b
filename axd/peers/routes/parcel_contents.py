"""Defines what is inside a parcel's seal. Only the signed records in it change a delivery's state."""

from typing import Annotated

from msgspec import Meta, Struct, field

from axd.peers.exchange.frames import CHUNK_BYTES, RECORDS_IN_A_FRAME, Answer, Query
from crypto.records import Bookmark, Counter, File, MessageId, Reason
from transport.links.hello import Label

# This version never says that a message lacks its files, so it has to be sent them each time.
NEVER_ASKS_FOR_FILES = "0.2.0"


class Piece(Struct, frozen=True):
    """This is part of a file. Files go ahead of their message, as the recipient may never be there to ask."""

    file: File
    offset: Counter
    data: Annotated[bytes, Meta(max_length=CHUNK_BYTES)]


class Contents(Struct, frozen=True, kw_only=True, omit_defaults=True):
    epoch: Label = ""
    software: Label = ""
    records: Annotated[tuple[bytes, ...], Meta(max_length=RECORDS_IN_A_FRAME)] = ()
    # These are the IDs of the messages in `records`, so that one which cannot be read can still be named.
    ids: tuple[MessageId, ...] = ()
    continues: bool = False  # The messages follow earlier ones of the same pass, and must not overtake them.
    will_collect: bool = False  # The sender comes for the confirmation of `records` without being told of it.
    piece: Piece | None = None
    bookmark: Bookmark | None = None
    deferred: tuple[tuple[MessageId, Reason], ...] = ()
    query: Query | None = field(default=None, name="question")
    answer: Answer | None = None
