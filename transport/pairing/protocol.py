"""Defines the steps of a pairing, which both sides take in this order.

joiner                          inviter
opening             ------->
                    <-------    opening, or a failure
sealed card         ------->    judges the guess, and commits
commits             <-------    sealed card or refusal, or a failure
sealed verdict      ------->
"""

from collections.abc import Awaitable, Callable
from typing import Annotated

import trio
from msgspec import Meta, Struct

from crypto.cards import Card, open_card
from crypto.codec import ProtocolError, decode, encode
from transport.connections.frames import Frame, Kind
from transport.connections.tls import Connection
from transport.endpoints import hints
from transport.errors import NetworkError
from transport.links.hello import Label, Port
from transport.local_host import LocalHost

VERSION = 1
# A step may include a commit on the other host.
STEP_SECONDS = 30

# An inviter gives one of these as its reason for going no further.
CLOSED = "closed"
WRONG_CODE = "wrong_code"
VOIDED = "voided"
OTHER_VERSION = "version"

# This commits a peer, with hints for its addresses, or raises `NetworkError("pairing_refused", ...)`.
Accept = Callable[[Card, tuple[str, ...]], Awaitable[None]]

_MAX_REFUSAL = 500


class Step(Struct, omit_defaults=True):
    version: int
    software: Label
    body: bytes = b""
    failure: Label = ""


class Sealed(Struct, omit_defaults=True):
    """Once the keys are agreed, the body of a step is one of these, sealed."""

    card: bytes = b""
    port: Port = 0
    refusal: Annotated[str, Meta(max_length=_MAX_REFUSAL)] | None = None


class Steps:
    def __init__(self, local: LocalHost, connection: Connection) -> None:
        self._software = local.settings.software
        self._connection = connection

    async def send(self, body: bytes = b"", failure: str = "") -> None:
        await self._connection.send(Frame(Kind.PAIRING, encode(Step(VERSION, self._software, body, failure))))

    async def receive(self) -> Step:
        with trio.fail_after(STEP_SECONDS):
            frame = await self._connection.receive()
        if frame.kind != Kind.PAIRING:
            raise ProtocolError("a host with no certificate may only pair")
        return decode(frame.payload, Step)


def introduction(local: LocalHost) -> bytes:
    return encode(Sealed(local.card().signed, local.open_port))


def verdict(refusal: str | None) -> bytes:
    return encode(Sealed(refusal=refusal and refusal[:_MAX_REFUSAL]))


def read_sealed(message: bytes) -> Sealed:
    sealed = decode(message, Sealed)
    if sealed.refusal:
        # Control characters are blanked, because the refusal will be printed at a terminal.
        sealed.refusal = "".join(letter if letter.isprintable() else " " for letter in sealed.refusal)
    return sealed


async def commit(local: LocalHost, theirs: Sealed, seen_at: str, accept: Accept) -> Card:
    """Check the other side's card and have the daemon trust it. Raises `NetworkError` to refuse."""
    try:
        card = open_card(theirs.card)
    except ProtocolError as error:
        raise NetworkError("pairing_refused", f"the card is damaged: {error}") from error
    if card.id == local.id:
        raise NetworkError("pairing_refused", "both sides have the same key: they are one host, or clones")
    await accept(card, hints(seen_at, card.addresses))
    return card
