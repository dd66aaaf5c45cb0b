"""Defines the owner's requests to wake, launch and resume agents, and their results."""

from collections.abc import Sequence
from typing import NamedTuple, TypedDict


class Wake(NamedTuple):
    name: str
    route: str | None = None  # This sets the fallback to "tmux", "command" or "off". None keeps it as it is.
    command: Sequence[str] = ()
    path: str | None = None  # The command is run with this PATH.


class Woken(TypedDict):
    name: str
    handed_over: bool
    via: str | None  # This is a harness's name, "tmux" or "command".
    ids: list[str]
    route: str | None
    command: list[str] | None
    pane: str | None
    warning: str | None


class Launch(NamedTuple):
    """Prepare a mailbox for the program that the calling process is about to become."""

    program: str
    name: str | None = None
    team: str | None = None


class Launched(TypedDict):
    name: str
    address: str
    created: bool
    variables: dict[str, str | None]  # These change the program's environment. None unsets one.
    warnings: list[str]


class Abandon(NamedTuple):
    """Remove the mailbox that `Launch` made for a program that did not start, unless it has unread mail."""

    name: str


class Resume(NamedTuple):
    """Ask how to resume a session. With a `message`, the client runs the prompt and then posts `Shown`.

    With none, this only checks that the session can be resumed.
    """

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
    """This is the `resume` field of a send's result."""

    harness: str
    session: str
    was_running: bool
    output: str | None  # This is what the harness printed, or None if it was not started.
