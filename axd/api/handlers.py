"""Translates each request into a call of the rule that serves it. No rule lives here.

Most rules need the same few things, and the `with_` functions make their handlers. The rest are written out.
"""

import os
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, TypeVar

import trio

from ax.protocol import VERSION, results
from ax.protocol.errors import AxError
from ax.protocol.requests import access, agents, control, fleet, hosts, mail, owner, prompts, remote
from axd.access import devices
from axd.agents import workspaces
from axd.agents.acting import Actor
from axd.alerts import commands as alert_commands
from axd.alerts.alerter import Alerter
from axd.api.call import Call
from axd.control import launch, resume, wake
from axd.delivery.core import Core
from axd.fleet import commands
from axd.mail import arrival, cancel_retry, portions, reading, sending, status, waiting
from axd.mail.conversations import handoff
from axd.owner import all_hosts, answers, audit_log, doctor, mail_log, merged_log, pausing, workspace_health
from axd.peers.linking import Linker
from axd.peers.routes.hub_reconnect import HubPool
from axd.sessions.attaching import SessionTracker
from axd.store.hosts.mailboxes import NO_FOLDER, Mailbox
from axd.store.writer import Transaction
from axd.waking import hooks

R = TypeVar("R")
Result = Awaitable[object]
Handler = Callable[[Call, R], Result]


def with_core(rule: Callable[[Core, R], Result]) -> Handler[R]:
    return lambda call, request: rule(call.core, request)


def with_linker(rule: Callable[[Core, Linker, R], Result]) -> Handler[R]:
    return lambda call, request: rule(call.core, call.parts.linker, request)


def with_hubs(rule: Callable[[Core, HubPool, R], Result]) -> Handler[R]:
    return lambda call, request: rule(call.core, call.parts.hubs, request)


def with_alerter(rule: Callable[[Core, Alerter, R], Result]) -> Handler[R]:
    return lambda call, request: rule(call.core, call.parts.alerter, request)


def with_mailbox(rule: Callable[[Core, Mailbox, R], Result]) -> Handler[R]:
    async def handler(call: Call, request: R) -> object:
        return await rule(call.core, await call.mailbox(), request)

    return handler


def with_transaction(rule: Callable[[Core, Transaction, Mailbox, R], object]) -> Handler[R]:
    """Make a handler that runs the whole rule as one store job, for the caller's mailbox."""

    async def handler(call: Call, request: R) -> object:
        mailbox = await call.mailbox()
        return await call.core.store.run(lambda tx: rule(call.core, tx, mailbox, request))

    return handler


def with_look(rule: Callable[[Core, Transaction, Mailbox, R], object]) -> Handler[R]:
    """Make a handler for a rule that only reads, and so need not wait for a commit."""

    async def handler(call: Call, request: R) -> object:
        mailbox = await call.mailbox()
        return call.core.reader.look(lambda tx: rule(call.core, tx, mailbox, request))

    return handler


def with_worktree(rule: Callable[[Core, Mailbox, Path, R], Result]) -> Handler[R]:
    async def handler(call: Call, request: R) -> object:
        return await rule(call.core, await call.mailbox(), await _worktree(call), request)

    return handler


def with_actor(rule: Callable[[Core, SessionTracker, Actor, R], Result]) -> Handler[R]:
    async def handler(call: Call, request: R) -> object:
        return await rule(call.core, call.tracker, await call.actor(), request)

    return handler


def with_is_owner(rule: Callable[[Core, R, bool], Result]) -> Handler[R]:
    """Make a handler for a view that any caller may see, but whose text is only for the owner."""

    async def handler(call: Call, request: R) -> object:
        return await rule(call.core, request, await call.is_owner())

    return handler


async def _worktree(call: Call) -> Path:
    return await workspaces.worktree(call.core.local, await call.actor())


async def _sender(call: Call, as_owner: bool) -> Mailbox | None:
    return None if as_owner else await call.mailbox()


