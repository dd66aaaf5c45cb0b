"""Files that a peer has asked for, read from disk one chunk at a time."""

from collections.abc import Iterable
from dataclasses import dataclass

from axd import ledger
from axd.exchange.frames import CHUNK_BYTES, Chunk
from axd.node import Node
from axd.store import deliveries, messages
from axd.store.writer import Transaction
from crypto import records
from crypto.records import File, Reason


@dataclass
class _Upload:
    message: int
    offset: int
    file: File | None = None


class Uploads:
    def __init__(self, node: Node, host: str) -> None:
        self._node = node
        self._host = host
        self._wanted: dict[bytes, _Upload] = {}
        self._completed: set[bytes] = set()

    def __bool__(self) -> bool:
        return bool(self._wanted)

    def want(self, message: int, wants: Iterable[tuple[bytes, int]]) -> None:
        for sha256, offset in wants:
            self._wanted.setdefault(sha256, _Upload(message, offset))

    async def next_chunk(self) -> tuple[Chunk | None, bool]:
        """A chunk, and whether its message is now worth offering again at once.

        It is not if the peer has had the whole file before: then the bytes here are damaged, and
        sending them without a pause would never end.
        """
        sha256, upload = next(iter(self._wanted.items()))
        file = await self._node.store.insist(lambda tx: self._owed(tx, sha256, upload))
        data = await self._read(file, upload) if file else b""
        if file is None or not data:
            del self._wanted[sha256]
            return None, False
        chunk = Chunk(sha256=sha256, offset=upload.offset, data=data)
        upload.offset += len(data)
        if upload.offset < file.size:
            return chunk, False
        del self._wanted[sha256]
        first_time = sha256 not in self._completed
        self._completed.add(sha256)
        return chunk, first_time

    def _owed(self, tx: Transaction, sha256: bytes, upload: _Upload) -> File | None:
        """A peer gets only the files of mail that still waits for it."""
        if not any(
            row.host == self._host and row.state == "waiting" for row in deliveries.of(tx, upload.message)
        ):
            return None
        if upload.file is None:
            message = records.read_message(messages.records(tx, [upload.message])[upload.message] or b"")
            upload.file = next((file for file in message.files if file.sha256 == sha256), None)
        return upload.file

    async def _read(self, file: File, upload: _Upload) -> bytes:
        node = self._node
        try:
            return await node.offload(lambda: node.blobs.read(node.id, file, upload.offset, CHUNK_BYTES))
        except OSError as error:
            reason = Reason(code="set_aside", text=f"Its attachment cannot be read here: {error.strerror}.")
            await node.store.insist(
                lambda tx: ledger.explain_waiting(tx, self._host, {upload.message: reason})
            )
            return b""
