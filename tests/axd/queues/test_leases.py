"""Who keeps a task, and for how long, through deaths, restarts and lost answers."""

import pytest
import trio

from ax.protocol.ids import new_id
from ax.protocol.requests import Paging, agents, conversations, hosts, queues
from axd.peers.exchange.queries import PendingQueries
from axd.store.writer import StoreError
from axd.waking.unconfirmed import Unconfirmed
from tests.support.cluster import refused
from tests.support.queues import becomes, let_go, take, task_of


async def test_a_lease_is_renewed_for_two_hours_and_no_longer(scene, autojump_clock):
    sent = await scene.sam.send("a/jobs")
    await take(scene.tom)
    await trio.sleep(7190)
    assert (await task_of(scene.sam, sent["id"]))["state"] == "taken"
    await becomes(scene.sam, sent["id"], "open", seconds=90)


@pytest.mark.parametrize("taker_on", "ac")
async def test_a_taker_that_ends_loses_the_task_is_told_and_keeps_its_text(scene, autojump_clock, taker_on):
    sent, slow = await scene.sam.send("a/jobs"), await getattr(scene, taker_on).agent("slow")
    await take(slow)
    await let_go(slow)
    began = trio.current_time()
    assert (await take(scene.una))["task"]["tries"] == 2
    assert 60 <= trio.current_time() - began <= 70
    assert (await slow.wait())["subject"] == "Lease lost"
    assert (await slow.call(conversations.Todo()))["owes"] == []

    error = await refused("lease_lost", slow.reply(sent["id"], "Hours of work"))
    thread = await slow.call(conversations.Thread(error.id, True, Paging()))
    assert [one["body"] for one in thread["items"]] == ["Hours of work"]
    await scene.una.reply(sent["id"], "Mine")
    assert (await scene.sam.wait(reply_to=sent["id"]))["body"] == "Mine"


async def test_a_task_whose_takers_host_vanishes_is_open_again_and_has_used_a_try(scene, autojump_clock):
    sent = await scene.sam.send("a/jobs")
    await take(scene.tom)
    await scene.c.stop()
    assert (await becomes(scene.sam, sent["id"], "open", seconds=70))["tries"] == 1
    await scene.c.start()
    assert (await scene.tom.wait())["subject"] == "Lease lost"


async def test_a_taker_keeps_its_task_through_a_restart_of_its_own_daemon(scene, autojump_clock):
    sent = await scene.sam.send("a/jobs")
    await take(scene.tom)
    await scene.c.restart()
    await trio.sleep(600)
    assert (await scene.tom.reply(sent["id"]))["accepted"]


async def test_a_take_that_is_unconfirmed_when_its_daemon_ends_runs_out(scene, autojump_clock):
    sent = await scene.sam.send("a/jobs")
    await take(scene.tom, confirm=None)
    await trio.sleep(600)
    assert (await task_of(scene.sam, sent["id"]))["state"] == "taken"
    await scene.c.restart()
    await becomes(scene.sam, sent["id"], "open", seconds=70)


@pytest.mark.parametrize("lets_go", [False, True])
async def test_a_full_disk_at_its_confirmation_neither_ends_nor_prolongs_a_lease(
    scene, autojump_clock, monkeypatch, lets_go
):
    store, confirm = scene.c.core.store, Unconfirmed.confirm
    make_durable = store._make_durable

    async def full(rows):
        if rows:
            raise StoreError("disk_full", "The disk is full.")
        await make_durable(rows)

    async def confirm_on_a_full_disk(unconfirmed, core):
        if unconfirmed.if_shown:
            store._make_durable = full
        await confirm(unconfirmed, core)

    monkeypatch.setattr(Unconfirmed, "confirm", confirm_on_a_full_disk)
    sent = await scene.sam.send("a/jobs")
    await take(scene.tom)
    await trio.sleep(200)
    assert (await task_of(scene.sam, sent["id"]))["state"] == "taken"
    store._make_durable = make_durable
    if lets_go:
        await let_go(scene.tom)
    await trio.sleep(200)
    await scene.c.restart()
    await trio.sleep(200)
    assert (await task_of(scene.sam, sent["id"]))["state"] == ("open" if lets_go else "taken")


