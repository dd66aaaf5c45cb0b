"""Counts what a message costs in statements, commits and hops to a thread, which no busy machine changes.

The limits are those that docs/performance.md gives. Lower them when the code gets leaner.
"""

from collections import Counter

import pytest
import trio
import trio.testing

from ax.protocol.ids import new_id
from ax.protocol.requests import mail
from tests.support import cluster as clusters

_FRAMING = ("BEGIN", "COMMIT", "ROLLBACK", "SAVEPOINT", "RELEASE")


class Counts:
    """Counts for both hosts together."""

    def __init__(self):
        self.hosts = []
        self._counted = Counter()

    async def hop(self, work):
        self._counted["hops"] += 1
        await trio.lowlevel.checkpoint()
        return work()

    def follow(self, host):
        self.hosts.append(host)
        for driver in (host.core.store._driver, host.core.reader._driver):
            driver.set_trace_callback(self._statement)

    async def at_rest(self):
        """Return the counts since the last call, once nothing is left to do."""
        await trio.testing.wait_all_tasks_blocked()
        return self.take()

    def take(self):
        commits = sum(host.core.store.commit_times.buckets()[-1][1] for host in self.hosts)
        counted, self._counted = self._counted, Counter(commits=-commits)
        return counted["statements"], counted["commits"] + commits, counted["hops"]

    def _statement(self, sql):
        self._counted["statements"] += not sql.startswith(_FRAMING)


@pytest.fixture
async def counted(cluster, monkeypatch):
    """The clock stands still, so no timer adds work and the disk counts as quick."""
    counts = Counts()
    monkeypatch.setattr(clusters, "inline", counts.hop)
    cluster.quick_commit_seconds = 1
    a, b = await cluster.paired("a", "b")
    agents = await a.agent("ann"), await a.agent("amy"), await b.agent("bob")
    await a.drained()
    await b.drained()
    counts.follow(a)
    counts.follow(b)
    await counts.at_rest()
    return counts, *agents


def within(counts, *, statements, commits, hops):
    return all(one <= most for one, most in zip(counts, (statements, commits, hops), strict=True))


async def test_a_local_send(counted, autojump_clock):
    counts, ann, _, _ = counted
    await ann.send("amy")
    assert within(found := await counts.at_rest(), statements=16, commits=1, hops=0), found


async def test_a_status(counted, autojump_clock):
    counts, ann, _, _ = counted
    sent = await ann.send("b/bob")
    await counts.at_rest()
    await ann.call(mail.Status(sent["id"]))
    assert within(found := await counts.at_rest(), statements=7, commits=0, hops=0), found


async def test_a_message_to_a_waiter_on_another_host(counted, nursery, autojump_clock):
    counts, ann, _, bob = counted
    until_read = []
    nursery.start_soon(lambda: bob.call(mail.Wait(600), show=lambda _: until_read.extend(counts.take())))
    await counts.at_rest()
    sent = await ann.send("b/bob")
    afterwards = await counts.at_rest()
    assert (await ann.host.status(sent["id"]))["state"] == "fetched"
    in_all = [sum(pair) for pair in zip(until_read, afterwards, strict=True)]
    assert until_read[1] == 2, "one commit on each host comes before the reader has it"
    assert within(in_all, statements=81, commits=5, hops=0), in_all


async def test_a_batch_to_another_host(counted, autojump_clock):
    counts, ann, _, _ = counted
    drafts = [mail.Draft(new_id("m"), "text", "b/bob") for _ in range(256)]
    await ann.call(mail.Send(drafts, settle=False))
    found = await counts.at_rest()
    assert (await ann.host.status(drafts[-1].id))["state"] == "delivered"
    assert within(found, statements=848, commits=4, hops=3), found