async def _with_handoff(call: Call, draft: mail.Draft) -> mail.Draft:
    if draft.handoff is None:
        return draft
    mailbox = await call.mailbox()
    folder = None if call.credential or mailbox.workspace == NO_FOLDER else await _worktree(call)
    return await handoff.prepare(call.core, mailbox, folder, draft)


async def send(call: Call, request: mail.Send) -> object:
    sending.check_batch(request.drafts)
    if not request.drafts:
        return []
    core, sender = call.core, await _sender(call, request.owner)
    found = await sending.survey(core.local, call.tracker, request.drafts)
    answered = {
        draft.answers: await answers.find(core, draft.to or "", draft.answers)
        for draft in request.drafts
        if draft.answers is not None and request.owner
    }
    request = request._replace(drafts=[await _with_handoff(call, draft) for draft in request.drafts])
    stack, allowed = call.client.until_next_request, call.credential.recipients if call.credential else None
    return await sending.send(core, sender, request, found, answered, stack, allowed)


async def check_paths(call: Call, request: mail.CheckPaths) -> object:
    actor = await call.actor()
    if not request.raw:
        return await actor.check_paths(list(request.paths))
    real = await actor.check_paths([os.fsdecode(path) for path in request.raw], as_text=False)
    return [os.fsencode(path) for path in real]


async def room_for(call: Call, output: mail.Output | None) -> portions.Room | None:
    session = await call.principal.session()
    return portions.room_of(session.harness if session else None, output, call.caller)


async def output_room(call: Call, request: mail.OutputRoom) -> int | None:
    room = await room_for(call, request.output)
    return room.size if room else None


async def fetch(call: Call, request: mail.Fetch) -> object:
    mailbox, room = await call.mailbox(), await room_for(call, request.output)
    return await reading.fetch(call.core, mailbox, request, call.client.unconfirmed, room)


async def wait(call: Call, request: mail.Wait) -> object:
    mailbox, room = await call.mailbox(), await room_for(call, request.output)
    given, is_shared = call.client.unconfirmed, call.credential is not None
    return await waiting.wait(call.core, call.tracker, mailbox, request, given, room, is_shared=is_shared)


async def shown(call: Call, request: mail.Shown) -> None:
    await call.client.unconfirmed.confirm(call.core)


async def message_status(call: Call, request: mail.Status) -> object:
    if call.credential and call.credential.kind == "sender":
        return await with_look(status.status_of_sent)(call, request)
    viewers = None if request.owner else await (await call.actor()).viewers()
    core, sees_text = call.core, viewers is not None or await call.is_owner()
    try:
        return core.reader.look(lambda tx: status.status(core, tx, request, viewers, sees_text))
    except AxError as error:
        if error.code != "unknown_message" or request.owner or not (mailbox := await _mailbox_if_any(call)):
            raise
        if found := core.reader.look(lambda tx: status.of_taken_task(core, tx, mailbox, request)):
            return found
        raise


async def _mailbox_if_any(call: Call) -> Mailbox | None:
    try:
        return await call.mailbox()
    except AxError:
        return None


async def await_arrival(call: Call, request: mail.AwaitArrival) -> object:
    return await arrival.wait(call.core, await _sender(call, request.owner), request)


async def cancel(call: Call, request: mail.Cancel) -> object:
    return await cancel_retry.cancel(call.core, await _sender(call, request.owner), request)


async def retry(call: Call, request: mail.Retry) -> object:
    allowed = call.credential.recipients if call.credential else None
    return await cancel_retry.retry(call.core, await _sender(call, request.owner), request, allowed)


async def hook(call: Call, request: agents.Hook) -> str:
    """Return what a hook prints. That is nothing if ax cannot place it, since an error disturbs a harness."""
    if (event := hooks.event_to_answer(request.input)) is None:
        return ""
    # The input names the session, and a principal is fixed when its call is made.
    call = Call(call.parts, call.client, call.caller._replace(harness_session=event.session))
    try:
        actor = await call.actor()
    except AxError:
        return ""
    if actor.harness_session is None or actor.harness_session.harness != request.harness:
        return ""
    invocation = hooks.Invocation(actor.harness_session, event, call.client.unconfirmed)
    parts, attached = call.parts, await actor.attached()
    return await hooks.answer(call.core, call.tracker, parts.notifier, parts.collisions, invocation, attached)


