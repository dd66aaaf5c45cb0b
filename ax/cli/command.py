"""Declares a command, and gives it the common flags, a connection and a way to print its result."""

import contextlib
import functools
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from time import sleep
from typing import Any, TextIO, TypeVar

import click

from ax import text
from ax.calls.connection import Connection, this_caller
from ax.cli import repeated_flags
from ax.protocol import durations, limits
from ax.protocol.errors import CLOSED_PIPE, AxError
from ax.protocol.harnesses import SESSION_VARIABLES
from ax.protocol.paths import Home
from ax.protocol.requests import Paging
from ax.protocol.requests.mail import Output, Shown
from ax.text import fitting

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")
Render = Callable[[T, text.Command], Iterable[str]]

FORMATS = ("text", "json")

# Gemini CLI and Qwen Code run a command in a terminal, and once it has ended they read from that only once
# more. Nothing tells a command how much has been read, so one with more to show gives them a moment.
_TERMINAL_READ_BYTES = 3500
_LINGER_SECONDS = 1


class Run:
    """Gives a running command its connection, and prints its result in the chosen format."""

    def __init__(self, connection: Connection, as_json: bool, repeat: fitting.Repeat | None = None) -> None:
        self.connection = connection
        self.as_json = as_json
        self.output: Output = "json" if as_json else "text"
        self.part = repeat.part if repeat else None
        self.call = connection.call
        self.for_person = text.local_times = not as_json and is_person(sys.stdout)
        self._repeat = repeat
        self._room: int | None = None

    def show(self, data: T, render: Render[T], *, rest: str | None = None) -> None:
        """Print a result or, inside a harness, as much of it as fits.

        A command that cannot be run again is cut short only if it names another, `rest`, that shows more.
        """
        if self.for_person and not self.part:
            command = self.connection.command
            write(_laid_out(text.success(render(data, command), self.connection.attention, command)))
            return
        written = self._written(render)
        output, more = written(data, None), self._repeat or (rest and self.connection.command(rest))
        if more and (self.part or self._room or fitting.size(output) > limits.OUTPUT_BYTES):
            room = self._ask_room() or (self.part and limits.OUTPUT_BYTES)
            output = fitting.fitted(data, room, written, more, as_json=self.as_json) if room else output
        self._print(output)

    def show_fetched(self, data: T, render: Render[T]) -> None:
        """Print all of the mail that the daemon took for this output, and then confirm that it was shown."""
        self._print(self._written(render)(data, None))
        self.connection.post(Shown())

    def progress(self, *, unless: bool = False) -> contextlib.AbstractContextManager[Callable[..., None]]:
        """Give a function that shows a person what is being done, how much is done, and the total."""
        if unless or not is_person(sys.stderr):
            return contextlib.nullcontext(lambda *_: None)
        from ax.screens import progress

        return progress.bar()

    def _written(self, render: Render[T]) -> fitting.Write:
        attention, command = self.connection.attention, self.connection.command
        chosen = None if self.as_json else render
        return functools.partial(text.output, render=chosen, attention=attention, command=command)

    def _ask_room(self) -> int | None:
        from ax.calls import mail

        self._room = self._room or mail.output_room(self.connection, self.output)
        return self._room

    def _print(self, output: str) -> None:
        write(output)
        if fitting.size(output) > _TERMINAL_READ_BYTES and sys.stdout.isatty() and self._ask_room():
            sleep(_LINGER_SECONDS)


def is_person(stream: TextIO | None) -> bool:
    """Say whether a person reads this stream. Some harnesses give their commands a terminal too."""
    return bool(stream and stream.isatty()) and not os.environ.keys() & SESSION_VARIABLES


def _laid_out(lines: list[str]) -> str:
    if not any(isinstance(line, text.Row) for line in lines):
        return text.join(lines)
    from ax.screens import tables

    return tables.drawn(lines)


