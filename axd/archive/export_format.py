"""Defines the lines of an export. The writer and the verifier share this, so each line has one right form."""

import hashlib
import json
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from axd.base.timestamps import timestamp
from axd.delivery.naming import place
from crypto.keys import HostId, Name, PublicKey
from crypto.records import Message, MessageId, Outcome, Sender

VERSION = 1
SEAL_PREFIX = b"ax-export\n"

# JSON allows these as they are, but they drive a terminal, and some readers end a line at them.
_UNSAFE = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_CHAIN = b',"chain":"'
CHAIN_BYTES = len(_CHAIN) + 64 + len(b'"}')

Source = Literal["mailbox", "owner", "guest", "ax"]


class Chain:
    """Each line ends with a hash of itself and all before it, so that a fault is found where it is."""

    def __init__(self) -> None:
        self.hash = b""

    def link(self, start: bytes) -> bytes:
        """Return the whole line, given all of it that comes before its `chain` field."""
        self.hash = hashlib.sha256(self.hash + start).digest()
        return b'%b%b%b"}' % (start, _CHAIN, self.hash.hex().encode())


def start_of(fields: Mapping[str, object]) -> bytes:
    """Return a line's JSON without its closing brace, which is the part that the chain hashes."""
    text = json.dumps(fields, ensure_ascii=False, separators=(",", ":"))
    return _UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", text[:-1]).encode()


class Line(Struct, frozen=True, tag_field="type"):
    """A line holds what the exporter says. One with a signed record also shows that record's fields."""


class Opening(Line, frozen=True, tag="export"):
    version: int
    host: HostId
    created_at: str
    selection: dict[str, str | None]


class Host(Line, frozen=True, tag="host"):
    id: HostId
    name: Name
    key: PublicKey
    removed: bool


class Standing(Struct, frozen=True):
    """This says how far the message got with one of its recipients."""

    position: int
    state: str
    uncertain: bool
    changed_at: str
    outcome: str | None


class Mail(Line, frozen=True, tag="message"):
    source: Source
    stored_at: str
    deliveries: tuple[Standing, ...]
    record: bytes


class Header(Line, frozen=True, tag="header"):
    """This stands for a message whose record the exporter does not have."""

    id: MessageId
    why: Literal["pruned", "refused", "damaged"]
    thread: MessageId
    sender: str = msgspec.field(name="from")
    to: tuple[str, ...]
    subject: str | None
    sent_at: str
    stored_at: str
    deliveries: tuple[Standing, ...]
    digest: str


class Marked(Line, frozen=True, tag="outcome"):
    """This holds a signed outcome of the message before it."""

    record: bytes


class Seal(Line, frozen=True, tag="seal"):
    """This last line holds the exporter's signature of the chain."""

    signature: Annotated[bytes, Meta(min_length=64, max_length=64)]


AnyLine = Opening | Host | Mail | Header | Marked | Seal


def fields_of(line: Line, shown: Mapping[str, object] | None = None) -> dict[str, Any]:
    fields: dict[str, Any] = msgspec.to_builtins(line)
    return {"type": fields["type"], **(shown or {}), **fields}


def of_message(
    message: Message, sender: Sender | None, source: Source, names: Mapping[str, str]
) -> dict[str, object]:
    """Return the fields that a line shows of a message. A host with no line of its own goes by its ID."""
    to, cc = (
        [f"{names.get(one.host, one.host)}/{place(one.target)}" for one in message.to if one.role == role]
        for role in ("to", "cc")
    )
    host, label = names[message.by], (message.label or source).replace("/", "-")
    return {
        "id": message.id,
        "thread": message.thread or message.id,
        "parent": message.parent,
        "from": f"{host}/{sender.name}" if sender else f"{label}@{host}",
        "to": to,
        "cc": cc,
        "subject": message.subject,
        "sent_at": timestamp(message.sent_at),
        "attention": message.attention,
        "request": message.request,
        "kind": message.kind,
        "body": message.body,
        "data": message.data,
        "refs": list(message.refs),
        "attachments": [
            {"name": one.name, "size": one.size, "sha256": one.sha256.hex()} for one in message.files
        ],
    }


def of_outcome(outcome: Outcome, names: Mapping[str, str]) -> dict[str, object]:
    return {
        "id": outcome.id,
        "position": outcome.position,
        "by": names[outcome.by],
        "state": outcome.state,
        "note": outcome.note,
        "reply": outcome.reply,
        "at": timestamp(outcome.at),
    }
