"""Puts a query to a queue's host, in the same way whether that is a peer or this host."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any, NamedTuple, TypeVar, cast

from ax.protocol import wire
from ax.protocol.errors import AxError, ErrorCode
from axd.delivery.core import Core
from axd.delivery.naming import Names, parse_address
from axd.delivery.reach import ANSWER_SECONDS, Unanswered
from axd.queues import queries
from axd.store.hosts.mailboxes import Mailbox
from axd.store.hosts.peers import Peer
from axd.store.writer import Transaction
from crypto.codec import ProtocolError, shape
from registry.addresses import Named

T = TypeVar("T")
Server = Callable[[Peer | None, Any], Awaitable[object]]

_FIRST_WITH_QUEUES = (0, 4)
_REFUSALS = ("unknown_queue", "may_not_take", "lease_lost", "usage", "damaged_store")


class Place(NamedTuple):
    """Says where a queue is."""

    host: str
    name: str
    address: str

    @property
    def key(self) -> str:
        return f"{self.host}/{self.name}"


class Asker:
    def __init__(self, core: Core, servers: Mapping[type[queries.Query], Server]) -> None:
        self._core = core
        self._servers = servers

    async def locate(self, text: str) -> Place:
        address, local = parse_address(text), self._core.local
        if not isinstance(address, Named):
            raise AxError("invalid_address", f"{text[:200]!r} is not a queue.", "Write NAME or HOST/NAME.")

        def job(tx: Transaction) -> Place:
            names = Names(local, tx)
            peer = names.resolve(address.host) if address.host else None
            if peer and is_too_old(peer):
                message = f"{peer.alias} runs ax {peer.version}, which has no queues."
                raise AxError("unknown_queue", message, "Upgrade ax there.", next="ax queue list")
            host = peer.id if peer else local.id
            return Place(host, address.name, f"{names.host(host)}/{address.name}")

        return await self._core.store.run(job)

    async def ask(self, host: str, query: queries.Query, kind: type[T], seconds: float = ANSWER_SECONDS) -> T:
        """Return the answer. Raise `AxError` for a refusal, and `Unanswered` if nothing is known."""
        if host == self._core.local.id:
            return cast(T, await self._servers[type(query)](None, query))
        answer = await self._core.reach.ask(host, query.TOPIC, queries.Answer, seconds=seconds, value=query)
        if (refusal := answer.refusal) and refusal.code in _REFUSALS:
            raise AxError(cast(ErrorCode, refusal.code), f"That host says: {refusal.text[:200]!r}")
        if refusal:  # Its disk may be full, so this is as good as no answer.
            raise Unanswered(f"it says {refusal.text[:200]!r}")
        try:
            return shape(answer.value, kind)
        except ProtocolError as error:
            raise Unanswered(f"its answer is not understood: {error}") from error

    async def ask_about(self, place: Place, query: queries.Query, kind: type[T]) -> T:
        """Ask as `ask` does, and have a refusal name the queue and say what to do."""
        try:
            return await self.ask(place.host, query, kind)
        except AxError as error:
            if error.code not in ("unknown_queue", "may_not_take"):
                raise
            hint = "Check the address."
            if error.code == "may_not_take":
                hint = (
                    "The owner chooses them at the queue's host, with `ax queue create NAME --takers HOST`."
                )
            message = f"Cannot use {place.address}. {error.message}"
            raise AxError(error.code, message, hint, next="ax queue list") from None


def is_too_old(peer: Peer) -> bool:
    return peer.version is not None and wire.release(peer.version) < _FIRST_WITH_QUEUES


def as_taker(mailbox: Mailbox) -> queries.Taker:
    return queries.Taker(mailbox=mailbox.id, name=mailbox.name, team=mailbox.team)
