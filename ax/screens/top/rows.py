"""Turns the overview into the rows of `ax top`, each with what a key may act on. Nothing here draws."""

from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from ax.protocol.overview import Agent, Logged, Overview, Prompt, Waiting
from ax.protocol.results import Peer, Problem
from ax.text import duration, fleet, owner, row
from ax.text.mail import sender
from ax.text.tasks import standing

# This is long enough for an agent to end an ordinary turn and come to its mail.
OLD_MAIL_SECONDS = 300

BAD, WARN, GOOD, QUIET = "$text-error", "$text-warning", "$text-success", "$foreground 60%"

# The worst comes first.
_STALLS = {
    "at a prompt": BAD,
    "cannot be woken": BAD,
    "notice held": WARN,
    "braked": WARN,
    "not fetching": WARN,
    "paused": WARN,
}
_STATES = {"fetched": GOOD, "delivered": "", "cancelled": QUIET, "expired": BAD, "failed": BAD}
TASK_STYLES = {"open": WARN, "taken": "", "done": GOOD, "failed": BAD, "cancelled": QUIET}
_CAUSES = {
    "prompt": BAD,
    "question": "$text-primary",
    "escalation": "$text-accent",
    "answer": "$text-success",
    "note": "$text-success",
}
_TELLING_FIELDS = ("command", "file_path", "filepath", "path", "url", "plan")

Cell = tuple[str, str]  # A cell is a text and its style.


class Row(NamedTuple):
    key: str  # This stays the same for as long as the row shows the same item.
    cells: tuple[Cell, ...]
    about: tuple[str, ...] = ()  # These lines say all that is known, since cells are cut to fit.
    stalled: bool = False
    host: str | None = None  # This is set only if the row stands for a whole host.
    agent: Agent | Waiting | None = None
    waiting: Waiting | None = None
    message: Logged | None = None
    queue: str | None = None  # This is a queue's address.
    task: str | None = None  # This is the ID of a task, which this host may not store.


def hosts(seen: Overview, now: float) -> list[Row]:
    def one(alias: str, link: Cell, facts: list[str | None]) -> Row:
        problems = [problem for problem in seen["errors"] if problem["host"] == alias]
        is_silent = any(problem["harness"] is None for problem in problems)
        notes = row(
            alias in seen["paused"] and "paused",
            is_silent and link[1] != BAD and "no answer",
            alias in seen["awaited"] and "asking",
        )
        facts = [link[0], notes, *facts, *(problem["message"] for problem in problems)]
        cells = ((alias, "bold"), (row(notes, link[0]), WARN if notes else link[1]))
        return Row(alias, cells, (alias, *filter(None, facts)), host=alias)

    return [
        one(seen["host"], ("this host", QUIET), []),
        *(one(peer["alias"], _link(peer, now), _peer_facts(peer)) for peer in seen["peers"]),
    ]


def _link(peer: Peer, now: float) -> Cell:
    routes = ", ".join(peer["routes"])
    if peer["connected"]:
        state, style = "linked" + (f", {routes}" if routes else ""), GOOD
    elif fleet.is_resting(peer):
        state, style = fleet.ON_DEMAND, QUIET
    elif routes:
        state, style = (
            (f"via {routes}", WARN) if peer.get("present") is not False else (f"away from {routes}", BAD)
        )
    else:
        state, style = f"down {age(peer['last_seen'], now)}" if peer["last_seen"] else "never linked", BAD
    role = "guest" if peer["guest"] else peer["role"] == "worker" and "worker"
    parts = (state, role, peer["queued"] and f"{peer['queued']} queued")
    return ", ".join(part for part in parts if isinstance(part, str)), style


def _peer_facts(peer: Peer) -> list[str | None]:
    return [
        peer["last_error"] and f"Last error: {peer['last_error']}",
        *peer["route_errors"],
        f"Addresses: {', '.join(peer['addresses']) or 'none'}",
        peer["version"] and f"Runs ax {peer['version']}",
        "A guest's agents are not shown." if peer["guest"] else None,
    ]


def agents(seen: Overview, now: float) -> list[Row]:
    """Return the stalled agents, then the hosts and harnesses that could not be asked, then the rest."""
    causes = {(item["address"], item["cause"]) for item in seen["feed"]}
    stalls = [(_stall(one, causes, now), one) for one in seen["agents"]]
    order = [*_STALLS, None]
    stalls.sort(key=lambda pair: (order.index(pair[0]), pair[1]["address"]))
    rows = [_agent(one, stall, now) for stall, one in stalls]
    stalled = sum(one.stalled for one in rows)
    return [*rows[:stalled], *map(unasked, seen["errors"]), *rows[stalled:]]


def unasked(problem: Problem) -> Row:
    said = problem["message"]
    return Row(f"? {problem['host']} {problem['harness']}", ((f"? {said}", WARN),), (said,))


def _stall(agent: Agent, causes: set[tuple[str, str]], now: float) -> str | None:
    if agent["status"] == "waiting":
        return "at a prompt"
    if agent["paused"]:  # A pause would explain each of the stalls below.
        return "paused"
    if agent["due_since"] and not agent["reachable"]:
        return "cannot be woken"
    for cause, stall in (("held", "notice held"), ("braked", "braked")):
        if (agent["address"], cause) in causes:
            return stall
    since = agent["due_since"]
    return "not fetching" if since and now - _seconds(since) >= OLD_MAIL_SECONDS else None


