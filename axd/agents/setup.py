"""Serves `ax agent setup`, which finds or creates a mailbox and attaches the calling session to it."""

import os
import secrets
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from ax.protocol import limits, results
from ax.protocol.errors import AxError, too_large
from ax.protocol.ids import new_id
from ax.protocol.requests.agents import Setup
from ax_platform import processes
from axd.agents import lookup, moved_folders, workspaces
from axd.agents.acting import Actor, ambiguous_agent, handle_hash, handle_required
from axd.base.local_host import LocalHost
from axd.delivery import control_records
from axd.delivery.core import Core
from axd.delivery.naming import parse_name
from axd.sessions import attaching, automatic, dormancy, launch_watch, parked_mail, placement
from axd.sessions.attaching import SessionTracker
from axd.store.hosts import automatic_mailboxes, mailboxes, waking
from axd.store.hosts.mailboxes import Attachment, Mailbox
from axd.store.mail import deliveries
from axd.store.writer import Store, Transaction
from axd.waking import fallbacks, notices
from registry import file_access, harnesses, names, repositories, tmux
from registry.harnesses import Session
from registry.tmux import Pane

_UNATTACHED = "No session is attached, so nothing is woken: run `ax messages wait`, or look in the inbox."


class _Standing(NamedTuple):
    """This says how the session that a setup is for stands to the mailbox's present attachment."""

    session: Session | None
    attachment: Attachment | None
    is_own: bool
    """The attachment is that session's already."""
    occupant: Session | None
    """This is another session that is attached and still runs."""
    is_launched: bool
    """The session may be the one that a launch is waiting for, which ax could not tell from another."""


async def setup(
    core: Core,
    tracker: SessionTracker,
    actor: Actor,
    request: Setup,
    then: Callable[[Transaction, Mailbox], None] = lambda tx, mailbox: None,
) -> results.Mailbox:
    """Set up a mailbox and describe it. `then` runs in the same commit."""
    actor.sets_itself_up = False
    session = await _session(tracker, actor, request)
    warnings = []
    if actor.caller.cwd or actor.caller.workspace:
        warnings += await moved_folders.follow(core, actor, await _workspace(core.local, actor, session))
    before = await _existing(core, tracker, actor, request, session)
    workspace = before.workspace if before else await _workspace(core.local, actor, session)
    if before and before in await actor.attached():
        # A session keeps its mailbox when it goes to another folder, as Claude Code's do for a worktree.
        await _refuse_gone(core.local, actor, before, session)
        warnings += await workspaces.examine(core.local, actor, workspace)
    else:
        warnings += await workspaces.prepare(core.local, actor, workspace)
    harness = _harness(request, session, before)
    standing = await _check_access(core.store, tracker, actor, request, session, before)
    session = standing.session
    watch = _watch(request, standing.attachment if standing.is_own else None)
    needs_handle = request.reissue or (request.private and not (before and before.handle))
    handle = f"h_{secrets.token_urlsafe(24)}" if needs_handle else None
    displaced = [one for one in await _attached(core, tracker, session) if one.automatic and one != before]
    running = await parked_mail.running(core.store, tracker, harness)
    pane = await core.local.offload(
        lambda: tmux.pane_of(session.pid) if session and session.pid else tmux.pane_above(actor.pid)
    )

    def job(tx: Transaction) -> tuple[Mailbox, list[str]] | None:
        if before:
            _refuse_changed(tx, before, standing.attachment)
        mailbox = _described(before or _new(tx, actor, request, workspace, harness), request, harness, handle)
        mailbox = mailbox._replace(
            automatic=_is_automatic(tx, mailbox, request, standing), dormant_since=None
        )
        inherits = mailbox.automatic and not standing.is_own
        if inherits and session and not automatic.leave_behind(core.local, tx, mailbox, session):
            return None
        if _displace(tx, tracker, displaced, mailbox) or mailbox != before:
            mailboxes.save(tx, mailbox)
            control_records.issue_listings(core.local, tx)
        if standing.is_own and (row := standing.attachment):
            mailboxes.save_attachment(tx, row._replace(watch_pid=watch[0], watch_started=watch[1]))
        elif session:
            tracker.attach(tx, mailbox.id, session, watch)
        elif request.takeover:
            tracker.detach(tx, mailbox.id)
        if session or request.takeover or not (standing.occupant and standing.occupant.pid):
            _note_pane(tx, mailbox, pane, standing)
        parked_mail.adopt(core.local, tx, mailbox, session, running)
        waiting = deliveries.unread(tx, mailbox.id, limit=limits.PAGE)
        if session is not None and session == actor.harness_session:
            # The result names these messages, and that serves as their notice.
            notices.record(core.local, tx, notices.keys(waiting), "sent")
        then(tx, mailbox)
        return mailbox, [row.id for row in waiting]

    done = None
    while done is None:
        done = await core.store.run(job)
    mailbox, waiting = done
    await parked_mail.adopt_rest(core, mailbox, session, running)
    actor.acting = mailbox
    warnings += await workspaces.point(core.local, mailbox)
    warnings += [
        f"This session keeps {one.name} too, which is in use. To act as that, add --agent {one.name}."
        for one in await _attached(core, tracker, session)
        if one in displaced and one.id != mailbox.id
    ]
    result = await lookup.describe(core, tracker, mailbox)
    result["waiting"], result["warnings"] = waiting, warnings
    if handle:
        result["handle"] = handle
    if result["session"] is None:
        how = await core.store.run(lambda tx: fallbacks.description(tx, mailbox.id))
        result["session"] = {"id": None, "reachable": bool(how), "reason": how or _UNATTACHED, "status": None}
    return result


