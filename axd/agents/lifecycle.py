"""Serves the commands for a mailbox that exists: `ax agent whoami`, `detach`, `move` and `remove`."""

from ax.protocol import results
from ax.protocol.errors import AxError
from ax.protocol.requests.agents import Detach, MoveAgent, RemoveAgent, WhoAmI
from axd.agents import lookup, workspaces
from axd.agents.acting import Actor, real_path
from axd.base.local_host import LocalHost
from axd.delivery import control_records
from axd.delivery.core import Core
from axd.delivery.naming import did_you_mean, local_name
from axd.delivery.settling import removals
from axd.sessions import launch_watch, parked_mail
from axd.sessions.attaching import SessionTracker
from axd.store.hosts import credentials, mailboxes
from axd.store.hosts.mailboxes import Mailbox
from axd.store.writer import Transaction
from registry import names


async def whoami(core: Core, tracker: SessionTracker, actor: Actor, request: WhoAmI) -> results.Mailbox:
    result = await lookup.describe(core, tracker, await actor.mailbox())
    result["why"] = actor.why
    return result


async def detach(core: Core, tracker: SessionTracker, actor: Actor, request: Detach) -> results.Mailbox:
    mailbox = await actor.mailbox()
    await core.store.run(lambda tx: tracker.detach(tx, mailbox.id))
    return await lookup.describe(core, tracker, mailbox)


async def move(core: Core, tracker: SessionTracker, actor: Actor, request: MoveAgent) -> results.Mailbox:
    before = await _named(core, actor, request.name)
    workspace = await core.local.offload(lambda: real_path(request.workspace))
    warnings = await workspaces.prepare(core.local, actor, workspace)
    running = await parked_mail.running(core.store, tracker, before.harness)

    def job(tx: Transaction) -> Mailbox:
        mailbox = _find(tx, before.name)._replace(workspace=workspace)
        _save_detached(core.local, tracker, tx, mailbox)
        parked_mail.adopt(core.local, tx, mailbox, None, running)
        return mailbox

    mailbox = await core.store.run(job)
    await parked_mail.adopt_rest(core, mailbox, None, running)
    warnings += await workspaces.point(core.local, before._replace(removed=True))
    warnings += await workspaces.point(core.local, mailbox)
    return {**await lookup.describe(core, tracker, mailbox), "warnings": warnings}


async def remove(core: Core, tracker: SessionTracker, actor: Actor, request: RemoveAgent) -> results.Mailbox:
    """Remove a mailbox. Its unread mail fails, the requests to it close, and its questions are dropped."""
    name = (await _named(core, actor, request.name)).name

    def job(tx: Transaction) -> tuple[Mailbox, int]:
        mailbox = _find(tx, name)._replace(removed=True)
        if launch_watch.running_pane(tx, mailbox.id):  # Without the mailbox, nothing could stop it.
            message = f"{name} has a running session that `ax admin start` opened."
            raise AxError("already_attached", message, "Close that first.", next=f"ax admin stop {name}")
        _save_detached(core.local, tracker, tx, mailbox)
        credentials.revoke_tokens_of(tx, mailbox.id)
        return mailbox, removals.of_mailbox(core, mailbox.id).begin(tx)

    mailbox, failed = await core.store.run(job)
    try:  # The file comes first, because only the sweep goes on if the command is interrupted.
        warnings = await workspaces.point(core.local, mailbox)
    finally:
        failed += await removals.of_mailbox(core, mailbox.id).finish(core)
    return {**await lookup.describe(core, tracker, mailbox), "warnings": warnings, "failed": failed}


async def _named(core: Core, actor: Actor, text: str) -> Mailbox:
    """Return the mailbox of that name, unless another running session has it."""
    teams = await actor.teams()
    mailbox = await core.store.run(lambda tx: _find(tx, local_name(core.local, tx, text, "no_agent"), teams))
    await actor.refuse_anothers(mailbox)
    return mailbox


def _find(tx: Transaction, name: str, teams: set[str] | None = None) -> Mailbox:
    """Return the mailbox of that name, in any team. `teams` limits only the names that an error suggests."""
    if mailbox := mailboxes.by_name(tx, name):
        if mailbox.is_queue:
            raise AxError("no_agent", f"{name} is a queue.", next="ax queue remove --help", choices=[])
        return mailbox
    choices = names.near(name, (one.name for one in mailboxes.active(tx) if not teams or one.team in teams))
    message = f"No mailbox is called {name[:80]!r}."
    raise AxError("no_agent", message, did_you_mean(choices), next="ax agent list", choices=choices)


def _save_detached(local: LocalHost, tracker: SessionTracker, tx: Transaction, mailbox: Mailbox) -> None:
    mailboxes.save(tx, mailbox)
    tracker.detach(tx, mailbox.id)
    control_records.issue_listings(local, tx)
