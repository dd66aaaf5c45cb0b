"""Finding agents: mailboxes on this host and on peers. A team sees only its own members."""

from collections.abc import Callable
from pathlib import Path

from ax.protocol import results
from ax.protocol.errors import AxError
from ax.protocol.requests.agents import ListAgents, ShowAgent
from axd.agents import across_hosts, directory
from axd.agents.across_hosts import Host
from axd.agents.acting import Call
from axd.agents.directory import Listed
from axd.base import paging
from axd.delivery.core import Node
from axd.delivery.naming import Names, not_on_host, parse_address
from axd.peers.exchange.queries import Unanswered
from axd.sessions import attaching
from axd.store.hosts import mailboxes, peers
from axd.store.hosts.mailboxes import Mailbox
from crypto.records import Entry
from registry import agent_toml, names
from registry.addresses import Named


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
    asked = await across_hosts.hosts(call.node, request.host, everywhere=request.all_hosts)
    answers = await across_hosts.ask_each(asked, lambda host: _listed(call.node, host, problems))
    items = [_shown(host.alias, one) for host, found in answers for one in found if wanted(one.entry)]
    return {**paging.of_all(request.paging, items, lambda item: item["address"]), "errors": problems}


async def show_agent(call: Call, request: ShowAgent) -> results.Mailbox:
    address = parse_address(request.address)
    if not isinstance(address, Named):
        raise AxError(
            "invalid_address", f"{request.address!r} is not one mailbox.", "Write NAME or HOST/NAME."
        )
    visible = await team_filter(call)
    [host] = await across_hosts.hosts(call.node, address.host, everywhere=False)
    problems: list[results.Problem] = []
    found = {one.entry.name: one for one in await _listed(call.node, host, problems) if visible(one.entry)}
    if address.name in found:
        return {**_shown(host.alias, found[address.name]), "warnings": [one["message"] for one in problems]}
    if problems:
        raise AxError("host_unreachable", problems[0]["message"], next="ax peer list")
    raise not_on_host(host.alias, address.name, names.near(address.name, found))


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


async def _listed(node: Node, host: Host, problems: list[results.Problem]) -> list[Listed]:
    if (peer := host.peer) is None:
        return await directory.listed(node)
    try:
        return await node.ask(peer.id, "mailboxes", list[Listed])
    except Unanswered as error:
        known = await node.store.run(lambda tx: peers.listing(tx, peer.id))
        shown = " Its mailboxes are shown as last known." if known else ""
        problems.append(across_hosts.problem(host, error, shown))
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
