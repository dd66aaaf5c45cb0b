"""What takes hours. The session is a real process, so the clock is moved by hand and never jumps itself."""

import json

import pytest
import trio
import trio.testing

from ax.protocol.ids import new_id
from ax.protocol.requests import agents, mail
from axd import pausing
from tests.support.agents import ids
from tests.support.cluster import until
from tests.support.machines import eventually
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


async def pause(host, paused, mailbox=None):
    await host.node.store.run(lambda tx: pausing.set_paused(tx, mailbox, paused))


async def hook(host, claude, event):
    given = json.dumps({"hook_event_name": event, "session_id": claude.id}).encode()
    child = claude.start(
        ["sh", "-c", "echo $$ > pid.new; mv pid.new pid; until [ -e end ]; do sleep 0.02; done"]
    )
    pid_file = claude.workspace / "pid"
    pid = int(await trio.to_thread.run_sync(eventually, lambda: pid_file.exists() and pid_file.read_text()))
    said = await host.call(agents.Hook("claude", given), pid=pid)
    (claude.workspace / "end").touch()
    await trio.to_thread.run_sync(child.result)
    for name in ("pid", "end"):
        (claude.workspace / name).unlink()
    return said


async def test_a_pause_holds_back_even_the_owners_mail_and_resume_gives_one_notice(host, claude):
    ann = await host.agent("ann")
    await pause(host, True)
    sent = [(await ann.send("bob", attention="interrupt"))["id"], new_id("m")]
    await host.call(mail.Send([mail.Draft(sent[1], "stop", "bob")], owner=True))
    for one in sent:
        await notice_is(host, one, "owed", "paused")
    assert claude.notices == []

    await pause(host, False)
    await notice_is(host, sent[1], "sent")
    assert list(map(ids, claude.notices)) == [sent]
    assert (await host.status(sent[0]))["reason"] is None


async def test_no_hook_continues_the_turn_of_a_paused_mailbox(host, claude):
    ann = await host.agent("ann")
    claude.update(messagingSocketPath=None)
    mailbox = (await host.call(agents.ShowAgent("bob")))["id"]
    await pause(host, True, mailbox)
    sent = (await ann.send("bob", attention="interrupt"))["id"]
    assert [await hook(host, claude, event) for event in ("Stop", "PostToolUse", "UserPromptSubmit")] == [
        ""
    ] * 3
    await pause(host, False, mailbox)
    assert ids(await hook(host, claude, "Stop")) == [sent]


async def test_a_paused_host_asks_no_session_to_set_itself_up(host):
    ann = await host.agent("ann")
    await pause(host, True)
    with StandInClaude(host.folder, ann.workspace) as stranger:
        sent = (await ann.send(f"localhost/claude:{stranger.id}"))["id"]
        await notice_is(host, sent, "owed", "paused")
        assert stranger.notices == []
        await pause(host, False)
        [plea] = await trio.to_thread.run_sync(stranger.wait_for_notices, 1)
        assert "ax agent setup" in plea
        assert (await host.status(sent))["reason"] == "no mailbox yet"
