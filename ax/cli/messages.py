"""`ax messages`."""

from __future__ import annotations

import click

from ax import mail
from ax.cli.composing import ATTENTION
from ax.cli.frame import Duration, Run, acting, command, group, paged
from ax.protocol.requests import Paging
from ax.protocol.requests.mail import Cancel, Inbox, Retry, Sent, Shown, Status, Wait
from ax.text import mail as render

messages = group("messages", "Read mail, and follow what you sent.", "ax messages fetch --all")


@command(group=messages, example="ax messages inbox --all --limit 10")
@click.option("--all", "everything", is_flag=True, help="Fetched mail too, newest first.")
@paged
@acting
def inbox(run: Run, everything: bool, paging: Paging) -> None:
    """List unfetched mail, oldest first. Changes nothing."""
    run.show(run.call(Inbox(everything, paging)), render.inbox)


@command(group=messages, example="ax messages sent --limit 10")
@paged
@acting
def sent(run: Run, paging: Paging) -> None:
    """List your own messages and their states, newest first."""
    run.show(run.call(Sent(paging)), render.statuses)


@command(group=messages, example="ax messages fetch m_4kq2")
@click.argument("ids", nargs=-1, metavar="[ID]...")
@click.option("--all", "everything", is_flag=True, help="A page of the inbox.")
@paged
@acting
def fetch(run: Run, ids: tuple[str, ...], everything: bool, paging: Paging) -> None:
    """Record the pickup of messages, then print them."""
    if bool(ids) == everything:
        raise click.UsageError("Give one or more IDs, or else --all.")
    page = mail.fetch(run.connection, ids, paging)
    if len(ids) == 1:
        run.show(page["items"][0], render.message)
    else:
        run.show(page, render.messages)
    run.connection.post(Shown())


@command(group=messages, example="ax messages wait --timeout 10m")
@click.option("--timeout", type=Duration(), help="Default: 0, no limit.")
@click.option("--min-attention", type=ATTENTION, default="fyi", help="Pass over mail below this level.")
@click.option("--wake-on-cc", is_flag=True, help="Return for a copy too.")
@click.option("--reply-to", metavar="ID", help="Only the reply to this message.")
@click.option("--peek", is_flag=True, help="Give the header, and leave it unfetched.")
@acting
def wait(
    run: Run, timeout: float | None, min_attention: str, wake_on_cc: bool, reply_to: str | None, peek: bool
) -> None:
    """Block for one message, and fetch it."""
    found = mail.wait(run.connection, Wait(timeout, min_attention, wake_on_cc, reply_to, peek))
    run.show(found, render.peeked if peek else render.message)
    run.connection.post(Shown())


@command(group=messages, example="ax messages status m_4kq2")
@click.argument("id")
@acting
def status(run: Run, id: str) -> None:
    """Show what is known of a message."""
    run.show(run.call(Status(id)), render.status)


@command(group=messages, example="ax messages cancel m_4kq2")
@click.argument("id")
@acting
def cancel(run: Run, id: str) -> None:
    """Cancel your own message, unless it was fetched."""
    run.show(run.call(Cancel(id)), render.status)


@command(group=messages, example="ax messages retry m_4kq2")
@click.argument("id")
@acting
def retry(run: Run, id: str) -> None:
    """Give an expired message three more days, under the same ID."""
    run.show(run.call(Retry(id), repeatable=False), render.status)
