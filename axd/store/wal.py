"""Checks that a write-ahead log which a crash left behind still has all that was committed to it.

SQLite takes the first bad frame for the log's end, and silently drops what follows. The log's index says how
far the log had come, but SQLite rebuilds that too, so this must run before any connection is opened. The
layouts are those of https://sqlite.org/walformat.html.
"""

import contextlib
import os
import struct
from typing import BinaryIO

from ax_platform import system

# This reads the number of frames committed, the salt, and the number of frames copied into the store.
_INDEX = struct.Struct("=16xI12x8s56xI")
_HEADER = struct.Struct(">I4xI4x8sII")  # This reads the magic number, page size, salt and checksum.
_FRAME = struct.Struct(">8x8sII")  # This reads the salt and checksum.

Checksum = tuple[int, int]


def has_lost_commits(store: str) -> bool:
    index = b""
    with contextlib.suppress(FileNotFoundError), open(f"{store}-shm", "rb") as file:
        index = file.read(_INDEX.size)
    # The index has two copies of its header, which differ during an update.
    if len(index) < _INDEX.size or index[:48] != index[48:96]:
        return False
    committed, salt, copied = _INDEX.unpack(index)
    if committed <= copied:
        return False
    with contextlib.suppress(FileNotFoundError), open(f"{store}-wal", "rb") as log:
        if any(header := log.read(_HEADER.size)):
            try:
                return not _has_frames(log, header, committed, salt)
            except struct.error:
                return True
    # SQLite empties or deletes a log once the store has all of it. The index is never synced, so one that is
    # from before a power cut may not know of that yet.
    return os.path.getmtime(f"{store}-shm") > system.booted_at()


def _has_frames(log: BinaryIO, header: bytes, frames: int, salt: bytes) -> bool:
    magic, page_size, own_salt, *stated = _HEADER.unpack(header)
    words = ">II" if magic & 1 else "<II"
    running = _checksum(words, header[:24], (0, 0))
    if not page_size or running != tuple(stated):
        return False
    if own_salt != salt:  # After a power cut, the index may belong to an earlier log.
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
