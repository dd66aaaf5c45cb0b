"""Lists each request that a client can make, with its handler and who may make it. Any other is refused."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from ax.protocol.errors import AxError
from ax.protocol.requests import (
    access,
    agents,
    alerts,
    archive,
    control,
    conversations,
    fleet,
    hosts,
    mail,
    owner,
    prompts,
    queues,
    remote,
)
from axd import auditing
from axd.access import devices, listing, program_limits, programs
from axd.agents import lifecycle, lookup, session_list, setup
from axd.alerts import commands as alert_commands
from axd.api import acts, handlers, queue_handlers
from axd.api.call import Call
from axd.api.handlers import (
    Handler,
    with_actor,
    with_alerter,
    with_core,
    with_hubs,
    with_is_owner,
    with_linker,
    with_look,
    with_mailbox,
    with_transaction,
    with_worktree,
)
from axd.api.principal import Kind, agent_variables
from axd.api.queue_handlers import with_queues, with_taker, with_teams
from axd.archive import prune
from axd.control import allowing, wake
from axd.fleet import commands, joining, tokens
from axd.mail import reading, status
from axd.mail.conversations import board, open_requests, search, threads
from axd.owner import audit_log, awaiting, feed_items, kept_mail, mail_log, merged_log, metrics
from axd.peers import hub_commands, pairing, peer_commands
from axd.queues import commands as queue_commands
from axd.store.writer import StoreError

R = TypeVar("R")

OWNER = frozenset({Kind.OWNER})
PERSON = frozenset({Kind.PERSON})
LOCAL = frozenset({Kind.OWNER, Kind.AGENT})
"""These are the callers on this machine. A new kind of caller may make no request until it is listed."""
DEVICE = frozenset({Kind.DEVICE})
"""A signed-in browser has the owner's rights for what the console does. It cannot let in a host."""
READER = frozenset({Kind.MAILBOX})
SENDER = READER | {Kind.SENDER}
"""These are programs' tokens. `program_limits` narrows what they may put in a request."""
METRICS = frozenset({Kind.METRICS})
PRESENTING = SENDER | DEVICE | METRICS | {Kind.LINK}


class Entry(NamedTuple):
    request: type[Any]
    handler: Handler[Any]
    callers: frozenset[Kind]
    owner_if: Callable[[Any], bool]
    """A request that this is true of speaks as the owner, and so is refused to all other callers."""


def _entry(
    request: type[R],
    handler: Handler[R],
    callers: frozenset[Kind],
    owner_if: Callable[[R], bool] = lambda _: False,
) -> Entry:
    """Make an entry. Going through this function lets mypy check that the handler fits the request."""
    return Entry(request, handler, callers, owner_if)


def _as_owner(request: mail.Send | mail.AwaitArrival | mail.Cancel | mail.Retry) -> bool:
    return request.owner


