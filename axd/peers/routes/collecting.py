"""Collects the parcels that a route stores for this host, and gives them to the same intake as a link's."""

import contextlib
import logging
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple, Protocol

import trio

from ax.protocol import limits
from axd.base.local_host import LocalHost
from axd.base.task_signals import Watch
from axd.delivery import transitions
from axd.delivery.core import Core
from axd.delivery.settling import expiry
from axd.peers.exchange import waste_quota
from axd.peers.exchange.admission import FILES, Pair
from axd.peers.exchange.frames import Answer, Query, Records
from axd.peers.exchange.intake import Intake, Verified
from axd.peers.exchange.link import Reception
from axd.peers.routes.interface import (
    KNOCK_LABEL,
    LONGEST_LIFETIME,
    Route,
    StoredParcel,
    Unavailable,
    priority_of,
)
from axd.peers.routes.parcel_contents import NEVER_ASKS_FOR_FILES, Contents, Piece
from axd.store.hosts import pauses
from axd.store.hosts.peers import Peer
from axd.store.mail import deliveries, messages
from axd.store.writer import Transaction
from crypto.codec import ProtocolError
from crypto.records import Confirmation, Reason, Receipt
from transport.backoff import Backoff

log = logging.getLogger(__name__)

ANSWER_LIFETIME = 30
# This outlasts a peer's sleep. It is not longer, because nobody comes for the confirmation of a parcel that a
# route has repeated long after it was confirmed.
_QUIET_LIFETIME = 3 * 24 * 3600
_CATCH_UP_SECONDS = 300
_QUERIES_AT_ONCE = 256
_BEHIND_FILES = Reason(code="behind", text="It is behind mail whose attachments are on their way.")
_UNWRITABLE = ("disk_full", "store_failed", "damaged_store")

Unseal = Callable[[str, StoredParcel], Awaitable[tuple[Peer, Contents]]]
"""This opens a parcel from the route with this key, and returns its sender and its contents."""


class Send(Protocol):
    async def __call__(
        self, host: str, contents: Contents, lifetime: float, *, quiet: bool = False
    ) -> None: ...


class _Reply(NamedTuple):
    host: str
    contents: Contents
    quiet: bool


class _Unwritable(Exception):
    """This host cannot store just now, so the parcel stays where it is."""


