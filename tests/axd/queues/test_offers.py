"""Which joined agent is woken for a task, and when none is."""

import pytest
import trio

from ax.protocol.requests import agents, remote
from ax.protocol.requests.queues import CreateQueue, LeaveQueue, ListQueues
from registry.harnesses import Harnesses
from tests.axd.control.test_turns import begin_tool
from tests.axd.waking.test_notifier import pause
from tests.support.queues import take

pytest_plugins = ["tests.support.queue_sessions"]


async def joined(scene):
    [queue] = (await scene.a.call(ListQueues(), agent=None))["items"]
    return queue["joined"]


@pytest.mark.parametrize("hosts", ["aaa", "abc"])
async def test_one_task_wakes_one_agent_and_then_the_next_if_that_one_does_not_take_it(
    scene, worker, hosts, autojump_clock
):
    left = [await (await worker(getattr(scene, one), f"w{n}")).join() for n, one in enumerate(hosts)]
    everyone, sent = list(left), await scene.sam.send("a/jobs", "SECRET")

    async def woken_within(seconds):
        await trio.sleep(seconds)
        [one] = [one for one in left if one.offers]
        left.remove(one)
        return one

    first = await woken_within(2)
    assert first.claude.wait_for_notices(1) == [
        "ax: a task is open in a/jobs. To take it, run:\n"
        f"ax queue take a/jobs --timeout 5 --workspace {first.workspace} --agent {first.name}"
    ]
    await first.begin_turn()
    await trio.sleep(10)
    assert not any(one.offers for one in left)
    first.end_turn()
    await woken_within(2)
    await trio.sleep(25)
    assert not any(one.offers for one in left)
    assert await (await woken_within(6)).take() == sent["id"]
    await trio.sleep(120)
    assert [one.offers for one in everyone] == [1, 1, 1]


async def test_two_tasks_wake_two_agents_of_three(scene, worker, autojump_clock):
    three = [await (await worker(host, "w")).join() for host in scene[:3]]
    for _ in range(2):
        await scene.sam.send("a/jobs")
    await trio.sleep(20)
    assert sorted(one.offers for one in three) == [0, 1, 1]


async def test_an_agent_that_ignored_an_offer_is_woken_again_only_for_a_new_task(
    scene, worker, autojump_clock
):
    bob = await (await worker(scene.c, "bob")).join()
    await scene.sam.send("a/jobs")
    await bob.is_offered(1)
    await bob.begin_turn()
    bob.end_turn()
    await trio.sleep(600)
    assert bob.offers == 1
    await scene.sam.send("a/jobs")
    await bob.is_offered(2)
    assert len(bob.claude.wait_for_notices(2)) == 2


async def test_an_agent_that_answers_goes_on_through_a_backlog(scene, worker, autojump_clock):
    sent = [(await scene.sam.send("a/jobs"))["id"] for _ in range(3)]
    bob = await (await worker(scene.c, "bob")).join()
    for count, task in enumerate(sent, 1):
        await bob.is_offered(count)
        assert await bob.take() == task
        await bob.reply(task)
        bob.end_turn()
    await trio.sleep(120)
    assert len(bob.told) == 3


async def test_the_loop_brake_slows_a_queue_that_never_runs_dry(cluster, worker, autojump_clock):
    a = await cluster.host("a", wake_burst=2, wake_interval=100)
    await a.call(CreateQueue("jobs"))
    bob, ann = await (await worker(a, "bob")).join(), await a.agent("ann")
    await ann.send("jobs")
    for count in (1, 2):
        await bob.is_offered(count)
        await bob.reply(await bob.take())
        await ann.send("jobs")
        bob.end_turn()
    await trio.sleep(80)
    assert bob.offers == 2
    await bob.is_offered(3, 20)


@pytest.mark.parametrize("obstacle", ["turn", "prompt", "pause", "task"])
async def test_an_agent_is_woken_only_once_it_is_free(scene, worker, obstacle, autojump_clock):
    bob = await worker(scene.c, "bob")
    if obstacle == "task":
        await scene.sam.send("a/jobs")
        held = await bob.take()
        bob.end_turn()
    elif obstacle == "pause":
        await pause(scene.c, True)
    else:
        bob.claude.set_status(*{"turn": ["busy"], "prompt": ["waiting", "permission prompt"]}[obstacle])
    await bob.join()
    await scene.sam.send("a/jobs")
    await trio.sleep(50)
    assert bob.offers == 0
    if obstacle == "task":
        await bob.reply(held)
    elif obstacle == "pause":
        await pause(scene.c, False)
    else:
        bob.end_turn()
    await bob.is_offered(1)


async def test_an_agent_whose_harness_does_not_say_whether_it_is_idle_is_woken(scene, worker, autojump_clock):
    bob = await (await worker(scene.c, "bob", status="a status that ax does not know")).join()
    await scene.sam.send("a/jobs")
    await bob.is_offered(1)


