"""What takes hours. The session is a real process, so the clock is moved by hand and never jumps itself."""

import pytest
import trio
import trio.testing

from ax.protocol.requests import agents, mail
from tests.support.agents import ids
from tests.support.cluster import until
from tests.support.standins import StandInClaude


@pytest.fixture
def clock():
    return trio.testing.MockClock(rate=1)


@pytest.fixture
async def host(cluster, clock):
    return await cluster.host("a", wake_burst=2, wake_interval=600)


@pytest.fixture
async def claude(host):
    (host.folder / "bob").mkdir()
    with StandInClaude(host.folder, host.folder / "bob") as session:
        await host.call(agents.Setup("bob", "claude"), session=session.id)
        yield session


async def notice_is(host, message, state, reason=""):
    async def so():
        status = await host.status(message)
        return status["notice"]["state"] == state and reason in (status["reason"] or "")

    await until(so, 10)


async def later(clock, seconds):
    await trio.testing.wait_all_tasks_blocked(0.02)
    clock.jump(seconds)


async def test_a_recipient_that_is_busy_for_two_hours_gets_one_notice_in_all(host, claude, clock):
    ann = await host.agent("ann")
    claude.set_status("busy")
    sent = (await ann.send("bob"))["id"]
    await notice_is(host, sent, "owed", "busy")
    await later(clock, 7200)
    claude.set_status("idle")
    await notice_is(host, sent, "sent")

    await later(clock, 7200)
    last = (await ann.send("bob"))["id"]
    await notice_is(host, last, "sent")
    assert list(map(ids, claude.notices)) == [[sent], [last]]
    assert (await host.status(sent))["notice"]["age"] >= 7200
    assert (await host.call(mail.Fetch([sent]), agent="bob"))["items"][0]["body"] == "text"


async def test_the_brake_lets_go_by_itself_and_drops_nothing(host, claude, clock):
    ann, sent = await host.agent("ann"), []
    for state, reason in (("sent", ""), ("sent", ""), ("owed", "loop brake"), ("owed", "loop brake")):
        sent.append((await ann.send("bob"))["id"])
        await notice_is(host, sent[-1], state, reason)
        await later(clock, 10)
    await later(clock, 600)
    await notice_is(host, sent[-1], "sent")
    assert list(map(ids, claude.notices)) == [sent[:1], sent[1:2], sent[2:]]
