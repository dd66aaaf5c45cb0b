"""Defines the owner's requests for the mail log, the feed, pauses and the overview."""

from collections.abc import Sequence
from typing import NamedTuple

from ax.protocol.requests import Paging


class Selection(NamedTuple):
    """Filters the mail log. A party is NAME on any host, HOST/NAME, `HOST/` for all there, or `owner`."""

    sender: str | None = None
    recipient: str | None = None
    between: tuple[str, str] | None = None
    since: int | None = None


class Log(NamedTuple):
    selection: Selection
    paging: Paging
    all_hosts: bool = False


class Tail(NamedTuple):
    """Wait for traffic after `cursor`. With no cursor, return the present one at once."""

    selection: Selection
    cursor: tuple[int, int] | None


class Graph(NamedTuple):
    selection: Selection
    paging: Paging


class ReadThread(NamedTuple):
    id: str
    paging: Paging


class LogThread(NamedTuple):
    """List what all own hosts have logged of the thread that begins with this ID, newest first.

    For the ID of a later message, the answer has only that message, which names its thread.
    """

    id: str
    paging: Paging


class ReadContents(NamedTuple):
    """Return what the first of these messages say, or None for each that this own host does not keep.

    The answer has as many as fit, and at least one. This is no fetch.
    """

    host: str
    ids: Sequence[str]


class ReadFile(NamedTuple):
    """Return the content of a message's file, whoever it was for. This is no fetch."""

    id: str
    number: int
    host: str | None = None


class Feed(NamedTuple):
    paging: Paging


class WatchFeed(NamedTuple):
    """Return the whole feed, once it may differ from the one that had this `version`."""

    version: int | None = None


class ReadFeed(NamedTuple):
    """Read these items whole or, with no IDs, every item. This changes nothing."""

    ids: Sequence[str]


class ClearFeed(NamedTuple):
    """Clear the answers and notes that have been shown. Each is given by its host and its whole ID."""

    items: Sequence[tuple[str, str]]


class AwaitAnswer(NamedTuple):
    """Wait for the answer to a request of the owner's, and leave it in the feed."""

    id: str
    timeout: float | None


class Pause(NamedTuple):
    paused: bool
    address: str | None = None
    host: str | None = None
    all_hosts: bool = False


class Oversee(NamedTuple):
    """Return the overview, once it may differ from the one that had this `version`."""

    rows: int
    version: int | None = None
