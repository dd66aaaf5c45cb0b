"""Reads one client's frames, and has each answered in order.

Reading has to go on during an answer, so that a waiter ends as soon as its client does. Handing each frame
from a reading task to an answering one would add a tenth to a short request. So two tasks take turns instead:
the one that has read a frame answers it, and the other reads meanwhile.
"""

import contextlib
from collections.abc import Awaitable, Callable

import trio

from ax.protocol import limits, wire

GONE = (trio.BrokenResourceError, trio.ClosedResourceError, trio.EndOfChannel)


async def serve(stream: trio.SocketStream, respond: Callable[[bytes | None], Awaitable[bool]]) -> None:
    """Call `respond` with each frame, or with None for one that is too large, until it returns False.

    If the client goes first, the call that is under way is cancelled.
    """
    buffer, ready = bytearray(), trio.lowlevel.ParkingLot()

    async def swap() -> None:
        """Wait until the other task has finished its part too. The one that comes second goes on at once."""
        if not ready.unpark():
            await ready.park()

    async def take_turn() -> bool:
        payload = await _next_frame(stream, buffer)
        await swap()
        return await respond(payload)

    async def take_turns(reads_first: bool) -> None:
        with contextlib.suppress(*GONE):
            if not reads_first:
                await swap()
            while await take_turn():  # A frame can have 20 MiB, so none is kept past its turn.
                await swap()
        nursery.cancel_scope.cancel()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(take_turns, False)
        await take_turns(True)


async def _next_frame(stream: trio.SocketStream, buffer: bytearray) -> bytes | None:
    while True:
        if len(buffer) >= wire.HEADER_BYTES:
            size = int.from_bytes(buffer[: wire.HEADER_BYTES], "big")
            if size > limits.REQUEST_BYTES:
                return None
            if len(buffer) >= (end := wire.HEADER_BYTES + size):
                payload = bytes(memoryview(buffer)[wire.HEADER_BYTES : end])
                del buffer[:end]
                return payload
        if not (data := await stream.receive_some(256 * 1024)):
            raise trio.EndOfChannel
        buffer += data
