"""Whether a write-ahead log that a crash left behind still holds all that was committed to it.

SQLite takes the first bad frame for the log's end, and drops what follows without a word. The log's
index says how far it had come, but SQLite rebuilds that too, so this must run before any connection.
The layouts are those of https://sqlite.org/walformat.html.
"""

import contextlib
import struct
from typing import BinaryIO

_INDEX = struct.Struct("=16xI12x8s56xI")  # frames committed, salt, frames copied into the store
_HEADER = struct.Struct(">I4xI4x8sII")  # magic, page size, salt, checksum
_FRAME = struct.Struct(">8x8sII")  # salt, checksum

Checksum = tuple[int, int]


def has_lost_commits(store: str) -> bool:
    index = b""
    with contextlib.suppress(FileNotFoundError), open(f"{store}-shm", "rb") as file:
        index = file.read(_INDEX.size)
    if len(index) < _INDEX.size or index[:48] != index[48:96]:  # its two copies differ during an update
        return False
    committed, salt, copied = _INDEX.unpack(index)
    if committed <= copied:
        return False
    try:
        with open(f"{store}-wal", "rb") as log:
            return not _holds(log, committed, salt)
    except (FileNotFoundError, struct.error):
        return True


def _holds(log: BinaryIO, frames: int, salt: bytes) -> bool:
    header = log.read(_HEADER.size)
    magic, page_size, own_salt, *stated = _HEADER.unpack(header)
    words = ">II" if magic & 1 else "<II"
    running = _checksum(words, header[:24], (0, 0))
    if not page_size or running != tuple(stated):
        return False
    if own_salt != salt:  # the index is never synced, so after a power cut it may be an earlier log's
        return True
    for _ in range(frames):
        frame = log.read(_FRAME.size + page_size)
        own_salt, *stated = _FRAME.unpack_from(frame)
        running = _checksum(words, frame[:8] + frame[_FRAME.size :], running)
        if own_salt != salt or running != tuple(stated):
            return False
    return True


def _checksum(words: str, data: bytes, start: Checksum) -> Checksum:
    first, second = start
    for one, other in struct.iter_unpack(words, data):
        first = (first + one + second) & 0xFFFFFFFF
        second = (second + other + first) & 0xFFFFFFFF
    return first, second
