"""Questions to a peer, and its answers, over whatever reaches it just now. Nothing here is stored."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

import trio
from msgspec.structs import replace

from axd.peers.exchange.frames import Answer, Query
from crypto.codec import ProtocolError, shape

T = TypeVar("T")

ANSWER_SECONDS = 8

Send = Callable[[Query], Awaitable[None]]
Answerer = Callable[[str, Query], Awaitable[object]]


class Unanswered(Exception):
    """The peer did not answer a query. The text says why."""


class PendingQueries:
    def __init__(self, now: Callable[[], int]) -> None:
        self._now = now
        self._last = 0
        self._waiting: dict[tuple[str, int], trio.MemorySendChannel[Answer]] = {}

    async def ask(self, host: str, send: Send, query: Query, kind: type[T], seconds: float) -> T:
        # By the clock, so that no number comes twice, and an old answer fits no later query.
        number = self._last = max(self._last + 1, 1000 * self._now())
        self._waiting[host, number], answers = trio.open_memory_channel[Answer](1)
        try:
            with trio.fail_after(seconds):
                await send(replace(query, id=number))
                answer = await answers.receive()
            if answer.error is not None:
                raise Unanswered(answer.error)
            return shape(answer.value, kind)
        except (trio.TooSlowError, trio.EndOfChannel) as error:
            raise Unanswered("it did not answer") from error
        except ProtocolError as error:
            raise Unanswered(f"its answer is not understood: {error}") from error
        finally:
            self._waiting.pop((host, number), None)

    def answered(self, host: str, answer: Answer) -> None:
        if waiter := self._waiting.pop((host, answer.id), None):
            waiter.send_nowait(answer)

    def give_up_on(self, host: str) -> None:
        for key in [key for key in self._waiting if key[0] == host]:
            self._waiting.pop(key).close()


async def answer(answerer: Answerer, host: str, query: Query) -> Answer:
    try:
        return Answer(id=query.id, value=await answerer(host, query))
    except Unanswered as error:
        return Answer(id=query.id, error=str(error))
