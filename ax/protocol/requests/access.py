"""Defines the requests by which browsers and programs get in through `ax web`, and their results."""

from collections.abc import Sequence
from typing import NamedTuple, TypedDict


class MakeLink(NamedTuple):
    """Make the secret of a sign-in link."""


class Link(TypedDict):
    secret: str
    expires_at: str


class SignIn(NamedTuple):
    """Use up the link whose secret the caller presents, and become a device of this name."""

    name: str


class Device(TypedDict):
    id: str
    name: str
    secret: str


class Identify(NamedTuple):
    """Say what the caller's secret stands for."""


class Identity(TypedDict):
    id: str
    kind: str  # This is "link", "device", "mailbox", "sender" or "metrics".
    name: str
    host: str


class CreateToken(NamedTuple):
    """Make a program's token, and its mailbox. One that only reads the metrics needs no mailbox."""

    mailbox: str | None
    send_only: bool = False
    to: Sequence[str] = ()
    seconds: float | None = None
    metrics: bool = False


class ProgramToken(TypedDict):
    id: str
    token: str
    address: str | None
    expires_at: str | None
    warnings: list[str]


class ReadMetrics(NamedTuple):
    """Return the figures for `/metrics`."""


class Metrics(TypedDict):
    deliveries: dict[str, int]  # These are counted by state.
    oldest_waiting_seconds: float
    links: dict[str, bool]
    wakes: dict[str, int]  # These are counted by result.
    commits: list[tuple[float, int]]  # Each has a bound in seconds, and how many took no longer.
    commit_seconds: float
