"""Obeys the order that closes a session which `ax admin start` opened. The mailbox and its mail stay."""

import trio

from ax.protocol.errors import AxError
from ax.protocol.requests.remote import StopAgent, Stopped
from axd.control import targets
from axd.control.orders import Means
from axd.sessions import launch_watch
from axd.store.hosts import mailboxes, waking
from axd.store.hosts.mailboxes import Mailbox
from axd.store.writer import Transaction
from registry import detached, launches
from registry.harnesses import HarnessError, Session
from registry.harnesses.codex import halting
from registry.tmux import Pane

SECONDS = 50
"""A program that ignores the request to end, and then a Codex that is slow to halt, fit within this."""


async def stop(means: Means, request: StopAgent) -> Stopped:
    core = means.core
    place, mailbox, session = await targets.agent_at(core, means.tracker, request.address)
    pane = await core.store.run(lambda tx: launch_watch.running_pane(tx, mailbox.id)) if mailbox else None
    if mailbox is None or pane is None:
        if session is None:
            raise AxError("not_started", f"{place} has no running session.", "There is nothing to stop.")
        message = f"The session of {place} was not opened by `ax admin start`, so ax does not close it."
        raise AxError(
            "not_started", message, "Quit it at its terminal, or end its turn: ax admin abort ADDRESS"
        )
    launch = await core.store.run(lambda tx: waking.launch(tx, mailbox.id))
    with trio.CancelScope(shield=True):  # An asker who leaves must not leave a thread working off screen.
        await close(means, mailbox, pane, session)
        is_its_own = launch is not None and launch.pid == pane.pid
        is_left_behind = await core.local.offload(lambda: _is_left_behind(session, is_its_own))
        if session and is_left_behind:
            try:
                await halting.halt(session)
            except HarnessError as error:
                message = f"The terminal of {place} is closed, but its thread may still be working: {error}."
                hint = "On that host, `codex resume` shows the thread, and Esc ends its turn."
                raise AxError("stop_failed", message, hint) from error
    return {"address": place}


async def close(means: Means, mailbox: Mailbox, pane: Pane, session: Session | None = None) -> None:
    """End a started program. If it never showed a session, the mailbox gets its last one back."""
    inner = session.pid if session and not launches.is_shared(session) else None
    if not await detached.close(pane, inner):
        message = f"The program of {mailbox.name} (pid {pane.pid}) has been killed, but has not ended."
        raise AxError("stop_failed", message, "It may be waiting for a disk. Try again later.")

    def forget(tx: Transaction) -> None:
        fact, row = waking.STARTED.of(mailbox.id), mailboxes.attachment(tx, mailbox.id)
        if (started := fact.get(tx)) and started.pane == pane:
            fact.drop(tx)
            if row and not row.pid and row.watch_pid == pane.pid:
                means.tracker.detach(tx, mailbox.id)
                if started.previous:
                    mailboxes.save_attachment(tx, started.previous)
            tx.announce(("attachment", mailbox.id))

    await means.core.commit_soon(forget)


def _is_left_behind(session: Session | None, is_its_own: bool) -> bool:
    """Say whether this is a thread in Codex's daemon that only the closed terminal was showing."""
    if session is None or not launches.is_shared(session):
        return False
    return not any(
        not is_its_own or launches.resumes(one, session) for one in launches.terminals(session.workspace)
    )
