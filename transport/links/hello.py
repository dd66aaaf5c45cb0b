"""Defines the first frame that each side of a link sends: a hello, or a refusal in answer to one."""

from typing import Annotated

from msgspec import Meta, Struct

from crypto.cards import Addresses
from crypto.codec import ProtocolError, decode, encode
from crypto.keys import Name
from transport.connections.frames import Frame, Kind

VERSION = 1
OLDEST_VERSION = 1

Label = Annotated[str, Meta(pattern=r"\A[ -~]{0,128}\Z")]
Port = Annotated[int, Meta(ge=0, le=65535)]

# A hello is refused if both hosts dialled at once, or if two machines are using the dialler's key.
CROSSED = "crossed"
SHARED_KEY = "shared_key"


class Versions(Struct, frozen=True, kw_only=True):
    """No version may change this part of a hello, so that any two hosts can tell each other's version."""

    version: int = VERSION
    oldest: int = OLDEST_VERSION
    software: Label


class Hello(Versions, frozen=True, kw_only=True):
    name: Name
    epoch: Label
    instance: Label  # This is random for each process, to tell a restart or a clone from a second dial.
    serial: int  # This counts the hellos of one instance, to tell a late dial from a new one.
    features: tuple[Label, ...] = ()
    port: Port = 0  # This is 0 if the host is not listening.
    addresses: Addresses = ()


class Refusal(Struct):
    reason: Label


class Incompatible(ProtocolError):
    """The two hosts have no link version in common."""


def hello_frame(hello: Hello) -> Frame:
    return Frame(Kind.HELLO, encode(hello))


def refusal_frame(reason: str) -> Frame:
    return Frame(Kind.REFUSAL, encode(Refusal(reason)))


def read_hello(frame: Frame, software: str) -> Hello:
    """Decode the other side's hello. `software` is this host's, and is named if the versions do not fit."""
    if frame.kind != Kind.HELLO:
        raise ProtocolError("the first frame is not a hello")
    theirs = decode(frame.payload, Versions)
    if theirs.oldest > VERSION or theirs.version < OLDEST_VERSION:
        age, outdated = ("new", "this host") if theirs.oldest > VERSION else ("old", "the peer")
        raise Incompatible(
            f"version too {age}: the peer runs {theirs.software} (link version {theirs.version}) and this "
            f"host runs {software} (link version {VERSION}); upgrade {outdated}"
        )
    return decode(frame.payload, Hello)