def _agent(agent: Agent, stall: str | None, now: float) -> Row:
    waits = agent.get("awaits") and f"waits for {agent['awaits']}"
    state = stall or waits or agent["status"] or (f"by {agent['route']}" if agent["route"] else "no session")
    style = f"bold {_STALLS[stall]}" if stall else GOOD if state in ("busy", waits) else QUIET
    since = agent["unfetched_since"]
    mail = since and f"{agent['unfetched']} unfetched {age(since, now)}"
    why = row(agent["paused"] and stall != "paused" and "paused", agent["waiting_for"] or agent["reason"])
    owes = agent["owes"] and f"owes {agent['owes']}"
    cells = (
        (f"{'!' if stall else ' '} {agent['address']}", style if stall else ""),
        (state, style),
        (row(mail or owes), _STALLS[stall] if stall else ""),
        (row(stall and why, agent["harness"], agent["workspace"]), QUIET),
    )
    about = (
        agent["address"],
        row(state, why),
        row(mail, owes),
        f"{agent['harness']} in {agent['workspace']}",
        f"Session {agent['session']}: {agent['status']}" if agent["session"] else "No session is attached.",
        agent["route"] and f"It is woken by {agent['route']}.",
        agent["pane"] and f"Pane {agent['pane']}",
    )
    return Row(agent["address"], cells, tuple(filter(None, about)), bool(stall), agent=agent)


def feed(seen: Overview, now: float) -> list[Row]:
    def one(item: Waiting) -> Row:
        said = " ".join((_asked(item["prompt"]) if item["prompt"] else item["text"] or "")[:500].split())
        cells = (
            (item["cause"], f"bold {_CAUSES.get(item['cause'], WARN)}"),
            (item["address"], ""),
            (age(item["since"], now) if item["since"] else "", QUIET),
            (f"{item['subject']}: {said}" if item["subject"] else said, ""),
        )
        return Row(f"{item['cause']} {item['address']} {item['id']}", cells, agent=item, waiting=item)

    return [one(item) for item in seen["feed"]]


def _asked(prompt: Prompt) -> str:
    """Return enough to tell one prompt from another. Nothing is approved on the strength of this."""
    given = prompt["input"] or {}
    gist = next((given[name] for name in _TELLING_FIELDS if isinstance(given.get(name), str)), None)
    return f"{prompt['tool']}: {gist}" if gist else prompt["tool"]


def outbox(seen: Overview, now: float) -> list[Row]:
    def one(item: Logged) -> Row:
        retry = None
        if item["next_attempt_at"]:
            left = _seconds(item["next_attempt_at"]) - now
            retry = f"retry in {duration(left)}" if left >= 1 else "retry now"
        return _message(item, age(item["sent_at"], now), row(retry, _gist(item), _why(item)))

    return [one(item) for item in seen["queue"]]


def traffic(seen: Overview, now: float) -> list[Row]:
    return messages(seen["traffic"], now)


def messages(items: list[Logged], now: float) -> list[Row]:
    def when(item: Logged) -> str:
        sent = _seconds(item["sent_at"])
        return datetime.fromtimestamp(sent).strftime("%H:%M:%S" if now - sent < 86400 else "%b %d")

    return [_message(item, when(item), _gist(item)) for item in items]


def _message(item: Logged, when: str, rest: str) -> Row:
    cells = (
        (when, QUIET),
        (sender(item), BAD if item["revoked"] else ""),
        (f"→ {item['to']}", ""),
        _state(item),
        (rest, ""),
    )
    return Row(message_key(item), cells, message=item)


def _state(item: Logged) -> Cell:
    if (task := item.get("task")) and item["state"] in ("delivered", "fetched"):
        return f"task {standing(task)}", TASK_STYLES[task["state"]]
    return item["label"], _STATES.get(item["state"], WARN)


def message_key(item: Logged) -> str:
    """Return a key that includes the sender. Senders choose IDs, so two hosts may use the same one."""
    return f"{item['from']} {item['id']}"


def _gist(item: Logged) -> str:
    return ": ".join(filter(None, (item["subject"], item["preview"])))


def _why(item: Logged) -> str | None:
    facts = "; ".join(filter(None, ("may have arrived" if item["uncertain"] else None, item["reason"])))
    return f"({facts})" if facts else None


def details(chosen: Row) -> list[str]:
    if item := chosen.waiting:
        return [f"{item['cause'].capitalize()} on {item['host']}", *owner.waiting(item)]
    return list(chosen.about)


def summary(seen: Overview, stalled: int) -> Iterator[Cell]:
    yield f"{len(seen['agents'])} agent{'s' * (len(seen['agents']) != 1)}", ""
    if stalled:
        yield f"{stalled} stalled", f"bold {BAD}"
    if seen["feed"]:
        yield f"{len(seen['feed'])} for you", f"bold {WARN}"
    if silent := [one["host"] for one in seen["errors"] if one["harness"] is None]:
        yield f"could not ask {', '.join(silent)}", WARN


def age(timestamp: str, now: float) -> str:
    return duration(max(0, now - _seconds(timestamp)))  # Another host's clock may be ahead.


def _seconds(timestamp: str) -> float:
    return datetime.fromisoformat(timestamp).timestamp()
