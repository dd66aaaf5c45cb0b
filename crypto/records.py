"""Defines the signed records. Everything between hosts that changes state is one of them.

A record is `signature | "ax-record:" kind "\\n" | msgpack map`. The signature covers all that follows it, and
those exact bytes are stored and sent, so a record is valid whatever carried it.
"""

import functools
import hashlib
from collections.abc import Callable
from typing import Annotated, ClassVar, Literal

from msgspec import Meta, Struct

from crypto.codec import ProtocolError, decode, encode, shape, unpack
from crypto.keys import SIGNATURE_BYTES, HostId, HostKey, Name, PublicKey, SigningKey, verify

VERSION = 1
FEATURES: frozenset[str] = frozenset()  # A record whose `requires` names any other feature is too new.

_PREFIX = b"ax-record:"
_CERTIFICATE_PREFIX = b"ax-mailbox\n"

MessageId = Annotated[str, Meta(pattern=r"\Am_[a-z2-7]{20}\Z")]
MailboxId = Annotated[str, Meta(pattern=r"\Ab_[a-z2-7]{20}\Z")]
FleetId = Annotated[str, Meta(pattern=r"\Af_[a-z2-7]{32}\Z")]
Digest = Annotated[bytes, Meta(min_length=32, max_length=32)]
Position = Annotated[int, Meta(ge=0, lt=256)]
Counter = Annotated[int, Meta(ge=0, lt=2**53)]
# A time is in milliseconds since 1970, up to the end of the year 9999.
Time = Annotated[int, Meta(ge=0, lt=253402300800000)]
Line = Annotated[str, Meta(max_length=200)]
Text = Annotated[str, Meta(max_length=4096)]

Attention = Literal["fyi", "background", "next-checkpoint", "interrupt"]
Role = Literal["to", "cc"]
TaskState = Literal["open", "taken", "done", "failed", "cancelled"]
LeaseToken = Annotated[str, Meta(pattern=r"\Al_[a-z2-7]{20}\Z")]
Mark = Literal["acknowledged", "deferred", "escalated", "handled", "rejected", "closed"]


class TooNew(Exception):
    """This version cannot read the record, but a later one may, so its sender should keep it."""


class Part(Struct, frozen=True, kw_only=True, omit_defaults=True):
    pass


class Sender(Part, frozen=True):
    """A mailbox's certificate holds these fields, signed by its host."""

    id: MailboxId
    name: Name
    key: PublicKey


class Target(Part, frozen=True):
    """Says whom a message is for.

    The first of `mailbox`, `session`, `workspace` and `name` that is set decides.
    """

    mailbox: MailboxId | None = None
    session: Line | None = None
    workspace: Text | None = None
    name: Name | None = None
    harness: Name | None = None
    owner: bool = False  # This marks a question for the owner, which never leaves its host.


class Recipient(Part, frozen=True):
    host: HostId
    target: Target
    role: Role = "to"


class File(Part, frozen=True):
    name: Annotated[str, Meta(max_length=255)]
    size: Counter
    sha256: Digest


class Reason(Part, frozen=True):
    """Says why a delivery is in its state. `choices` are addresses on its destination, without the host."""

    code: Name
    text: Text
    choices: Annotated[tuple[Text, ...], Meta(max_length=20)] = ()


class Party(Part, frozen=True):
    """Names a task's sender or taker as the queue's host knows it, for a host that may not know it."""

    host: HostId
    alias: Name
    role: Literal["own", "worker", "guest"]
    name: Line
    is_mailbox: bool = True


class Task(Part, frozen=True):
    state: TaskState
    tries: Counter = 0
    taken_by: Party | None = None


class Result(Part, frozen=True):
    """Makes a message to a queue the end of a lease. With no `outcome`, it is the answer to pass on."""

    token: LeaseToken
    outcome: Literal["deferred", "handled", "rejected", "closed"] | None = None


