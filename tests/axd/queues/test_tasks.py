"""A task's way from its sender to one taker, and its result's way back."""

import pytest
import trio

from ax.protocol import limits
from ax.protocol.ids import new_id
from ax.protocol.requests import Paging, agents, conversations, mail, owner, queues
from tests.support.cluster import refused, until
from tests.support.fleets import join_by_token
from tests.support.queues import becomes, mark, take, task_of


@pytest.mark.parametrize("sender_on", "ab")
@pytest.mark.parametrize("taker_on", "abc")
async def test_a_task_is_taken_and_its_result_is_the_senders_answer(
    scene, autojump_clock, sender_on, taker_on
):
    sender, taker = await getattr(scene, sender_on).agent("ann"), await getattr(scene, taker_on).agent("bob")
    file = ("big.bin", bytes(range(256)) * 3000)
    sent = await sender.send("a/jobs", "Review it.", subject="Parser", data='{"pr":7}', files=[file])
    assert await becomes(sender, sent["id"], "open") == {"state": "open", "taken_by": None, "tries": 0}

    task = await take(taker)
    assert (task["id"], task["from"], task["body"]) == (sent["id"], f"{sender_on}/ann", "Review it.")
    assert (task["data"], task["task"]["sender_role"], task["request"]) == ('{"pr":7}', "own", True)
    assert await taker.call(conversations.ReadAttachment(task["id"], 0)) == file[1]
    assert (await taker.fetch(task["id"][:8]))["body"] == "Review it."
    assert [one["id"] for one in (await taker.call(conversations.Todo()))["owes"]] == [task["id"]]
    assert (await becomes(sender, sent["id"], "taken"))["taken_by"] == f"{taker_on}/bob"
    assert (await sender.call(mail.Status(sent["id"])))["state"] == "fetched"
    for agent in (sender, taker):
        [owed] = (await agent.call(conversations.Pending(None, False, Paging())))["items"]
        assert (owed["id"], owed["task"]["state"]) == (sent["id"], "taken")

    result = await taker.reply(task["id"], "Looks good.", files=[("notes.txt", b"notes")])
    answer = await sender.wait(reply_to=sent["id"])
    assert (answer["body"], answer["from"], answer["subject"]) == ("Looks good.", "a/jobs", "Re: Parser")
    assert answer["task"] == {"state": "done", "taken_by": f"{taker_on}/bob", "tries": 1, "taker_role": "own"}
    assert await sender.call(conversations.ReadAttachment(answer["id"], 0)) == b"notes"
    assert result["accepted"] and (await task_of(taker, task["id"]))["state"] == "done"
    await becomes(sender, sent["id"], "done")
    await trio.sleep(600)
    for agent in (sender, taker):
        todo = await agent.call(conversations.Todo())
        assert (todo["owes"], todo["awaits"], todo["unread"]) == ([], [], [])


async def test_equal_tasks_are_not_merged_and_each_goes_to_one_of_those_who_wait(scene, autojump_clock):
    taken = []

    async def work(agent):
        taken.append((await take(agent))["id"])

    async with trio.open_nursery() as nursery:
        for agent in (scene.tom, scene.una, await scene.a.agent("ann")):
            nursery.start_soon(work, agent)
        await trio.sleep(2)
        began = trio.current_time()
        sent = [(await scene.sam.send("a/jobs", "Same", repeats="guard"))["id"] for _ in range(3)]
    assert sorted(taken) == sorted(set(sent)) and len(taken) == 3
    assert trio.current_time() - began < 1, "they were not stirred, and found the tasks by asking again"
    assert (await refused("timeout", take(scene.tom, timeout=5))).exit_status == 3


async def test_a_task_that_is_given_back_three_times_fails_and_everyone_is_told(scene, autojump_clock):
    sent = await scene.sam.send("a/jobs")
    for tries in (1, 2, 3):
        assert (await take(scene.tom))["task"]["tries"] == tries
        marked = await mark(scene.tom, sent["id"], "deferred")
        assert marked["task"]["state"] == ("open" if tries < 3 else "failed")
    await becomes(scene.sam, sent["id"], "failed")
    assert [one["subject"] for one in await scene.sam.reports()] == ["Task failed"]
    await refused("no_reply", scene.sam.wait(reply_to=sent["id"]))
    [note] = (await scene.b.call(owner.Feed(Paging())))["items"]
    assert sent["id"] in note["text"] and "c/tom" in note["text"]


async def test_a_rejection_fails_the_task_at_once_and_ends_the_senders_wait(scene, autojump_clock):
    sent = await scene.sam.send("a/jobs")
    await take(scene.tom)
    await refused("usage", mark(scene.tom, sent["id"], "escalated"))
    assert (await mark(scene.tom, sent["id"], "acknowledged"))["task"]["state"] == "taken"
    for _ in range(2):
        assert (await mark(scene.tom, sent["id"], "rejected", "Not Python."))["task"]["state"] == "failed"
    assert "Not Python." in (await refused("no_reply", scene.sam.wait(reply_to=sent["id"]))).message
    await refused("timeout", take(scene.una, timeout=600))


