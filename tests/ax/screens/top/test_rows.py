"""What `ax top` makes of an overview, in the cases that take real daemons minutes or more hosts to reach."""

from datetime import UTC, datetime

import pytest

from ax.protocol.overview import Agent, Logged
from ax.protocol.results import Peer
from ax.screens.top import rows

NOW = 1_800_000_000


def ago(seconds):
    return datetime.fromtimestamp(NOW - seconds, UTC).isoformat()


def made(kind, **fields):
    return dict.fromkeys(kind.__annotations__) | fields


def agent(name, **fields):
    due = {"due_since": fields.get("unfetched_since")}
    return made(Agent, address=name, mailbox=name, status="idle", reachable=True) | due | fields


def seen(**fields):
    empty = {name: [] for name in ("paused", "peers", "agents", "feed", "errors", "awaited")}
    return {"host": "a", **empty, **fields}


def words(shown):
    return [[text for text, _ in one.cells] for one in shown]


def test_no_stalled_agent_hides_below_a_healthy_one():
    agents = [
        agent("a", unfetched=1, unfetched_since=ago(299)),
        agent("b", status=None, reachable=False),
        agent("c", paused=True),
        agent("d", status="busy", unfetched=2, unfetched_since=ago(300)),
        agent("e"),
        agent("f", status=None, reachable=False, unfetched=1, unfetched_since=ago(-60)),
        agent("g", status="waiting", paused=True),
        agent("h", status=None, reachable=False, unfetched=1, unfetched_since=ago(600), due_since=None),
        agent("i", status=None, route="tmux"),
    ]
    errors = [{"host": "nas", "harness": None, "message": "Cannot ask nas."}]
    shown = rows.agents(seen(agents=agents, errors=errors, feed=[{"address": "e", "cause": "braked"}]), NOW)
    assert [one[:3] for one in words(shown)] == [
        ["! g", "at a prompt", ""],
        ["! f", "cannot be woken", "1 unfetched 0s"],
        ["! e", "braked", ""],
        ["! d", "not fetching", "2 unfetched 5m"],
        ["! c", "paused", ""],
        ["? Cannot ask nas."],
        ["  a", "idle", "1 unfetched 5m"],
        ["  b", "no session", ""],
        ["  h", "no session", "1 unfetched 10m"],
        ["  i", "by tmux", ""],
    ]


@pytest.mark.parametrize(
    ("peer", "link"),
    [
        ({}, "never linked"),
        ({"last_seen": ago(7200), "queued": 3}, "down 2h, 3 queued"),
        ({"routes": ["hub fleet", "carrier nas"]}, "via hub fleet, carrier nas"),
        ({"routes": ["hub fleet"], "present": False}, "away from hub fleet"),
        ({"connected": True, "routes": ["hub fleet"], "guest": True}, "linked, hub fleet, guest"),
    ],
)
def test_a_host_that_a_route_reaches_is_not_called_down(peer, link):
    peers = [made(Peer, alias="b", addresses=[], present=True) | {"routes": [], "route_errors": []} | peer]
    assert words(rows.hosts(seen(peers=peers), NOW))[1] == ["b", link]


def test_a_linked_host_that_does_not_answer_does_not_look_well():
    peers = [made(Peer, alias="b", addresses=[], connected=True, routes=[], route_errors=[])]
    errors = [{"host": "b", "harness": None, "message": "Cannot ask b: it runs an older ax."}]
    [_, shown] = rows.hosts(seen(peers=peers, errors=errors), NOW)
    assert shown.cells[1] == ("no answer  linked", rows.WARN)
    assert errors[0]["message"] in rows.details(shown)


def test_a_countdown_runs_on_the_clock_and_never_below_zero():
    overview = seen(queue=[made(Logged, sent_at=ago(0), next_attempt_at=ago(-8), **{"from": "a/ann"})])
    assert [words(rows.outbox(overview, NOW + later))[0][-1] for later in (0, 5, 60)] == [
        "retry in 8s",
        "retry in 3s",
        "retry now",
    ]
