"""Verifies what one peer offers, commits it, and only then answers.

A record that is not taken is deferred, never dropped: its sender keeps it and offers it again.
"""

import functools
import logging
from collections.abc import Collection, Mapping
from typing import NamedTuple

import trio
from msgspec import Struct

from ax.protocol import VERSION, limits
from axd.delivery.core import Core
from axd.peers.exchange import bookmarks, merging, waste_quota
from axd.peers.exchange.admission import FILES, Admission, Arrival, Pair
from axd.peers.exchange.frames import Chunk, Deferral, Records, Taken
from axd.sessions import placement
from axd.sessions.attaching import SessionTracker
from axd.store.hosts import peers
from axd.store.hosts.peers import Peer
from axd.store.writer import StoreError, Transaction
from crypto import records
from crypto.codec import ProtocolError
from crypto.records import (
    Bookmark,
    Confirmation,
    Control,
    File,
    Message,
    Reason,
    Receipt,
    RosterNews,
    Sender,
    TooNew,
)

log = logging.getLogger(__name__)

_ROWS_IN_A_STEP = 128  # These take about 5 ms, for which a client may have to wait.
# These take under 1 ms. A thread would vie with the store's jobs for the interpreter, and double their time.
_VERIFIED_IN_A_TURN = 8
# This limits the files that are asked for before their messages are stored.
_WANTED_BYTES = 4 * limits.FILES_BYTES


_NOT_ALLOWED = Reason(code="set_aside", text="Set aside, since that host takes no such record from this one.")
_NOT_HANDLED = Reason(code="set_aside", text="Set aside, since that host could not handle it. See its log.")


_Lacking = tuple[tuple[File, int], ...]


class _Offered(Struct, frozen=True):
    place: int
    record: Message | Control
    sender: Sender | None
    signed: bytes


class Verified(NamedTuple):
    offered: list[_Offered]
    deferred: list[Deferral]
    fresh: bool
    bookmark: Bookmark | None


class _Step(NamedTuple):
    """This says what became of some of a frame's records, and how things stand after them."""

    offered: list[_Offered]
    deferred: list[Deferral]
    stalled: dict[Pair, Reason]
    bookmark: Bookmark | None


class _Removed(ProtocolError):
    """The peer was removed while it was sending, so its link has to end."""


class _Forbidden(Exception):
    """The table of rights does not let this peer send one of the records."""