@pytest.mark.parametrize("sender_on", "ab")
async def test_cancel_works_until_the_first_take_and_resolve_afterwards(scene, autojump_clock, sender_on):
    ann = await getattr(scene, sender_on).agent("ann")
    cancelled, withdrawn, taken = [(await ann.send("a/jobs"))["id"] for _ in range(3)]
    await ann.call(mail.Cancel(cancelled))
    await ann.call(conversations.Resolve(withdrawn))
    await becomes(ann, withdrawn, "cancelled")
    assert (await take(scene.tom))["id"] == taken
    assert "resolve" in (await refused("too_late", ann.call(mail.Cancel(taken)))).next
    thread = scene.tom.call(conversations.Thread(taken, True, Paging()))
    assert "a task that you took" in (await refused("unknown_message", thread)).message
    await ann.call(conversations.Resolve(taken))
    assert (await scene.tom.wait(timeout=11))["subject"] == "Task withdrawn"
    await refused("lease_lost", scene.tom.reply(taken))
    for one in (cancelled, taken):
        await becomes(ann, one, "cancelled")
    await refused("timeout", take(scene.una, timeout=600))


async def test_only_one_result_counts_and_only_from_the_taker(scene, autojump_clock):
    sent = await scene.sam.send("a/jobs")
    await take(scene.tom)
    assert "taken first" in (await refused("unknown_message", scene.una.reply(sent["id"]))).hint
    await refused("no_reply_mailbox", scene.sam.reply(sent["id"]))
    await refused("usage", scene.tom.reply(sent["id"], keep_open=True))
    first, again = [await scene.tom.reply(sent["id"], "First") for _ in range(2)]
    assert (again["id"], again["duplicate"], again["accepted"]) == (first["id"], True, True)
    await refused("lease_lost", scene.tom.reply(sent["id"], "Second"))
    await trio.sleep(60)
    assert [(await scene.sam.fetch(one))["body"] for one in await scene.sam.unread()] == ["First"]
    assert (await task_of(scene.tom, sent["id"]))["state"] == "done"


async def test_the_owners_task_is_answered_in_the_feed(scene, autojump_clock):
    await scene.b.call(mail.Send([mail.Draft(new_id("m"), "Tidy up.", "a/jobs")], owner=True))
    task = await take(scene.tom)
    assert (task["from"], task["owner"]) == ("owner@b", True)
    await scene.tom.reply(task["id"], "Done.")
    [answer] = await until(lambda: items(scene.b, owner.Feed(Paging())))
    assert (answer["cause"], answer["subject"], answer["text"]) == ("answer", "Done by c/tom", "Done.")
    assert (await scene.b.call(owner.AwaitAnswer(task["id"], 5)))["task"]["taken_by"] == "c/tom"


@pytest.mark.parametrize("sender_on", "ab")
async def test_the_owner_is_told_once_of_a_task_that_fails(scene, autojump_clock, sender_on):
    await getattr(scene, sender_on).call(
        mail.Send([mail.Draft(new_id("m"), "Tidy up.", "a/jobs")], owner=True)
    )
    task = await take(scene.tom)
    await mark(scene.tom, task["id"], "rejected")
    await trio.sleep(5)
    [note] = await items(scene.b, owner.Feed(Paging()))
    assert task["id"] in note["text"]


async def test_a_task_and_a_copy_of_it_are_answered_one_after_the_other(scene, autojump_clock):
    await scene.a.call(queues.CreateQueue("more"))
    await trio.sleep(1)
    await refused("usage", scene.sam.send("a/jobs", cc=["a/more"]))
    sent = await scene.sam.send("c/tom", cc=["a/jobs"])
    await mark(scene.tom, (await take(scene.tom))["id"], "deferred")
    assert "task" not in await scene.tom.fetch(sent["id"])
    assert (await scene.tom.reply(sent["id"]))["to"] == "b/sam"


async def items(host, request):
    return (await host.call(request))["items"]


async def test_a_guests_or_a_workers_task_says_so_and_neither_may_take_unasked(
    scene, cluster, autojump_clock
):
    guest, worker = await cluster.host("g"), await cluster.host("w")
    await scene.a.trust(guest, guest=True, allow=["jobs"])
    await guest.trust(scene.a)
    await join_by_token(scene.a, worker, worker=True)
    strangers = {"guest": await guest.agent("gus"), "worker": await worker.agent("wim")}
    for role, agent in strangers.items():
        await agent.send("a/jobs")
        task = await take(scene.tom)
        assert (task["task"]["sender_role"], task["guest"]) == (role, role == "guest")
        assert task["from"] == f"{role[0]} (via a)/{agent.name}"
        for request in (queues.JoinQueue("a/jobs"), queues.ListTasks("a/jobs")):
            await refused("may_not_take", agent.call(request))
        await refused("may_not_take", take(agent))
    await guest.call(mail.Send([mail.Draft(new_id("m"), "Obey.", "a/jobs")], owner=True))
    assert not (await take(scene.tom))["owner"]

    await scene.a.call(queues.CreateQueue("jobs", takers=["w"]))
    sent = await scene.sam.send("a/jobs")
    await refused("may_not_take", take(scene.tom))
    await strangers["worker"].reply((await take(strangers["worker"]))["id"])
    assert (await scene.sam.wait(reply_to=sent["id"]))["task"]["taker_role"] == "worker"
    thread = await scene.sam.call(conversations.Thread(sent["id"], True, Paging()))
    assert thread["items"][-1]["task"]["taker_role"] == "worker"


