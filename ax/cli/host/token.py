"""Defines `ax token`, which makes tokens for programs, and lists and revokes every token and device."""

import click

from ax.cli.command import Duration, Run, command, group, owning, paged
from ax.protocol.requests import Paging
from ax.protocol.requests.access import CreateToken
from ax.protocol.requests.fleet import ListTokens, RevokeAllTokens, RevokeToken
from ax.text import fleet as text

token = group("token", "Make tokens for programs, and list or revoke tokens and devices.", "ax token list")


@command(group=token, example="ax token create ci --to desk/bob --expires 90d")
@click.argument("mailbox", required=False)
@click.option("--send-only", is_flag=True, help="It reads no mail, and lists no agent.")
@click.option(
    "--to", multiple=True, metavar="ADDRESS", help="It writes only to these, or `owner`. Repeatable."
)
@click.option("--expires", type=Duration(), metavar="D", help="Default: it lasts until it is revoked.")
@click.option("--metrics", is_flag=True, help="It may read /metrics. With no MAILBOX, that is all it may do.")
@owning
def create(
    run: Run, mailbox: str | None, send_only: bool, to: tuple[str, ...], expires: float | None, metrics: bool
) -> None:
    """Print a token with which a program acts as MAILBOX through `ax web`, and make that mailbox."""
    made = run.call(CreateToken(mailbox, send_only, to, expires, metrics), repeatable=False)
    run.show(made, text.program_token)


@command("list", group=token, example="ax token list")
@paged
@owning
def list_(run: Run, paging: Paging) -> None:
    """List this host's tokens and signed-in devices, newest first. Their secrets are not stored."""
    run.show(run.call(ListTokens(paging)), text.tokens)


@command(group=token, example="ax token revoke t_4kq2m7xa3b")
@click.argument("token_id", metavar="[ID]", required=False)
@click.option("--all", "everything", is_flag=True, help="Every token, device and sign-in link of this host.")
@owning
def revoke(run: Run, token_id: str | None, everything: bool) -> None:
    """End a token or a signed-in device, and its open requests. Hosts that have joined with it stay."""
    if (token_id is None) != everything:
        raise click.UsageError("Give either an ID or --all.")
    if token_id is None:
        run.show(run.call(RevokeAllTokens()), text.tokens_revoked)
    else:
        run.show(run.call(RevokeToken(token_id)), text.token_revoked)
