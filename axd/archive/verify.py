"""Checks an export's hashes and signatures, using nothing but the export."""

import codecs
import os
import re
from collections import Counter
from typing import BinaryIO, TypeVar

import msgspec

from ax.protocol import limits
from ax.protocol.errors import AxError
from ax.protocol.requests.archive import Progress, Signer, Verified, Verify
from axd.archive import export_format
from crypto import keys, records
from crypto.codec import ProtocolError
from crypto.records import Message, Outcome, Record, Sender, TooNew

R = TypeVar("R", bound=Record)

# A line may have the largest record twice: in base64, and with every character escaped.
_LONGEST_LINE = 32 * limits.MIB
_BEGINNING = b'{"type":"export"'
_RESPACED = re.compile(rb'\s*\{\s*("type"\s*:\s*"export"|$)')
_DISTRUST = "Trust none of it. Get an unchanged copy, or export again."
_DECODER = msgspec.json.Decoder(export_format.AnyLine)


class _Fault(Exception):
    """A line does not verify. The text says why."""


class _Resaved(_Fault):
    """An editor or a shell has changed the file in a way that its owner can undo."""

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(cause)
        self.hint = f"{remedy}, and verify it again."


def verify(request: Verify, source: BinaryIO, progress: Progress) -> Verified:
    checker, number, done, size = _Checker(), 0, 0, os.fstat(source.fileno()).st_size
    try:
        while line := source.readline(_LONGEST_LINE):
            number, done = number + 1, done + len(line)
            if line.strip() or not checker.is_sealed:
                checker.take(_content(line, first=number == 1), unended=not line.endswith(b"\n"))
            progress("Verifying", done, size or None)
        number += 1
        return checker.result()
    except (_Fault, ProtocolError) as fault:
        message = f"{request.source} does not verify. Line {number}: {fault}."
        hint = fault.hint if isinstance(fault, _Resaved) else _DISTRUST
        raise AxError("invalid_export", message, hint, line=number) from fault
    except TooNew as error:
        message = f"{request.source} is from a newer ax. Line {number}: {error}."
        raise AxError("invalid_export", message, "Upgrade ax.", line=number) from error


def _content(line: bytes, *, first: bool) -> bytes:
    """Return the line without its end or a byte order mark, since copying may add the mark or a CR."""
    if first:
        if line.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise _Resaved("the file was saved as UTF-16, and an export is UTF-8", "Save it as UTF-8")
        line = line.removeprefix(codecs.BOM_UTF8)
    if not line.strip():
        raise _Resaved("it is blank, and an export has no blank lines before its seal", "Delete that line")
    if first and not line.startswith(_BEGINNING):
        if _RESPACED.match(line):
            cause = "its JSON was written anew, with other spacing, and only the bytes that ax wrote verify"
            raise _Fault(cause)
        raise _Fault("it is not the first line of an export")
    if not line.endswith(b"\n"):
        if b"\r" in line:  # A CR at the very end counts too, since it may be an LF that was changed.
            cause = "it ends with CR alone, and an export's lines end with LF or CRLF"
            raise _Resaved(cause, "Save it with LF line ends")
        if len(line) >= _LONGEST_LINE:
            raise _Fault("it is too long")
        return line
    return line[:-1].removesuffix(b"\r")


