"""Makes a credential, turns a secret back into it, and ends its calls when it ends."""

import hashlib
import math
import secrets
from collections.abc import Awaitable, Callable
from typing import TypeVar

import trio

from ax.protocol.errors import AxError
from ax.protocol.ids import new_id
from axd.delivery.core import Core
from axd.store.hosts import credentials
from axd.store.hosts.credentials import Credential, CredentialKind
from axd.store.writer import Transaction

T = TypeVar("T")

DEVICE_MS = 30 * 24 * 3600 * 1000
_NOTED_EVERY_MS = 60 * 1000  # Noting every use would add a commit to each read.


def new_credential(
    tx: Transaction, kind: CredentialKind, name: str, lifetime_ms: int | None
) -> tuple[Credential, str]:
    """Return a credential that is not saved yet, and its secret, which is shown once."""
    secret = f"ax_{secrets.token_urlsafe(32)}"
    expires_at = None if lifetime_ms is None else tx.now + lifetime_ms
    return Credential(new_id("t", 10), _hashed(secret), kind, name, tx.now, expires_at), secret


async def authenticate(core: Core, secret: str) -> Credential:
    """Return the valid credential with this secret, or raise. A use renews a device."""

    def job(tx: Transaction) -> Credential:
        return _valid(tx, credentials.by_hash(tx, _hashed(secret)))

    def note_use(tx: Transaction) -> None:
        if now := credentials.by_id(tx, found.id):
            expires_at = tx.now + DEVICE_MS if now.kind == "device" else now.expires_at
            credentials.save(tx, now._replace(used_at=tx.now, expires_at=expires_at))

    found = await core.store.run(job)
    if abs(core.local.now() - (found.used_at or 0)) >= _NOTED_EVERY_MS:
        await core.commit_soon(note_use)
    return found


async def while_valid(core: Core, credential: Credential, work: Callable[[], Awaitable[T]]) -> T:
    """Return the result of the work, unless the credential is revoked or expires first."""
    outcomes: list[T | Exception] = []

    async def guard() -> None:
        current = credential
        while True:
            left = math.inf if current.expires_at is None else (current.expires_at - core.local.now()) / 1000
            with trio.move_on_after(max(0, left)):
                await watch.wait()
            try:
                current = await core.store.run(lambda tx: _valid(tx, credentials.by_id(tx, credential.id)))
            except AxError as error:
                error.stored = None  # The work that is cut short may have been a send.
                outcomes.append(error)
                nursery.cancel_scope.cancel()
                return

    with core.signals.watch(("credential", "")) as watch:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(guard)
            try:
                outcomes.insert(0, await work())
            except Exception as error:  # The nursery would wrap it in a group.
                outcomes.insert(0, error)
            nursery.cancel_scope.cancel()
    if isinstance(outcomes[0], Exception):
        raise outcomes[0]
    return outcomes[0]


def _valid(tx: Transaction, credential: Credential | None) -> Credential:
    if credential is None:
        raise AxError(
            "unauthorized", "That token is missing, wrong or used up.", "Ask the owner for another."
        )
    if (state := credential.state(tx.now)) != "valid":
        raise AxError("unauthorized", f"That token is {state}.", "Ask the owner for another.")
    return credential


def _hashed(secret: str) -> bytes:
    return hashlib.sha256(secret.encode()).digest()