async def test_a_result_waits_for_a_queues_host_that_is_away_and_then_counts(scene, autojump_clock):
    sent = await scene.sam.send("a/jobs")
    await take(scene.tom)
    await scene.a.stop()
    await trio.sleep(3600)
    result = await scene.tom.reply(sent["id"], "Done.")
    assert (result["state"], result["accepted"]) == ("waiting", False)
    assert (await task_of(scene.tom, sent["id"]))["state"] == "taken"
    await scene.a.start()
    assert (await scene.sam.wait(reply_to=sent["id"]))["task"]["tries"] == 1


@pytest.mark.parametrize("absence", ["restart", "sleep"])
async def test_a_queues_host_that_was_away_gives_a_whole_lease_first(scene, autojump_clock, absence):
    sent = await scene.sam.send("a/jobs")
    await take(scene.tom)
    await scene.c.stop()
    await trio.sleep(50)
    if absence == "restart":
        await scene.a.restart()
    else:
        scene.a.skew += 3600
    await trio.sleep(55)
    assert (await scene.a.status(sent["id"]))["task"]["state"] == "taken"
    await becomes(scene.sam, sent["id"], "open", seconds=30)


async def test_a_take_that_is_repeated_gets_the_same_task(scene, autojump_clock, monkeypatch):
    first, _ = [(await scene.sam.send("a/jobs"))["id"] for _ in range(2)]
    answered, lost = PendingQueries.answered, []

    def lose_the_first(pending, host, answer):
        if lost or host != scene.a.id:
            answered(pending, host, answer)
        lost.append(answer)

    monkeypatch.setattr(PendingQueries, "answered", lose_the_first)
    token = new_id("l")
    for _ in range(2):
        task = await take(scene.tom, token=token)
        assert (task["id"], task["task"]["tries"]) == (first, 1)
    assert lost[0].value["value"]["message"]["id"] == first
    await refused("unknown_queue", take(scene.una, token=token))


async def test_a_task_that_nobody_was_shown_is_given_back_and_uses_no_try(scene, autojump_clock):
    sent = await scene.sam.send("a/jobs")
    for _ in range(5):
        await take(scene.tom, confirm=False)
    task = await take(scene.una, timeout=1)
    assert (task["id"], task["task"]["tries"]) == (sent["id"], 1)
    await trio.sleep(60)
    todo = await scene.tom.call(conversations.Todo())
    assert (todo["owes"], todo["unread"]) == ([], [])


async def test_a_take_waits_for_a_host_that_is_away(scene, autojump_clock):
    sent = await scene.sam.send("a/jobs")
    await scene.a.stop()
    assert "cannot be asked" in (await refused("timeout", take(scene.tom, timeout=30))).message
    async with trio.open_nursery() as nursery:
        nursery.start_soon(take, scene.tom)
        await trio.sleep(30)
        await scene.a.start()
    await becomes(scene.sam, sent["id"], "taken")


async def test_an_ended_lease_is_forgotten_with_its_text_after_three_days(scene, autojump_clock):
    for days in (4, 0):
        await scene.sam.send("a/jobs")
        await scene.tom.reply((await take(scene.tom))["id"])
        await trio.sleep(60)
        scene.c.skew += days * 24 * 3600
    assert [len(await scene.c.sql(f"SELECT * FROM {one}")) for one in ("leases", "leased_tasks")] == [1, 1]
    assert await scene.a.sql("SELECT * FROM grants") == []


@pytest.mark.parametrize("change", [queues.CreateQueue("jobs", takers=["b"]), hosts.RemovePeer("c")])
async def test_a_host_that_may_no_longer_take_loses_its_lease(scene, autojump_clock, change):
    sent = await scene.sam.send("a/jobs")
    await take(scene.tom)
    await becomes(scene.sam, sent["id"], "taken")
    await scene.a.call(change)
    await becomes(scene.sam, sent["id"], "open", seconds=7)


async def test_the_lease_of_a_removed_mailbox_runs_out(scene, autojump_clock):
    sent = await scene.sam.send("a/jobs")
    await take(scene.tom)
    await becomes(scene.sam, sent["id"], "taken")
    await scene.c.call(agents.RemoveAgent("tom"))
    await becomes(scene.sam, sent["id"], "open", seconds=80)


async def test_a_result_that_expired_is_owed_again(scene, autojump_clock):
    sent = await scene.sam.send("a/jobs")
    await take(scene.tom)
    await scene.a.stop()
    await trio.sleep(30)
    await scene.tom.reply(sent["id"], ttl=1)
    await trio.sleep(120)
    assert [one["id"] for one in (await scene.tom.call(conversations.Todo()))["owes"]] == [sent["id"]]
