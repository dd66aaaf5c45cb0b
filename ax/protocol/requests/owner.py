"""The owner's view: traffic, the feed, and the pause."""

from typing import NamedTuple

from ax.protocol.requests import Paging


class Selection(NamedTuple):
    """Each party is NAME on any host, HOST/NAME, `HOST/` for all who are there, or `owner`."""

    sender: str | None = None
    recipient: str | None = None
    between: tuple[str, str] | None = None
    since: int | None = None


class Log(NamedTuple):
    selection: Selection
    paging: Paging


class Tail(NamedTuple):
    """Waits for traffic after `cursor`. With none it gives the present cursor, at once."""

    selection: Selection
    cursor: tuple[int, int] | None


class Graph(NamedTuple):
    selection: Selection
    paging: Paging


class ReadThread(NamedTuple):
    id: str
    paging: Paging


class Feed(NamedTuple):
    paging: Paging


class Pause(NamedTuple):
    paused: bool
    address: str | None = None
    host: str | None = None


class Oversee(NamedTuple):
    """Waits until the overview may differ from the one that had this `version`."""

    rows: int
    version: int | None = None
