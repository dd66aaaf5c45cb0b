"""Serves `ax agent list` and `show`, for this host and its peers. A team sees only its own members."""

import math
from collections.abc import Callable
from typing import NamedTuple

from ax.protocol import results
from ax.protocol.errors import AxError
from ax.protocol.requests.agents import ListAgents, ShowAgent
from axd.agents import across_hosts, local_agents
from axd.agents.across_hosts import Host
from axd.agents.acting import Actor
from axd.agents.local_agents import LISTED, Listed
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

_MOST_PAGES = 100  # A peer must not be able to keep a command asking for ever.


class _Wanted(NamedTuple):
    """This asks a host for `enough` mailboxes that pass the `test`, and whose names follow `after`."""

    test: Callable[[Entry], bool]
    after: str = ""
    enough: float = math.inf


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
    enough = paging.probe(request.paging)

    async def ask(host: Host) -> list[Listed]:
        after = _name_cursor(host, request.paging.after or "")
        return await _listed(core, tracker, host, problems, _Wanted(wanted, after, enough))

    answers = await across_hosts.ask_each(asked, ask)
    items = [_shown(host.alias, one) for host, found in answers for one in found]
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
    named = _Wanted(lambda entry: entry.name == address.name and visible(entry), enough=1)
    if found := await _listed(core, tracker, host, problems, named):
        return {**_shown(host.alias, found[0]), "warnings": [one["message"] for one in problems]}
    if problems:
        raise AxError("host_unreachable", problems[0]["message"], next="ax peer list")
    others = await _listed(core, tracker, host, problems, _Wanted(visible))
    raise not_on_host(host.alias, address.name, names.near(address.name, (one.entry.name for one in others)))


async def describe(core: Core, tracker: SessionTracker, mailbox: Mailbox) -> results.Mailbox:
    """Return a mailbox of this host as commands show it."""
    [listed] = await local_agents.listed(core.store, tracker, only=mailbox)
    return _shown(await core.store.run(lambda tx: Names(core.local, tx).host(core.local.id)), listed)


async def team_filter(actor: Actor) -> Callable[[Entry], bool]:
    """Return a test of whether the caller may see a mailbox."""
    own = await actor.teams()
    return lambda entry: own is None or entry.team is None or entry.team in own


def _name_cursor(host: Host, after: str) -> str:
    """Return the name after which this host's addresses follow the address `after`."""
    prefix = f"{host.alias}/"
    if after.startswith(prefix):
        return after.removeprefix(prefix)[: names.LONGEST]
    return "" if after < prefix else "~"


async def _listed(
    core: Core, tracker: SessionTracker, host: Host, problems: list[results.Problem], wanted: _Wanted
) -> list[Listed]:
    """Return a host's wanted mailboxes. What it does not list is as last known, and adds to `problems`."""
    found, after = list[Listed](), wanted.after
    try:
        for _ in range(_MOST_PAGES):
            if host.peer is None:
                page = await local_agents.listed(core.store, tracker, after=after)
            else:
                page = await core.reach.ask(host.peer.id, "mailboxes", list[Listed], after or None)
            fresh = [one for one in page if one.entry.name > after]
            found += [one for one in fresh if wanted.test(one.entry)]
            if len(page) < LISTED or len(found) >= wanted.enough:
                return found
            if not fresh:  # ax 0.1 and 0.2 answer every such query with the first page.
                break
            after = fresh[-1].entry.name
    except Unanswered as error:
        known = await _last_known(core, host)
        shown = f" Its mailboxes{_cut(known)} are shown as last known." if known else ""
        problems.append(across_hosts.problem(host, error, shown))
    else:
        known = await _last_known(core, host)
        if len(known) != LISTED:
            problems.append(_stopped_short(host, known))
    return found + [Listed(entry) for entry in known if entry.name > after and wanted.test(entry)]


async def _last_known(core: Core, host: Host) -> tuple[Entry, ...]:
    return await core.store.run(lambda tx: host.peer and peers.listing(tx, host.peer.id)) or ()


def _cut(listing: tuple[Entry, ...]) -> str:
    return "" if peers.is_whole(listing) else f", up to the first {len(listing):,},"


def _stopped_short(host: Host, known: tuple[Entry, ...]) -> results.Problem:
    shown = f" The others{_cut(known)} are shown as last known." if len(known) > LISTED else ""
    message = f"{host.alias} lists only some of its mailboxes.{shown} Upgrade ax there, or list them there."
    return {"host": host.alias, "harness": None, "message": message}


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
            "status": local_agents.known_status(session),
        }
        if session
        else None,
        "attached": None if listed.unfetched is None else session is not None,
        "unfetched": listed.unfetched,
        "oldest_age": listed.oldest_age,
        "route": listed.route,
        "paused": listed.paused,
        "awaits": local_agents.known_wait(listed.awaits),
    }
