"""Defines the requests about queues. A task is sent, answered and marked with the requests for mail."""

from collections.abc import Sequence
from typing import NamedTuple

from ax.protocol.requests import Paging
from ax.protocol.requests.mail import Output


class CreateQueue(NamedTuple):
    """Make a queue, or replace the settings of one that exists."""

    name: str
    lease: float | None = None
    tries: int | None = None
    team: str | None = None
    takers: Sequence[str] = ()


class RemoveQueue(NamedTuple):
    name: str


class ListQueues(NamedTuple):
    paging: Paging = Paging()


class ListTasks(NamedTuple):
    """List a queue's open and taken tasks or, with `everything`, the finished ones too, oldest first."""

    queue: str
    everything: bool = False
    paging: Paging = Paging()


class JoinQueue(NamedTuple):
    queue: str


class LeaveQueue(NamedTuple):
    queue: str


class Take(NamedTuple):
    """Lease the oldest open task, or wait for one. The client follows this with `Shown`."""

    queue: str
    token: str  # This is `new_id("l")`. A repeat with the same one gets the same task.
    timeout: float | None = None
    output: Output | None = None
    save_to: str | None = None
    client: str | None = None
    """A `Client` names itself, and is then the taker. Otherwise the caller's session or its parent is."""


class EndClient(NamedTuple):
    """Stop renewing the leases of a `Client` that is being closed."""

    client: str
