from typing import NamedTuple

import pytest
import trio

from ax.protocol.requests.queues import CreateQueue
from tests.support.cluster import Agent, Host


class Scene(NamedTuple):
    """`a` has the queue `jobs`, with a lease of a minute. The sender and the takers are on other hosts."""

    a: Host
    b: Host
    c: Host
    sam: Agent
    tom: Agent
    una: Agent


@pytest.fixture
async def scene(cluster):
    a, b, c = await cluster.paired("a", "b", "c")
    for host in (a, b, c):
        host.without_harnesses()
    await a.call(CreateQueue("jobs", 60))
    made = Scene(a, b, c, await b.agent("sam"), await c.agent("tom"), await c.agent("una"))
    await trio.sleep(1)
    return made
