"""Serves `ax agent sessions`, which lists what runs here and on peers, with or without a mailbox."""

from collections import Counter
from collections.abc import Callable, Iterator

from ax.protocol import results
from ax.protocol.requests.agents import ListSessions
from axd.agents import across_hosts, local_agents, lookup
from axd.agents.across_hosts import Host
from axd.agents.acting import Actor
from axd.agents.local_agents import RunningSessions
from axd.base import paging
from axd.delivery.core import Core
from axd.delivery.reach import Unanswered
from axd.sessions.attaching import SessionTracker
from crypto.records import Entry
from registry import addresses


async def list_sessions(
    core: Core, tracker: SessionTracker, actor: Actor, request: ListSessions
) -> results.Page[results.Session]:
    visible = await lookup.team_filter(actor)
    problems: list[results.Problem] = []

    async def ask(host: Host) -> RunningSessions:
        try:
            if host.peer:
                found = await core.reach.ask(host.peer.id, "sessions", RunningSessions)
            else:
                found = await local_agents.sessions(core.store, tracker)
        except Unanswered as error:
            problems.append(across_hosts.problem(host, error))
            return RunningSessions((), {})
        problems.extend(across_hosts.harness_problems(host, found.errors))
        return found

    answers = await across_hosts.ask_each(await across_hosts.hosts(core, request.host, everywhere=True), ask)
    items = [item for host, found in answers for item in _shown(host.alias, found, visible)]
    page = paging.of_all(request.paging, items, lambda it: f"{it['host']}/{it['harness']}/{it['session']}")
    return {**page, "errors": problems}


def _shown(host: str, found: RunningSessions, visible: Callable[[Entry], bool]) -> Iterator[results.Session]:
    per_folder = Counter((one.harness, one.workspace) for one in found.running)
    for one in found.running:
        mailboxes = [entry.name for entry in one.mailboxes if visible(entry)]
        if one.mailboxes and not mailboxes:
            continue
        # The folder is the address that outlasts a session, if it leaves no doubt and works as printed.
        alone = per_folder[one.harness, one.workspace] == 1 and one.sole_in_workspace
        place = (
            addresses.workspace_place(one.harness, one.workspace)
            if alone and one.workspace.isprintable()
            else addresses.session_place(one.harness, one.session.id)
        )
        yield {
            "host": host,
            "harness": one.harness,
            "session": one.session.id,
            "workspace": one.workspace,
            "address": f"{host}/{mailboxes[0] if len(one.mailboxes) > 1 else place}",
            "status": local_agents.known_status(one.session),
            "waiting_for": one.waiting_for,
            "pane": one.pane,
            "awaits": local_agents.known_wait(one.awaits),
            "reachable": one.session.reachable,
            "reason": one.session.reason,
            "mailbox": mailboxes[0] if mailboxes else None,
        }