class _Checker:
    def __init__(self) -> None:
        self._chain = export_format.Chain()
        self._opening: export_format.Opening | None = None
        self._hosts: dict[str, export_format.Host] = {}
        self._names: dict[str, str] = {}
        # The outcomes that follow have to be about this message.
        self._subject: Message | export_format.Header | None = None
        self._kinds: Counter[type] = Counter()
        self._signed: Counter[str] = Counter()

    @property
    def is_sealed(self) -> bool:
        return bool(self._kinds[export_format.Seal])

    def take(self, content: bytes, *, unended: bool) -> None:
        if self.is_sealed:
            raise _Fault("it was added after the seal, which is an export's last line")
        start, so_far = content[: -export_format.CHAIN_BYTES], self._chain.hash
        if self._chain.link(start) != content:
            if unended:
                raise _Fault("it is not whole, so the file was cut short, or its last line was changed")
            cause = "its hash does not match, so it was changed, added or moved, or a line before it is gone"
            raise _Fault(cause)
        try:
            line = _DECODER.decode(content)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise _Fault(f"it is not a line of an export ({error})") from error
        expected = export_format.fields_of(line, self._check(line, so_far))
        # Comparing bytes stops a field given twice from showing a reader one thing and this check another.
        if export_format.start_of(expected) != start:
            raise _Fault(_difference(expected, content))
        self._kinds[type(line)] += 1

    def result(self) -> Verified:
        if self._opening is None:
            raise _Fault("the file is empty")
        if not self.is_sealed:
            raise _Fault("the seal is missing, so the file was cut short")
        return {
            "exporter": self._signer(self._opening.host),
            "created_at": self._opening.created_at,
            "selection": self._opening.selection,
            "messages": self._kinds[export_format.Mail],
            "outcomes": self._kinds[export_format.Marked],
            "headers": self._kinds[export_format.Header],
            "signers": [self._signer(host) for host in self._signed],
        }

    def _signer(self, host_id: str) -> Signer:
        host = self._hosts[host_id]
        return {"id": host.id, "name": host.name, "removed": host.removed, "records": self._signed[host.id]}

    def _check(self, line: export_format.AnyLine, so_far: bytes) -> dict[str, object] | None:
        """Check what the line claims, and return the fields that it has to show of its record."""
        if isinstance(line, export_format.Opening) == (self._opening is not None):
            raise _Fault("an export has one opening line, its first")
        match line:
            case export_format.Opening():
                if line.version > export_format.VERSION:
                    raise TooNew(f"it has export version {line.version}")
                self._opening = line
            case export_format.Host():
                self._meet(line)
            case export_format.Header():
                self._subject = line
            case export_format.Mail():
                self._subject, sender = self._authenticate(line.record, Message)
                if (line.source == "mailbox") != (sender is not None):
                    raise _Fault('its "source" is not what was signed')
                return export_format.of_message(self._subject, sender, line.source, self._names)
            case export_format.Marked():
                outcome, _ = self._authenticate(line.record, Outcome)
                if not _is_about(outcome, self._subject):
                    raise _Fault("the outcome is not by a recipient's host of the message before it")
                return export_format.of_outcome(outcome, self._names)
            case export_format.Seal():
                self._check_seal(line, so_far)
        return None

    def _meet(self, host: export_format.Host) -> None:
        if keys.host_id(host.key) != host.id:
            raise _Fault("the key is not the one that this host's ID stands for")
        if host.id in self._hosts or host.name in self._names.values():
            raise _Fault("an earlier line has this host, or its name")
        self._hosts[host.id], self._names[host.id] = host, host.name

    def _key_of(self, host: str) -> bytes:
        if host not in self._hosts:
            raise _Fault(f"no earlier line has the key of {host}")
        return self._hosts[host].key

    def _authenticate(self, signed: bytes, kind: type[R]) -> tuple[R, Sender | None]:
        record, sender = records.authenticate(signed, self._key_of)
        if not isinstance(record, kind):
            raise _Fault("its record is of another kind")
        self._signed[record.by] += 1
        return record, sender

    def _check_seal(self, seal: export_format.Seal, so_far: bytes) -> None:
        assert self._opening is not None
        try:
            keys.verify(self._key_of(self._opening.host), seal.signature + export_format.SEAL_PREFIX + so_far)
        except ProtocolError as error:
            raise _Fault("the exporting host did not sign these lines, so one was rewritten") from error


def _is_about(outcome: Outcome, message: Message | export_format.Header | None) -> bool:
    if message is None or message.id != outcome.id:
        return False
    if isinstance(message, export_format.Header):
        return True
    hosts = [one.host for one in message.to[outcome.position : outcome.position + 1]]
    return (outcome.audience, [outcome.by]) == (message.by, hosts)


def _difference(expected: dict[str, object], content: bytes) -> str:
    """Say how a line differs from the one that ax would have written."""
    try:
        given = msgspec.json.decode(content)
    # The fault is in a field that the first decoding skipped.
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return "it is not as ax writes it"
    wanted = msgspec.json.decode(msgspec.json.encode(expected))
    changed = next((name for name, value in wanted.items() if given.get(name, ...) != value), None)
    return f'its "{changed}" is not what was signed' if changed else "it is not as ax writes it"
