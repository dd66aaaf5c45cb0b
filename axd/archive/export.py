"""Writes an export of signed mail, from one snapshot of the store."""

import contextlib
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import BinaryIO, cast

from sqlalchemy import ColumnElement

from ax.protocol.errors import AxError
from ax.protocol.paths import Home
from ax.protocol.requests.archive import Export, Progress
from axd.archive import export_format
from axd.archive.export_format import Standing
from axd.base.timestamps import timestamp
from axd.delivery.naming import LOCAL, ambiguous, did_you_mean, place
from axd.store.hosts import peers
from axd.store.mail import deliveries, exporting, messages
from axd.store.mail.deliveries import Delivery
from axd.store.mail.messages import Head, Scope
from axd.store.opening import snapshot
from axd.store.writer import Transaction
from crypto import records
from crypto.codec import ProtocolError
from crypto.identity import load_identity
from crypto.keys import SIGNATURE_BYTES, HostKey
from crypto.records import Message, Outcome, TooNew
from registry import names

_BATCH = 64  # A batch is small, since each message may be over a MiB.


def export(home: Home, request: Export, output: BinaryIO, progress: Progress) -> None:
    key = load_identity(Path(home.root)).key
    with snapshot(home.store) as tx:
        root = None if request.thread is None else _thread(tx, request.thread)
        if request.agent is not None:
            request = request._replace(agent=_own_name(tx, key.id, request.host_name, request.agent))
        seqs = exporting.selected(tx, list(_conditions(tx, key.id, request, root)))
        writer = _Writer(output, _hosts(tx, key, request.host_name))
        since = None if request.since is None else timestamp(request.since)
        selection = {"agent": request.agent, "thread": root, "since": since}
        created_at = timestamp(time.time_ns() // 10**6)
        writer.write(export_format.Opening(export_format.VERSION, key.id, created_at, selection))
        writer.introduce(key.id)
        for start in range(0, len(seqs), _BATCH):
            progress("Exporting", start, len(seqs))
            _write_batch(tx, writer, seqs[start : start + _BATCH])
    signed = key.sign(export_format.SEAL_PREFIX + writer.chain.hash)
    writer.write(export_format.Seal(signed[:SIGNATURE_BYTES]))
    output.flush()


def _own_name(tx: Transaction, host: str, host_name: str, address: str) -> str:
    """Return the NAME of a NAME or HOST/NAME, and refuse the address of another host.

    As in any address, a peer's alias comes before this host's name.
    """
    where, slash, name = address.strip().lower().rpartition("/")
    if slash and (where not in (LOCAL, host_name, host) or peers.by_alias(tx, where)):
        message = f"{address[:80]!r} is not the address of a mailbox of this host, {host_name}."
        hint = "Export a peer's mailbox on that peer, or select a conversation with --thread."
        raise AxError("no_agent", message, hint, next="ax agent list")
    return name


def _conditions(
    tx: Transaction, host: str, request: Export, root: str | None
) -> Iterator[ColumnElement[bool]]:
    if request.agent is not None:
        known, name = exporting.mailbox_names(tx), request.agent
        if name not in known.values():
            choices = names.near(name, set(known.values()))
            message = f"This host never had a mailbox called {request.agent[:80]!r}."
            raise AxError("no_agent", message, did_you_mean(choices), next="ax agent list", choices=choices)
        yield messages.within(Scope(host, [one for one, its_name in known.items() if its_name == name]))
    if root is not None:
        yield exporting.in_thread(root)
    if request.since is not None:
        yield exporting.since(request.since)


def _thread(tx: Transaction, text: str) -> str:
    prefix = text.strip().lower().rpartition("/")[2].removeprefix("m_")
    found = exporting.threads(tx, f"m_{prefix}", 6) if prefix.isascii() and prefix else []
    if not found:
        message = f"No message has the ID {text[:80]!r}."
        raise AxError("unknown_message", message, next="ax admin status --all")
    if len(found) > 1:
        raise ambiguous("ambiguous_id", f"Several threads match {text!r}.", found)
    return found[0]


def _hosts(tx: Transaction, key: HostKey, own_name: str) -> dict[str, export_format.Host]:
    """Return the line of every known host. No two share a name, so an old key goes by its ID."""
    hosts: dict[str, export_format.Host] = {}
    taken: set[str] = set()
    for peer in exporting.all_peers(tx):
        name = peer.id if peer.alias in taken else peer.alias
        hosts[peer.id] = export_format.Host(peer.id, name, peer.key, peer.removed)
        taken.add(name)
    hosts[key.id] = export_format.Host(key.id, LOCAL if own_name in taken else own_name, key.public, False)
    return hosts


class _Writer:
    def __init__(self, output: BinaryIO, hosts: dict[str, export_format.Host]) -> None:
        self.chain = export_format.Chain()
        self.names: dict[str, str] = {}
        self.key_of = {host.id: host.key for host in hosts.values()}.get
        self._output = output
        self._hosts = hosts

    def write(self, line: export_format.Line, shown: Mapping[str, object] | None = None) -> None:
        start = export_format.start_of(export_format.fields_of(line, shown))
        self._output.write(self.chain.link(start) + b"\n")

    def introduce(self, host: str) -> str:
        """Return the host's name, and write its line if this is its first appearance.

        Hosts are not listed up front, so that a part of the mail does not give away every peer.
        """
        if host not in self.names and host in self._hosts:
            self.names[host] = self._hosts[host].name
            self.write(self._hosts[host])
        return self.names.get(host, host)


def _write_batch(tx: Transaction, writer: _Writer, seqs: Sequence[int]) -> None:
    heads, signed = messages.by_seqs(tx, seqs), messages.records(tx, seqs)
    rows, marked = deliveries.by_message(tx, seqs), exporting.outcomes_of(tx, seqs)
    for seq in seqs:
        latest = {position: state for position, state, _ in marked[seq]}
        standings = tuple(
            Standing(
                row.position, row.state, row.uncertain, timestamp(row.changed_at), latest.get(row.position)
            )
            for row in rows[seq]
        )
        if not _write_message(writer, heads[seq], signed[seq] or b"", standings):
            _write_header(writer, heads[seq], signed[seq], rows[seq], standings)
        for _, _, record in marked[seq]:
            # An outcome that is pruned or damaged is left out. Its state is still in `standings`.
            with contextlib.suppress(ProtocolError, TooNew):
                outcome, _ = records.authenticate(record, writer.key_of)
                shown = export_format.of_outcome(cast(Outcome, outcome), writer.names)
                writer.write(export_format.Marked(record), shown)


def _write_message(writer: _Writer, head: Head, signed: bytes, standings: tuple[Standing, ...]) -> bool:
    """Write the message, or return False if its record is not intact.

    The record is checked here, so that a damaged one does not make the whole export fail to verify.
    """
    try:
        message, sender = records.authenticate(signed, writer.key_of)
    except (ProtocolError, TooNew):
        return False
    if not isinstance(message, Message):
        return False
    for host in (message.by, *(one.host for one in message.to)):
        writer.introduce(host)
    source = cast(export_format.Source, head.source)
    line = export_format.Mail(source, timestamp(head.stored_at), standings, signed)
    writer.write(line, export_format.of_message(message, sender, source, writer.names))
    return True


def _write_header(
    writer: _Writer, head: Head, signed: bytes | None, rows: list[Delivery], standings: tuple[Standing, ...]
) -> None:
    origin = writer.introduce(head.origin)
    line = export_format.Header(
        id=head.id,
        why="refused" if signed is None else "damaged" if signed else "pruned",
        thread=head.root,
        sender=f"{origin}/{head.sender_name}" if head.sender else f"{head.sender_name}@{origin}",
        to=tuple(f"{writer.introduce(row.host)}/{place(row.target)}" for row in rows),
        subject=head.subject,
        sent_at=timestamp(head.sent_at),
        stored_at=timestamp(head.stored_at),
        deliveries=standings,
        digest=head.digest.hex(),
    )
    writer.write(line)
