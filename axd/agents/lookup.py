"""Serves `ax agent list` and `show`, for this host and its peers. A team sees only its own members."""

from collections.abc import Callable

from ax.protocol import results
from ax.protocol.errors import AxError
from ax.protocol.requests.agents import ListAgents, ShowAgent
from axd.agents import across_hosts, local_agents
from axd.agents.across_hosts import Host
from axd.agents.acting import Actor
from axd.agents.local_agents import Listed
from axd.base import paging
from axd.delivery.core import Core
from axd.delivery.naming import Names, not_on_host, parse_address
from axd.delivery.reach import Unanswered
from axd.sessions.attaching import SessionTracker
from axd.store.hosts import peers
from axd.store.hosts.mailboxes import Mailbox
from crypto.records import Entry
from registry import names
from registry.addresses import Named


async def list_agents(
    core: Core, tracker: SessionTracker, actor: Actor, request: ListAgents
) -> results.Page[results.Mailbox]:
    visible = await team_filter(actor)
    tags = {tag.lower().removeprefix("@") for tag in request.tags}
    words = (request.match or "").casefold().split()

    def wanted(entry: Entry) -> bool:
        fields = [entry.name, entry.description or "", entry.workspace or "", entry.harness, *entry.tags]
        text = " ".join(fields).casefold()
        return visible(entry) and tags <= set(entry.tags) and all(word in text for word in words)

    problems: list[results.Problem] = []
    asked = await across_hosts.hosts(core, request.host, everywhere=request.all_hosts)
    answers = await across_hosts.ask_each(asked, lambda host: _listed(core, tracker, host, problems))
    items = [_shown(host.alias, one) for host, found in answers for one in found if wanted(one.entry)]
    return {**paging.of_all(request.paging, items, lambda item: item["address"]), "errors": problems}


async def show_agent(
    core: Core, tracker: SessionTracker, actor: Actor, request: ShowAgent
) -> results.Mailbox:
    address = parse_address(request.address)
    if not isinstance(address, Named):
        message = f"{request.address!r} is not one mailbox."
        raise AxError("invalid_address", message, "Write NAME or HOST/NAME.")
    visible = await team_filter(actor)
    [host] = await across_hosts.hosts(core, address.host, everywhere=False)
    problems: list[results.Problem] = []
    listed = await _listed(core, tracker, host, problems)
    found = {one.entry.name: one for one in listed if visible(one.entry)}
    if address.name in found:
        return {**_shown(host.alias, found[address.name]), "warnings": [one["message"] for one in problems]}
    if problems:
        raise AxError("host_unreachable", problems[0]["message"], next="ax peer list")
    raise not_on_host(host.alias, address.name, names.near(address.name, found))


async def describe(core: Core, tracker: SessionTracker, mailbox: Mailbox) -> results.Mailbox:
    """Return a mailbox of this host as commands show it."""
    [listed] = await local_agents.listed(core.store, tracker, only=mailbox)
    return _shown(await core.store.run(lambda tx: Names(core.local, tx).host(core.local.id)), listed)


async def team_filter(actor: Actor) -> Callable[[Entry], bool]:
    """Return a test of whether the caller may see a mailbox."""
    own = await actor.teams()
    return lambda entry: own is None or entry.team is None or entry.team in own


async def _listed(
    core: Core, tracker: SessionTracker, host: Host, problems: list[results.Problem]
) -> list[Listed]:
    """Return a host's mailboxes. If it does not answer, add to `problems` and return those last known."""
    if (peer := host.peer) is None:
        return await local_agents.listed(core.store, tracker)
    try:
        return await core.reach.ask(peer.id, "mailboxes", list[Listed])
    except Unanswered as error:
        known = await core.store.run(lambda tx: peers.listing(tx, peer.id))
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
