"""Defines `ax token`, which lists and revokes the tokens that this host has made."""

import click

from ax.cli.command import Run, command, group, owning, paged
from ax.protocol.requests import Paging
from ax.protocol.requests.fleet import ListTokens, RevokeAllTokens, RevokeToken
from ax.text import fleet as text

token = group("token", "List and revoke the tokens that this host has made.", "ax token list")


@command("list", group=token, example="ax token list")
@paged
@owning
def list_(run: Run, paging: Paging) -> None:
    """List this host's tokens, newest first. Their secrets are not stored."""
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