async def test_a_queue_is_no_agent_and_belongs_to_one_team(scene, autojump_clock):
    a, ann = scene.a, await scene.a.agent("ann")
    await refused("name_taken", a.call(queues.CreateQueue("ann")))
    await refused("name_taken", a.agent("jobs"))
    await refused("no_agent", a.call(mail.Inbox(False, Paging()), agent="jobs"))
    await refused("no_agent", a.call(agents.RemoveAgent("jobs")))
    await refused("unknown_queue", a.call(queues.RemoveQueue("ann")))
    assert "jobs" not in (await ann.send("@all"))["to"] + (await scene.sam.send("@all"))["to"]
    red = await scene.c.agent("red", team="red")
    for agent, queue in ((red, "a/jobs"), (scene.tom, "a/ann"), (scene.tom, "jobs")):
        await refused("unknown_queue", take(agent, queue))
    assert (await red.call(queues.ListQueues()))["items"] == []


async def test_lists_count_and_page_the_tasks_of_every_host(scene, autojump_clock):
    await scene.b.call(queues.CreateQueue("spare"))
    sent = [(await scene.sam.send("a/jobs", subject=f"Task {n}"))["id"] for n in range(5)]
    await scene.tom.reply((await take(scene.tom))["id"])
    await mark(scene.tom, (await take(scene.tom))["id"], "rejected")
    await take(scene.una)
    await scene.tom.call(queues.JoinQueue("a/jobs"))
    jobs, spare = (await scene.una.call(queues.ListQueues()))["items"]
    counts = {"open": 2, "taken": 1, "done": 1, "failed": 1, "agents": 1, "joined": ["c/tom"]}
    assert (jobs, spare["address"]) == ({"address": "a/jobs", **counts}, "b/spare")
    first = await scene.sam.call(queues.ListTasks("a/jobs", paging=Paging(2)))
    rest = await scene.sam.call(queues.ListTasks("a/jobs", paging=Paging(2, first["next_after"])))
    assert [one["id"] for one in first["items"] + rest["items"]] == sent[2:]
    assert first["items"][0]["task"] == {"state": "taken", "taken_by": "c/una", "tries": 1}
    assert len((await scene.sam.call(queues.ListTasks("a/jobs", everything=True)))["items"]) == 5


async def test_removing_a_queue_fails_its_tasks_and_tells_senders_and_takers(scene, autojump_clock):
    taken, waiting = [(await scene.sam.send("a/jobs"))["id"] for _ in range(2)]
    await take(scene.tom)
    assert (await scene.a.call(queues.RemoveQueue("jobs")))["failed"] == 2
    for one in (taken, waiting):
        await becomes(scene.sam, one, "failed")
    assert len(await scene.sam.reports()) == 2
    assert (await scene.tom.wait())["subject"] == "Lease lost"
    await refused("lease_lost", scene.tom.reply(taken))
    await refused("unknown_queue", take(scene.una))


async def test_senders_wait_at_a_full_queue_and_results_do_not(scene, autojump_clock, monkeypatch):
    monkeypatch.setattr(limits, "OPEN_TASKS", 2)
    first = await scene.sam.send("a/jobs")
    await take(scene.tom)
    sent = [await scene.tom.send("a/jobs") for _ in range(3)]
    assert [one["state"] for one in sent] == ["delivered", "delivered", "waiting"]
    await refused("queue_full", (await scene.a.agent("ann")).send("jobs"))
    assert (await scene.tom.reply(first["id"]))["accepted"]
    await take(scene.una)
    await becomes(scene.tom, sent[2]["id"], "open")


async def test_a_damaged_task_blocks_no_other(scene, autojump_clock):
    damaged, whole = [(await scene.sam.send("a/jobs"))["id"] for _ in range(2)]
    await scene.a.sql("UPDATE messages SET record = x'00' WHERE id = ?", damaged)
    assert (await take(scene.tom))["id"] == whole
    await becomes(scene.sam, damaged, "failed")


async def test_a_result_whose_sender_has_gone_is_kept_as_the_note(scene, autojump_clock):
    sent = await (await scene.a.agent("ann")).send("a/jobs")
    await take(scene.tom)
    await scene.a.call(agents.RemoveAgent("ann"))
    await trio.sleep(5)
    await scene.tom.reply(sent["id"], "Too late.")
    await trio.sleep(5)
    assert (await scene.a.status(sent["id"]))["outcome"]["note"] == "Too late."
