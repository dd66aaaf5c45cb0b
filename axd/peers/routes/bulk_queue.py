"""Sets files, and the mail that must not overtake them, apart from the other mail that goes by a route."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from axd.peers.exchange.owed import Batch
from axd.peers.routes.parcel_contents import NEVER_ASKS_FOR_FILES
from axd.store.hosts.peers import Peer
from axd.store.mail import messages
from axd.store.mail.deliveries import Delivery
from axd.store.mail.outgoing import Waiting
from crypto.records import File

# With these reasons, a message that is handed over again may lack its files at the destination.
_MAY_LACK_FILES = ("files", "set_aside")


class Upload(NamedTuple):
    """This is the next piece to hand over."""

    row: Waiting
    file: File
    offset: int


class _Hold(NamedTuple):
    """A pair has bulk mail up to this message, in parcels up to this serial number."""

    message: int = 0
    serial: float = 0


class BulkQueue:
    """The store has the mail itself. This keeps only a cursor, and how far each file has come."""

    def __init__(self) -> None:
        self.cursor: int | None = None
        """Bulk mail waits after this message, up to the outbox's own cursor. It is None if none does."""
        # These senders have bulk mail for the mailboxes with these names.
        self._pairs: dict[str | None, dict[str | None, _Hold]] = {}
        self._sent: dict[bytes, int] = {}
        self._finished: set[bytes] = set()

    def without_bulk(self, batch: Batch) -> Batch:
        """Return the part of a batch that can go at once, and queue the rest."""
        quick = []
        for (seq, signed), rows in zip(batch.records.items(), batch.mail, strict=True):
            if _files(signed) or any(map(self._must_follow, rows)):
                self.hold_back(rows, math.inf)
                self.cursor = seq - 1 if self.cursor is None else self.cursor
            else:
                quick.append(rows)
        return _only(batch, quick)

    def hold_back(self, rows: list[Waiting], serial: float) -> None:
        """Treat later mail of these pairs as bulk, until the route has let go of that parcel."""
        for row in rows:
            names = self._pairs.setdefault(row.sender, {})
            last = names.get(row.target.name, _Hold())
            names[row.target.name] = _Hold(max(row.message, last.message), max(serial, last.serial))

    def release_before(self, *, message: int = 0, serial: int = 0) -> None:
        """Release the pairs whose bulk mail all comes before this message, or before this parcel."""
        kept = {
            sender: {
                name: one for name, one in names.items() if one.message >= message and one.serial >= serial
            }
            for sender, names in self._pairs.items()
        }
        self._pairs = {sender: names for sender, names in kept.items() if names}

    def next_step(self, batch: Batch, peer: Peer | None) -> Batch | Upload:
        """Return the first messages of a batch of bulk mail, or else the piece that has to go before them."""
        for index, (signed, rows) in enumerate(zip(batch.records.values(), batch.mail, strict=True)):
            for file in _files(signed) if _needs_files(rows, peer) else ():
                if (offset := self._sent.get(file.sha256, 0)) < file.size:
                    before = _only(batch, batch.mail[:index])._replace(cursor=rows[0].message - 1, more=True)
                    return before if index else Upload(rows[0], file, offset)
        return batch

    def has_queued(self, row: Delivery) -> bool:
        """Say whether the files of a delivery that no route stores, if it has any, wait here to go."""
        return self.cursor is not None and row.message > self.cursor and _may_lack_files(row)

    def unsent_bytes(self, files: Iterable[File]) -> int:
        return sum(file.size - self._sent.get(file.sha256, 0) for file in files)

    def note_sent(self, file: File, offset: int) -> None:
        self._sent[file.sha256] = offset

    def note_handed(self, batch: Batch, serial: int) -> None:
        """Note that this batch of bulk mail is at the route, in the parcel with this serial number."""
        self._finished.update(file.sha256 for signed in batch.records.values() for file in _files(signed))
        self.cursor = batch.cursor
        if not batch.more:
            self._sent.clear()
            self.restart(serial)

    def restart(self, serial: int) -> None:
        """Empty the queue. A file whose message has not gone yet will go on where it stopped."""
        self.cursor = None
        self._sent = {sha256: offset for sha256, offset in self._sent.items() if sha256 not in self._finished}
        self._finished = set()
        for names in self._pairs.values():
            names.update({name: one._replace(serial=min(one.serial, serial)) for name, one in names.items()})

    def _must_follow(self, row: Waiting) -> bool:
        names = self._pairs.get(row.sender, {})
        # A target with no name, such as a session, may mean any mailbox.
        return bool(names) and (row.target.name is None or row.target.name in names or None in names)


def _needs_files(rows: list[Waiting], peer: Peer | None) -> bool:
    """Say whether files go ahead. A peer that deferred their message for another cause has kept them."""
    if peer is None or peer.version == NEVER_ASKS_FOR_FILES:
        return True
    return any(map(_may_lack_files, rows))


def _may_lack_files(row: Waiting | Delivery) -> bool:
    return row.reason is None or row.reason.code in _MAY_LACK_FILES


def _files(signed: bytes) -> tuple[File, ...]:
    message = messages.readable(signed)  # If it cannot be read, the peer's deferral sets it aside.
    return message.files if message else ()


def _only(batch: Batch, mail: list[list[Waiting]]) -> Batch:
    return batch._replace(
        records={rows[0].message: batch.records[rows[0].message] for rows in mail}, mail=mail
    )
