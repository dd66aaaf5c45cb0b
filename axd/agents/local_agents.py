"""Reads this host's mailboxes and running sessions, for `ax agent list` and `sessions` here or on a peer."""

import itertools
from typing import Annotated, NamedTuple, get_args

from msgspec import Meta, Struct
from msgspec.structs import replace

from ax.protocol.results import Awaited, SessionStatus
from axd.base.peer_rights import Privilege
from axd.delivery.control_records import entry_for
from axd.sessions import launch_watch, placement
from axd.sessions.attaching import SessionTracker
from axd.store.hosts import automatic_mailboxes, mailboxes, pauses, waking
from axd.store.hosts.mailboxes import Attachment, Mailbox
from axd.store.hosts.peers import Peer
from axd.store.mail import deliveries, tallies
from axd.store.writer import Store, Transaction
from axd.waking import fallbacks
from crypto.records import Counter, Entry, Line, Text
from registry.harnesses import Session

LISTED = 1000
"""An answer lists at most this many, which keeps it within the decoder's limit on items.

A full page of mailboxes is also how a peer knows to ask for the next, so this cannot change.
"""

Seconds = Annotated[float, Meta(ge=0, le=1e12)]


class Presence(Struct, frozen=True):
    """This says what a session is doing, and whether a notice can wake it."""

    id: Line
    status: Line
    reachable: bool
    reason: Text | None = None


class Listed(Struct, frozen=True, omit_defaults=True):
    """This describes a mailbox. A guest is given only its `entry`."""

    entry: Entry
    unfetched: Counter | None = None
    oldest_age: Seconds | None = None
    session: Presence | None = None
    route: Line | None = None  # This is the kind of its fallback. The wire keeps the older name.
    paused: bool | None = None
    awaits: Line | None = None


class Running(Struct, frozen=True):
    """This describes a running session, which may have no mailbox."""

    harness: Line
    workspace: Text
    session: Presence
    mailboxes: tuple[Entry, ...]
    sole_in_workspace: bool  # Its folder has no mailbox but its own, so mail to that folder reaches it.
    waiting_for: Line | None = None
    pane: Line | None = None
    awaits: Line | None = None


class RunningSessions(Struct, frozen=True):
    running: tuple[Running, ...]
    errors: dict[str, Text]


class _Waking(NamedTuple):
    """This says how a mailbox is woken if its harness cannot do it, or why it cannot be woken yet."""

    reachable: bool
    reason: str


async def listed(
    store: Store,
    tracker: SessionTracker,
    peer: Peer | None = None,
    only: Mailbox | None = None,
    after: str = "",
) -> list[Listed]:
    """Return a page of the mailboxes whose names follow `after`, or `only` one, as `peer` may see them."""

    def job(tx: Transaction) -> list[tuple[Listed, Attachment | None, _Waking | None]]:
        some = [only] if only else _following(tx, peer, after)
        entries = [entry for one in some if (entry := entry_for(peer, one))]
        if peer and not peer.may(Privilege.SEE_MAILBOX_DETAILS):
            return [(Listed(entry), None, None) for entry in entries]
        kinds, others = _other_waking(tx)
        return [
            (
                _with_details(tx, one, kinds.get(one.id), tracker.waiters.awaits(one.id)),
                mailboxes.attachment(tx, one.id),
                others.get(one.id),
            )
            for one in entries
        ]

    if only is None:
        await tracker.hide_ended()
    return [
        replace(one, session=_presence(session, other)) if (session := await tracker.live(row)) else one
        for one, row, other in await store.run(job)
    ]


async def sessions(store: Store, tracker: SessionTracker) -> RunningSessions:
    return await described(store, tracker, await placement.survey_sessions(tracker))


async def described(store: Store, tracker: SessionTracker, found: placement.Survey) -> RunningSessions:
    await tracker.hide_ended()
    ids = [one for session in found.sessions[:LISTED] for one in found.attached(session)]
    folders = [session.workspace for session in found.sessions[:LISTED]]
    active = await store.run(lambda tx: automatic_mailboxes.listed_near(tx, ids, folders))
    entries = {one.id: entry_for(None, one) for one in active}
    _, others = await store.run(_other_waking)

    def running(session: Session) -> Running:
        attached, place = found.attached(session), (session.workspace, session.harness)
        presence = _presence(session, next(filter(None, map(others.get, attached)), None))
        own = tuple(filter(None, map(entries.get, attached)))
        sole = attached == [one.id for one in active if (one.workspace, one.harness) == place]
        awaits = next(filter(None, map(tracker.waiters.awaits, attached)), None)
        return Running(
            session.harness, session.workspace, presence, own, sole, session.waiting_for, session.pane, awaits
        )

    left_out = {one.harness: f"it lists at most {LISTED:,} sessions" for one in found.sessions[LISTED:]}
    return RunningSessions(tuple(map(running, found.sessions[:LISTED])), left_out | found.errors)


def _following(tx: Transaction, peer: Peer | None, after: str) -> list[Mailbox]:
    if peer is None or peer.may(Privilege.REACH_EVERY_MAILBOX):
        return automatic_mailboxes.listed(tx, after, LISTED)
    allowed = (mailboxes.by_name(tx, name) for name in sorted(peer.allow) if name > after)
    return list(itertools.islice((one for one in allowed if one and not one.dormant_since), LISTED))


def _presence(session: Session, other: _Waking | None) -> Presence:
    if other is None or session.reachable:
        return Presence(session.id, session.status, session.reachable, session.reason)
    return Presence(session.id, session.status, other.reachable, other.reason)


def _other_waking(tx: Transaction) -> tuple[dict[str, str], dict[str, _Waking]]:
    """Return by mailbox the kind of its fallback, and what to say if its harness cannot wake it."""
    kinds = waking.fallback_kinds(tx)
    others = {one: _Waking(True, text) for one in kinds if (text := fallbacks.description(tx, one))}
    for launch in waking.current_launches(tx):
        if launch_watch.starting(tx, launch.mailbox):
            others[launch.mailbox] = _Waking(False, launch_watch.STARTING.text)
    return kinds, others


def _with_details(tx: Transaction, entry: Entry, fallback: str | None, awaits: str | None) -> Listed:
    oldest, unread = deliveries.unread(tx, entry.id, limit=1), tallies.of(tx, entry.id).unread
    age = max(0, tx.now - oldest[0].changed_at) / 1000 if oldest else None
    return Listed(entry, unread, age, route=fallback, paused=pauses.is_paused(tx, entry.id), awaits=awaits)


def known_status(session: Presence) -> SessionStatus:
    """A peer may run a later version, whose further words a client's types do not have."""
    return next((one for one in get_args(SessionStatus) if one == session.status), "unknown")


def known_wait(awaits: str | None) -> Awaited | None:
    return next((one for one in get_args(Awaited) if one == awaits), None)
