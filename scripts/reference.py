"""Writes the manual's list of commands from click, and its list of errors from the catalogue.

The pages are built from click's objects, because its formatted help differs between its versions.
"""

import inspect
import tomllib
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

import click

from ax.cli.main import root
from ax.protocol.errors import CATALOGUE

REFERENCE = Path(__file__).parents[1] / "docs" / "reference"
MEANINGS = Path(__file__).with_name("error_meanings.toml")

# An option that at least this many commands have is described once, at the top of the page.
_SHARED_BY = 10

_COMMANDS_OPENING = """\
# Commands

<!-- scripts/reference writes this page from the commands' help. Edit that, and run the script again. -->

This page lists every command, as `ax COMMAND --help` does. [Using the command line](command-line.md) explains
addresses, IDs and durations, and [JSON output](json.md) lists the fields of each result.
"""

_ERRORS_OPENING = """\
# Errors

<!-- scripts/reference writes this page from the error catalogue and scripts/error_meanings.toml. -->

Every failure has one of these codes. Text output shows it in square brackets, and a
[JSON error](json.md#errors) has it in `code`. The error itself gives the exact cause, and what to do next.

"Retry" is the usual value of the error's `retry` field, and "Exit" is the command's
[exit status](json.md#exit-statuses). If the failure came after a message was stored, a status of 1 becomes 4,
unless the failure is that the message itself was refused.
"""


def pages() -> dict[Path, str]:
    """Return the text that each generated page should have."""
    return {
        REFERENCE / "commands.md": "\n".join(_commands_page()),
        REFERENCE / "errors.md": "\n".join(_errors_page()),
    }


def commands(command: click.Command = root, path: str = "ax") -> Iterator[tuple[str, click.Command]]:
    """Yield each command that is not hidden, with the words that call it. A group precedes its commands."""
    if command.hidden:
        return
    yield path, command
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from commands(command.get_command(context, name), f"{path} {name}")


def meanings() -> dict[str, dict[str, str]]:
    """Return what each error code means, under the heading of its section."""
    return tomllib.loads(MEANINGS.read_text(encoding="utf-8"))


def _commands_page() -> Iterator[str]:
    every = dict(commands())
    uses = Counter(_option_row(option) for command in every.values() for option in _options(command))
    shared = [row for row, count in uses.most_common() if count >= _SHARED_BY]

    yield _COMMANDS_OPENING
    yield "Many commands take some of the following options, and their entries only name them.\n"
    yield _table(("Option", "Meaning"), shared)
    for path, command in every.items():
        yield f"{'###' if path.count(' ') > 1 else '##'} `{path}`\n"
        yield f"{inspect.cleandoc(command.help or '')}\n"
        yield from _parameters(path, command, shared)
        if isinstance(command, click.Group):
            below = [name for name in every if name.rpartition(" ")[0] == path]
            yield _table(("Command", "What it does"), [_command_row(name, every[name]) for name in below])
        if command.epilog:
            yield f"Example:\n\n```sh\n{inspect.cleandoc(command.epilog.partition('Example:')[2])}\n```\n"


def _parameters(path: str, command: click.Command, shared: list[tuple[str, str]]) -> Iterator[str]:
    """Yield a command's usage, the table of its own options, and the names of the shared ones."""
    arguments = [parameter for parameter in command.params if isinstance(parameter, click.Argument)]
    options = {_option_row(option): option for option in _options(command)}

    usage = [path, "[OPTIONS]"] if options else [path]
    if isinstance(command, click.Group):
        usage.append("[COMMAND]" if command.invoke_without_command else "COMMAND")
    yield f"```text\n{' '.join([*usage, *map(_argument, arguments)])}\n```\n"
    for argument in arguments:
        if isinstance(argument.type, click.Choice):
            yield f"`{_argument(argument)}` is {_listed(argument.type.choices, 'or')}.\n"
    if own := [row for row in options if row not in shared]:
        yield _table(("Option", "Meaning"), own)
    if common := [option.opts[0] for row, option in options.items() if row in shared]:
        yield f"It {'also ' if own else ''}takes {_listed(common, 'and')}.\n"


def _options(command: click.Command) -> list[click.Option]:
    return [option for option in command.params if isinstance(option, click.Option) and not option.hidden]


def _argument(argument: click.Argument) -> str:
    if argument.metavar:
        return argument.metavar
    name = argument.name.upper()
    return (name if argument.required else f"[{name}]") + ("..." if argument.nargs == -1 else "")


def _option_row(option: click.Option) -> tuple[str, str]:
    spelling = " / ".join([*option.opts, *option.secondary_opts])
    if isinstance(option.type, click.Choice):
        spelling += f" {'|'.join(option.type.choices)}"
    elif not option.is_flag:
        spelling += f" {option.metavar or option.type.name.upper()}"

    meaning = option.help or ""
    # Most help texts give their own default. A flag's, and click's mark for none, are of other types.
    if type(option.default) in (str, int, float) and "Default" not in meaning:
        meaning += f" Default: {option.default}."
    if option.required:
        meaning += " Required."
    return f"`{spelling}`", meaning


def _command_row(path: str, command: click.Command) -> tuple[str, str]:
    summary = inspect.cleandoc(command.help or "").partition("\n\n")[0].replace("\n", " ")
    return f"[`{path}`](#{path.replace(' ', '-')})", summary


def _errors_page() -> Iterator[str]:
    yield _ERRORS_OPENING
    for heading, section in meanings().items():
        rows = []
        for code, meaning in section.items():
            retry, status = CATALOGUE[code]
            rows.append((f"`{code}`", meaning, f"`{retry}`", str(status)))
        yield f"## {heading}\n"
        yield _table(("Code", "Meaning", "Retry", "Exit"), rows)


def _listed(words: Iterable[str], conjunction: str) -> str:
    *first, last = [f"`{word}`" for word in words]
    return f"{', '.join(first)} {conjunction} {last}" if first else last


def _table(heading: tuple[str, ...], rows: list[tuple[str, ...]]) -> str:
    lines = [heading, ["---"] * len(heading), *rows]
    return "".join("| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |\n" for line in lines)


if __name__ == "__main__":
    for page, text in pages().items():
        page.write_text(text, encoding="utf-8")
