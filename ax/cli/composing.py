"""Declares the flags that the sending commands share, and turns them into a send."""

from __future__ import annotations

import contextlib
import sys
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import click

from ax.calls import files, mail
from ax.cli.command import Duration, F, Run, options, read_input
from ax.protocol import limits
from ax.protocol.errors import AxError
from ax.protocol.requests.mail import Send, Shown, Status
from ax.text import mail as render

if TYPE_CHECKING:
    from ax.protocol.results import Sent

_PROGRESS_SECONDS = 0.2

ATTENTION = click.Choice(["interrupt", "next-checkpoint", "background", "fyi"], case_sensitive=False)


def text_options(function: F) -> F:
    return options(
        click.argument("text", required=False),
        click.option("--message", metavar="TEXT", help="The text, instead of the argument."),
        click.option(
            "--message-file", metavar="FILE", help="Read the text from a file, or with - from stdin."
        ),
    )(function)


def send_options(function: F) -> F:
    return options(
        text_options,
        click.option("--subject", help="One line, shown before the message is fetched."),
        click.option("--request", is_flag=True, help="Ask for an answer."),
        click.option("--attention", type=ATTENTION, help="When it wakes its recipient."),
        click.option("--cc", multiple=True, metavar="A,B", help="Copies, which wake nobody. Repeatable."),
        click.option("--kind", help="A label of your own."),
        click.option("--data", metavar="JSON", help="Structured data."),
        click.option("--ref", "refs", multiple=True, metavar="PATH", help="Name a path. Repeatable."),
        click.option("--attach", multiple=True, metavar="FILE", help="Send a file. Repeatable."),
        click.option("--ttl", type=Duration(), help="How long to try. Default: 3d."),
        repeat_options,
    )(function)


def repeat_options(function: F) -> F:
    return options(
        click.option("--key", help="A second send with this key stores nothing new."),
        click.option("--again", is_flag=True, help="Send it although an equal one is under way."),
        click.option("--dry-run", is_flag=True, help="Check it and store nothing."),
    )(function)


def _wait_option(function: F) -> F:
    return click.option("--wait", is_flag=True, help="Ask for an answer, and block for it.")(function)


def wait_options(function: F) -> F:
    return options(
        _wait_option,
        click.option("--timeout", type=Duration(), help="With --wait. Default: 100s; 0 is no limit."),
    )(function)


def wait_or_until_options(function: F) -> F:
    states = click.Choice(["delivered", "fetched"], case_sensitive=False)
    return options(
        _wait_option,
        click.option("--until", type=states, help="Return only once it has come this far."),
        click.option(
            "--timeout", type=Duration(), help="Default: 100s with --wait, and with --until 0, for no limit."
        ),
    )(function)


def destination_options(function: F) -> F:
    return options(
        click.argument("address", required=False),
        click.option("--host", help="With --harness, instead of ADDRESS. Default: this host."),
        click.option("--harness", help="The destination's harness."),
        click.option("--session", metavar="ID", help="A running session of that harness."),
        click.option("--destination-workspace", metavar="PATH", help="A folder where it runs, or will."),
    )(function)


def take_destination(given: dict[str, Any]) -> str | None:
    """Return the address from the arguments or flags, if any. With flags, a lone argument is the text."""
    address, host, harness = given.pop("address"), given.pop("host"), given.pop("harness")
    session, workspace = given.pop("session"), given.pop("destination_workspace")
    if not (host or harness or session or workspace):
        return None if address is None else str(address)
    if not harness or bool(session) == bool(workspace) or given["text"] is not None:
        raise click.UsageError(
            "Give ADDRESS, or else --harness with one of --session and --destination-workspace."
        )
    if workspace and not workspace.startswith("/"):
        raise click.UsageError("--destination-workspace takes an absolute path, as it is on that host.")
    given["text"] = address
    return f"{host or 'localhost'}/{harness}{f':{session}' if session else workspace}"


def pick(run: Run, given: dict[str, Any], *, owner: bool = False) -> str:
    """Let the person at the terminal choose the destination, and write the text if none was given."""
    if not (sys.stdin and sys.stdin.isatty() and sys.stdout.isatty()) or given["message_file"] == "-":
        raise click.UsageError(
            "Give an ADDRESS, since there is no terminal to pick one at. See `ax agent list`."
        )
    from ax.screens.picker import choose

    written = given["message"] is not None or given["message_file"] is not None
    address, text = choose(run.connection, owner=owner, write=not written)
    if not written:
        given["text"] = text
    return address


