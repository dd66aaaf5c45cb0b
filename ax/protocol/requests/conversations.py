"""Defines the requests about outcomes, open requests, threads, search, a message's files and the board."""

from typing import NamedTuple

from ax.protocol.requests import Paging


class Mark(NamedTuple):
    id: str
    state: str
    note: str | None = None


class Resolve(NamedTuple):
    id: str


class Pending(NamedTuple):
    direction: str | None
    stale: bool
    paging: Paging


class Todo(NamedTuple):
    """List what the caller's mailbox owes, has not read and awaits."""


class Thread(NamedTuple):
    id: str
    full: bool
    paging: Paging


class Search(NamedTuple):
    text: str
    paging: Paging


class ReadAttachment(NamedTuple):
    id: str
    number: int


class Post(NamedTuple):
    text: str


class Board(NamedTuple):
    paging: Paging