class Standing(Part, frozen=True):
    """Describes a delivery as its destination knows it. `revision` orders the updates within one state."""

    id: MessageId
    position: Position
    state: Literal["delivered", "fetched", "cancelled", "failed"]
    revision: Counter = 0
    reason: Reason | None = None
    notice: Name | None = None  # This is "sent", "held" or "dropped".
    noticed_at: Time | None = None
    task: Task | None = None


class Entry(Part, frozen=True):
    """Describes one mailbox in a `Listing`."""

    id: MailboxId
    name: Name
    harness: Name
    team: Name | None = None  # None means that any team may write to it. A guest is always shown None.
    workspace: Text | None = None
    description: Line | None = None
    tags: tuple[Name, ...] = ()
    queue: bool = False


class Bookmark(Part, frozen=True):
    """Marks how far a host's store had come in taking one peer's records. Only that host can check `tag`."""

    epoch: Line
    stretch: Time  # A stretch is named by the time at which its link or route came up.
    count: Counter
    tag: Annotated[bytes, Meta(max_length=32)]


class Record(Part, frozen=True, kw_only=True):
    KIND: ClassVar[bytes]

    by: HostId
    version: int = VERSION
    requires: tuple[str, ...] = ()


class Message(Record, frozen=True, kw_only=True):
    KIND = b"message"

    id: MessageId
    to: Annotated[tuple[Recipient, ...], Meta(min_length=1, max_length=256)]
    sent_at: Time
    body: str
    # This certifies the sending mailbox. Without it, the message is from the host's owner.
    certificate: bytes | None = None
    label: Line | None = None
    team: Name | None = None
    thread: MessageId | None = None  # None means that this message starts a thread.
    parent: MessageId | None = None
    subject: Line | None = None
    attention: Attention = "next-checkpoint"
    request: bool = False
    kind: Line | None = None
    data: str | None = None
    refs: Annotated[tuple[Text, ...], Meta(max_length=64)] = ()
    files: Annotated[tuple[File, ...], Meta(max_length=64)] = ()
    result: Result | None = None
    done: Task | None = None  # A queue is passing this on as the result of that task.


class LeasedTask(Part, frozen=True):
    """A queue's host answers a take with this. The message is not signed, so that host vouches for it."""

    queue: Target
    message: Message
    sender: Party
    from_owner: bool
    taker: Name
    tries: Counter
    is_last_try: bool
    lease_ms: Annotated[int, Meta(ge=1000, le=2**32)]


class Control(Record, frozen=True, kw_only=True):
    """A control record is meant for one host, its audience."""

    audience: HostId


class Receipt(Control, frozen=True, kw_only=True):
    KIND = b"receipt"

    deliveries: tuple[Standing, ...]


class Cancellation(Control, frozen=True, kw_only=True):
    KIND = b"cancellation"

    id: MessageId
    positions: Annotated[tuple[Position, ...], Meta(max_length=256)]


class Withdrawal(Control, frozen=True, kw_only=True):
    """Says that a request no longer needs an answer. Its message can still be fetched."""

    KIND = b"withdrawal"

    id: MessageId


class Outcome(Control, frozen=True, kw_only=True):
    KIND = b"outcome"

    id: MessageId
    position: Position
    counter: Counter
    state: Mark
    at: Time
    note: Text | None = None
    reply: MessageId | None = None
    by_ax: bool = False  # The agent neither answered nor marked the request, so its host has marked it.


class Listing(Control, frozen=True, kw_only=True):
    """Lists the mailboxes that the audience may address. The highest `counter` marks the current listing."""

    KIND = b"listing"

    counter: Counter
    mailboxes: tuple[Entry, ...]


class Confirmation(Control, frozen=True, kw_only=True):
    """Says that these control records are committed. A confirmation is itself never confirmed."""

    KIND = b"confirmation"

    digests: tuple[Digest, ...]


