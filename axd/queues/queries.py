"""Defines what a taker's host asks a queue's host, and the answers.

Each is answered at once, since a link has room for only a few open queries. A host that found nothing is
sent `queue.stir` when that may have changed.
"""

from typing import Annotated, Any, ClassVar, Literal

from msgspec import Meta

from crypto.keys import Name
from crypto.records import Counter, LeaseToken, Line, MailboxId, MessageId, Part, Party, Reason, Task, Time

TOKENS_AT_ONCE = 1000
Tokens = Annotated[tuple[LeaseToken, ...], Meta(max_length=TOKENS_AT_ONCE)]
Ending = Literal["lost", "withdrawn"]


class Query(Part, frozen=True):
    TOPIC: ClassVar[str]


class Answer(Part, frozen=True):
    value: Any = None
    refusal: Reason | None = None


class Taker(Part, frozen=True):
    mailbox: MailboxId
    name: Name
    team: Name


class Take(Query, frozen=True):
    """The answer is a `LeasedTask`, or None if no task is open."""

    TOPIC = "queue.take"

    queue: Name
    taker: Taker
    token: LeaseToken
    returned: Tokens = ()
    """No agent has seen the tasks of these leases, if they were granted at all."""


class Renew(Query, frozen=True):
    """The answer has each of `renewed` and `checked` that has ended, with its `Ending`."""

    TOPIC = "queue.renew"

    renewed: Tokens = ()
    checked: Tokens = ()
    returned: Tokens = ()


class ReadFile(Query, frozen=True):
    """The answer is a piece of a leased task's file."""

    TOPIC = "queue.file"

    token: LeaseToken
    number: Counter
    offset: Counter


class Attend(Query, frozen=True):
    """Say that an agent has joined the queue, or has left it. The `Offer` that answers ends any before it."""

    TOPIC = "queue.attend"

    queue: Name
    taker: Taker
    is_ready: bool = False
    declined: Time = 0
    """This is the `opened` of the latest offer that the agent was woken for and did not take."""
    leaves: bool = False


class Offer(Part, frozen=True):
    seconds: Annotated[float, Meta(ge=0, le=3600)]
    """An offer stands for this long. Without one, it is worth asking again by then."""
    opened: Time | None = None
    """This is given if the agent is to be woken, and says when a task was last opened."""


class Count(Query, frozen=True):
    """The answer is a list of `Counted`, for the queues of these teams or, with None, of all."""

    TOPIC = "queue.counts"

    teams: tuple[Name, ...] | None = None


class Counted(Part, frozen=True):
    name: Name
    open: Counter
    taken: Counter
    done: Counter
    failed: Counter
    agents: Counter
    joined: tuple[Party, ...]


class ListTasks(Query, frozen=True):
    """The answer is a list of `Listed`."""

    TOPIC = "queue.tasks"

    queue: Name
    teams: tuple[Name, ...] | None
    everything: bool
    after: Counter
    limit: Annotated[int, Meta(ge=1, le=1001)]


class Listed(Part, frozen=True):
    seq: Counter
    id: MessageId
    sender: Party
    subject: Line | None
    sent_at: Time
    task: Task


class Stir(Query, frozen=True):
    """This alone goes from a queue's host to a taker's."""

    TOPIC = "queue.stir"

    queue: Name