async def _attached(core: Core, tracker: SessionTracker, session: Session | None) -> list[Mailbox]:
    rows = await tracker.of_session(session) if session else []
    return await core.store.run(
        lambda tx: list(filter(None, (mailboxes.get(tx, row.mailbox) for row in rows)))
    )


def _is_automatic(tx: Transaction, mailbox: Mailbox, request: Setup, standing: _Standing) -> bool:
    """Say what kind the mailbox is from now on. An unused one is replaced by whoever asks for it by hand."""
    if request.auto and mailbox.handle:
        message = "A private mailbox cannot be automatic, since any new session could take it."
        raise AxError("usage", message, "Leave out --auto.")
    if request.auto is not None:
        return request.auto
    made_by_ax = mailbox.name.startswith(
        names.for_workspace(os.path.basename(mailbox.workspace), mailbox.harness)
    )
    replaced = made_by_ax and not standing.is_own and automatic_mailboxes.is_unused(tx, mailbox.id)
    return mailbox.automatic and not (replaced or mailbox.handle)


def _displace(tx: Transaction, tracker: SessionTracker, displaced: list[Mailbox], by: Mailbox) -> bool:
    """Forget the session's other automatic mailboxes if they are unused, and say whether any was.

    A used one stays with the session, for the replies that it awaits, unless the new one is automatic too.
    """
    unused = [one for one in displaced if one.id != by.id and automatic_mailboxes.is_unused(tx, one.id)]
    for one in displaced:
        if one in unused:
            dormancy.forget(tx, one.id)
        elif by.automatic and one.id != by.id:
            tracker.detach(tx, one.id)
    return bool(unused)


async def _check_access(
    store: Store,
    tracker: SessionTracker,
    actor: Actor,
    request: Setup,
    session: Session | None,
    before: Mailbox | None,
) -> _Standing:
    """Refuse a private mailbox to a caller with no right to it, and one that another session is using."""
    attachment = await store.run(lambda tx: mailboxes.attachment(tx, before.id)) if before else None
    is_own = session is not None and attachment in await tracker.of_session(session)
    if before and before.handle and not (is_own or request.reissue or actor.acting):
        raise handle_required(before)
    if session is None and request.watch_pid is not None:
        session = attaching.named_session(f"pid-{request.watch_pid}")
        is_own = attachment is not None and attachment.session == session.id
    occupant = await tracker.occupant(attachment, actor.harness_session) if before and not is_own else None
    is_launched = False
    if before and session and occupant:
        launch = await store.run(lambda tx: launch_watch.starting(tx, before.id))
        is_launched = launch is not None and launch.harness == session.harness
        if not (request.takeover or is_launched):
            hint = "Choose another --name for a second agent. Use --takeover only if the person told you to."
            message = f"{before.name} is attached to another running session."
            name = await store.run(lambda tx: names.unused(before.name, mailboxes.TakenNames(tx)))
            own = f"ax agent setup --name {name}" if actor.harness_session else None
            raise AxError("already_attached", message, hint, next=own)
    return _Standing(session, attachment, is_own, occupant, is_launched)