def take_text(run: Run, given: dict[str, Any], *, required: bool = True) -> str:
    text, message, path = given.pop("text"), given.pop("message"), given.pop("message_file")
    sources = [source for source in (text, message, path) if source is not None]
    if len(sources) > 1 or (required and not sources):
        fault = "given twice" if sources else "missing"
        raise click.UsageError(f"The text is {fault}. Give an argument, --message or --message-file.")
    if path is None:
        return str(sources[0]) if sources else ""
    if path != "-":
        return files.decode(files.read(run.connection, path, limits.BODY_BYTES), path, limits.BODY_BYTES)
    return files.decode(read_input(limits.BODY_BYTES + 1), "Standard input", limits.BODY_BYTES)


def take_request(run: Run, given: dict[str, Any], **more: Any) -> Send:
    """Build the request from a sending command's flags. `more` has further fields of `Send`."""
    dry_run, repeats = given.pop("dry_run"), "again" if given.pop("again") else "guard"
    body = take_text(run, given, required=not any(map(given.get, ("attach", "data", "refs"))))
    return Send([mail.draft(run.connection, body, repeats=repeats, **given)], dry_run=dry_run, **more)


@contextlib.contextmanager
def _showing_files(run: Run, request: Send) -> Iterator[Callable[[Sent, float | None], None]]:
    """Give a function that shows a person how far large files are, until they have left or a deadline.

    It keeps the result that it is given up to date.
    """
    size = sum(len(content) for _, content in request.drafts[0].files)
    if size < limits.MIB or not run.for_person:
        yield lambda *_: None
        return

    def follow(sent: Sent, deadline: float | None) -> None:
        # The message is stored, so a failure to follow it must not read as a failure to send.
        with contextlib.suppress(AxError):
            while unsent := [one["unsent_bytes"] for one in sent["recipients"] if "unsent_bytes" in one]:
                if deadline and time.monotonic() > deadline:
                    break
                progress("Sending its files (Ctrl-C leaves them going)", size - max(unsent), size)
                time.sleep(_PROGRESS_SECONDS)
                now = run.call(Status(sent["id"], owner=request.owner), repeatable=False)
                sent["state"], sent["label"] = now["state"], now["label"]
                sent["reason"], sent["recipients"] = now["reason"], now["recipients"]
        progress("Waiting")

    with run.progress() as progress:
        progress("Storing its files")
        yield follow


def send_request(run: Run, request: Send) -> Sent:
    """Store one message. For a person, stay and show how far its large files are, until they have left."""
    with _showing_files(run, request) as follow:
        [sent] = mail.send(run.connection, request)
        with contextlib.suppress(KeyboardInterrupt):
            follow(sent, None)
    if refused := [one for one in sent["recipients"] if one["state"] == "failed"]:
        message = f"{sent['id']} was refused for {refused[0]['to']}: {refused[0]['reason']}"
        status = f"ax {'admin' if request.owner else 'messages'} status {sent['id']}"
        raise AxError(
            "partly_failed", message, next=run.connection.command(status), stored=True, id=sent["id"]
        )
    return sent


def send(run: Run, given: dict[str, Any], *, owner: bool = False, label: str | None = None) -> None:
    """Send and print the result. `given` has the flags above, and the draft's fields that say where to."""
    waits, timeout = given.pop("wait", False), given.pop("timeout", None)
    until = given.pop("until", None)
    if waits and until:
        raise click.UsageError("Give --wait or --until. A reply comes only after the message has arrived.")
    if timeout is not None and not (waits or until):
        raise click.UsageError(
            "--timeout goes with --wait or --until. To limit how long delivery is tried, use --ttl."
        )
    given["request"] = waits or given.get("request", False)
    request = take_request(run, given, owner=owner, label=label, awaits=waits)
    if request.dry_run:
        run.show(run.call(request)[0], render.preview)
        return
    if until:
        with _showing_files(run, request) as follow:
            sent = mail.send_until(run.connection, request, until, timeout, follow)
    else:
        sent = send_request(run, request)
    if "accepted" in sent:  # The queue may have accepted a result while this followed it.
        sent["accepted"] = sent["state"] == "fetched"
    if waits:
        mail.await_reply(run.connection, sent, timeout, run.output)
    try:
        status = f"ax {'admin' if owner else 'messages'} status {sent['id']}"
        run.show(sent, lambda result, command: render.sent(result, command, owner=owner), rest=status)
    except AxError as error:
        raise AxError(
            error.code, error.message, "Do not send it again.", retry="never", stored=True, id=sent["id"]
        ) from error
    if waits:
        run.connection.post(Shown())
