"""Tasks through restores, prunes, damage, and routes that repeat and reorder."""

import pytest
import trio

from ax.protocol.ids import new_id
from ax.protocol.requests import conversations, hosts, mail, queues
from axd.delivery.core import Core
from axd.peers.routes.collecting import Collector
from axd.queues import queries
from axd.queues.serving import forwarding
from axd.store.writer import StoreError
from crypto import records
from tests.support.archive import backed_up, exported, pruned, restored, verified
from tests.support.cluster import refused
from tests.support.queues import becomes, let_go, mark, take, task_of


async def test_a_taken_task_that_a_restored_queue_has_forgotten_is_sent_again(scene, autojump_clock):
    backup = backed_up(scene.a)
    done, taken = [(await scene.sam.send("a/jobs"))["id"] for _ in range(2)]
    await scene.tom.reply((await take(scene.tom))["id"])
    await scene.sam.wait(reply_to=done)
    await take(scene.tom)
    await becomes(scene.sam, taken, "taken")
    await restored(scene.a, backup)

    assert (await take(scene.una))["id"] == taken
    await refused("lease_lost", scene.tom.reply(taken))
    await scene.una.reply(taken, "Mine")
    assert (await scene.sam.wait(reply_to=taken))["body"] == "Mine"
    await refused("timeout", take(scene.una))


async def test_a_sender_follows_a_task_whose_queue_has_forgotten_its_takes(scene, autojump_clock):
    sent = await scene.sam.send("a/jobs")
    backup = backed_up(scene.a)
    await mark(scene.tom, (await take(scene.tom))["id"], "deferred")
    await take(scene.tom)
    await trio.sleep(5)
    await restored(scene.a, backup)
    assert (await becomes(scene.sam, sent["id"], "open"))["tries"] == 0


async def test_a_restore_keeps_newer_queues_and_who_may_take(scene, autojump_clock):
    backup = backed_up(scene.a)
    await scene.a.call(queues.CreateQueue("jobs", takers=["b"]))
    await scene.a.call(queues.CreateQueue("newer"))
    sent = await scene.sam.send("a/newer")
    await restored(scene.a, backup)
    assert (await take(scene.tom, "a/newer"))["id"] == sent["id"]
    await refused("may_not_take", take(scene.tom))


async def test_a_prune_takes_a_finished_task_from_its_taker_and_leaves_one_that_is_held(
    scene, autojump_clock
):
    done, held = [(await scene.sam.send("a/jobs"))["id"] for _ in range(2)]
    await scene.tom.reply((await take(scene.tom))["id"])
    await take(scene.tom)
    await trio.sleep(60)
    for host in (scene.a, scene.b, scene.c):
        await pruned(host)
    await refused("unknown_message", scene.tom.fetch(done))
    await scene.tom.reply(held, "Still mine")
    assert (await scene.sam.wait(reply_to=held))["body"] == "Still mine"


async def test_a_prune_leaves_a_result_that_has_yet_to_be_passed_on(scene, autojump_clock, monkeypatch):
    sent = await scene.sam.send("a/jobs")
    with monkeypatch.context() as patch:
        patch.setattr(forwarding, "_accepted", lambda tx: [])
        await scene.tom.reply((await take(scene.tom))["id"], "Whole")
        await pruned(scene.a)
    await scene.a.restart()
    assert (await scene.sam.wait(reply_to=sent["id"]))["body"] == "Whole"


async def test_each_hosts_export_of_a_task_and_its_result_verifies(scene, autojump_clock):
    sent = await scene.sam.send("a/jobs")
    await scene.tom.reply((await take(scene.tom))["id"])
    await scene.sam.wait(reply_to=sent["id"])
    assert [verified(exported(host))["messages"] for host in (scene.a, scene.b, scene.c)] == [3, 2, 1]


