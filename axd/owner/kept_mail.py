"""Reads messages and their files for the owner, on whichever own host keeps them. This is no fetch."""

import contextlib
import hashlib
from collections.abc import Iterator, Sequence
from typing import Annotated, NamedTuple

from msgspec import Meta

from ax.protocol import limits
from ax.protocol.errors import AxError
from ax.protocol.requests.owner import ReadContents, ReadFile
from ax.protocol.results import Content
from axd.agents import across_hosts
from axd.agents.across_hosts import Host
from axd.base.size_budget import fitting
from axd.delivery.core import Core
from axd.delivery.reach import Unanswered
from axd.mail import reading
from axd.mail.views import Views, open_record
from axd.owner import feed_items
from axd.peers.exchange import queries
from axd.peers.exchange.frames import CHUNK_BYTES, Query
from axd.store.mail.messages import Head
from axd.store.writer import Transaction
from crypto.records import Counter, File, Line

_MESSAGES = 100
"""An answer with this many keeps within the decoder's limit on items, however many files each has."""
_SECONDS = 30  # The largest message has to cross a slow link in this time.
_ID_CHARACTERS = 80

_Contents = list[Content | None]


class _Ids(NamedTuple):
    ids: Annotated[Sequence[str], Meta(max_length=_MESSAGES)]


class _Piece(NamedTuple):
    id: Line
    number: Counter
    offset: Counter


async def contents(core: Core, request: ReadContents) -> _Contents:
    host, ids = await _own_host(core, request.host), request.ids[:_MESSAGES]
    if host.peer is None:
        return await core.store.run(lambda tx: _contents(core, tx, ids))
    with _asking(host):
        return await _ask_contents(core, host.peer.id, ids)


async def file(core: Core, request: ReadFile) -> bytes:
    host = None if request.host is None else await _own_host(core, request.host)
    if host is None or host.peer is None:
        return await reading.read_file(core, None, request)
    with _asking(host):
        [content] = await _ask_contents(core, host.peer.id, [request.id])
        if content is None or not 0 <= request.number < len(content["attachments"]):
            raise AxError("unknown_message", f"{host.alias} does not keep that attachment.")
        listed, whole = content["attachments"][request.number], bytearray()
        for offset in range(0, min(listed["size"], limits.FILES_BYTES), CHUNK_BYTES):
            piece = _Piece(request.id[:_ID_CHARACTERS], request.number, offset)
            whole += await core.reach.ask(host.peer.id, "file", bytes, seconds=_SECONDS, value=piece)
    if await core.local.offload(lambda: hashlib.sha256(whole).hexdigest()) != listed["sha256"]:
        raise AxError("damaged_store", f"The attachment is damaged on {host.alias}.", "Ask for it again.")
    return bytes(whole)


async def answer_contents(core: Core, query: Query) -> _Contents:
    ids = queries.value_of(query, _Ids).ids
    return await core.store.insist(lambda tx: _contents(core, tx, ids))


async def answer_file(core: Core, query: Query) -> bytes:
    piece = queries.value_of(query, _Piece)

    def job(tx: Transaction) -> tuple[str, File]:
        with contextlib.suppress(AxError, IndexError):
            head = Views(core, tx).find(piece.id, None)
            return head.origin, open_record(tx, head).files[piece.number]
        raise Unanswered("it does not keep that attachment")

    origin, kept = await core.store.run(job)
    try:
        return await core.local.offload(lambda: core.blobs.read(origin, kept, piece.offset, CHUNK_BYTES))
    except OSError as error:
        raise Unanswered("the attachment is missing there") from error


async def _ask_contents(core: Core, peer: str, ids: Sequence[str]) -> _Contents:
    asked = _Ids([one[:_ID_CHARACTERS] for one in ids])
    found = await core.reach.ask(peer, "contents", _Contents, seconds=_SECONDS, value=asked)
    if ids and not found:  # A client asks again for the rest, and so would never end.
        raise Unanswered("its answer is empty")
    return found[: len(ids)]


def _contents(core: Core, tx: Transaction, ids: Sequence[str]) -> _Contents:
    """The answer is no larger than a chunk or else one message, so it fits a frame and a parcel."""
    views = Views(core, tx)

    def find(message_id: str) -> Head | None:
        with contextlib.suppress(AxError):
            return views.find(message_id, None)
        return None

    def read(head: Head | None) -> Content | None:
        with contextlib.suppress(AxError):
            return views.content(open_record(tx, head)) if head else None
        return None

    heads = [find(one) for one in ids]
    return [read(head) for head in heads[: fitting((one.size if one else 0 for one in heads), CHUNK_BYTES)]]


async def _own_host(core: Core, alias: str) -> Host:
    for host in await feed_items.own_hosts(core):
        if host.alias == alias:
            return host
    raise AxError("unknown_host", f"{alias[:80]!r} is not one of your hosts.", next="ax peer list")


@contextlib.contextmanager
def _asking(host: Host) -> Iterator[None]:
    try:
        yield
    except Unanswered as error:
        message = across_hosts.problem(host, error)["message"]
        raise AxError("host_unreachable", message, next="ax peer list") from error
