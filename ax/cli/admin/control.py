"""Defines `ax admin wake`, `ax admin run`, and the `--resume` of `ax admin send`."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import click

from ax import text
from ax.calls import mail
from ax.calls.connection import absolute
from ax.cli import composing
from ax.cli.command import Run, command, owning
from ax.protocol.errors import AxError, ErrorCode
from ax.protocol.path_spelling import for_daemon, from_daemon
from ax.protocol.requests.control import Abandon, Launch, Resume, Wake
from ax.protocol.requests.mail import Shown, Status
from ax.text import control as render

if TYPE_CHECKING:
    from ax.protocol.requests.control import Resumed, Resumption

resume_option = click.option(
    "--resume", is_flag=True, help="Take its stopped session through a turn, and wait for that."
)


@command(example="ax admin wake bob --tmux")
@click.argument("name")
@click.option("--tmux", is_flag=True, help="From now on, type its notices into its tmux pane.")
@click.option("--command", "line", metavar="CMD", help="From now on, run this with each notice on stdin.")
@click.option("--off", is_flag=True, help="Forget its route, and give no notice.")
@owning
def wake(run: Run, name: str, tmux: bool, line: str | None, off: bool) -> None:
    """Give an agent a fresh notice of its unread mail, even during a pause.

    A route is for an agent that ax cannot wake through its harness. CMD is split into words as a shell
    would, and is run with no shell, in the mailbox's workspace.
    """
    if tmux + off + (line is not None) > 1:
        raise click.UsageError("Give only one of --tmux, --command and --off.")
    request = Wake(name, "tmux" if tmux else "off" if off else None)
    if line is not None:
        words, path = list(map(for_daemon, _words(line))), os.environ.get("PATH")
        request = Wake(name, "command", words, path and for_daemon(path))
    run.show(run.call(request, repeatable=False), render.fallback_off if off else render.woken)


@command("run", example="ax admin run --name bob -- claude")
@click.argument("words", nargs=-1, required=True, metavar="-- COMMAND...")
@click.option("--name", help="The mailbox. Default: as for `ax agent setup`.")
@click.option("--team", help="The mailbox's team.")
@owning
def launch(run: Run, words: tuple[str, ...], name: str | None, team: str | None) -> None:
    """Start an agent with a mailbox in this workspace, which needs no setup of its own."""
    from ax_platform import system

    program = _program(words[0], "launch_failed")
    try:
        launched = run.call(Launch(words[0], name, team), repeatable=False)
    except AxError as error:
        if error.code == "already_attached":
            error.hint = "End that session, or choose another --name for a second agent."
        raise
    run.connection.close()
    if not run.as_json:  # This goes to standard error, because standard output is the program's.
        warnings = [f"Warning: {one}" for one in launched["warnings"]]
        click.echo(text.join([f"ax: starting as {launched['address']}.", *warnings]), err=True, nl=False)
    try:
        system.become(program, words, _environment(launched["variables"]))
    except OSError as error:
        if launched["created"]:
            with contextlib.suppress(AxError):
                run.call(Abandon(launched["name"]))
        hint = "If it is a script, check its first line."
        raise AxError("launch_failed", f"Cannot start {program}: {error.strerror}.", hint) from error


# Even without `--`, the flags after the program are the program's, since Claude Code has a --name too.
launch.allow_interspersed_args = False


def send_and_resume(run: Run, given: dict[str, Any], *, owner: bool, label: str | None) -> None:
    """Send as `composing.send` does, and then take the recipient's stopped session through a turn."""
    address = given["to"]
    plan = run.call(Resume(address))
    if not plan["running"]:
        _program(plan["command"][0], "wake_failed")
    request = composing.take_request(run, given | {"to": plan["to"]}, owner=owner, label=label)
    if request.dry_run:
        preview = run.call(request)[0] | {"resume": _resumed(plan, None)}
        run.show(preview, lambda result, words: render.would_resume(result, result["resume"], words))
        return
    [sent] = mail.send(run.connection, request)
    try:
        plan = run.call(Resume(address, sent["id"]))
        output = _take_turn(plan) if plan["prompt"] else None
        run.connection.post(Shown())
        status = run.call(Status(sent["id"], owner=True))
        now = {field: status[field] for field in ("state", "label", "reason", "recipients")}
        shown: Any = {**sent, **now, "resume": _resumed(plan, output)}
        run.show(shown, lambda result, words: render.resumed(result, result["resume"], words))
    except (AxError, KeyboardInterrupt) as error:
        hint = "Do not send it again. It waits for the next session."
        raise mail.still_stored(error, sent, f"ax admin status {sent['id']}", hint) from None


def _take_turn(plan: Resumption) -> str:
    import subprocess
    import tempfile

    # The output goes to files, since a pipe stays open as long as anything that the session started.
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        try:
            status = subprocess.run(
                [_program(plan["command"][0], "wake_failed"), *plan["command"][1:]],
                input=(plan["prompt"] or "").encode(),
                stdout=output,
                stderr=errors,
                cwd=from_daemon(plan["workspace"]),
                env=_environment({**plan["variables"], "PWD": plan["workspace"]}),
                check=False,
            ).returncode
        except OSError as error:
            raise AxError("wake_failed", f"Cannot start {plan['harness']}: {error.strerror}.") from error
        output.seek(0)
        errors.seek(0)
        said, complaint = (file.read().decode(errors="replace").strip() for file in (output, errors))
    if status:
        cause = (complaint or said).rpartition("\n")[2][:300]
        raise AxError(
            "wake_failed", f"The resume failed: {plan['harness']} exited with {status} ({cause!r})."
        )
    return said


def _resumed(plan: Resumption, output: str | None) -> Resumed:
    return {
        "harness": plan["harness"],
        "session": plan["session"],
        "was_running": plan["running"],
        "output": output,
    }


def _words(line: str) -> list[str]:
    import shlex

    try:
        words = shlex.split(line)
    except ValueError as error:
        raise click.UsageError(f"--command cannot be split into words: {str(error).lower()}.") from error
    if not words:
        raise click.UsageError("--command is empty. To turn a route off, give --off.")
    return [_program(os.path.expanduser(words[0]), "wake_failed"), *words[1:]]


def _program(word: str, code: ErrorCode) -> str:
    import shutil

    if found := shutil.which(word):
        return absolute(found)
    fault = "is not a file that can be run" if os.sep in word else "is not a program on PATH"
    hint = (
        "Give the program and its arguments as separate words."
        if " " in word
        else "Install it, or give its path."
    )
    raise AxError(code, f"{word!r} {fault}.", hint)


def _environment(changes: Mapping[str, str | None]) -> dict[str, str]:
    kept = {name: value for name, value in os.environ.items() if name not in changes}
    return kept | {name: from_daemon(value) for name, value in changes.items() if value is not None}


COMMANDS: tuple[click.Command, ...] = (wake, launch)
