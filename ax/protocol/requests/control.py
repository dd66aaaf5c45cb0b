"""Waking, launching and resuming agents at the owner's word."""

from collections.abc import Sequence
from typing import NamedTuple, TypedDict


class Wake(NamedTuple):
    name: str
    route: str | None = None  # "tmux", "command" or "off"; None keeps what is recorded
    command: Sequence[str] = ()
    path: str | None = None  # the PATH that the command is to have


class Woken(TypedDict):
    name: str
    handed_over: bool
    via: str | None  # a harness, "tmux" or "command"
    ids: list[str]
    route: str | None
    command: list[str] | None
    pane: str | None
    warning: str | None


class Launch(NamedTuple):
    """The calling process is about to become this program."""

    program: str
    name: str | None = None
    team: str | None = None


class Launched(TypedDict):
    name: str
    address: str
    created: bool
    variables: dict[str, str | None]  # to change in its environment; None unsets
    warnings: list[str]


class Abandon(NamedTuple):
    """The program for which this mailbox was just created could not be started."""

    name: str


class Resume(NamedTuple):
    """With no `message`, only checks. With one, the client runs the prompt and then posts `Shown`."""

    address: str
    message: str | None = None


class Resumption(TypedDict):
    to: str
    harness: str
    session: str
    running: bool
    workspace: str
    command: list[str]
    variables: dict[str, str | None]
    prompt: str | None


class Resumed(TypedDict):
    """The `resume` field of a send's result."""

    harness: str
    session: str
    was_running: bool
    output: str | None  # what the harness printed, if it was started
