"""A session keeps its task while it is at work, and is reminded once when it is not."""

import pytest
import trio

from ax.protocol.requests import remote
from tests.axd.control.test_turns import begin_tool
from tests.axd.waking.test_notifier import pause
from tests.support.queues import becomes, task_of

pytest_plugins = ["tests.support.queue_sessions"]


@pytest.fixture
async def bob(scene, worker, autojump_clock):
    """This session is in the turn in which it took `bob.task`."""
    bob = await worker(scene.c, "bob")
    await scene.sam.send("a/jobs")
    bob.task = await bob.take()
    return bob


async def state(scene, bob):
    task = await task_of(scene.sam, bob.task)
    return task["state"], task["tries"]


async def test_a_lease_is_renewed_during_a_turn_a_prompt_and_a_wait(scene, bob, autojump_clock):
    await trio.sleep(200)
    bob.claude.set_status("waiting", "permission prompt")
    await trio.sleep(200)
    await scene.c.restart()
    await trio.sleep(200)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(bob.wait)
        await trio.sleep(1)
        bob.end_turn()
        await trio.sleep(200)
        assert (await state(scene, bob), bob.told) == (("taken", 1), [])
        await scene.sam.send("c/bob")
    assert (await bob.reply(bob.task))["accepted"]


async def test_an_idle_taker_is_reminded_once_and_then_loses_the_task_and_is_told(scene, bob, autojump_clock):
    bob.end_turn()
    await trio.sleep(11)
    [reminder] = bob.claude.wait_for_notices(1)
    assert reminder.endswith(f"\nax messages fetch {bob.task} --workspace {bob.workspace} --agent bob")
    await bob.begin_turn()
    await trio.sleep(200)
    bob.end_turn()
    await scene.c.restart()
    await trio.sleep(45)
    assert await state(scene, bob) == ("taken", 1)
    await becomes(scene.sam, bob.task, "open", seconds=25)
    await trio.sleep(11)
    [report] = await bob.reports()
    assert (report["subject"], bob.task in report["body"]) == ("Lease lost", True)
    assert (bob.reminders, len(bob.told), report["id"] in bob.told[1]) == (1, 2, True)


async def test_a_session_that_ends_loses_its_task_after_the_lease(scene, bob, autojump_clock):
    bob.claude.kill()
    await trio.sleep(45)
    assert await state(scene, bob) == ("taken", 1)
    assert (await becomes(scene.sam, bob.task, "open", seconds=25))["tries"] == 1


async def test_a_session_keeps_its_task_through_a_clear(scene, bob, autojump_clock):
    bob.claude.clear()
    await trio.sleep(200)
    assert await state(scene, bob) == ("taken", 1)


@pytest.mark.parametrize("order", ["abort", "pause"])
async def test_no_reminder_undoes_what_the_owner_ordered(scene, bob, order, autojump_clock):
    if order == "abort":
        begin_tool(bob.claude, "one")
        await scene.c.call(remote.AllowControl())
        await scene.c.call(remote.AbortAgent("bob"))
    else:
        await pause(scene.c, True)
    bob.end_turn()
    await trio.sleep(55)
    assert bob.told == []
    await becomes(scene.sam, bob.task, "open", seconds=25)
    assert bob.reminders == 0
