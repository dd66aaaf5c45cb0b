"""Finding agents: mailboxes on this host and on peers. A team sees only its own members."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import NamedTuple, TypeVar

import trio

from ax.protocol import results
from ax.protocol.errors import AxError
from ax.protocol.requests.agents import ListAgents, ShowAgent
from axd.agents import directory
from axd.agents.acting import Call
from axd.agents.directory import Listed
from axd.base import paging
from axd.delivery.core import Node
from axd.delivery.naming import Names, did_you_mean
from axd.mail import recipients
from axd.peers.exchange.queries import Unanswered
from axd.sessions import attaching
from axd.store.hosts import mailboxes, peers
from axd.store.hosts.mailboxes import Mailbox
from axd.store.hosts.peers import Peer
from axd.store.writer import Transaction
from crypto.records import Entry
from registry import agent_toml, names
from registry.addresses import Named

T = TypeVar("T")


class Host(NamedTuple):
    alias: str
    peer: Peer | None  # None for this host


async def list_agents(call: Call, request: ListAgents) -> results.Page[results.Mailbox]:
    visible = await team_filter(call)
    tags = {tag.lower().removeprefix("@") for tag in request.tags}
    words = (request.match or "").casefold().split()

    def wanted(entry: Entry) -> bool:
        text = " ".join(
            [entry.name, entry.description or "", entry.workspace or "", entry.harness, *entry.tags]
        ).casefold()
        return visible(entry) and tags <= set(entry.tags) and all(word in text for word in words)

    problems: list[results.Problem] = []
    asked = await hosts(call.node, request.host, everywhere=request.all_hosts)
    answers = await ask_each(asked, lambda host: _listed(call.node, host, problems))
    items = [_shown(host.alias, one) for host, found in answers for one in found if wanted(one.entry)]
    return {**paging.of_all(request.paging, items, lambda item: item["address"]), "errors": problems}


async def show_agent(call: Call, request: ShowAgent) -> results.Mailbox:
    address = recipients.parse(request.address)
    if not isinstance(address, Named):
        raise AxError(
            "invalid_address", f"{request.address!r} is not one mailbox.", "Write NAME or HOST/NAME."
        )
    visible = await team_filter(call)
    [host] = await hosts(call.node, address.host, everywhere=False)
    problems: list[results.Problem] = []
    found = {one.entry.name: one for one in await _listed(call.node, host, problems) if visible(one.entry)}
    if address.name in found:
        return {**_shown(host.alias, found[address.name]), "warnings": [one["message"] for one in problems]}
    if problems:
        raise AxError("host_unreachable", problems[0]["message"], next="ax peer list")
    choices = [f"{host.alias}/{name}" for name in names.near(address.name, found)]
    message = f"No mailbox on {host.alias} is called {address.name!r}."
    raise AxError(
        "unknown_recipient",
        message,
        did_you_mean(choices),
        next=f"ax agent list {host.alias}",
        choices=choices,
    )


async def describe(node: Node, mailbox: Mailbox) -> results.Mailbox:
    [listed] = await directory.listed(node, only=mailbox)
    return _shown(await node.store.run(lambda tx: Names(node, tx).host(node.id)), listed)


async def team_filter(call: Call) -> Callable[[Entry], bool]:
    own = await teams(call)
    return lambda entry: own is None or entry.team is None or entry.team in own


async def teams(call: Call) -> set[str] | None:
    """The teams that a caller may see: those that it could send as. None is all, for a person elsewhere."""
    if viewers := await call.viewers():
        return {one.team for one in viewers}
    node, session = call.node, await call.session()
    # `--workspace` may have ruled out a session's own mailboxes, which takes it to no other team.
    if session and (rows := await attaching.of_session(node, session)):
        attached = await node.store.run(lambda tx: [mailboxes.get(tx, row.mailbox) for row in rows])
        return {one.team for one in attached if one}
    if viewers is not None:
        return {mailboxes.DEFAULT_TEAM}
    chosen, cwd = await call.workspace(), call.caller.cwd
    folder = (
        Path(chosen) if chosen else await node.offload(lambda: agent_toml.nearest(Path(cwd)) if cwd else None)
    )
    here = await node.store.run(lambda tx: mailboxes.in_workspace(tx, str(folder))) if folder else []
    return {one.team for one in here} or None


async def hosts(node: Node, named: str | None, *, everywhere: bool) -> list[Host]:
    def job(tx: Transaction) -> list[Host]:
        known = Names(node, tx)
        found = (
            [known.resolve(named)] if named is not None else [None, *(peers.paired(tx) if everywhere else [])]
        )
        return [Host(peer.alias if peer else known.host(node.id), peer) for peer in found]

    return await node.store.run(job)


async def ask_each(asked: list[Host], ask: Callable[[Host], Awaitable[T]]) -> list[tuple[Host, T]]:
    """All at once, so that slow hosts cost one wait between them."""
    answers: dict[str, T] = {}

    async def one(host: Host) -> None:
        answers[host.alias] = await ask(host)

    async with trio.open_nursery() as nursery:
        for host in asked:
            nursery.start_soon(one, host)
    return [(host, answers[host.alias]) for host in asked]


async def _listed(node: Node, host: Host, problems: list[results.Problem]) -> list[Listed]:
    if (peer := host.peer) is None:
        return await directory.listed(node)
    try:
        return await node.ask(peer.id, "mailboxes", list[Listed])
    except Unanswered as error:
        known = await node.store.run(lambda tx: peers.listing(tx, peer.id))
        shown = " Its mailboxes are shown as last known." if known else ""
        problems.append(
            {"host": host.alias, "harness": None, "message": f"Cannot ask {host.alias}: {error}.{shown}"}
        )
        return [Listed(entry) for entry in known or ()]


def _shown(host: str, listed: Listed) -> results.Mailbox:
    entry, session = listed.entry, listed.session
    return {
        "name": entry.name,
        "id": entry.id,
        "address": f"{host}/{entry.name}",
        "host": host,
        "workspace": entry.workspace,
        "harness": entry.harness,
        "team": entry.team,
        "description": entry.description,
        "tags": list(entry.tags),
        "session": {
            "id": session.id,
            "reachable": session.reachable,
            "reason": session.reason,
            "status": session.status,
        }
        if session
        else None,
        "attached": None if listed.unfetched is None else session is not None,
        "unfetched": listed.unfetched,
        "oldest_age": listed.oldest_age,
        "route": listed.route,
        "paused": listed.paused,
    }
