"""Defines the `data` of the daemon's answers. `ax` exports some types. Later versions may add fields."""

from typing import Any, Generic, Literal, NotRequired, TypedDict, TypeVar

from ax.protocol.errors import ErrorCode

T = TypeVar("T")

State = Literal["waiting", "delivered", "fetched", "cancel_pending", "cancelled", "expired", "failed"]
Attention = Literal["fyi", "background", "next-checkpoint", "interrupt"]
MarkState = Literal["acknowledged", "deferred", "escalated", "handled", "rejected", "closed"]
Direction = Literal["incoming", "outgoing"]
Role = Literal["to", "cc"]
SessionStatus = Literal["idle", "busy", "waiting", "unknown"]
TaskState = Literal["open", "taken", "done", "failed", "cancelled"]
HostRole = Literal["own", "worker", "guest"]
Awaited = Literal["mail", "reply"]
EventName = Literal[
    State,
    MarkState,
    "stored",
    "left",
    "retry",
    "reminded",
    "withdrawn",
    "restored",
    "peer_restored",
    "pruned",
]

# This is a base class because `from` cannot be written as an attribute.
_From = TypedDict("_From", {"from": str})


class _Summary(_From):
    """Every result that describes a stored message has these fields."""

    id: str
    thread: str
    to: str
    subject: str | None
    sent_at: str
    state: State
    label: str
    revoked: bool  # Its host has been revoked since, so it may be a thief's.


class Problem(TypedDict):
    """Names a host or harness that could not be asked."""

    host: str
    harness: str | None
    message: str


class Skipped(TypedDict):
    """Names a message that could not be fetched, when several were asked for."""

    id: str
    code: ErrorCode
    message: str


class Page(TypedDict, Generic[T]):
    items: list[T]
    has_more: bool
    next_after: str | None
    errors: NotRequired[list[Problem]]
    skipped: NotRequired[list[Skipped]]
    next: NotRequired[str]  # This command fetches what did not fit in a harness's output.


class Outcome(TypedDict):
    state: MarkState
    note: str | None
    at: str
    reply: str | None


class Notice(TypedDict):
    state: Literal["owed", "sent", "held", "dropped"]
    at: str | None
    age: float | None


class Task(TypedDict):
    """Says how a message to a queue stands."""

    state: TaskState
    taken_by: str | None
    tries: int
    queue: NotRequired[str]  # Only its taker is given this and `sender_role`.
    sender_role: NotRequired[HostRole]
    taker_role: NotRequired[HostRole]  # Only a task's result has this.


class Recipient(TypedDict):
    to: str
    role: Role
    state: State
    label: str
    uncertain: bool
    reason: str | None
    choices: list[str]
    holders: list[str]  # While the message waits, these are the routes that were handed it.
    open: bool
    outcome: Outcome | None
    notice: Notice | None
    unsent_bytes: NotRequired[int]  # This is given while its files are leaving, by a link or a route.


class Event(TypedDict):
    at: str
    event: EventName
    to: str | None
    note: str | None


class Header(_Summary):
    parent: str | None
    owner: bool
    fetched_at: str | None
    role: Role
    attention: Attention
    request: bool
    open: bool
    kind: str | None
    size: int


class Attachment(TypedDict):
    name: str
    size: int
    sha256: str
    saved_to: NotRequired[str]


class Content(TypedDict):
    body: str
    data: Any
    refs: list[str]
    attachments: list[Attachment]


class Part(TypedDict):
    """Says which piece of a long message's text is in its `body`. They are numbered from 1."""

    number: int
    count: int


class Message(Header, Content):
    recipients: list[str]
    repeat: bool
    replies: list[str]
    can_reply: bool
    guest: bool
    outcome: Outcome | None  # This mailbox ended the request with this outcome.
    task: NotRequired[Task]  # The message is a task that was taken, or the result of one.
    # Only a harness gets these, for a message that is too long for it to show at once.
    part: NotRequired[Part]
    next: NotRequired[str]
    saved_to: NotRequired[str]


class Sent(TypedDict):
    id: str
    thread: str
    to: str
    state: State
    label: str
    duplicate: bool
    reason: str | None
    recipients: list[Recipient]
    reply: NotRequired[Message]
    accepted: NotRequired[bool]  # Only a task's result has this. False means that the queue has yet to say.
    attachments: NotRequired[list[Attachment]]


class Preview(TypedDict):
    """`--dry-run` gives this. It has the fields of `Sent`, empty where nothing exists."""

    id: None
    thread: None
    state: None
    to: str
    duplicate: bool
    dry_run: Literal[True]
    cc: list[str]
    unchecked: list[str]
    attachments: NotRequired[list[Attachment]]


