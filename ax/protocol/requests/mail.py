"""Defines the requests that send, read and follow messages."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from ax.protocol.requests import Paging

Output = Literal["text", "json", "mcp"]
"""A front end says how it will show mail, so that the daemon takes only what fits. A program gives None."""


class Draft(NamedTuple):
    id: str
    text: str
    to: str | None = None
    reply_to: str | None = None
    subject: str | None = None
    ttl: float | None = None
    key: str | None = None
    # Agents repeat themselves by mistake; programs mean it. "guard" takes an equal recent send for
    # a duplicate, "again" overrides that once, and "allow" stays out of it.
    repeats: str = "allow"
    cc: Sequence[str] = ()
    request: bool = False
    attention: str | None = None
    kind: str | None = None
    data: str | None = None
    refs: Sequence[str] = ()
    files: Sequence[tuple[str, bytes]] = ()
    keep_open: bool = False
    handoff: str | None = None  # This is any message of the thread to hand over.
    to_owner: bool = False  # This makes it a question for the owner, and stands in place of `to`.
    answers: str | None = None  # Only the owner sets this, to the message that is being answered.
    fyi: bool = False  # With `to_owner`, this makes it a note, which needs no answer.
    outcome: Literal["deferred", "handled", "rejected", "closed"] | None = None
    """With a task in `reply_to`, this marks it, and the text is the note."""


class Send(NamedTuple):
    """Store every draft, or none."""

    drafts: Sequence[Draft]
    settle: bool = True  # This gives connected destinations a moment to answer.
    dry_run: bool = False
    owner: bool = False
    label: str | None = None
    awaits: bool = False  # A `Wait` for the reply follows, so no other waiter may take it.


class Inbox(NamedTuple):
    everything: bool
    paging: Paging


class Sent(NamedTuple):
    paging: Paging


class Fetch(NamedTuple):
    """Fetch these messages or, with no IDs, a page of the inbox. The client follows this with `Shown`."""

    ids: Sequence[str]
    paging: Paging = Paging()
    output: Output | None = None
    part: int | None = None  # This is a part of the first message. By default it is the first not yet shown.
    save_to: str | None = None  # The client will save files in this folder, and the text of a long message.


class Wait(NamedTuple):
    timeout: float | None = None
    min_attention: str = "fyi"
    wake_on_cc: bool = False
    reply_to: str | None = None
    peek: bool = False
    output: Output | None = None
    save_to: str | None = None  # This is as for `Fetch`.


class AwaitArrival(NamedTuple):
    """Wait until a message that was sent has come this far for every recipient."""

    id: str
    until: Literal["delivered", "fetched"]
    timeout: float = 0
    owner: bool = False


class OutputRoom(NamedTuple):
    """Ask how many bytes of this output the caller's harness will show. The answer is None for no limit."""

    output: Output


class Shown(NamedTuple):
    """Confirm that what this connection fetched has reached its reader."""


class Status(NamedTuple):
    id: str
    owner: bool = False


class Queue(NamedTuple):
    everything: bool
    paging: Paging


class Cancel(NamedTuple):
    id: str
    owner: bool = False


class Retry(NamedTuple):
    id: str
    owner: bool = False


class CheckPaths(NamedTuple):
    """Resolve absolute paths, and refuse those that this caller may not use."""

    paths: Sequence[str]
    raw: Sequence[bytes] = ()
    """These come in place of `paths` and are answered as bytes, since a file's name need not be UTF-8."""
