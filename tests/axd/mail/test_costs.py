"""What an agent looks at all day costs no more as its store fills. Cost is SQLite's own count of steps."""

import pytest

from ax.protocol.requests import Paging, agents, mail
from ax.protocol.requests.conversations import Pending, Todo
from tests.support.costs import multiply

LOOKS = {
    "inbox": mail.Inbox(False, Paging()),
    "inbox --all": mail.Inbox(True, Paging()),
    "pending": Pending(None, False, Paging()),
    "pending --direction outgoing --stale": Pending("outgoing", True, Paging()),
    "todo": Todo(),
    "whoami": agents.WhoAmI(),
}


async def steps(agent, request):
    count = 0

    def step():
        nonlocal count
        count += 1

    drivers = (agent.host.core.store._driver, agent.host.core.reader._driver)
    for driver in drivers:
        driver.set_progress_handler(step, 1)
    await agent.call(request, wants_attention=True)
    for driver in drivers:
        driver.set_progress_handler(None, 1)
    return count


@pytest.mark.parametrize("total", [2000, pytest.param(100_000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("kind", ["fetched", "unread", "fyi", "open"])
async def test_looking_costs_no_more_in_a_full_store(cluster, autojump_clock, kind, total):
    host = await cluster.host("a")
    ann, bob = await host.agent("ann"), await host.agent("bob")
    sent = await ann.send("bob", attention="fyi" if kind == "fyi" else "background", request=kind == "open")
    if kind == "fetched":
        await bob.fetch(sent["id"])

    async def costs(size):
        await multiply(host, sent["id"], size)
        last = await ann.send("bob", attention="background", request=True)  # behind all of the rest
        found = {
            (one.name, name): await steps(one, look) for one in (ann, bob) for name, look in LOOKS.items()
        }
        await ann.call(mail.Cancel(last["id"]))
        return found

    few, many = await costs(100), await costs(total)
    assert {look: (few[look], cost) for look, cost in many.items() if cost > 1.1 * few[look]} == {}
