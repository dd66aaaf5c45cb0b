"""Declares a command, and gives it the common flags, a connection and a way to print its result."""

import contextlib
import functools
import json
import os
import sys
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import click

from ax import text
from ax.calls.connection import Connection, this_caller
from ax.protocol.errors import AxError
from ax.protocol.paths import Home
from ax.protocol.requests import Paging

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")

FORMATS = ("text", "json")
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


class Run:
    """Gives a running command its connection, and prints its result in the chosen format."""

    def __init__(self, connection: Connection, as_json: bool) -> None:
        self.connection = connection
        self.as_json = as_json
        self.call = connection.call

    def show(self, data: T, render: Callable[[T, text.Command], Iterable[str]]) -> None:
        if self.as_json:
            write(json.dumps(text.envelope(data, self.connection.attention)) + "\n")
        else:
            words = self.connection.command
            write(text.join(text.success(render(data, words), self.connection.attention, words)))


def read_input(limit: int) -> bytes:
    if sys.stdin is None:
        raise AxError("file_error", "Standard input is closed.", "Give it as an argument instead.")
    return sys.stdin.buffer.read(limit)


def write(output: str) -> None:
    """Print and flush, so that a fetch is confirmed only once its reader has the text."""
    try:
        sys.stdout.write(output)
        sys.stdout.flush()
    except (OSError, AttributeError) as error:  # `sys.stdout` is None if it was closed.
        discard_output()
        cause = error.strerror if isinstance(error, OSError) else "it is closed"
        raise AxError(
            "file_error", f"The command ran, but its output cannot be written: {cause}.", stored=None
        ) from error


def discard_output() -> None:
    """Give up on standard output. Otherwise Python would try to flush it as it exits, and complain."""
    with contextlib.suppress(OSError):
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)


class Duration(click.ParamType[float]):
    name = "duration"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        written = str(value).strip().lower()
        number = written[:-1] if written[-1:] in _UNITS else written
        if not number.replace(".", "", 1).isdecimal() or len(number) > 12:
            self.fail(f"{value!r} is not a duration such as 90, 90s, 10m, 2h or 3d.", param, ctx)
        return float(number) * _UNITS.get(written[-1], 1)


class Since(click.ParamType[int]):
    """Parses a past moment into milliseconds since 1970. A date or time with no zone is local."""

    name = "when"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        from datetime import datetime, time, timedelta

        written, now = str(value).strip().upper(), datetime.now().astimezone()
        try:
            if ":" in written[:3]:
                clock = time.fromisoformat(written if written[2] == ":" else f"0{written}")
                moment = datetime.combine(now.astimezone(clock.tzinfo), clock)
                moment -= timedelta(days=moment.astimezone() > now)
            elif "-" in written[1:]:
                moment = datetime.fromisoformat(written)
            else:
                return max(0, round(1000 * (now.timestamp() - Duration().convert(value, param, ctx))))
            return max(0, round(1000 * moment.timestamp()))
        except (ValueError, OverflowError, click.BadParameter):
            self.fail(
                f"{value!r} is not a moment such as 2h, 14:30, 2026-12-24 or 2026-12-24T14:30.", param, ctx
            )


def options(*decorators: Callable[[F], F]) -> Callable[[F], F]:
    return lambda function: functools.reduce(
        lambda inner, decorate: decorate(inner), reversed(decorators), function
    )


def format_option(function: F) -> F:
    kind = click.Choice(FORMATS, case_sensitive=False)
    return click.option("--format", "form", type=kind, help="Default: AX_FORMAT, else text.")(function)


def acting(function: F) -> F:
    """Add the flags that choose the mailbox which an agent's command acts as."""
    return options(
        click.option("--workspace", metavar="DIR", help="Look for the mailbox only in this folder."),
        click.option("--agent", metavar="NAME", help="Act as this mailbox. Default: AX_AGENT."),
    )(function)


def owning(function: F) -> F:
    """Add the flag that every command of the owner's has."""
    return click.option("--as-owner", is_flag=True, help="Allow this inside a coding agent.")(function)


def paged(function: F) -> F:
    """Add --limit and --after, which reach the command as one argument, `paging`."""

    @click.option("--limit", type=int, metavar="N", help="Items in a page. Default: 50.")
    @click.option("--after", metavar="CURSOR", help="Go on from the page that gave this.")
    @functools.wraps(function)
    def wrapper(*arguments: Any, limit: int | None, after: str | None, **given: Any) -> Any:
        return function(*arguments, paging=Paging(limit, after), **given)

    return wrapper  # type: ignore[return-value]


def command(
    name: str | None = None, *, example: str, group: click.Group | None = None
) -> Callable[[Callable[..., None]], click.Command]:
    """Make a command of a function. It is called with a `Run`, and then its own arguments."""

    def decorate(function: Callable[..., None]) -> click.Command:
        @functools.wraps(function)
        def run(form: str | None, **given: Any) -> None:
            root = click.get_current_context().find_root()
            who = {key: given.pop(key) for key in ("workspace", "agent", "as_owner") if key in given}
            connection = Connection(Home(), this_caller(**who, wants_attention=True))
            with contextlib.closing(connection):
                function(Run(connection, (form or root.obj) == "json"), **given)

        made = click.command(name, epilog=f"\b\nExample:\n  {example}")(run)
        format_option(made)
        if group is not None:
            group.add_command(made)
        return made

    return decorate


def group(name: str, summary: str, example: str) -> click.Group:
    return click.Group(name, help=summary, epilog=f"\b\nExample:\n  {example}")