def _refuse_changed(tx: Transaction, before: Mailbox, attachment: Attachment | None) -> None:
    """Fail if the mailbox or its attachment is no longer what the checks were made on."""
    if not attaching.is_as_found(tx, before, attachment):
        message = f"Another command has just changed {before.name}."
        raise AxError("already_attached", message, "Look, then run setup again.", next="ax agent list")


def _note_pane(tx: Transaction, mailbox: Mailbox, pane: Pane | None, standing: _Standing) -> None:
    """Record the mailbox's tmux pane.

    A person who runs setup again, at a prompt or outside tmux, leaves the agent the pane that it has.
    """
    known = waking.pane(tx, mailbox.id)
    afresh = standing.session is not None and not standing.is_own and not standing.is_launched
    kept = not afresh and known and tmux.has_program(known) and (pane is None or tmux.at_prompt(pane.pid))
    if pane != known and not kept:
        waking.set_pane(tx, mailbox.id, pane)
        tx.announce(("attachment", mailbox.id))


async def _session(tracker: SessionTracker, actor: Actor, request: Setup) -> Session | None:
    """Return the session to attach. A caller inside a harness can set up only its own."""
    session, named = actor.session, actor.caller.session
    wanted = harnesses.canonical(request.harness) if request.harness else None
    if session is not None and session.pid:
        if (named and not session.id.startswith(named)) or (request.harness and wanted != session.harness):
            message = f"This is {session.harness} session {session.id}, and a session sets up only itself."
            hint = "Leave out --session (AX_SESSION) and --harness."
            raise AxError("not_your_mailbox", message, hint, next="ax agent setup")
    elif named and wanted:  # A person may name a session that is running.
        running, _ = await tracker.discover()
        matches = [one for one in running if one.harness == wanted and one.id.startswith(named)]
        if len(matches) == 1:
            return matches[0]
    return session


async def _workspace(local: LocalHost, actor: Actor, session: Session | None) -> str:
    if chosen := await actor.workspace():
        return chosen
    if session is not None and session.pid:
        return session.workspace
    if (cwd := actor.caller.cwd) is None:
        message = "The current folder is gone, or its path is not UTF-8."
        raise AxError("invalid_workspace", message, "Give --workspace.")
    return await local.offload(lambda: str(repositories.root(Path(cwd)) or cwd))


def _harness(request: Setup, session: Session | None, before: Mailbox | None) -> str:
    if session is not None and session.pid:
        return session.harness
    if request.harness is not None:
        return harnesses.canonical(request.harness) or parse_name(request.harness)
    return before.harness if before else attaching.SHELL


async def _existing(
    core: Core, tracker: SessionTracker, actor: Actor, request: Setup, session: Session | None
) -> Mailbox | None:
    """Return the mailbox that the request means, or None if it has to be created."""
    store, agent = core.store, actor.caller.agent
    by_handle = await store.run(lambda tx: mailboxes.by_handle(tx, handle_hash(agent))) if agent else None
    if by_handle and (request.name is None or request.name.lower() == by_handle.name):
        actor.acting = by_handle
        return by_handle
    attached = await actor.attached()
    if name := _name(actor, request):
        mailbox = await store.run(lambda tx: mailboxes.by_name(tx, name))
        if mailbox and mailbox not in attached:
            await _refuse_elsewhere(core.local, actor, mailbox, await _workspace(core.local, actor, session))
        return mailbox
    workspace, harness = await _workspace(core.local, actor, session), _harness(request, session, None)
    here = await store.run(lambda tx: mailboxes.in_workspace(tx, workspace))
    by_hand = [one for one in here if one.harness == harness and not one.automatic]
    if session and session == actor.harness_session and not attached and workspace == session.workspace:
        attached = [given] if (given := await automatic.set_up(core, tracker, session)) else []
    if not (candidates := placement.preferred(attached) or by_hand):
        free = await automatic.free_in(core, tracker, workspace, harness)
        return await store.run(lambda tx: automatic.first_choice(tx, [one.mailbox for one in free]))
    if len(candidates) > 1:
        raise ambiguous_agent("Several mailboxes could be meant.", candidates, "--name")
    return candidates[0] if candidates else None