_ENTRIES = (
    # Mail
    _entry(mail.Send, handlers.send, LOCAL | DEVICE | SENDER, owner_if=_as_owner),
    _entry(mail.CheckPaths, handlers.check_paths, LOCAL),
    _entry(mail.Inbox, with_look(reading.inbox), LOCAL | READER),
    _entry(mail.Sent, with_look(reading.sent), LOCAL | READER),
    _entry(mail.Fetch, handlers.fetch, LOCAL | READER),
    _entry(mail.Wait, handlers.wait, LOCAL | READER),
    _entry(mail.AwaitArrival, handlers.await_arrival, LOCAL | SENDER, owner_if=_as_owner),
    _entry(mail.OutputRoom, handlers.output_room, LOCAL | SENDER),
    _entry(mail.Shown, handlers.shown, LOCAL | SENDER),
    _entry(mail.Status, handlers.message_status, LOCAL | DEVICE | SENDER),
    _entry(mail.Queue, with_is_owner(status.queue), LOCAL | DEVICE),
    _entry(mail.Cancel, handlers.cancel, LOCAL | DEVICE | SENDER, owner_if=_as_owner),
    _entry(mail.Retry, handlers.retry, LOCAL | DEVICE | READER, owner_if=_as_owner),
    # Conversations
    _entry(conversations.Mark, queue_handlers.mark, LOCAL | READER),
    _entry(conversations.Resolve, with_transaction(open_requests.resolve), LOCAL | READER),
    _entry(conversations.Pending, with_mailbox(open_requests.pending), LOCAL | READER),
    _entry(conversations.Todo, with_look(open_requests.todo), LOCAL | READER),
    _entry(conversations.Thread, with_mailbox(threads.thread), LOCAL | READER),
    _entry(conversations.Search, with_mailbox(search.search_mail), LOCAL | READER),
    _entry(conversations.ReadAttachment, queue_handlers.read_file, LOCAL | READER),
    _entry(conversations.Post, with_worktree(board.post), LOCAL),
    _entry(conversations.Board, with_worktree(board.board), LOCAL),
    # Queues
    _entry(queues.CreateQueue, with_queues(queue_commands.create), OWNER),
    _entry(queues.RemoveQueue, with_queues(queue_commands.remove), OWNER),
    _entry(queues.ListQueues, with_teams(queue_commands.list_queues), LOCAL | DEVICE),
    _entry(queues.ListTasks, with_teams(queue_commands.list_tasks), LOCAL | DEVICE),
    _entry(queues.JoinQueue, with_taker(queue_commands.join), LOCAL),
    _entry(queues.LeaveQueue, with_taker(queue_commands.leave), LOCAL),
    _entry(queues.Take, queue_handlers.take, LOCAL),
    _entry(queues.EndClient, queue_handlers.end_client, LOCAL),
    # Mailboxes and sessions
    _entry(agents.Setup, with_actor(setup.setup), LOCAL),
    _entry(agents.WhoAmI, with_actor(lifecycle.whoami), LOCAL | READER),
    _entry(agents.Detach, with_actor(lifecycle.detach), LOCAL),
    _entry(agents.MoveAgent, with_actor(lifecycle.move), LOCAL),
    _entry(agents.RemoveAgent, with_actor(lifecycle.remove), LOCAL),
    _entry(agents.ListAgents, with_actor(lookup.list_agents), LOCAL | READER),
    _entry(agents.ShowAgent, with_actor(lookup.show_agent), LOCAL | READER),
    _entry(agents.ListSessions, with_actor(session_list.list_sessions), LOCAL),
    _entry(agents.Hook, handlers.hook, LOCAL),
    _entry(prompts.AwaitDecision, handlers.await_decision, LOCAL),
    _entry(prompts.TakeDecision, handlers.take_decision, LOCAL),
    _entry(prompts.ConfirmDecision, handlers.confirm_decision, LOCAL),
    # Control of agents
    _entry(control.Wake, handlers.wake_agent, OWNER),
    _entry(control.Launch, handlers.launch_agent, OWNER),
    _entry(control.Abandon, handlers.abandon_launch, OWNER),
    _entry(control.Resume, handlers.resume_session, OWNER),
    _entry(hosts.Renotify, with_core(wake.renotify), OWNER),
    _entry(remote.Approve, handlers.give_order, PERSON | DEVICE),
    _entry(remote.AnswerPrompt, handlers.give_order, PERSON | DEVICE),
    _entry(remote.Deny, handlers.give_order, OWNER | DEVICE),
    _entry(remote.TailAgent, handlers.give_order, OWNER | DEVICE),
    _entry(remote.AbortAgent, handlers.give_order, OWNER | DEVICE),
    _entry(remote.StartAgent, handlers.give_order, PERSON | DEVICE),
    _entry(remote.StopAgent, handlers.give_order, OWNER | DEVICE),
    _entry(remote.AllowControl, with_core(allowing.allow), PERSON),
    _entry(remote.ForbidControl, with_core(allowing.forbid), OWNER),
    _entry(remote.ShowControl, with_core(allowing.show), OWNER | DEVICE),
    # The owner's view
    _entry(remote.Audit, with_core(audit_log.listed), OWNER | DEVICE),
    _entry(remote.NoteRefusal, handlers.note_refusal, LOCAL),
    _entry(owner.WatchFeed, handlers.watch_feed, LOCAL | DEVICE),
    _entry(owner.Feed, handlers.feed, LOCAL | DEVICE),
    _entry(owner.ReadFeed, handlers.read_feed, OWNER | DEVICE),
    _entry(owner.ClearFeed, with_core(feed_items.clear), OWNER | DEVICE),
    _entry(owner.AwaitAnswer, with_core(awaiting.answer), OWNER),
    _entry(owner.Log, handlers.log, LOCAL | DEVICE, owner_if=lambda request: request.all_hosts),
    _entry(owner.Tail, with_is_owner(mail_log.tail), LOCAL | DEVICE),
    _entry(owner.Graph, with_core(mail_log.graph), LOCAL | DEVICE),
    _entry(owner.ReadThread, with_core(mail_log.read_thread), OWNER | DEVICE),
    _entry(owner.LogThread, with_core(merged_log.thread), DEVICE),
    _entry(owner.ReadContents, with_core(kept_mail.contents), DEVICE),
    _entry(owner.ReadFile, with_core(kept_mail.file), DEVICE),
    _entry(owner.Pause, handlers.pause, OWNER | DEVICE),
    _entry(owner.Oversee, handlers.oversee, OWNER | DEVICE),
    # Alerts
    _entry(alerts.AddAlertTarget, with_alerter(alert_commands.add), PERSON),
    _entry(alerts.ListAlertTargets, with_alerter(alert_commands.list_targets), OWNER),
    _entry(alerts.RemoveAlertTarget, with_alerter(alert_commands.remove), OWNER),
    _entry(alerts.TryAlertTargets, with_alerter(alert_commands.try_all), OWNER),
    # Peers and hubs
    _entry(hosts.Invite, with_linker(pairing.invite), OWNER),
    _entry(hosts.AwaitJoin, with_linker(pairing.await_join), LOCAL),
    _entry(hosts.Join, with_linker(pairing.join), OWNER),
    _entry(hosts.OwnCard, with_linker(pairing.own_card), LOCAL),
    _entry(hosts.AddPeer, with_linker(pairing.add_peer), OWNER),
    _entry(hosts.ListPeers, with_linker(peer_commands.list_peers), LOCAL | DEVICE),
    _entry(hosts.SetPeer, with_linker(peer_commands.set_peer), OWNER),
    _entry(hosts.RemovePeer, with_linker(peer_commands.remove_peer), OWNER),
    _entry(hosts.AddHub, with_hubs(hub_commands.add_hub), OWNER),
    _entry(hosts.ListHubs, with_hubs(hub_commands.list_hubs), LOCAL | DEVICE),
    _entry(hosts.ShowHub, with_hubs(hub_commands.show_hub), LOCAL),
    _entry(hosts.RemoveHub, with_hubs(hub_commands.remove_hub), OWNER),
    # The fleet
    _entry(fleet.InviteMember, with_linker(joining.invite), PERSON),
    _entry(fleet.MakeJoinToken, with_linker(tokens.make), PERSON),
    _entry(fleet.JoinFleet, handlers.join_fleet, PERSON),
    _entry(fleet.RequirePerson, handlers.require_owner, PERSON),
    _entry(fleet.ListMembers, with_core(commands.list_members), LOCAL | DEVICE),
    _entry(fleet.SetMember, with_linker(commands.set_member), PERSON),
    _entry(fleet.RevokeMembers, with_linker(commands.revoke), PERSON | DEVICE),
    _entry(fleet.LeaveFleet, with_linker(commands.leave), PERSON),
    _entry(fleet.ListTokens, with_core(listing.list_tokens), OWNER | DEVICE),
    _entry(fleet.RevokeToken, with_core(listing.revoke), PERSON | DEVICE),
    _entry(fleet.RevokeAllTokens, with_core(listing.revoke_all), PERSON),
    # Browsers and programs
    _entry(access.MakeLink, lambda call, _: devices.make_link(call.core, call.credential), PERSON | DEVICE),
    _entry(access.SignIn, handlers.sign_in, frozenset({Kind.LINK})),
    _entry(access.Identify, handlers.identify, PRESENTING),
    _entry(access.CreateToken, with_core(programs.create), PERSON),
    _entry(access.ReadMetrics, lambda call, _: metrics.read(call.core, call.parts.notifier), METRICS),
    # Pruning
    _entry(archive.Prune, with_core(prune.step), OWNER),
    _entry(archive.PruneFiles, with_core(prune.drop_files), OWNER),
    _entry(archive.Compact, with_core(prune.compact), OWNER),
    _entry(archive.Reindex, with_core(search.reindex), OWNER),
    # The daemon itself
    _entry(hosts.DaemonStatus, handlers.daemon_status, LOCAL),
    _entry(hosts.Stop, handlers.stop, LOCAL),
    _entry(hosts.CheckHealth, handlers.check_health, LOCAL | DEVICE),
    _entry(hosts.RequireOwner, handlers.require_owner, OWNER),
)
TABLE = {entry.request.__name__: entry for entry in _ENTRIES}
"""A request travels under the name of its class."""