async def test_an_agent_in_two_queues_is_woken_for_one_at_a_time(scene, worker, autojump_clock):
    await scene.a.call(CreateQueue("more"))
    bob = await worker(scene.c, "bob")
    await bob.begin_turn()
    for queue in ("a/jobs", "a/more"):
        await bob.join(queue)
        await scene.sam.send(queue)
    bob.end_turn()
    await trio.sleep(25)
    assert bob.offers == 1
    await bob.is_offered(2, 10)


@pytest.mark.parametrize("hosts", ["ac", "ca", "cc"])
async def test_a_take_that_is_blocked_goes_first_and_nobody_is_woken(scene, worker, hosts, autojump_clock):
    bob = await (await worker(getattr(scene, hosts[0]), "bob")).join()
    script = await getattr(scene, hosts[1]).agent("script")
    async with trio.open_nursery() as nursery:
        nursery.start_soon(take, script)
        await trio.sleep(5)
        await scene.sam.send("a/jobs")
    await trio.sleep(60)
    assert bob.told == []


async def test_an_agent_that_leaves_passes_its_offer_on_and_gets_no_other(scene, worker, autojump_clock):
    bob = await (await worker(scene.c, "bob")).join()
    await scene.sam.send("a/jobs")
    await bob.is_offered(1)
    eve = await (await worker(scene.b, "eve")).join()
    await trio.sleep(5)
    assert (eve.offers, await joined(scene)) == (0, ["b/eve", "c/bob"])
    await bob.call(LeaveQueue("a/jobs"))
    await eve.is_offered(1)
    await scene.sam.send("a/jobs")
    await trio.sleep(120)
    assert (bob.offers, await joined(scene)) == (1, ["b/eve"])


async def test_a_join_ends_with_its_mailbox(scene, worker, autojump_clock):
    await (await worker(scene.c, "bob")).join()
    await scene.c.call(agents.RemoveAgent("bob"))
    await trio.sleep(61)
    assert (await joined(scene), await scene.c.sql("SELECT * FROM queue_joins")) == ([], [])


async def test_the_next_agent_is_woken_when_the_first_one_ends_or_its_host_does(
    scene, worker, autojump_clock
):
    bob = await (await worker(scene.c, "bob")).join()
    await scene.sam.send("a/jobs")
    await bob.is_offered(1)
    eve = await (await worker(scene.b, "eve")).join()
    bob.claude.kill()
    await eve.is_offered(1)
    ida = await (await worker(scene.a, "ida")).join()
    await scene.b.stop()
    await ida.is_offered(1, 31)


@pytest.mark.parametrize("host", "ac")
async def test_a_join_outlasts_a_restart(scene, worker, host, autojump_clock):
    bob = await (await worker(scene.c, "bob")).join()
    await trio.sleep(1)
    await getattr(scene, host).restart()
    await scene.a.linked(scene.c)
    await scene.tom.send("a/jobs")
    await bob.is_offered(1)


async def test_an_abort_is_undone_by_no_offer(scene, worker, autojump_clock):
    bob = await worker(scene.c, "bob")
    begin_tool(bob.claude, "one")
    await bob.join()
    await scene.sam.send("a/jobs")
    await scene.c.call(remote.AllowControl())
    assert (await scene.c.call(remote.AbortAgent("bob")))["state"] == "pending"
    await trio.sleep(400)
    bob.end_turn()
    await trio.sleep(290)
    assert bob.offers == 0
    await bob.is_offered(1, 20)


class Steps(trio.abc.Instrument):
    """Counts how often a task wakes up in the code of queues."""

    count = 0

    def before_task_step(self, task):
        modules = (frame.f_globals["__name__"] for frame, _ in task.iter_await_frames())
        self.count += any(name.startswith("axd.queues.") for name in modules)

    @classmethod
    async def in_ten_minutes(cls):
        await trio.sleep(60)
        trio.lowlevel.add_instrument(steps := cls())
        await trio.sleep(600)
        trio.lowlevel.remove_instrument(steps)
        return steps.count


async def test_nothing_is_polled_before_a_join_or_after_the_last_task(cluster, worker, autojump_clock):
    a = await cluster.host("a")
    bob, ann = await worker(a, "bob"), await a.agent("ann")
    assert await Steps.in_ten_minutes() == 0
    await a.call(CreateQueue("jobs"))
    await bob.join()
    assert await Steps.in_ten_minutes() > 0
    await ann.send("jobs")
    await bob.reply(await bob.take())
    await bob.call(LeaveQueue("jobs"))
    assert await Steps.in_ten_minutes() == 0


async def test_a_free_session_is_not_polled_each_second(scene, worker, monkeypatch, autojump_clock):
    await (await worker(scene.c, "bob")).join()
    looks, follow = [], Harnesses.follow
    monkeypatch.setattr(Harnesses, "follow", lambda *given: looks.append(given) or follow(*given))
    await trio.sleep(150)
    assert 0 < len(looks) < 20