class Status(_Summary):
    direction: Literal["out", "in", "local"]
    uncertain: bool
    reason: str | None
    attempts: int
    next_attempt_at: str | None
    expires_at: str | None
    request: bool
    outcome: Outcome | None
    notice: Notice | None
    recipients: list[Recipient]
    events: list[Event]
    task: NotRequired[Task]


class Queue(Page[Status]):
    recent: dict[str, int]


class Attached(TypedDict):
    id: str | None
    reachable: bool
    reason: str | None
    status: SessionStatus | None


class Mailbox(TypedDict):
    name: str
    id: str
    address: str
    host: str
    workspace: str | None
    harness: str
    team: str | None
    description: str | None
    tags: list[str]
    # These four are None for a peer's mailbox as last known, and for a host where this is a guest.
    session: Attached | None
    attached: bool | None
    unfetched: int | None
    oldest_age: float | None
    route: str | None  # The owner set this fallback to wake it where its harness does not.
    paused: bool | None
    awaits: Awaited | None  # Its agent is blocked in a wait for this.
    waiting: NotRequired[list[str]]
    warnings: NotRequired[list[str]]
    handle: NotRequired[str]
    why: NotRequired[str]
    failed: NotRequired[int]  # Removing the mailbox made this many messages fail.


class Peer(TypedDict):
    alias: str
    id: str
    connected: bool
    addresses: list[str]
    last_seen: str | None
    last_error: str | None
    queued: int
    guest: bool
    allow: list[str]
    paired: bool
    version: str | None
    routes: list[str]  # These carriers and hubs take mail for the peer now.
    route_errors: list[str]
    role: str | None
    on_demand: bool  # It is a member that is dialled only when there is something for it.
    # `ax peer list` says whether it is linked or connected to one of `routes`, or None if they did not say.
    present: NotRequired[bool | None]
    via: str | None
    carry: bool
    carried: int  # This host stores this many parcels for the peer.
    failed: NotRequired[int]  # Removing the peer made this many messages fail.


class Hub(TypedDict):
    name: str
    postgres: str
    schema: str
    password_env: str | None
    password_command: str | None  # This is only the program, since its arguments may be secret.
    connected: bool
    last_error: str | None
    hint: str | None
    next_attempt_at: str | None
    warnings: list[str]
    peers: list[str]  # These peers have added the hub too.
    # Only `ax hub show` gives these, and only while the hub is connected.
    hosts: NotRequired[int]
    parcels: NotRequired[int]
    bytes: NotRequired[int]
    outgoing: NotRequired[int]


class Invitation(TypedDict):
    code: str
    expires_at: str
    addresses: list[str]


class Host(TypedDict):
    name: str
    id: str


class Daemon(TypedDict):
    running: bool
    pid: int | None
    version: str | None
    host: Host | None
    listen: str | None
    problem: str | None
    auto_setup: bool | None


class Session(TypedDict):
    host: str
    harness: str
    session: str
    workspace: str
    address: str
    status: SessionStatus
    waiting_for: str | None
    pane: str | None
    reachable: bool
    reason: str | None
    mailbox: str | None
    awaits: Awaited | None


class Check(TypedDict):
    name: str
    state: Literal["ok", "warning", "fault"]
    detail: str
    fix: str | None


class Owed(_Summary):
    """Describes an open request. A to-do list also uses it for an unread message."""

    direction: Direction
    age: float
    outcome: MarkState | None
    stale: bool
    why_stale: str | None
    next: str
    task: NotRequired[Task]


class Counts(TypedDict):
    owes: int
    unread: int


class Todo(TypedDict):
    mailbox: str
    owes: list[Owed]
    unread: list[Owed]
    awaits: list[Owed]
    # The first ten of each are listed. These are the totals, where they cost nothing to know.
    counts: Counts
    has_more: bool


class Entry(_Summary):
    """Describes a message in a thread or a search. Until it is fetched, it has no `preview` or `body`."""

    parent: str | None
    direction: Direction
    owner: bool
    request: bool
    outcome: Outcome | None
    preview: str | None
    pruned: NotRequired[bool]
    task: NotRequired[Task]  # It is the result of this task.
    body: NotRequired[str]
    data: NotRequired[Any]
    refs: NotRequired[list[str]]
    attachments: NotRequired[list[Attachment]]


class Post(TypedDict):
    id: int
    author: str
    worktree: str
    branch: str | None
    at: str
    text: str


class NamedQueue(TypedDict):
    name: str
    address: str
    failed: NotRequired[int]  # Removing the queue made this many tasks fail.
    warnings: NotRequired[list[str]]  # These say why a join may not wake, or that there was none to leave.


class QueueCounts(TypedDict):
    address: str
    open: int
    taken: int
    done: int
    failed: int
    agents: int
    joined: list[str]  # These are the addresses of those agents.


class ListedTask(_From):
    id: str
    subject: str | None
    sent_at: str
    task: Task
