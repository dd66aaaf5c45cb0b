"""Parses the input of hooks and writes their output, which have the same shape in these harnesses."""

import json
from collections.abc import Sequence
from typing import Literal, NamedTuple

import msgspec

from registry.harnesses import edits

Moment = Literal["start", "prompt", "tool", "stop"]

ABORTED = "ax: the owner ended this turn. Do not go on with its work unless you are asked to."
_ABORT_MESSAGE = json.dumps(f'<cross-session-message from-name="ax">\n{ABORTED}').removesuffix('"').encode()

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
    turn: str | None = None
    is_abort: bool = False
    """True means that the prompt is the message with which ax has ended the turn before."""
    edited: Sequence[str] = ()
    """The tool call that has just ended edited these files."""


class _Input(msgspec.Struct):
    hook_event_name: str
    session_id: str
    agent_id: str | None = None
    permission_mode: str | None = None
    prompt_id: str | None = None
    prompt: msgspec.Raw = msgspec.Raw()


def parse(data: bytes) -> Event | None:
    """Parse a hook's input. Return None for an event or a shape that ax does not know."""
    try:
        given = msgspec.json.decode(data, type=_Input)
    except (ValueError, RecursionError):
        return None
    if (moment := _MOMENTS.get(given.hook_event_name)) is None:
        return None
    event = Event(
        given.hook_event_name, moment, given.session_id, bool(given.agent_id), given.permission_mode
    )
    return event._replace(
        turn=given.prompt_id,
        is_abort=bytes(given.prompt).startswith(_ABORT_MESSAGE),
        edited=edits.edited(data) if moment == "tool" else (),
    )


def abort_output() -> str:
    """Return what a hook must print to end its turn."""
    return json.dumps({"continue": False, "stopReason": ABORTED})


def output(event: Event, text: str) -> str:
    """Return what a hook must print for the model to read `text`. At a stop, that makes the turn go on."""
    if event.moment == "stop":
        return json.dumps({"decision": "block", "reason": text})
    return json.dumps({"hookSpecificOutput": {"hookEventName": event.name, "additionalContext": text}})