class Collector:
    def __init__(
        self,
        core: Core,
        route: Route,
        reception: Reception,
        unseal: Unseal,
        send: Send,
        on_knock: Callable[[Route, StoredParcel], None],
        tasks: trio.Nursery,
    ) -> None:
        self.began = core.local.now()
        self._caught_up = trio.Event()
        self._core = core
        self._route = route
        self._reception = reception
        self._unseal = unseal
        self._send = send
        self._on_knock = on_knock
        self._tasks = tasks
        self._backoff = Backoff(core.local.rng)
        self._done: list[int] = []
        self._stalled: dict[str, dict[Pair, Reason]] = {}
        self._answering = 0

    async def catch_up(self) -> None:
        """Collect until the route has nothing more for this host, or give up if parcels keep coming."""
        if self._caught_up.is_set():
            self._caught_up = trio.Event()
        self._core.signals.fire([("parcels", self._route.key)])  # Nothing else announces a quiet parcel.
        with trio.move_on_after(_CATCH_UP_SECONDS):
            await self._caught_up.wait()

    async def step(self, watch: Watch) -> None:
        """Take one page of parcels. If there is none, wait until there may be more."""
        watch.take()
        try:
            page = await self._route.collect(self._core.reach.paired, self._done)
            self._done = []
            if page and self._caught_up.is_set():
                self._caught_up = trio.Event()
            await self._take_all(page)
        except (Unavailable, _Unwritable):
            self._note_caught_up()
            await trio.sleep(self._backoff.next())
            return
        self._backoff.reset()
        if not page:
            self._note_caught_up()
            await watch.wait()

    def _note_caught_up(self) -> None:
        self._caught_up.set()
        expiry.tried(self._core, self._route.key)

    async def _take_all(self, page: Sequence[StoredParcel]) -> None:
        replies: list[_Reply] = []
        try:
            # A carrier of ax 0.2 knows no priorities, and would bring a message before its cancellation.
            for parcel in sorted(page, key=lambda one: priority_of(one.sealed)):
                try:
                    await self._take(parcel, replies)
                except (ProtocolError, waste_quota.Spent) as error:
                    log.warning("a parcel from %s was dropped: %s", self._route.key, error)
                self._done.append(parcel.number)
        finally:
            self._tasks.start_soon(self._reply, replies)

    async def _take(self, parcel: StoredParcel, replies: list[_Reply]) -> None:
        core, host = self._core, parcel.sender
        if parcel.sealed.startswith(KNOCK_LABEL):
            self._on_knock(self._route, parcel)
            return
        peer, contents = await self._unseal(self._route.key, parcel)
        intake = self._reception.intake(peer, self.began)
        if contents.piece:
            await self._keep(intake, contents.piece)
        if contents.records:
            await self._take_records(intake, peer, contents, replies)
        if contents.deferred:
            await core.commit_soon(lambda tx: _explain(core.local, tx, host, contents.deferred))
        if contents.answer:
            self._reception.pending.answered(host, contents.answer)
        if contents.query and self._answering < _QUERIES_AT_ONCE:
            self._answering += 1
            self._tasks.start_soon(self._answer, peer, contents.query)

    async def _take_records(
        self, intake: Intake, peer: Peer, contents: Contents, replies: list[_Reply]
    ) -> None:
        verified = await intake.verify(Records(records=contents.records, bookmark=contents.bookmark))
        if contents.epoch != peer.epoch:
            verified = _without_receipts(verified)
        if contents.continues:
            intake.stalled = self._stalled.get(peer.id, {})
        taken = await intake.take(verified)
        if contents.ids:
            self._stalled[peer.id] = intake.stalled
        reasons = [one for one in taken.deferred if one.index < len(contents.ids)]
        if contents.software == NEVER_ASKS_FOR_FILES:  # There it would hide why they cannot be read.
            reasons = [one for one in reasons if not one.wants]
        # The sender takes the reason `FILES` as a request, so only a message that lacks some gets it.
        deferred = tuple(
            (contents.ids[one.index], _BEHIND_FILES if one.reason == FILES and not one.wants else one.reason)
            for one in reasons
        )
        if taken.confirmation or deferred:
            confirmation = (taken.confirmation,) if taken.confirmation else ()
            reply = Contents(records=confirmation, deferred=deferred, bookmark=taken.bookmark)
            # A command may be waiting for the confirmation of other records, but never for a receipt's.
            only_receipts = all(isinstance(one.record, Receipt) for one in verified.offered)
            replies.append(_Reply(peer.id, reply, quiet=contents.will_collect and only_receipts))
        if any(one.reason.code in _UNWRITABLE for one in taken.deferred):
            raise _Unwritable

    async def _keep(self, intake: Intake, piece: Piece) -> None:
        if piece.file.size > limits.FILES_BYTES:
            raise ProtocolError("a file is over the limit")
        if await intake.keep_chunk(piece.file, piece.offset, piece.data):
            raise _Unwritable

    async def _reply(self, replies: list[_Reply]) -> None:
        """Send the replies once. None is retried, because a record that goes unconfirmed comes again."""
        for host, contents, quiet in replies:
            with contextlib.suppress(Unavailable):
                await self._send(host, contents, _QUIET_LIFETIME if quiet else LONGEST_LIFETIME, quiet=quiet)

    async def _answer(self, peer: Peer, query: Query) -> None:
        """Answer a query. One that changes something is not carried out twice, or once it is overtaken."""
        core, highest, later = self._core, None, "pause or resume"
        try:
            if query.topic in ("pause", "resume"):
                highest = await core.store.insist(lambda tx: pauses.note_number(tx, peer.id, query.id))
            elif query.topic in ("queue.take", "queue.renew"):  # A take that nobody awaits would use a try.
                highest, later = self._reception.responder.note_number(peer.id, query.id), "question"
            if highest == query.id:  # The route has repeated it, and its first answer may be on its way.
                return
            if highest is not None:
                answer = Answer(id=query.id, error=f"a later {later} came first", overtaken_by=highest)
            else:
                answer = await self._reception.responder.answer(peer.id, query, routed=True)
            await self._send(peer.id, Contents(answer=answer), ANSWER_LIFETIME)
        except Unavailable:
            pass
        except Exception:
            log.exception("a query from %s failed", peer.alias)
        finally:
            self._answering -= 1


def _without_receipts(verified: Verified) -> Verified:
    """Drop the receipts and confirmations of a parcel that predates its sender's restore from backup.

    The sender may no longer have what it then said that it had.
    """
    offered = [one for one in verified.offered if not isinstance(one.record, Receipt | Confirmation)]
    return verified._replace(offered=offered)


def _explain(local: LocalHost, tx: Transaction, host: str, deferred: Sequence[tuple[str, Reason]]) -> None:
    heads = messages.by_ids(tx, local.id, (message_id for message_id, _ in deferred))
    reasons = {heads[one].seq: reason for one, reason in deferred if one in heads}
    for row in deliveries.of(tx, *reasons):
        # That the peer lacks a file must not hide that this host cannot read it.
        if row.reason and row.reason.code == "set_aside" and reasons.get(row.message) == FILES:
            del reasons[row.message]
    transitions.explain_waiting(tx, host, reasons)
