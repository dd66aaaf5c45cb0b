"""Serves `ax token list` and `revoke`, which cover join tokens, devices and programs' tokens alike."""

from ax.protocol.errors import AxError
from ax.protocol.requests.fleet import ListTokens, RevokeAllTokens, RevokeToken, Token
from ax.protocol.results import Page
from axd.base import paging
from axd.base.local_host import LocalHost
from axd.base.timestamps import timestamp
from axd.delivery.core import Core
from axd.delivery.naming import Names
from axd.store.hosts import credentials, tokens
from axd.store.hosts.credentials import Credential
from axd.store.writer import Transaction


async def list_tokens(core: Core, request: ListTokens) -> Page[Token]:
    return paging.by_position(request.paging, await core.store.run(lambda tx: _every(core.local, tx)))


async def revoke(core: Core, request: RevokeToken) -> Token:
    token_id = request.id.strip().lower()

    def job(tx: Transaction) -> Token:
        if token := tokens.by_id(tx, token_id):
            tokens.save(tx, token := token._replace(revoked=True))
            return _of_join_token(tx, token)
        if credential := credentials.by_id(tx, token_id):
            credentials.revoke(tx, token_id)
            return _of_credential(core.local, tx, credential._replace(revoked=True))
        # The text is not quoted, since it may be the secret itself.
        hint = "Give its ID, on the host that made it."
        raise AxError("unknown_token", "No token on this host has that ID.", hint, next="ax token list")

    return await core.store.run(job)


async def revoke_all(core: Core, request: RevokeAllTokens) -> Page[Token]:
    """Return those that were valid until now."""

    def job(tx: Transaction) -> Page[Token]:
        valid = (one for one in _every(core.local, tx) if one["state"] == "valid")
        ended: list[Token] = [{**one, "state": "revoked"} for one in valid]
        tokens.revoke_all(tx)
        credentials.revoke(tx, None)
        return {"items": ended, "has_more": False, "next_after": None}

    return await core.store.run(job)


def _every(local: LocalHost, tx: Transaction) -> list[Token]:
    shown = [_of_join_token(tx, one) for one in tokens.every(tx)]
    shown += [_of_credential(local, tx, one) for one in credentials.every(tx)]
    return sorted(shown, key=lambda one: one["created_at"], reverse=True)


def _of_join_token(tx: Transaction, token: tokens.Token) -> Token:
    return {
        "id": token.id,
        "kind": "join",
        "name": None,
        "role": token.role,
        "state": token.state(tx.now),
        "uses": token.uses,
        "used": token.used,
        "created_at": timestamp(token.created_at),
        "expires_at": timestamp(token.expires_at),
        "used_at": None,
        "issuer": None,
        "to": None,
        "metrics": False,
    }


def _of_credential(local: LocalHost, tx: Transaction, credential: Credential) -> Token:
    names = Names(local, tx)
    return {
        "id": credential.id,
        "kind": credential.kind,
        "name": credential.name,
        "role": None,
        "state": credential.state(tx.now),
        "uses": None,
        "used": None,
        "created_at": timestamp(credential.created_at),
        "expires_at": timestamp(credential.expires_at) if credential.expires_at else None,
        "used_at": timestamp(credential.used_at) if credential.used_at else None,
        "issuer": credential.issuer,
        "to": [_as_typed(names, one) for one in credential.recipients] if credential.recipients else None,
        "metrics": credential.metrics,
    }


def _as_typed(names: Names, pinned: str) -> str:
    host, slash, place = pinned.partition("/")
    return f"{names.host(host)}/{place}" if slash else pinned
