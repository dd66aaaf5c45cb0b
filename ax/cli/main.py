"""Starts `ax`: it finds the command, and prints any failure as an error with a code and an exit status."""

import contextlib
import importlib
import io
import itertools
import json
import os
import re
import sys

import click

from ax import text
from ax.cli import repeated_flags
from ax.cli.command import FORMATS, acting, discard_output, format_option, is_person
from ax.protocol import VERSION
from ax.protocol.errors import CLOSED_PIPE, AxError, file_error
from ax.protocol.harnesses import SESSION_VARIABLES

# A command's module is imported only when it is used, because imports are most of a command's time.
_MODULES = {
    "host.init": ("init",),
    "send": ("send", "reply", "ask"),
    "messages": ("messages",),
    "conversations": ("todo", "handoff", "board"),
    "queue": ("queue",),
    "agent": ("agent",),
    "top": ("top",),
    "admin": ("admin",),
    "host.fleet": ("fleet",),
    "host.token": ("token",),
    "host.web": ("web",),
    "host.peer": ("peer",),
    "host.hub": ("hub",),
    "host.daemon": ("daemon",),
    "host.harnesses": ("install", "uninstall", "skill", "mcp"),
    "host.doctor": ("doctor",),
    "host.completion": ("completion",),
}
_COMMANDS = {name: module for module, names in _MODULES.items() for name in names}
_TOKEN = r"(?i)axjoin1-[a-z2-7]+|ax_[\w-]{43}"
_HELP_SECTIONS = {
    "First steps": ("init", "fleet", "doctor"),
    "For you, the owner": ("top", "web", "admin"),
    "For agents": ("todo", "send", "reply", "ask", "messages", "agent", "queue", "handoff", "board", "skill"),
    "For this machine": ("daemon", "peer", "hub", "token", "install", "uninstall", "mcp", "completion"),
}


class _Root(repeated_flags.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            self.commands = dict.fromkeys(_COMMANDS, self)  # click suggests near matches from these.
            return None
        found: click.Command = getattr(importlib.import_module(f"ax.cli.{_COMMANDS[cmd_name]}"), cmd_name)
        return found

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, _COMMANDS))
        for title, names in _HELP_SECTIONS.items():
            found = {name: command for name in names if (command := self.get_command(ctx, name))}
            with formatter.section(title):
                formatter.write_dl(
                    [(name.ljust(width), one.get_short_help_str(200)) for name, one in found.items()]
                )

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        self.format_commands(ctx, formatter)
        click.Command.format_options(self, ctx, formatter)


@click.group(
    cls=_Root,
    invoke_without_command=True,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="\b\nExample:\n  ax init\n  ax send desk/bob 'The tests pass.'",
)
@click.version_option(VERSION, message="ax %(version)s")
@format_option
@acting
@click.pass_context
def root(context: click.Context, form: str | None, workspace: str | None, agent: str | None) -> None:
    """Messaging between coding agents, across machines, with no server.

    With no command, shows an agent's to-do list, or a person how all agents stand.
    """
    if context.invoked_subcommand is None:
        from ax.cli.conversations import todo

        try:
            context.invoke(todo, workspace=workspace, agent=agent)
        except AxError as error:
            if error.code != "no_agent":
                raise
            chosen = workspace or agent or os.environ.get("AX_AGENT")
            if chosen or context.obj == "json" or not is_person(sys.stdout):
                error.hint = f"{error.hint} `ax --help` lists the commands."
                raise
            from ax.cli.top import overview

            context.invoke(overview)
    elif workspace or agent:
        raise click.UsageError("Put --agent and --workspace after the command.")


def main() -> None:
    # A harness writes arguments and reads output as UTF-8, whatever locale it hands on to its commands.
    if sys.getfilesystemencoding() != "utf-8" and os.environ.keys() & SESSION_VARIABLES:
        from ax_platform import system

        command = [sys.executable, "-I", "-X", "utf8", "-m", "ax", *sys.argv[1:]]
        system.become(sys.executable, command, os.environ)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    form = _format(sys.argv[1:])
    try:
        if form not in FORMATS:
            raise AxError(
                "usage", f"{form!r} is not a format.", "Give --format or AX_FORMAT as text or json."
            )
        sys.exit(root.main(prog_name="ax", obj=form, standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        if form != "json":
            error.show()
            sys.exit(error.exit_code)
        failure = AxError("usage", "A command is missing.", next=f"{error.ctx.command_path} --help")
    except click.UsageError as error:
        failure = _usage(error)
    except (click.Abort, KeyboardInterrupt):
        failure = AxError("interrupted", "Interrupted.")
    except AxError as error:
        # A reader may leave early, as `head` does. But half of a line of JSON is no result at all.
        if isinstance(error.__cause__, BrokenPipeError) and error.code == "file_error" and form == "text":
            sys.exit(CLOSED_PIPE)
        failure = error
    except OSError as error:
        failure = file_error("use", error.filename or "the output or the current folder", error)
        discard_output()
    said = (
        json.dumps({"ok": False, "error": failure.as_dict()}) + "\n"
        if form == "json"
        else text.join(text.failure(failure))
    )
    with contextlib.suppress(OSError):
        # An error may quote an argument, and a token that was typed in the wrong place still works.
        click.echo(re.sub(_TOKEN, "(a token)", said), err=True, nl=False)
    sys.exit(failure.exit_status)


def _usage(error: click.UsageError) -> AxError:
    path = error.ctx.command_path if error.ctx else "ax"
    if isinstance(error, click.NoSuchCommand):
        from ax.cli import suggestions

        if meant := suggestions.meant(root, path, error.command_name):
            hint: str | None = f"Did you mean {' or '.join(f'`{one}`' for one in meant)}?"
            return AxError(
                "usage", f"No such command {error.command_name!r}.", hint, next=f"{meant[0]} --help"
            )
    hint = None
    if isinstance(error, click.NoSuchOption) and any(
        " " in word for word in sys.argv if word.startswith("-")
    ):
        hint = "For text that starts with a dash, use --message TEXT, or put -- before it."
    # The message quotes a misplaced argument, and a URL for notifications or a hub may hold a secret.
    message = re.sub(r"://[^\s']*[^\s')]", "://***", error.format_message())
    return AxError("usage", message, hint, next=f"{path} --help")


def _format(arguments: list[str]) -> str:
    """Find the output format before click parses anything, because a usage error is printed in it too."""
    flags = itertools.takewhile(lambda word: word != "--", arguments)
    words = [
        part.lower()
        for word in flags
        for part in (word.split("=", 1) if word.startswith("--format=") else [word])
    ]
    given = [value for flag, value in itertools.pairwise(words) if flag == "--format" and value in FORMATS]
    return given[-1] if given else (os.environ.get("AX_FORMAT") or "text").strip().lower()
