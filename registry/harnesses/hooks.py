"""Parses the input of hooks and writes their output, which have the same shape in these harnesses."""

import json
from typing import Literal, NamedTuple

import msgspec

Moment = Literal["start", "prompt", "tool", "stop"]

_MOMENTS: dict[str, Moment] = {
    "SessionStart": "start",
    "UserPromptSubmit": "prompt",
    "PostToolUse": "tool",
    "Stop": "stop",
    # Gemini CLI has its own names for the last three.
    "BeforeAgent": "prompt",
    "AfterTool": "tool",
    "AfterAgent": "stop",
}


class Event(NamedTuple):
    name: str
    moment: Moment
    session: str
    in_subagent: bool
    mode: str | None


class _Input(msgspec.Struct):
    hook_event_name: str
    session_id: str
    agent_id: str | None = None
    permission_mode: str | None = None


def parse(data: bytes) -> Event | None:
    """Parse a hook's input. Return None for an event or a shape that ax does not know."""
    try:
        given = msgspec.json.decode(data, type=_Input)
    except (ValueError, RecursionError):
        return None
    if (moment := _MOMENTS.get(given.hook_event_name)) is None:
        return None
    return Event(given.hook_event_name, moment, given.session_id, bool(given.agent_id), given.permission_mode)


def output(event: Event, text: str) -> str:
    """Return what a hook must print for the model to read `text`. At a stop, that makes the turn go on."""
    if event.moment == "stop":
        return json.dumps({"decision": "block", "reason": text})
    return json.dumps({"hookSpecificOutput": {"hookEventName": event.name, "additionalContext": text}})
