"""The `data` of the owner's view."""

from typing import TypedDict

from ax.protocol.results import Content, Peer, Problem, Status


class Logged(Status):
    parent: str | None
    preview: str | None


class Tailed(Logged):
    event: str  # what has just happened to it


class Opened(Logged):
    content: Content | None  # None if it was refused, pruned or damaged


class Traffic(TypedDict):
    items: list[Tailed]
    cursor: tuple[int, int]


class Pair(TypedDict):
    """`a` has written at least as often as `b`."""

    a: str
    b: str
    count: int
    a_to_b: int
    b_to_a: int
    last_at: str


class _Whereabouts(TypedDict):
    """These fields say where an agent is to be found."""

    host: str
    address: str
    mailbox: str | None
    harness: str
    workspace: str
    session: str | None
    pane: str | None


class Waiting(_Whereabouts):
    """Something that waits for a person."""

    cause: str  # prompt, held, escalation, question or braked
    id: str | None
    thread: str | None
    since: str | None
    subject: str | None
    text: str | None
    cut: bool
    next: str | None
    next_on: str | None  # the host to run `next` on, unless that is this one


class Paused(TypedDict):
    host: str
    mailbox: str | None  # None: every mailbox of the host
    paused: bool


class Agent(_Whereabouts):
    """A mailbox, a running session, or both."""

    status: str | None
    waiting_for: str | None
    reachable: bool
    reason: str | None
    route: str | None  # tmux or command
    paused: bool
    unfetched: int
    unfetched_since: str | None
    due_since: str | None  # of the oldest unfetched mail that is meant to wake it
    owes: int


class Overview(TypedDict):
    version: int
    host: str
    paused: list[str]  # hosts
    awaited: list[str]  # hosts that have yet to answer
    peers: list[Peer]
    agents: list[Agent]
    feed: list[Waiting]
    errors: list[Problem]
    queue: list[Logged]  # the oldest that are under way
    queue_has_more: bool
    traffic: list[Logged]  # newest first