async def dispatch(call: Call, request: tuple[Any, ...]) -> dict[str, Any]:
    """Check the caller, run the handler, and add a few words on waiting mail if the client wants them."""
    entry = TABLE[type(request).__name__]
    callers = entry.callers & (OWNER | DEVICE) if entry.owner_if(request) else entry.callers
    act = acts.of(request)
    if not await call.principal.is_one_of(callers):
        refusal = _refusal(call, callers)
        if act:
            act = act._replace(target=None) if call.credential else act  # A token's own text is never kept.
            await auditing.refused(call.core, await call.asker(), act, refusal.code)
        raise refusal
    work: Callable[[], handlers.Result] = functools.partial(entry.handler, call, request)
    if call.credential and call.credential.mailbox:
        work = functools.partial(program_limits.serve, call.core.waiters, call.credential, request, work)
    if act and not act.only_refusal:
        data = await auditing.recorded(call.core, await call.asker(), act, work)
    else:
        data = await work()
    answer: dict[str, Any] = {"data": data}
    mailbox = call.known_actor.acting if call.known_actor else None
    if mailbox and call.caller.wants_attention and not isinstance(request, conversations.Todo):
        with contextlib.suppress(StoreError):  # The request itself has succeeded.
            answer["attention"] = call.core.reader.look(lambda tx: open_requests.attention(tx, mailbox))
    if call.known_actor and call.caller.wants_attention and (welcome := await call.known_actor.welcome()):
        answer["attention"] = " ".join(filter(None, (welcome, answer.get("attention"))))
    return answer


def _refusal(call: Call, callers: frozenset[Kind]) -> AxError:
    if call.credential:
        hint = "The owner can see what it is for in `ax token list`."
        return AxError("forbidden", f"This {call.credential.kind} token may not make that request.", hint)
    hint = "It is for the person to run. Add --as-owner only if they told you to."
    if Kind.PERSON in callers:
        hint = "Only the person can do this, at a terminal of their own, whatever the flags."
        if inherited := agent_variables(call.caller):
            hint += f" This one has an agent's {' and '.join(inherited)}."
    return AxError("owner_only", "This is an owner's command, and it was run inside a coding agent.", hint)