async def await_decision(call: Call, request: prompts.AwaitDecision) -> None:
    client, session = call.client, await call.principal.session()
    await client.hook.await_decision(call.parts.prompts, session, client.pid, request, call.core.local.now())


async def take_decision(call: Call, request: prompts.TakeDecision) -> str:
    return call.client.hook.take_decision()


async def confirm_decision(call: Call, request: prompts.ConfirmDecision) -> None:
    call.client.hook.close(request.fate)


async def wake_agent(call: Call, request: control.Wake) -> object:
    return await wake.wake(call.core, call.tracker, call.parts.notifier, call.caller, request)


async def launch_agent(call: Call, request: control.Launch) -> object:
    return await launch.launch(call.core, call.tracker, call.parts.notifier, call.person(), request)


async def abandon_launch(call: Call, request: control.Abandon) -> None:
    await launch.abandon(call.core, call.tracker, call.person(), request)


async def resume_session(call: Call, request: control.Resume) -> object:
    unconfirmed, stack = call.client.unconfirmed, call.client.until_next_request
    return await resume.prepare(call.core, call.tracker, call.caller.env, request, unconfirmed, stack)


async def feed(call: Call, request: owner.Feed) -> object:
    return await all_hosts.waiting_for_a_person(call.core, call.parts.watcher, request, await call.viewer())


async def watch_feed(call: Call, request: owner.WatchFeed) -> object:
    return await all_hosts.watch_feed(call.core, call.parts.watcher, request, await call.viewer())


async def log(call: Call, request: owner.Log) -> object:
    if request.all_hosts:
        return await merged_log.log(call.core, request)
    return await mail_log.log(call.core, request, await call.is_owner())


async def pause(call: Call, request: owner.Pause) -> object:
    return await pausing.pause(call.core, request, await call.asker())


async def note_refusal(call: Call, request: remote.NoteRefusal) -> None:
    await audit_log.note_refusal(call.core, await call.asker(), request)


async def give_order(call: Call, request: tuple[Any, ...]) -> object:
    return await call.parts.orders.give(request, (await call.asker()).caller)


async def read_feed(call: Call, request: owner.ReadFeed) -> object:
    return await all_hosts.read(call.core, call.parts.watcher, request, await call.viewer())


async def oversee(call: Call, request: owner.Oversee) -> object:
    return await all_hosts.oversee(call.core, call.parts.watcher, request, await call.viewer())


async def join_fleet(call: Call, request: fleet.JoinFleet) -> fleet.Joined:
    return await commands.join(call.core, call.parts.linker, call.parts.fleet.knocker, request)


async def sign_in(call: Call, request: access.SignIn) -> access.Device:
    assert call.credential, "the table lets only a link ask"
    return await devices.sign_in(call.core, call.credential, request)


async def identify(call: Call, request: access.Identify) -> access.Identity:
    assert call.credential, "the table lets no process ask"
    return await devices.identify(call.core, call.credential)


async def check_health(call: Call, request: hosts.CheckHealth) -> object:
    checks = await doctor.check_health(call.core, call.tracker, call.parts.linker.network, call.parts.hubs)
    return checks + alert_commands.checks(call.core, call.parts.alerter)


async def require_owner(call: Call, request: hosts.RequireOwner | fleet.RequirePerson) -> None:
    """Do nothing, because the table has already made the check that the client asks for."""


async def daemon_status(call: Call, request: hosts.DaemonStatus) -> results.Daemon:
    local, network = call.core.local, call.parts.linker.network
    return {
        "running": True,
        "pid": os.getpid(),
        "version": VERSION,
        "host": {"name": local.name, "id": local.id},
        "listen": network.listen,
        "problem": network.problem or network.denial or await workspace_health.problem(call.core),
        "auto_setup": local.config.auto_setup,
    }


async def stop(call: Call, request: hosts.Stop) -> None:
    call.parts.stopping.set()
    await trio.sleep_forever()  # The client gets no answer, and waits for the process to end.
