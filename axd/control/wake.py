"""Waking an agent at the owner's word."""

import functools
import os
import time

import trio

from ax.protocol.errors import AxError
from ax.protocol.requests.agents import RemoveAgent, Setup
from ax.protocol.requests.control import Abandon, Launch, Launched, Resume, Resumption, Wake, Woken
from axd.agents import lifecycle, setup
from axd.agents.acting import Call
from axd.control import resume as reentry
from axd.delivery import transitions
from axd.delivery.core import Node
from axd.delivery.naming import Names, named_mailbox
from axd.sessions import fallbacks, launching, notices
from axd.sessions.notices import Notice
from axd.store.hosts import mailboxes, waking
from axd.store.hosts.mailboxes import Mailbox
from axd.store.hosts.waking import Fallback
from axd.store.mail import deliveries
from axd.store.writer import Transaction
from platforms import processes
from registry import harnesses, launches, tmux
from registry.harnesses import Unreachable
from registry.tmux import Pane

_TURN_SECONDS = 20
_THREAD_SECONDS = 3  # in which a Codex that has just been started makes its thread


async def wake(call: Call, request: Wake) -> Woken:
    await call.require_owner()
    node = call.node
    mailbox = await node.store.run(lambda tx: _addressed(node, tx, request.name))
    courier = node.notifier.courier(mailbox.id)

    def read(tx: Transaction) -> tuple[Fallback | None, Pane | None, Notice]:
        rows = [] if request.route == "off" else deliveries.unread(tx, mailbox.id, limit=notices.MERGED)
        notice = notices.compose(Names(node, tx), mailbox, rows)
        return waking.fallback(tx, mailbox.id), waking.pane(tx, mailbox.id), notice

    async with courier.speaking:  # or a new fallback would be given the owed notice, and then this one
        if request.route is not None:
            await node.store.run(lambda tx: _set_fallback(call, tx, mailbox, request))
        fallback, pane, notice = await node.store.run(read)
        try:
            via, warning = await courier.remind(notice) if notice.rows else (None, None)
        except Unreachable as error:
            raise _not_woken(mailbox, fallback, error) from error
    typed = fallback is not None and fallback.kind == "tmux"
    if typed and via is None:
        try:
            await fallbacks.open_pane(node, mailbox)
        except Unreachable as error:
            warning = f"Nothing could be typed just now: {error}."
    return {
        "name": mailbox.name,
        "handed_over": via is not None,
        "via": via,
        "ids": list(dict.fromkeys(row.id for row in notice.rows)),
        "route": fallback.kind if fallback else None,
        "command": list(fallback.command) if fallback and not typed else None,
        "pane": pane.pane if pane and typed else None,
        "warning": warning,
    }


async def launch(call: Call, request: Launch) -> Launched:
    await call.require_owner()
    node, pid = call.node, call.client.pid
    harness = harnesses.canonical(os.path.basename(request.program))
    pane = await node.offload(lambda: tmux.pane_of(pid))

    def record(tx: Transaction, mailbox: Mailbox) -> None:
        row = mailboxes.attachment(tx, mailbox.id)
        assert row is not None and row.watch_started is not None, "setup was given a process to watch"
        made = waking.Launch(
            mailbox.id, row.id, pid, row.watch_started, tx.now, harness, call.caller.env, earlier
        )
        waking.save_launch(tx, made)
        waking.set_pane(tx, mailbox.id, pane)

    async with node.notifier.launching:
        if harness == launches.SHARED_HARNESS and call.caller.cwd:
            await _await_turn(node, call.caller.cwd)
        earlier = tuple(one.id for one in await launching.sessions(node, call.caller.env))
        known = {one.id for one in await node.store.run(mailboxes.active)}
        wanted = Setup(request.name, harness, team=request.team, watch_pid=pid)
        made = await setup.establish(call.as_person(), wanted, record)
    node.notifier.watch_launch(made["id"])
    # The first Codex hands its variables to a daemon that runs everybody's threads.
    agent = None if harness == launches.SHARED_HARNESS else made["name"]
    return {
        "name": made["name"],
        "address": made["address"],
        "created": made["id"] not in known,
        "variables": {"AX_AGENT": agent, "AX_SESSION": None},
        "warnings": made["warnings"],
    }


