"""Asking a session that has mail and no mailbox to set itself up. ax never does that for it."""

import math
import os
from typing import NamedTuple

import trio

from axd import attaching, holding, ledger, notices, notifier, placement
from axd.naming import Names
from axd.node import Node
from axd.placement import NO_MAILBOX, NO_SESSION, Survey
from axd.store import deliveries, holds, mailboxes
from axd.store.deliveries import Delivery
from axd.store.holds import Hold
from axd.store.writer import Transaction
from crypto.records import Reason
from registry import names
from registry.harnesses import Fate, Session, Unreachable


class Plea(NamedTuple):
    text: str
    rows: list[Delivery]


async def run(node: Node) -> None:
    async with trio.open_nursery() as nursery:
        with node.signals.watch(("hold", "")) as watch:
            since = trio.current_time()

            async def step() -> None:
                nonlocal since
                unasked = await _round(node, nursery)
                with trio.move_on_after(
                    notifier.pause_after(trio.current_time() - since) if unasked else math.inf
                ):
                    await watch.wait()
                    since = trio.current_time()

            await notifier.guarded("asking a session to run setup", step)


async def plea(node: Node, session: Session, sessions: list[Session]) -> Plea | None:
    """What to ask of this session, unless it was asked before or nothing that wakes is held for it."""

    def held(tx: Transaction) -> list[Delivery]:
        here = holds.at(tx, session.harness, session.workspace)
        if any(hold.asked == session.id for _, hold in here):
            return []
        return [row for row, hold in here if row.notice and _only(hold, sessions) == session.id]

    rows = await node.store.run(held)
    if not rows:
        return None
    name = await free_name(node, session)
    return Plea(await node.store.run(lambda tx: notices.of_held_mail(Names(node, tx), rows, name)), rows)


def record(tx: Transaction, session: Session, asking: Plea) -> None:
    """Note that this session was asked."""
    here = holds.at(tx, session.harness, session.workspace)
    asked = set(notices.keys(asking.rows))
    holds.save(tx, ((row, hold._replace(asked=session.id)) for row, hold in here if row.key in asked))


async def free_name(node: Node, session: Session) -> str | None:
    """A `--name` for this session's setup, where one without would be refused."""
    active = await node.store.run(mailboxes.active)
    here = [one for one in active if (one.workspace, one.harness) == (session.workspace, session.harness)]
    if len(here) == 1 and not here[0].handle:
        attachment = await node.store.run(lambda tx: mailboxes.attachment(tx, here[0].id))
        if not await attaching.live(node, attachment):
            return None
    usual = names.for_workspace(os.path.basename(session.workspace), session.harness)
    return names.unused(usual, {one.name for one in active}) if here else None


async def _round(node: Node, nursery: trio.Nursery) -> bool:
    """Ask whoever can be asked now. True if mail waits for a session that has yet to be."""
    if not await node.store.insist(holds.places):
        return False
    found = await placement.survey_sessions(node)
    for session in found.sessions:
        ready = session.reachable and not notifier.is_busy(session) and not found.attached(session)
        if ready and (asking := await plea(node, session, found.sessions)):
            await _ask(node, nursery, session, asking)
    return await node.store.insist(lambda tx: _review(node, tx, found))


async def _ask(node: Node, nursery: trio.Nursery, session: Session, asking: Plea) -> None:
    def heed(fate: Fate, tx: Transaction) -> None:
        reason = (
            NO_MAILBOX
            if fate.kind == "released"
            else Reason(code="setup_held", text=f"{NO_MAILBOX.text}; {fate.reason}"[:1000])
        )
        rows = deliveries.with_keys(tx, notices.keys(asking.rows))
        ledger.explain(node, tx, (row for row in rows if row.unread and row.mailbox is None), reason)

    def report(fate: Fate) -> None:
        if not node.stopping.is_set():
            nursery.start_soon(node.store.insist, lambda tx: heed(fate, tx))

    try:
        await node.harnesses.wake(session, asking.text, interrupt=False, report=report)
    except Unreachable:
        return
    await node.store.insist(lambda tx: record(tx, session, asking))


def _review(node: Node, tx: Transaction, found: Survey) -> bool:
    """Keep each sender's reason true, and pass on mail whose session has a mailbox after all."""
    unasked = False
    for harness, workspace in holds.places(tx):
        held = holds.at(tx, harness, workspace)
        asked = {hold.asked for _, hold in held}
        reasons: dict[Reason, list[Delivery]] = {}
        for row, hold in held:
            sessions = holding.meant_for(hold, found.sessions)
            attached = found.attached(sessions[0]) if len(sessions) == 1 else []
            if len(attached) == 1 and hold.session == sessions[0].id:
                holding.hand_over(node, tx, attached[0], [row])
                continue
            unasked |= row.notice is not None and not asked.intersection(one.id for one in sessions)
            reason = NO_MAILBOX if sessions else NO_SESSION
            if row.reason != reason and not (sessions and row.reason and row.reason.code == "setup_held"):
                reasons.setdefault(reason, []).append(row)
        for reason, rows in reasons.items():
            ledger.explain(node, tx, rows, reason)
    return unasked


def _only(hold: Hold, sessions: list[Session]) -> str | None:
    meant = holding.meant_for(hold, sessions)
    return meant[0].id if len(meant) == 1 else None