class Intake:
    def __init__(self, core: Core, tracker: SessionTracker, peer: Peer, stretch: int) -> None:
        self.stalled: dict[Pair, Reason] = {}
        """The mail of these pairs is deferred until the peer's next pass."""
        self._core = core
        self._tracker = tracker
        self._peer = peer
        self._key_of = {peer.id: peer.key}.get
        self._stretch = stretch
        self._their_bookmark: Bookmark | None = None
        self._own_bookmark: Bookmark | None = None
        # After a refusal by the store or by `quota_waste`, all mail is deferred until the next pass, since
        # nothing says which pairs were affected.
        self._trouble: Reason | None = None
        self._wanted: dict[bytes, File] = {}
        self._unwritable: Reason | None = None

    def authenticate(self, signed: bytes) -> tuple[Message | Control, Sender | None]:
        """Return the record and its sender if this peer issued it for this host, and otherwise raise."""
        record, sender = records.authenticate(signed, self._key_of)
        if isinstance(record, Message):
            for to in record.to:
                if to.host == self._core.local.id:
                    return record, sender
        elif isinstance(record, Control) and record.audience == self._core.local.id:
            return record, None
        raise ProtocolError("the record is meant for another host")

    async def verify(self, frame: Records) -> Verified:
        """Check the signatures. This touches no state, so it can run while the frame before is committed."""
        offered, deferred = [], []
        for index, signed in enumerate(frame.records):
            if index and index % _VERIFIED_IN_A_TURN == 0:
                await trio.lowlevel.checkpoint()
                await self._core.store.precedence.give_way()
            try:
                record, sender = self.authenticate(signed)
            except TooNew as error:
                text = f"Version too new for ax {VERSION} on that host: {error}. Upgrade ax there."
                deferred.append(Deferral(index, Reason(code="version_too_new", text=text)))
            except ProtocolError as error:
                text = f"Set aside, since that host finds the record invalid: {str(error)[:200]}."
                deferred.append(Deferral(index, Reason(code="set_aside", text=text)))
            else:
                offered.append(_Offered(index, record, sender, signed))
        if deferred:
            code = deferred[0].reason.code
            log.warning("%d records from %s were not taken: %s", len(deferred), self._peer.alias, code)
        return Verified(offered, deferred, frame.fresh, frame.bookmark)

    async def take(self, frame: Verified) -> Taken:
        """Commit the records, and return the answer that confirms or defers them."""
        if frame.fresh:
            self.stalled, self._trouble, self._wanted = {}, None, {}
        offered, self._their_bookmark = frame.offered, frame.bookmark
        deferred = frame.deferred + await self._commit(offered)
        left = {deferral.index for deferral in deferred}
        to_confirm = (one for one in offered if not isinstance(one.record, (Message, Confirmation)))
        digests = tuple(records.digest(one.signed) for one in to_confirm if one.place not in left)
        confirmation = Confirmation(by=self._core.local.id, audience=self._peer.id, digests=digests)
        if not digests:
            return Taken(deferred=tuple(deferred))
        signed = records.sign(confirmation, self._core.local.key)
        return Taken(confirmation=signed, deferred=tuple(deferred), bookmark=self._own_bookmark)

    async def take_chunk(self, chunk: Chunk) -> Taken:
        if file := self._wanted.get(chunk.sha256):
            await self.keep_chunk(file, chunk.offset, chunk.data)
        return Taken()

    async def keep_chunk(self, file: File, offset: int, data: bytes) -> Reason | None:
        """Store part of a file. Return the reason if this host cannot write just now."""
        core, host = self._core, self._peer.id
        try:
            async with core.blobs.receiving[host]:
                # After a torn write, the missing part begins inside a chunk. A route cannot be asked for that
                # offset, so the start of the chunk is skipped here.
                start = core.blobs.lacks_from(host, file)
                if start is not None and offset <= start < offset + len(data):
                    rest = data[start - offset :]
                    await core.store.run(lambda tx: waste_quota.charge_file(core.local, tx, host, len(rest)))
                    await core.local.offload(lambda: core.blobs.append(host, file, start, rest))
                    self._unwritable = None
        except waste_quota.Spent:
            pass  # The peer learns of this when the message is deferred for the same cause.
        except StoreError as error:
            self._unwritable = Reason(code=error.code, text=f"That host cannot store it. {error.message}")
        except OSError as error:
            text = f"Its attachments cannot be stored there: {error.strerror}."
            self._unwritable = Reason(code="disk_full", text=text)
        return self._unwritable

    def _lacking(self, files: tuple[File, ...]) -> _Lacking:
        """Return the files that are not complete here, each with the offset at which it is to go on."""
        offsets = ((file, self._core.blobs.lacks_from(self._peer.id, file)) for file in files)
        return tuple((file, offset) for file, offset in offsets if offset is not None)

    async def _commit(self, offered: list[_Offered]) -> list[Deferral]:
        mail = [one for one in offered if isinstance(one.record, Message)]
        if trouble := self._trouble:
            offered = [one for one in offered if isinstance(one.record, Control)]
        deferred = [Deferral(one.place, trouble, stalls=True) for one in mail] if trouble else []
        left = {one.place: one for one in offered}
        try:
            files = (file for one in offered if isinstance(one.record, Message) for file in one.record.files)
            with self._core.blobs.pinned(self._peer.id, files):
                if offered or self._their_bookmark:
                    await self._store(left, deferred)
            return deferred
        except StoreError as error:
            log.error("%s", error.message)
            self._trouble = Reason(code=error.code, text=f"That host cannot store it. {error.message}")
            return deferred + [Deferral(place, self._trouble, stalls=True) for place in left]
        except _Removed:
            raise
        except Exception as error:
            # Each is tried alone, so that the one at fault blocks no other, and so that receipts and
            # cancellations still pass when `quota_waste` is spent.
            if len(left) > 1:
                return deferred + [
                    deferral for one in left.values() for deferral in await self._commit([one])
                ]
            [place] = left
            if isinstance(error, waste_quota.Spent):
                self._trouble = Reason(code="too_much_waste", text=str(error))
                return [*deferred, Deferral(place, self._trouble, stalls=True)]
            if isinstance(error, _Forbidden):
                return [*deferred, Deferral(place, _NOT_ALLOWED)]
            log.exception("a record from %s was set aside", self._peer.alias)
            return [*deferred, Deferral(place, _NOT_HANDLED)]

    async def _store(self, left: dict[int, _Offered], deferred: list[Deferral]) -> None:
        """Take each record out of `left` once its step is committed, and add any deferral to `deferred`."""
        core = self._core
        mail = {place: one.record for place, one in left.items() if isinstance(one.record, Message)}
        lacking = {place: self._lacking(message.files) for place, message in mail.items() if message.files}
        targets = (to.target for message in mail.values() for to in message.to if to.host == core.local.id)
        found = await placement.survey(core.local, self._tracker, targets)

        def keep(step: _Step) -> None:
            self.stalled, self._own_bookmark = step.stalled, step.bookmark or self._own_bookmark
            for one in step.offered:
                del left[one.place]
            deferred.extend(
                self._with_wants(one, lacking.get(one.index, ())) if one.reason == FILES else one
                for one in step.deferred
            )

        steps = [functools.partial(self._step, some, lacking, found) for some in _in_steps(left.values())]
        await core.store.run_steps(steps, _Step([], [], self.stalled, None), keep)

    def _step(
        self,
        offered: list[_Offered],
        lacking: Mapping[int, _Lacking],
        found: placement.Survey,
        before: _Step,
        tx: Transaction,
    ) -> _Step:
        core, peer = self._core, peers.get(tx, self._peer.id)
        if peer is None or peer.removed:
            raise _Removed("the peer was removed")
        kinds = {type(one.record) for one in offered}
        if not all(map(peer.may, kinds)):
            raise _Forbidden
        controls = [(one.record, one.signed) for one in offered if isinstance(one.record, Control)]
        arrivals = {
            one.place: Arrival(one.record, one.sender, one.signed, not lacking.get(one.place))
            for one in offered
            if isinstance(one.record, Message)
        }
        bookmarks.hear(core.local, tx, peer.id, self._their_bookmark)
        merging.merge(core, tx, peer.id, controls)
        if RosterNews in kinds:  # The news may have ended or changed the peer's own rights.
            peer = peers.get(tx, peer.id) or peer
        if peer.removed:  # This must not raise, since that would undo the news.
            return _Step(offered, [Deferral(at, _NOT_ALLOWED) for at in arrivals], before.stalled, None)
        admission = Admission(core, tx, peer, found, before.stalled)
        delays = zip(arrivals, admission.admit(list(arrivals.values())) if arrivals else [], strict=True)
        deferred = [Deferral(at, one.reason, stalls=True) for at, one in delays if one]
        if kinds - {Confirmation}:
            bookmarks.advance(tx, peer.id, self._stretch)
        has_controls = controls or before.bookmark
        bookmark = bookmarks.current(core.local, tx, peer.id) if has_controls else None
        return _Step(offered, deferred, admission.stalled, bookmark)

    def _with_wants(self, deferral: Deferral, lacking: _Lacking) -> Deferral:
        """Make the deferral ask for the missing files, unless too many are asked for already."""
        if sum(file.size for file in self._wanted.values()) >= _WANTED_BYTES or len(self._wanted) > 1024:
            return deferral
        self._wanted.update((file.sha256, file) for file, _ in lacking)
        wants = tuple((file.sha256, offset) for file, offset in lacking)
        return Deferral(deferral.index, self._unwritable or FILES, stalls=True, wants=wants)


def _in_steps(offered: Collection[_Offered]) -> list[list[_Offered]]:
    """Split the records into short jobs. Control records come first, so that a cancellation is in time."""
    if any(isinstance(one.record, RosterNews) for one in offered):  # It may end the right to a later step.
        return [list(offered)]
    steps, rows = [list[_Offered]()], 0
    for one in sorted(offered, key=lambda one: isinstance(one.record, Message)):
        if rows >= _ROWS_IN_A_STEP:
            steps.append([])
            rows = 0
        steps[-1].append(one)
        rows += len(one.record.deliveries) if isinstance(one.record, Receipt) else 1
    return steps
