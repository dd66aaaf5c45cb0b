"""Reads a Codex thread's rollout, the JSON Lines log that it appends to from its first turn on.

For a thread outside the shared daemon there is nothing else to ask. Only the log's structure is read.
"""

import glob
import os
from collections.abc import Iterator
from datetime import datetime
from typing import Annotated, BinaryIO, Literal, NamedTuple

import msgspec

_CHUNK_BYTES = 64 * 1024

Turn = Literal["running", "finished", "interrupted"]

_TURNS: dict[str | None, Turn] = {
    "task_started": "running",
    "turn_started": "running",
    "task_complete": "finished",
    "turn_complete": "finished",
    "turn_aborted": "interrupted",
}


class _Meta(msgspec.Struct):
    cwd: Annotated[str, msgspec.Meta(pattern=r"\A[^\x00]*\Z")]
    parent_thread_id: str | None = None
    source: object = None


class _FirstLine(msgspec.Struct):
    type: Literal["session_meta"]
    payload: _Meta


class _Event(msgspec.Struct):
    type: str | None = None


class _Line(msgspec.Struct):
    timestamp: datetime
    type: str
    payload: _Event


class Rollout(NamedTuple):
    workspace: str
    parent: str | None
    subagent: bool
    turn: Turn | None
    turn_time: float


def find(config: str, thread_id: str) -> str | None:
    name = f"rollout-*-{glob.escape(thread_id)}.jsonl"
    return next(glob.iglob(os.path.join(glob.escape(config), "sessions", "*", "*", "*", name)), None)


def read(path: str) -> Rollout | None:
    """Read a rollout, or return None if its first line is not yet whole.

    An unknown shape raises `msgspec.DecodeError`.
    """
    with open(path, "rb") as file:
        first = file.readline()
        if not first.endswith(b"\n"):
            return None
        try:
            meta = msgspec.json.decode(first, type=_FirstLine).payload
        except (UnicodeDecodeError, RecursionError) as error:
            raise msgspec.DecodeError(str(error)) from error
        subagent = bool(meta.parent_thread_id) or (
            isinstance(meta.source, dict) and "subagent" in meta.source
        )
        return Rollout(os.path.realpath(meta.cwd), meta.parent_thread_id, subagent, *_last_turn(file))


def _last_turn(file: BinaryIO) -> tuple[Turn | None, float]:
    for raw in _lines_backward(file):
        try:
            line = msgspec.json.decode(raw, type=_Line)
        except (ValueError, RecursionError):
            continue  # The line is half written, or of a kind that says nothing about turns.
        if line.type == "event_msg" and line.payload.type in _TURNS:
            return _TURNS[line.payload.type], line.timestamp.timestamp()
    return None, 0


def _lines_backward(file: BinaryIO) -> Iterator[bytes]:
    """Yield the lines from last to first, since a rollout can grow to hundreds of megabytes."""
    end = file.seek(0, os.SEEK_END)
    partial = b""
    while end:
        start = file.seek(max(0, end - max(_CHUNK_BYTES, len(partial))))
        partial, *lines = (file.read(end - start) + partial).split(b"\n")
        yield from reversed(lines)
        end = start