async def test_a_taker_that_cancels_its_result_still_has_the_task(scene, autojump_clock):
    sent = await scene.sam.send("a/jobs")
    await take(scene.tom)
    await scene.a.stop()
    await trio.sleep(60)
    await scene.tom.call(mail.Cancel((await scene.tom.reply(sent["id"], "Wrong"))["id"]))
    await scene.a.start()
    await trio.sleep(600)
    assert [one["id"] for one in (await scene.tom.call(conversations.Todo()))["owes"]] == [sent["id"]]
    await scene.tom.reply(sent["id"], "Right")
    answer = await scene.sam.wait(reply_to=sent["id"])
    assert (answer["body"], answer["task"]["tries"]) == ("Right", 1)


async def test_a_taker_whose_host_is_removed_loses_its_task(scene, autojump_clock):
    sent = await scene.sam.send("a/jobs")
    await take(scene.tom)
    await scene.a.call(hosts.RemovePeer("c"))
    assert (await becomes(scene.sam, sent["id"], "open", seconds=90))["tries"] == 1


async def test_an_answer_goes_to_a_sender_that_its_host_has_yet_to_list(scene, autojump_clock):
    sent = await scene.sam.send("a/jobs")
    others = (records.Entry(id=new_id("b"), name="other", harness="shell", team="default"),)
    earlier = scene.b.signed(records.Listing, audience=scene.a.id, counter=2**50, mailboxes=others)
    await scene.b.offer(scene.a, earlier)
    await scene.tom.reply((await take(scene.tom))["id"], "Done.")
    assert (await scene.sam.wait(reply_to=sent["id"]))["body"] == "Done."


async def test_a_late_result_is_not_taken_for_that_of_another_task_with_its_token(scene, autojump_clock):
    first, second = [(await scene.sam.send("a/jobs"))["id"] for _ in range(2)]
    await take(scene.tom, token=(token := new_id("l")))
    await let_go(scene.tom)
    await scene.sam.call(conversations.Resolve(first))
    await trio.sleep(120)
    [(mailbox,)] = await scene.c.sql("SELECT mailbox FROM leases")
    taker = queries.Taker(mailbox=mailbox, name="tom", team="default")
    again = queries.Take(queue="jobs", taker=taker, token=token)
    await scene.c.core.reach.ask(scene.a.id, again.TOPIC, queries.Answer, value=again)
    await becomes(scene.sam, second, "taken")
    await refused("lease_lost", scene.tom.reply(first))


@pytest.mark.parametrize("mishap", ["repeated", "late"])
async def test_a_take_that_a_route_brings_out_of_its_time_uses_no_try(
    three, autojump_clock, monkeypatch, mishap
):
    a, b, answer, kept = three.a, three.b, Collector._answer, []

    async def keeping(collector, peer, query):
        if query.topic == "queue.take" and not kept:
            kept.append((collector, peer, query))
            if mishap == "late":
                return
        await answer(collector, peer, query)

    monkeypatch.setattr(Collector, "_answer", keeping)
    await a.call(queues.CreateQueue("jobs"))
    await refused("timeout", take(await b.agent("tom"), timeout=10))
    await trio.sleep(60)
    sender = await a.agent("sam")
    sent = await sender.send("a/jobs")
    if mishap == "late":
        await b.parts.queues.asker.ask(a.id, queries.Renew(), list)
    await answer(*kept[0])
    assert await task_of(sender, sent["id"]) == {"state": "open", "taken_by": None, "tries": 0}


@pytest.mark.parametrize("asked_on", "ac")
async def test_a_host_with_a_damaged_store_hides_no_other_hosts_queues(
    scene, autojump_clock, monkeypatch, asked_on
):
    read = Core.read

    async def damaged_on_a(core, reading):
        if core is scene.a.core:
            raise StoreError("damaged_store", "The store in AX_HOME is damaged.", "Put back a backup.")
        return await read(core, reading)

    await scene.b.call(queues.CreateQueue("spare"))
    await scene.b.drained()
    monkeypatch.setattr(Core, "read", damaged_on_a)
    listed = await getattr(scene, asked_on).call(queues.ListQueues())
    assert [one["address"] for one in listed["items"]] == ["b/spare"]
    [problem] = listed["errors"]
    assert problem["host"] == "a"
    assert "The store in AX_HOME is damaged." in problem["message"]
    assert problem["message"].endswith("damaged. Put back a backup.") == (asked_on == "a")