async def abandon(call: Call, request: Abandon) -> None:
    await call.require_owner()
    store = call.node.store
    # It may have claimed mail that was held for its folder, which a removal would fail.
    if not await store.run(lambda tx: deliveries.unread(tx, named_mailbox(tx, request.name).id, limit=1)):
        await lifecycle.remove(call.as_person(), RemoveAgent(request.name))


async def resume(call: Call, request: Resume) -> Resumption:
    await call.require_owner()
    return await reentry.prepare(call, request)


def _addressed(node: Node, tx: Transaction, address: str) -> Mailbox:
    host, _, name = address.rpartition("/")
    if host and Names(node, tx).resolve(host.lower()):
        raise AxError("wake_failed", f"{host} is another host.", f"Run `ax admin wake {name}` there.")
    return named_mailbox(tx, name)


def _set_fallback(call: Call, tx: Transaction, mailbox: Mailbox, request: Wake) -> None:
    fallback = None
    if request.route == "tmux":
        if waking.pane(tx, mailbox.id) is None:
            raise AxError(
                "wake_failed",
                f"No tmux pane is recorded for {mailbox.name}, so nothing was changed.",
                f"In tmux, start its agent with `ax admin run --name {mailbox.name} -- COMMAND`, "
                "or have the agent run `ax agent setup` there.",
            )
        fallback = Fallback("tmux", (), {})
    elif request.route == "command" and request.command and "\0" not in "".join(request.command):
        env = {"HOME": call.caller.env.get("HOME", "/"), "PATH": request.path or os.defpath}
        fallback = Fallback("command", tuple(request.command), env)
    elif request.route != "off":
        raise AxError("usage", "That is no route.", "Give --tmux, --command CMD or --off.")
    waking.set_fallback(tx, mailbox.id, fallback)
    transitions.explain(call.node, tx, deliveries.notice_owed(tx, mailbox.id, notices.MERGED), None)
    tx.announce(("attachment", mailbox.id))
    tx.log(f"route {request.route}", [mailbox.id])


def _not_woken(mailbox: Mailbox, fallback: Fallback | None, error: Unreachable) -> AxError:
    said = f" It said: {error.said}" if isinstance(error, fallbacks.CommandFailed) and error.said else ""
    again = f"ax admin wake {mailbox.name}"
    return AxError(
        "wake_failed",
        f"{mailbox.name} was not woken: {str(error).rstrip('.')}.{said}",
        f"Its mail is kept. Its {fallback.kind} route is recorded, until `{again} --off`."
        if fallback
        else f"Its mail is kept. To give it a route: `{again} --tmux`, or `{again} --command CMD`.",
        route=fallback.kind if fallback else None,
    )


async def _await_turn(node: Node, folder: str) -> None:
    """A Codex thread is known only by being new in its folder, so one Codex starts there at a time."""

    def launched(tx: Transaction) -> dict[int, bool]:
        rows = [one for one in waking.current_launches(tx) if one.harness == launches.SHARED_HARNESS]
        return {one.pid: launching.pending(tx, one.mailbox) is not None for one in rows}

    with trio.move_on_after(_TURN_SECONDS):
        while await node.offload(functools.partial(_is_starting, folder, await node.store.run(launched))):  # noqa: ASYNC110
            await trio.sleep(0.1)
        return
    raise AxError(
        "launch_failed",
        "Another Codex is still starting in this folder, and ax could not tell their threads apart.",
        "Answer its dialog, have it run `ax agent setup`, or quit it. Then run this again.",
    )


def _is_starting(folder: str, launched: dict[int, bool]) -> bool:
    """`launched` says of each launched Codex whether it has yet to show its thread."""
    pending = filter(None, (processes.launch(pid) for pid, waits in launched.items() if waits))
    others = [
        one for one in launches.terminals(folder) if launched.keys().isdisjoint(launches.lineage(one.pid))
    ]
    return any(one.folder == folder for one in pending) or any(
        0 <= time.time() - one.time < _THREAD_SECONDS for one in others
    )
