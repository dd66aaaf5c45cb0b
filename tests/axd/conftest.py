from typing import NamedTuple

import pytest

from tests.support.cluster import Agent, Host


class Two(NamedTuple):
    a: Host
    b: Host
    ann: Agent
    bob: Agent

    async def unanswered(self, **fields):
        """Send a message that `b` commits, and stop `b` before its receipt is through."""
        net = self.a.cluster.net
        net.partition(self.a.ip, self.b.ip)
        sent = await self.ann.send("b/bob", settle=False, **fields)
        assert await self.a.offer(self.b, await self.a.record(sent["id"])) == []
        await self._sever()
        return sent["id"]

    async def lost(self, **fields):
        """Send a message into a link that has silently died, and stop `b`."""
        self.a.cluster.net.partition(self.a.ip, self.b.ip)
        sent = await self.ann.send("b/bob", settle=False, **fields)
        await self._sever()
        return sent["id"]

    async def stop_b(self):
        """So that `a` knows that there is no link."""
        await self.b.stop()
        with self.a.core.signals.watch(("peers", "")) as watch:
            while self.b.id in self.a.core.reach.links:
                await watch.wait()

    async def _sever(self):
        net = self.a.cluster.net
        net.cut(self.a.ip, self.b.ip)
        await self.stop_b()
        net.heal(self.a.ip, self.b.ip)


@pytest.fixture
async def two(cluster, autojump_clock):
    """Two linked hosts with an agent each, and nothing owed between them."""
    a, b = await cluster.paired("a", "b")
    made = Two(a, b, await a.agent("ann"), await b.agent("bob"))
    await a.drained()
    await b.drained()
    return made