async def _refuse_elsewhere(local: LocalHost, actor: Actor, mailbox: Mailbox, workspace: str) -> None:
    """Refuse a mailbox of another folder. Only a caller that may see its team is told which folder."""
    if mailbox.workspace == workspace:
        return
    name = mailbox.name
    if (teams := await actor.teams()) and mailbox.team not in teams:
        raise AxError("name_taken", f"The name {name} is taken on this host.", "Choose another --name.")
    if mailbox.workspace == mailboxes.NO_FOLDER:
        what = "a queue" if mailbox.is_queue else "the mailbox of a program's token"
        raise AxError("name_taken", f"{name} is {what}.", "Choose another --name.")
    is_gone = await local.offload(lambda: file_access.is_gone(mailbox.workspace))
    message = f"{name} is a mailbox of {mailbox.workspace}{', which no longer exists' if is_gone else ''}."
    move = moved_folders.move_command(mailbox, workspace)
    raise AxError("name_taken", message, f"Choose another --name, or bring it here with its mail: {move}")


async def _refuse_gone(local: LocalHost, actor: Actor, mailbox: Mailbox, session: Session | None) -> None:
    """Say how to bring a mailbox whose folder is gone, if the caller is somewhere that it could go."""
    here = await _workspace(local, actor, session) if actor.caller.cwd else mailbox.workspace
    if await local.offload(lambda: file_access.is_gone(mailbox.workspace) and not file_access.is_gone(here)):
        message = f"{mailbox.workspace}, the folder of {mailbox.name}, no longer exists."
        hint = f"Bring it here with its mail: {moved_folders.move_command(mailbox, here)}"
        raise AxError("invalid_workspace", message, hint)


def _name(actor: Actor, request: Setup) -> str | None:
    if request.name is None and (actor.caller.agent or "").startswith("h_"):
        hint = "Get a new one with `ax agent setup --name NAME --reissue`."
        raise AxError("no_agent", "No mailbox has that handle.", hint)
    written = actor.caller.agent if request.name is None else request.name
    return None if written is None else parse_name(written)


def _new(tx: Transaction, actor: Actor, request: Setup, workspace: str, harness: str) -> Mailbox:
    taken, name = mailboxes.TakenNames(tx), _name(actor, request)
    has_one = any(
        one.harness == harness and not one.automatic for one in mailboxes.in_workspace(tx, workspace)
    )
    if name in taken or (name is None and has_one):
        message = "Another command has just made this mailbox."
        raise AxError("name_taken", message, "Run setup again.", retry="safe")
    if name is None:
        name = names.unused(names.for_workspace(os.path.basename(workspace), harness), taken)
    return Mailbox(new_id("b"), name, workspace, harness)


def _described(mailbox: Mailbox, request: Setup, harness: str, handle: str | None) -> Mailbox:
    """Apply the request's settings to the mailbox. What the request leaves out keeps its value."""
    if len(request.description or "") > limits.SUBJECT_CHARACTERS:
        raise too_large("The description", f"{limits.SUBJECT_CHARACTERS} characters")
    tags = mailbox.tags
    if request.tags is not None:
        tags = tuple(sorted({parse_name(tag.removeprefix("@")) for tag in request.tags if tag}))
    if len(tags) > limits.TAGS:
        raise too_large("The number of tags", str(limits.TAGS), "Give fewer.")
    if "all" in tags:
        message = "A tag cannot be called 'all', since @all means everyone."
        raise AxError("invalid_name", message, "Choose another.")
    return mailbox._replace(
        harness=harness,
        team=mailbox.team if request.team is None else parse_name(request.team),
        tags=tags,
        description=mailbox.description if request.description is None else request.description or None,
        handle=handle_hash(handle) if handle else mailbox.handle,
    )


def _watch(request: Setup, kept: Attachment | None) -> tuple[int | None, float | None]:
    """Return the pid and start time of the process whose end also ends the attachment, if there is one."""
    if request.watch_pid is None:
        return (kept.watch_pid, kept.watch_started) if kept else (None, None)
    started = processes.started(request.watch_pid) if 0 < request.watch_pid < 2**31 else None
    if started is None:
        message = f"No process has the ID {request.watch_pid}."
        raise AxError("usage", message, "Give --watch-pid a running process.")
    return request.watch_pid, started
