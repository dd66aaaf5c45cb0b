"""What becomes of a mailbox after setup: whoami, detach, move and remove."""

from ax.protocol import results
from ax.protocol.errors import AxError
from ax.protocol.requests.agents import Detach, MoveAgent, RemoveAgent, WhoAmI
from axd.agents import lookup, workspaces
from axd.agents.acting import Call, real_path
from axd.delivery import control_records, outcomes, owner_questions, transitions
from axd.delivery.naming import did_you_mean
from axd.delivery.states import Event
from axd.sessions import attaching, parked_mail
from axd.store.hosts import mailboxes
from axd.store.hosts.mailboxes import Mailbox
from axd.store.mail import deliveries
from axd.store.writer import Transaction
from crypto.records import Reason
from registry import names

_REMOVED = Reason(code="mailbox_removed", text="The mailbox was removed before it fetched this.")


async def whoami(call: Call, request: WhoAmI) -> results.Mailbox:
    result = await lookup.describe(call.node, await call.mailbox())
    result["why"] = call.why
    return result


async def detach(call: Call, request: Detach) -> results.Mailbox:
    mailbox = await call.mailbox()
    await call.node.store.run(lambda tx: attaching.detach(call.node, tx, mailbox.id))
    return await lookup.describe(call.node, mailbox)


async def move(call: Call, request: MoveAgent) -> results.Mailbox:
    node = call.node
    before = await _named(call, request.name)
    workspace = await node.offload(lambda: real_path(request.workspace))
    warnings = await workspaces.prepare(call, workspace)
    running = await parked_mail.running(node, before.harness)

    def job(tx: Transaction) -> Mailbox:
        mailbox = _find(tx, before.name)._replace(workspace=workspace)
        _save_detached(call, tx, mailbox)
        parked_mail.adopt(node, tx, mailbox, None, running)
        return mailbox

    mailbox = await node.store.run(job)
    warnings += await workspaces.point(node, before._replace(removed=True)) + await workspaces.point(
        node, mailbox
    )
    return {**await lookup.describe(node, mailbox), "warnings": warnings}


async def remove(call: Call, request: RemoveAgent) -> results.Mailbox:
    node = call.node
    name = (await _named(call, request.name)).name

    def job(tx: Transaction) -> tuple[Mailbox, int]:
        mailbox = _find(tx, name)._replace(removed=True)
        _save_detached(call, tx, mailbox)
        failed = transitions.advance(node, tx, deliveries.unread(tx, mailbox.id), Event.FAILED, _REMOVED)
        for row in deliveries.open_for(tx, mailbox.id):
            outcomes.mark(node, tx, row, "closed", "The mailbox was removed.")
        asked = deliveries.open_for(tx, owner_questions.OWNER.id)
        owner_questions.drop(node, tx, (row for row in asked if row.sender == mailbox.id))
        return mailbox, len(failed)

    mailbox, failed = await node.store.run(job)
    return {
        **await lookup.describe(node, mailbox),
        "warnings": await workspaces.point(node, mailbox),
        "failed": failed,
    }


async def _named(call: Call, name: str) -> Mailbox:
    teams = await lookup.teams(call)
    mailbox = await call.node.store.run(lambda tx: _find(tx, name.lower(), teams))
    await call.refuse_anothers(mailbox)
    return mailbox


def _find(tx: Transaction, name: str, teams: set[str] | None = None) -> Mailbox:
    mailbox = mailboxes.by_name(tx, name)
    if mailbox is None:
        choices = names.near(
            name, (one.name for one in mailboxes.active(tx) if not teams or one.team in teams)
        )
        raise AxError(
            "no_agent",
            f"No mailbox is called {name[:80]!r}.",
            did_you_mean(choices),
            next="ax agent list",
            choices=choices,
        )
    return mailbox


def _save_detached(call: Call, tx: Transaction, mailbox: Mailbox) -> None:
    mailboxes.save(tx, mailbox)
    attaching.detach(call.node, tx, mailbox.id)
    control_records.issue_listings(call.node, tx)
