"""Defines `ax admin log`, `thread`, `feed`, `pause` and `resume`."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from ax import text
from ax.calls import mail
from ax.cli.command import F, Run, Since, command, options, owning, paged, write
from ax.protocol import limits
from ax.protocol.errors import CLOSED_PIPE, AxError
from ax.protocol.requests import Paging
from ax.protocol.requests.owner import Feed, Graph, Log, Pause, ReadThread, Selection, Tail
from ax.text import owner as render

if TYPE_CHECKING:
    from ax.protocol.overview import Logged

_BEFORE_A_TAIL = 10


@contextlib.contextmanager
def _only_reading() -> Iterator[None]:
    """Exit quietly if the output's reader leaves early, as `head` does. The command has changed nothing."""
    try:
        yield
    except AxError as error:
        if isinstance(error.__cause__, BrokenPipeError):
            raise click.exceptions.Exit(CLOSED_PIPE) from error
        raise


@command(example="ax admin log --between ann desk/bob --since 2h")
@click.option("--from", "sender", metavar="WHO", help="Only mail from this party.")
@click.option("--to", "recipient", metavar="WHO", help="Only mail to this party.")
@click.option("--between", nargs=2, metavar="A B", help="Only mail between these two, either way.")
@click.option("--since", type=Since(), help="A duration, a date or a time.")
@click.option("--watch", is_flag=True, help="Stay, and print each message as it is stored or moves.")
@click.option("--graph", is_flag=True, help="Rank pairs of agents by their number of messages.")
@paged
@owning
@_only_reading()
def log(
    run: Run,
    sender: str | None,
    recipient: str | None,
    between: tuple[str, str] | None,
    since: int | None,
    watch: bool,
    graph: bool,
    paging: Paging,
) -> None:
    """List the mail that this host has sent and received, newest first. Fetches nothing.

    A party is NAME on any host, HOST/NAME, HOST/ for all who are there, or owner.
    """
    selection = Selection(sender, recipient, between, since)
    if watch and (graph or paging.after):
        raise click.UsageError("--watch goes with neither --graph nor --after.")
    if watch:
        with contextlib.suppress(KeyboardInterrupt):
            _watch(run, selection, paging)
    elif graph:
        run.show(run.call(Graph(selection, paging)), render.graph)
    else:
        run.show(run.call(Log(selection, paging)), render.log)


def _watch(run: Run, selection: Selection, paging: Paging) -> None:
    def show(items: list[Logged]) -> None:
        lines = [json.dumps(item) + "\n" for item in items] if run.as_json else []
        write("".join(lines) or text.join(map(render.log_line, items)))

    cursor = run.call(Tail(selection, None))["cursor"]  # Taking it before the log leaves no gap between them.
    whole = paging.limit is None and selection.since is not None
    page = run.call(Log(selection, Paging(limits.LARGEST_PAGE if whole else paging.limit or _BEFORE_A_TAIL)))
    earlier = page["items"]
    while whole and page["has_more"]:
        page = run.call(Log(selection, Paging(limits.LARGEST_PAGE, page["next_after"])))
        earlier += page["items"]
    show([item | {"event": "stored"} for item in reversed(earlier)])
    while True:
        news = mail.call_across_restarts(run.connection, Tail(selection, cursor))
        show(news["items"])
        cursor = news["cursor"]


@command(example="ax admin thread m_4kq2")
@click.argument("id")
@paged
@owning
@_only_reading()
def thread(run: Run, id: str, paging: Paging) -> None:
    """Read a message's thread whole, oldest first. Fetches nothing."""
    page = run.call(ReadThread(id, paging))
    for item in page["items"]:
        mail.parse_data(item["content"] or {})
    run.show(page, render.thread)


@command(example="ax admin feed")
@paged
@owning
@_only_reading()
def feed(run: Run, paging: Paging) -> None:
    """List what waits for a person, on every host, with what to do about it."""
    run.show(run.call(Feed(paging)), render.feed)


def _whom(function: F) -> F:
    return options(
        click.argument("name", required=False),
        click.option("--host", help="One of your other hosts. Default: this one."),
        owning,
    )(function)


@command(example="ax admin pause desk/bob")
@_whom
def pause(run: Run, name: str | None, host: str | None) -> None:
    """Stop waking one agent, or all of a host's. Mail keeps arriving."""
    run.show(run.call(Pause(True, name, host)), render.paused)


@command(example="ax admin resume desk/bob")
@_whom
def resume(run: Run, name: str | None, host: str | None) -> None:
    """Wake one agent again, or all of a host's."""
    run.show(run.call(Pause(False, name, host)), render.paused)


COMMANDS = (log, thread, feed, pause, resume)