class BookmarkCheck(Control, frozen=True, kw_only=True):
    """Gives a bookmark back to the host that made it, which has gone back in time if it does not know it."""

    KIND = b"bookmark"

    bookmark: Bookmark


class RosterNews(Control, frozen=True, kw_only=True):
    """Passes on records of a fleet's roster, together with the admissions that make their issuers signers."""

    KIND = b"roster"

    fleet: FleetId
    records: tuple[bytes, ...] = ()
    digest: bytes | None = None
    """This sums up the sender's roster, and is empty if it has none. It is None if more news follows."""
    answers: bool = False  # This answers the audience's own digest, and so needs no answer itself.
    told: tuple[Line, ...] = ()
    """The members whose IDs begin like this have been sent these records already."""


class _Preamble(Part, frozen=True):
    version: int = VERSION
    requires: tuple[Line, ...] = ()


_KINDS: dict[bytes, type[Record]] = {
    kind.KIND: kind
    for kind in (
        Message,
        Receipt,
        Cancellation,
        Withdrawal,
        Outcome,
        Listing,
        Confirmation,
        BookmarkCheck,
        RosterNews,
    )
}


def sign(record: Record, key: SigningKey) -> bytes:
    return key.sign(_PREFIX + record.KIND + b"\n" + encode(record))


def digest(signed: bytes) -> bytes:
    return hashlib.sha256(signed[SIGNATURE_BYTES:]).digest()


@functools.lru_cache(maxsize=1024)
def certify(host: HostKey, mailbox_id: str, name: str) -> tuple[SigningKey, bytes]:
    """Return a mailbox's key, and the certificate that travels in its messages."""
    key = host.mailbox_key(mailbox_id)
    return key, host.sign(_CERTIFICATE_PREFIX + encode(Sender(id=mailbox_id, name=name, key=key.public)))


@functools.lru_cache(maxsize=1024)
def certified(host_key: bytes, certificate: bytes) -> Sender:
    """Return the mailbox that a certificate names, or raise `ProtocolError` if the host did not sign it."""
    if len(certificate) > 1024 or not certificate.startswith(_CERTIFICATE_PREFIX, SIGNATURE_BYTES):
        raise ProtocolError("not a mailbox certificate")
    verify(host_key, certificate)
    return decode(certificate[SIGNATURE_BYTES + len(_CERTIFICATE_PREFIX) :], Sender)


def read(signed: bytes) -> Record:
    """Parse a record without checking its signature. Use it alone only on records from this host's store."""
    head, _, payload = signed[SIGNATURE_BYTES:].partition(b"\n")
    if not head.startswith(_PREFIX):
        raise ProtocolError("not a record")
    kind = _KINDS.get(head.removeprefix(_PREFIX))
    if kind is None:
        raise TooNew("it is a kind of record that is not known there")
    fields = unpack(payload)
    preamble = shape(fields, _Preamble)
    if preamble.version > VERSION:
        raise TooNew(f"it has record version {preamble.version}")
    if unknown := [feature for feature in preamble.requires if feature not in FEATURES]:
        raise TooNew(f"it requires {unknown[0]!r}")
    return shape(fields, kind)


def read_message(signed: bytes) -> Message:
    record = read(signed)
    if not isinstance(record, Message):
        raise ProtocolError("not a message")
    return record


def authenticate(signed: bytes, key_of: Callable[[str], bytes | None]) -> tuple[Record, Sender | None]:
    """Parse a record, and prove that the host named in `by` issued it.

    Return the record, and the mailbox that signed it if it is a mailbox's message.
    """
    record = read(signed)
    host_key = key_of(record.by)
    if host_key is None:
        raise ProtocolError("the record is not from a paired host")
    sender = None
    if isinstance(record, Message) and record.certificate is not None:
        sender = certified(host_key, record.certificate)
    verify(sender.key if sender else host_key, signed)
    return record, sender
