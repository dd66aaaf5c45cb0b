"""Matches a peer's answers to this host's queries, and answers the peer's queries. Nothing is stored."""

from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Mapping
from typing import TypeVar

import trio
from msgspec.structs import replace

from ax.protocol import VERSION
from axd.delivery.reach import ANSWER_SECONDS, Unanswered
from axd.peers.exchange.frames import Answer, Query
from axd.store.hosts import peers
from axd.store.hosts.peers import Peer
from axd.store.writer import Store
from crypto.codec import ProtocolError, shape

T = TypeVar("T")

# A peer must not be able to push the numbers of queries beyond what a counter can hold.
_HIGHEST_BELIEVED = 2**53 - 2**40
_GIVEN_UP_AFTER = ANSWER_SECONDS * 1_000_000  # A query's number is its asker's clock, in microseconds.
_NUMBERS_KEPT = 1024

Send = Callable[[Query], Awaitable[None]]
Handler = Callable[[Peer, Query], Awaitable[object]]


class PendingQueries:
    def __init__(self, now: Callable[[], int]) -> None:
        self._now = now
        self._last = 0
        self._waiting: dict[tuple[str, int], trio.MemorySendChannel[Answer]] = {}

    async def ask(self, host: str, send: Send, query: Query, kind: type[T], seconds: float) -> T:
        """Send the query, and return its answer as a `kind`, or raise `Unanswered`."""
        try:
            with trio.fail_after(seconds):
                answer = await self._exchange(host, send, query)
                # If this process never used that number, then the clock has been put back since.
                if self._last < (answer.overtaken_by or 0) < _HIGHEST_BELIEVED:
                    self._last = answer.overtaken_by or 0
                    answer = await self._exchange(host, send, query)
            if answer.error is not None:
                raise Unanswered(answer.error)
            return shape(answer.value, kind)
        except (trio.TooSlowError, trio.EndOfChannel) as error:
            raise Unanswered("it did not answer") from error
        except ProtocolError as error:
            raise Unanswered(f"its answer is not understood: {error}") from error

    async def _exchange(self, host: str, send: Send, query: Query) -> Answer:
        # The number follows the clock, so that even after a restart an old answer fits no later query.
        number = self._last = max(self._last + 1, 1000 * self._now())
        self._waiting[host, number], answers = trio.open_memory_channel[Answer](1)
        try:
            await send(replace(query, id=number))
            return await answers.receive()
        finally:
            self._waiting.pop((host, number), None)

    def answered(self, host: str, answer: Answer) -> None:
        if waiter := self._waiting.pop((host, answer.id), None):
            waiter.send_nowait(answer)

    def give_up_on(self, host: str) -> None:
        for key in [key for key in self._waiting if key[0] == host]:
            self._waiting.pop(key).close()


class Responder:
    """Answers peers' queries. A query reaches its handler only if the table of rights allows its sender."""

    def __init__(self, store: Store, handlers: Mapping[str, Handler]) -> None:
        self._store = store
        self._handlers = handlers
        self._heard = defaultdict[str, deque[int]](lambda: deque(maxlen=_NUMBERS_KEPT))

    def note_number(self, host: str, number: int) -> int | None:
        """Return None for a query that is to be carried out, and else the number that makes it needless.

        That is its own if it has come before, or a much later one if its asker has stopped waiting for it.
        """
        heard = self._heard[host]
        if number in heard:
            return number
        if (highest := max(heard, default=number)) > number + _GIVEN_UP_AFTER:
            return highest
        heard.append(number)
        return None

    async def answer(self, host: str, query: Query, *, routed: bool = False) -> Answer:
        try:
            # Parcels make only one hop, so a carrier is asked only over its link.
            if query.topic not in self._handlers or (routed and query.topic.startswith("carrier.")):
                raise Unanswered(f"ax {VERSION} there does not know the question")
            peer = await entitled(self._store, host, query.topic)
            return Answer(id=query.id, value=await self._handlers[query.topic](peer, query))
        except Unanswered as error:
            return Answer(id=query.id, error=str(error))


def value_of(query: Query, kind: type[T]) -> T:
    """Return the query's value as a `kind`, or raise `Unanswered`."""
    try:
        return shape(query.value, kind)
    except ProtocolError as error:
        raise Unanswered(f"the question is not understood: {error}") from error


async def entitled(store: Store, host: str, topic: str) -> Peer:
    """Return the peer as it is now if it may ask about this topic, or else raise `Unanswered`."""
    peer = await store.insist(lambda tx: peers.get(tx, host))
    if peer is None or peer.removed:
        raise Unanswered("this host is no longer paired there")
    if not peer.may(topic):
        limit = "sees no sessions" if topic == "sessions" else "neither sees nor steers its agents"
        raise Unanswered(f"this host is a {peer.role} there, and a {peer.role} {limit}")
    return peer