def _again(context: click.Context, **changes: object) -> str:
    """Return the command line that is running, with these options changed."""
    import shlex

    values = context.params | {"form" if name == "format" else name: new for name, new in changes.items()}
    flags: list[str] = []
    arguments: list[str] = []
    for one in context.command.params:
        value = values.get(one.name or "")
        if value is None or value is False:
            continue
        if isinstance(one.type, Since):
            value = Since.written(value)
        several = [str(item) for item in (value if isinstance(value, tuple) else [value])]
        if not isinstance(one, click.Option):
            arguments += several
        elif one.multiple:
            flags += [word for item in several for word in (one.opts[0], item)]
        else:
            flags += [one.opts[0], *([] if one.is_flag else several)]
    dashed = any(word.startswith("-") for word in arguments)
    words = [*flags, "--", *arguments] if dashed else [*arguments, *flags]
    return f"{context.command_path} {shlex.join(words)}"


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


@contextlib.contextmanager
def only_reading() -> Iterator[None]:
    """Exit quietly if the output's reader leaves early, as `head` does. The command has changed nothing."""
    try:
        yield
    except AxError as error:
        if isinstance(error.__cause__, BrokenPipeError):
            raise click.exceptions.Exit(CLOSED_PIPE) from error
        raise


class Duration(click.ParamType[float]):
    name = "duration"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        if (seconds := durations.seconds(str(value))) is None:
            self.fail(f"{value!r} is not a duration such as 90, 90s, 10m, 2h or 3d.", param, ctx)
        return seconds


class Since(click.ParamType[int]):
    """Parses a past moment into milliseconds since 1970. A date or time with no zone is local."""

    name = "when"

    @staticmethod
    def written(moment: Any) -> str:
        from datetime import UTC, datetime

        return datetime.fromtimestamp(moment / 1000, UTC).isoformat()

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


def in_parts(function: F) -> F:
    """Add --part to a command that only looks, and can therefore be run once for each part of its output."""
    summary = "This part of what is too long for a harness."
    return click.option("--part", type=click.IntRange(min=1), metavar="N", help=summary)(function)


def paged(function: F) -> F:
    """Add --limit and --after, which reach the command as one argument, `paging`.

    The command is run again with a lower limit if its page does not fit in a harness's output.
    """

    @click.option("--limit", type=int, metavar="N", help="Items in a page. Default: 50.")
    @click.option("--after", metavar="CURSOR", help="Go on from the page that gave this.")
    @in_parts
    @functools.wraps(function)
    def wrapper(*arguments: Any, limit: int | None, after: str | None, **given: Any) -> Any:
        return fitting.in_pages(Paging(limit, after), lambda page: function(*arguments, paging=page, **given))

    return wrapper  # type: ignore[return-value]


def command(
    name: str | None = None,
    *,
    example: str,
    group: click.Group | None = None,
    cls: type[click.Command] = repeated_flags.Command,
) -> Callable[[Callable[..., None]], click.Command]:
    """Make a command of a function. It is called with a `Run`, and then its own arguments."""

    def decorate(function: Callable[..., None]) -> click.Command:
        @functools.wraps(function)
        def run(form: str | None, **given: Any) -> None:
            context = click.get_current_context()
            again = functools.partial(_again, context)
            repeat = fitting.Repeat(given.pop("part"), again) if "part" in given else None
            who = {key: given.pop(key) for key in ("workspace", "agent", "as_owner") if key in given}
            connection = Connection(Home(), this_caller(**who, wants_attention=True))
            with contextlib.closing(connection):
                function(Run(connection, (form or context.find_root().obj) == "json", repeat), **given)

        made = click.command(name, cls=cls, epilog=f"\b\nExample:\n  {example}")(run)
        format_option(made)
        if group is not None:
            group.add_command(made)
        return made

    return decorate


def group(name: str, summary: str, example: str) -> click.Group:
    return click.Group(name, help=summary, epilog=f"\b\nExample:\n  {example}")
