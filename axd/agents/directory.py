"""Who is on this host: what `agent list` and `agent sessions` show, here and to a peer that asks."""

from typing import Annotated, NamedTuple

from msgspec import Meta, Struct

from axd.base.peer_rights import Privilege
from axd.delivery import control_records
from axd.sessions import fallbacks, launching, placement
from axd.sessions.attaching import SessionTracker
from axd.store.hosts import mailboxes, pauses, waking
from axd.store.hosts.mailboxes import Attachment, Mailbox
from axd.store.hosts.peers import Peer
from axd.store.mail import deliveries, tallies
from axd.store.writer import Store, Transaction
from crypto.records import Counter, Entry, Line, Text
from registry.harnesses import Session

_LISTED = 1000  # keeps an answer within the decoder's limit on items

Seconds = Annotated[float, Meta(ge=0, le=1e12)]


class Presence(Struct, frozen=True):
    id: Line
    status: Line
    reachable: bool
    reason: Text | None = None


class Listed(Struct, frozen=True, omit_defaults=True):
    entry: Entry
    # The rest is absent for a guest.
    unfetched: Counter | None = None
    oldest_age: Seconds | None = None
    session: Presence | None = None
    route: Line | None = None
    paused: bool | None = None


class Running(Struct, frozen=True):
    harness: Line
    workspace: Text
    session: Presence
    mailboxes: tuple[Entry, ...]
    sole_in_workspace: bool  # its folder has no mailbox but its own, so mail to that folder reaches it
    waiting_for: Line | None = None
    pane: Line | None = None


class RunningSessions(Struct, frozen=True):
    running: tuple[Running, ...]
    errors: dict[str, Text]


class Remark(NamedTuple):
    reachable: bool
    reason: str


async def listed(
    store: Store, tracker: SessionTracker, peer: Peer | None = None, only: Mailbox | None = None
) -> list[Listed]:
    def read(tx: Transaction) -> list[tuple[Entry, Attachment | None, int, float | None]]:
        entries = filter(
            None, (control_records.entry_for(peer, one) for one in ([only] if only else mailboxes.active(tx)))
        )
        return [
            (one, mailboxes.attachment(tx, one.id), tallies.of(tx, one.id).unread, _age(tx, one.id))
            for one in entries
        ]

    rows = (await store.run(read))[: _LISTED if peer else None]
    if peer and not peer.may(Privilege.SEE_MAILBOX_DETAILS):
        return [Listed(entry) for entry, *_ in rows]
    routes, remarks = await store.run(_arrangements)
    paused = await store.run(lambda tx: {one.id: pauses.is_paused(tx, one.id) for one, *_ in rows})
    return [
        Listed(
            entry,
            unread,
            age,
            presence(session, remarks.get(entry.id)) if (session := await tracker.live(attachment)) else None,
            routes.get(entry.id),
            paused[entry.id],
        )
        for entry, attachment, unread, age in rows
    ]


async def sessions(store: Store, tracker: SessionTracker) -> RunningSessions:
    found = await placement.survey_sessions(tracker)
    active = await store.run(mailboxes.active)
    entries = {one.id: control_records.entry_for(None, one) for one in active}
    _, remarks = await store.run(_arrangements)
    running = [
        Running(
            session.harness,
            session.workspace,
            presence(session, next(filter(None, map(remarks.get, found.attached(session))), None)),
            tuple(filter(None, map(entries.get, found.attached(session)))),
            found.attached(session)
            == [
                one.id
                for one in active
                if (one.workspace, one.harness) == (session.workspace, session.harness)
            ],
            session.waiting_for,
            session.pane,
        )
        for session in found.sessions[:_LISTED]
    ]
    return RunningSessions(tuple(running), found.errors)


def presence(session: Session, remark: Remark | None = None) -> Presence:
    if remark is None or session.reachable:
        return Presence(session.id, session.status, session.reachable, session.reason)
    return Presence(session.id, session.status, *remark)


def _arrangements(tx: Transaction) -> tuple[dict[str, str], dict[str, Remark]]:
    """By mailbox: the kind of its route, and what to say if its harness cannot wake it."""
    routes = waking.fallback_kinds(tx)
    remarks = {one: Remark(True, way) for one in routes if (way := fallbacks.description(tx, one))}
    for launch in waking.current_launches(tx):
        if launching.starting(tx, launch.mailbox):
            remarks[launch.mailbox] = Remark(False, launching.STARTING.text)
    return routes, remarks


def _age(tx: Transaction, mailbox: str) -> float | None:
    oldest = deliveries.unread(tx, mailbox, limit=1)
    return max(0, tx.now - oldest[0].changed_at) / 1000 if oldest else None
