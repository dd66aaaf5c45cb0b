"""One live link to a peer: its outbox, its intake, and the questions that each side asks."""

import itertools
import logging
from collections.abc import Awaitable, Callable
from typing import TypeVar

import trio

from axd import expiry
from axd.exchange import frames
from axd.exchange.frames import Answer, CaughtUp, Chunk, Frame, Question, Records, Taken
from axd.exchange.intake import Intake, Verified
from axd.exchange.outbox import Outbox
from axd.node import Node
from axd.store.peers import Peer
from crypto.codec import ProtocolError, encode, shape
from crypto.records import Confirmation, TooNew
from transport.errors import LinkClosed
from transport.link import Link

T = TypeVar("T")

log = logging.getLogger(__name__)

_ANSWER_SECONDS = 8
_QUESTIONS_AT_ONCE = 32


class Unanswered(Exception):
    """The peer did not answer a question. The text says why."""


Answerer = Callable[[Node, str, str], Awaitable[object]]
_Offer = Verified | Chunk | CaughtUp


class Exchange:
    def __init__(self, node: Node, peer: Peer, link: Link, answerer: Answerer) -> None:
        self._node = node
        self._host = peer.id
        self._link = link
        self._answerer = answerer
        self._intake = Intake(node, peer)
        self.outbox = Outbox(node, peer.id, self._send)
        self._numbers = itertools.count()
        self._asked: dict[int, trio.MemorySendChannel[Answer]] = {}

    async def run(self) -> None:
        """Until the link closes or the peer breaks the protocol, which is raised."""
        # The reader never sends, or two hosts with full buffers would wait on each other for ever.
        # A peer that keeps to its window never fills these; one that floods is simply not read.
        offers, offered = trio.open_memory_channel[_Offer](2 * frames.WINDOW + 1)
        questions, questioned = trio.open_memory_channel[Question](_QUESTIONS_AT_ONCE)
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self.outbox.run)
                nursery.start_soon(self._take, offered)
                nursery.start_soon(self._answer, questioned)
                await self._read(offers, questions)
        except ExceptionGroup as group:
            expected, other = group.split((LinkClosed, ProtocolError))
            if other or not expected:
                raise
            raise expected.exceptions[0] from None
        finally:
            for waiter in self._asked.values():
                waiter.close()

    async def ask(self, topic: str, kind: type[T]) -> T:
        number = next(self._numbers)
        self._asked[number], answers = trio.open_memory_channel[Answer](1)
        try:
            with trio.fail_after(_ANSWER_SECONDS):
                await self._send(Question(id=number, topic=topic))
                answer = await answers.receive()
            if answer.error is not None:
                raise Unanswered(answer.error)
            return shape(answer.value, kind)
        except (trio.TooSlowError, trio.EndOfChannel, LinkClosed) as error:
            raise Unanswered("it did not answer") from error
        except ProtocolError as error:
            raise Unanswered(f"its answer is not understood: {error}") from error
        finally:
            del self._asked[number]

    async def _send(self, frame: Frame) -> None:
        await self._link.send(encode(frame))

    async def _read(
        self,
        offers: trio.MemorySendChannel[_Offer],
        questions: trio.MemorySendChannel[Question],
    ) -> None:
        while True:
            match frame := frames.parse(await self._link.receive()):
                case Records():
                    await offers.send(await self._intake.verify(frame))
                case Chunk() | CaughtUp():
                    await offers.send(frame)
                case Taken():
                    self.outbox.answered(frame, self._confirmed(frame.confirmation))
                case Question():
                    await questions.send(frame)
                case Answer():
                    if (waiter := self._asked.get(frame.id)) and not waiter.statistics().current_buffer_used:
                        waiter.send_nowait(frame)

    def _confirmed(self, signed: bytes | None) -> tuple[bytes, ...]:
        try:
            record = self._intake.authenticate(signed)[0] if signed else None
        except TooNew:
            return ()
        return record.digests if isinstance(record, Confirmation) else ()

    async def _take(self, offered: trio.MemoryReceiveChannel[_Offer]) -> None:
        async for frame in offered:
            match frame:
                case Verified():
                    await self._send(await self._intake.take(frame))
                case Chunk():
                    await self._send(await self._intake.take_chunk(frame))
                case CaughtUp():
                    expiry.tried(self._node, self._host)

    async def _answer(self, questioned: trio.MemoryReceiveChannel[Question]) -> None:
        async for question in questioned:
            try:
                answer = Answer(
                    id=question.id, value=await self._answerer(self._node, self._host, question.topic)
                )
            except Unanswered as error:
                answer = Answer(id=question.id, error=str(error))
            await self._send(answer)
