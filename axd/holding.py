"""Mail that was accepted before its mailbox existed, and the setup that claims it."""

from axd import attaching, ledger
from axd.filing import announce_unread
from axd.node import Node
from axd.store import holds
from axd.store.holds import Hold
from axd.store.mailboxes import Mailbox
from axd.store.writer import Transaction
from registry.harnesses import Session


async def running(node: Node, harness: str, workspace: str) -> list[Session]:
    """The sessions that mail held for this place may be meant for. Asks no harness when none is held."""
    places = await node.store.run(holds.places)
    if not any(place == harness for place, _ in places):
        return []
    sessions, _ = await attaching.discover(node)
    return [one for one in sessions if one.harness == harness]


def meant_for(hold: Hold, sessions: list[Session]) -> list[Session]:
    """Mail sent to one session is that session's alone while it lives, even through `/clear`."""
    here = [one for one in sessions if (one.harness, one.workspace) == (hold.harness, hold.workspace)]
    same_process = [one for one in here if one.pid == hold.pid]
    return [one for one in here if one.id == hold.session] or (
        same_process if len(same_process) == 1 else here
    )


def claim(
    node: Node, tx: Transaction, mailbox: Mailbox, session: Session | None, sessions: list[Session]
) -> None:
    claimed = []
    for workspace in dict.fromkeys([mailbox.workspace, session.workspace if session else mailbox.workspace]):
        for row, hold in holds.at(tx, mailbox.harness, workspace):
            owners = meant_for(hold, sessions) if hold.session else []
            if not owners or (session is not None and session.id in [one.id for one in owners]):
                # Setup reports their IDs, and that is their notice.
                claimed.append(
                    row._replace(mailbox=mailbox.id, notice=row.notice and "sent", noticed_at=tx.now)
                )
    holds.delete(tx, claimed)
    for row in ledger.explain(node, tx, claimed, None):
        announce_unread(tx, row)
