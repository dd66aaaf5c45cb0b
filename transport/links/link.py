"""Carries payloads in both directions between two paired hosts, and notices when the other side has gone.

One task reads and one writes, so a caller that is cancelled never leaves half a frame behind.

A link is dead when a read waits too long for any byte at all. A ping with a deadline for its answer would not
do: it can queue behind a large frame, or behind a daemon that is not receiving. For the same reason, a side
that is busy with what it received cannot see a ping, and so sends pongs without being asked.
"""

import trio

from crypto.codec import ProtocolError
from transport.connections.frames import MAX_FRAME, Frame, Kind
from transport.connections.tls import Connection
from transport.errors import LinkClosed
from transport.links.hello import Hello

IDLE_PONG_SECONDS = 15
SILENCE_SECONDS = 3 * IDLE_PONG_SECONDS
BUSY_PONG_SECONDS = 1
PROBE_SECONDS = 3 * BUSY_PONG_SECONDS

# This many frames let reading go on while the daemon commits, and bound memory even if each is `MAX_FRAME`
# long.
_READ_AHEAD = 4


class Link:
    def __init__(self, connection: Connection, peer: str, hello: Hello, addresses: tuple[str, ...]) -> None:
        self.peer = peer
        self.hello = hello
        self.addresses = addresses
        self._connection = connection
        self._to_writer, self._outgoing = trio.open_memory_channel[Frame](0)
        self._incoming, self._from_reader = trio.open_memory_channel[bytes](_READ_AHEAD)
        self._ended = "the link was closed here"
        self._reading = trio.CancelScope()
        self._idling = trio.CancelScope()
        self._speak_by = trio.current_time() + IDLE_PONG_SECONDS
        self._busy = False
        self._probing = False

    async def send(self, payload: bytes) -> None:
        """Hand over a payload, to be sent whole and in order unless the link ends.

        Any task may call this. It waits while the other side is not receiving, so two hosts that both send
        from the task that receives can stall each other.
        """
        if len(payload) > MAX_FRAME:
            raise ValueError(f"a payload of {len(payload)} bytes is over the limit of {MAX_FRAME}")
        try:
            await self._to_writer.send(Frame(Kind.DATA, payload))
        except trio.BrokenResourceError:
            raise LinkClosed(self._ended) from None

    async def receive(self) -> bytes:
        try:
            return await self._from_reader.receive()
        except trio.EndOfChannel:
            raise LinkClosed(self._ended) from None

    def probe(self) -> None:
        """Find out within `PROBE_SECONDS` whether the other side is still there."""
        self._probing = True
        self._speak_within(0)
        self._reading.deadline = min(self._reading.deadline, trio.current_time() + PROBE_SECONDS)

    async def run(self) -> None:
        """Move frames until the link ends, which `send` and `receive` then report."""
        with self._outgoing, self._incoming:
            try:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(self._read)
                    nursery.start_soon(self._write)
            except* (LinkClosed, ProtocolError) as errors:
                self._ended = str(errors.exceptions[0])

    async def _read(self) -> None:
        frames = self._connection.frames
        while True:
            while frame := frames.pop(MAX_FRAME):
                if frame.kind == Kind.DATA:
                    self._set_busy(True)
                    await self._incoming.send(frame.payload)
                elif frame.kind == Kind.PING:
                    self._speak_within(0)
            self._set_busy(len(frames) > 0)
            with trio.move_on_at(trio.current_time() + SILENCE_SECONDS) as self._reading:
                await self._connection.fill()
            if self._reading.cancelled_caught:
                raise LinkClosed("the other side went silent")

    async def _write(self) -> None:
        while True:
            with trio.move_on_at(self._speak_by) as self._idling:
                frame = await self._outgoing.receive()
            if self._idling.cancelled_caught:
                frame = Frame(Kind.PING if self._probing else Kind.PONG)
                self._probing = False
            if not self._probing:
                self._speak_by = trio.current_time() + (
                    BUSY_PONG_SECONDS if self._busy else IDLE_PONG_SECONDS
                )
            await self._connection.send(frame)

    def _set_busy(self, busy: bool) -> None:
        self._busy = busy
        if busy:
            self._speak_within(BUSY_PONG_SECONDS)

    def _speak_within(self, seconds: float) -> None:
        deadline = trio.current_time() + seconds
        if deadline < self._speak_by:
            self._speak_by = self._idling.deadline = deadline
