"""Requests, their outcomes, and the lists of what is open."""

import itertools

import pytest

from ax.protocol import VERSION, limits, wire
from ax.protocol.ids import new_id
from ax.protocol.requests import Caller, Paging, agents, hosts, mail
from ax.protocol.requests.conversations import Mark, Pending, Resolve, Todo
from axd.api import server
from axd.api.call import Client
from crypto import records
from tests.support.cluster import refused, until

DAY = 24 * 3600


async def pending(agent, direction=None, stale=False):
    return (await agent.call(Pending(direction, stale, Paging(1000))))["items"]


async def open_ids(agent, direction=None, stale=False):
    return [one["id"] for one in await pending(agent, direction, stale)]


async def ask(agent, to, **fields):
    return (await agent.send(to, request=True, **fields))["id"]


async def test_only_requests_are_pending_and_each_in_its_own_direction(two):
    _, _, ann, bob = two
    await ann.send("b/bob")
    asked, owed = await ask(ann, "b/bob"), await ask(bob, "a/ann")
    assert await open_ids(ann) == [asked, owed]
    assert (await open_ids(ann, "outgoing"), await open_ids(ann, "incoming")) == ([asked], [owed])
    await ann.fetch(owed)
    assert await open_ids(ann, "incoming") == [owed]


async def test_pages_of_pending_skip_and_repeat_nothing(two):
    _, _, ann, bob = two
    ids = [await ask(*pair) for _ in range(3) for pair in ((ann, "b/bob"), (bob, "a/ann"))]
    first = await ann.call(Pending(None, False, Paging(4)))
    rest = await ann.call(Pending(None, False, Paging(4, first["next_after"])))
    assert [one["id"] for one in first["items"] + rest["items"]] == ids
    assert (first["has_more"], rest["has_more"]) == (True, False)


async def test_a_request_that_came_by_two_addresses_is_owed_once(two):
    a, b, _, bob = two
    [box] = (await bob.call(agents.ListAgents()))["items"]
    targets = (records.Target(name="bob"), records.Target(mailbox=box["id"]))
    to = tuple(records.Recipient(host=b.id, target=target) for target in targets)
    await a.offer(b, a.letter(b, targets[0], to=to, request=True))
    [owed] = await open_ids(bob)
    await bob.call(Mark(owed, "handled"))
    assert await open_ids(bob) == []


@pytest.mark.parametrize("keep_open", [False, True])
async def test_a_reply_ends_its_request_at_both_ends_unless_kept_open(two, autojump_clock, keep_open):
    a, b, ann, bob = two
    asked = await ask(ann, "b/bob")
    reply = await bob.reply(asked, keep_open=keep_open)
    await b.drained()
    assert await open_ids(ann) == await open_ids(bob) == ([asked] if keep_open else [])
    outcome = (await a.status(asked))["outcome"]
    assert (outcome and (outcome["state"], outcome["reply"])) == (
        None if keep_open else ("handled", reply["id"])
    )


async def test_outcomes_made_in_an_outage_all_reach_the_sender(two, autojump_clock):
    a, b, ann, bob = two
    asked = await ask(ann, "b/bob")
    await a.stop()
    said = [("acknowledged", None), ("deferred", "After lunch."), ("escalated", None), ("rejected", "No.")]
    for state, note in said:
        assert await open_ids(bob) == [asked]
        await bob.call(Mark(asked, state, note))
        await bob.call(Mark(asked, state, note))
    assert await open_ids(bob) == []
    await b.restart()
    b.skew = 5 * DAY
    await a.start()
    await b.drained()
    status = await a.status(asked)
    assert [(one["event"], one["note"]) for one in status["events"]][-4:] == said
    assert status["outcome"]["note"] == "No."
    assert await open_ids(ann) == []


async def test_the_order_in_which_outcomes_arrive_changes_nothing(two):
    a, b, ann, _ = two
    states = ["acknowledged", "deferred", "handled"]
    for order in itertools.permutations(range(3)):
        asked = await ask(ann, "b/bob")
        for at in (*order, order[0]):
            fields = {"id": asked, "position": 0, "counter": at + 1, "state": states[at], "at": b.now() - at}
            await b.offer(a, b.signed(records.Outcome, audience=a.id, **fields))
        status = await a.status(asked)
        assert [one["event"] for one in status["events"] if one["event"] in states] == states
        assert status["outcome"]["state"] == "handled"
    assert await open_ids(ann) == []


async def test_a_bad_mark_changes_nothing(two):
    _, _, ann, bob = two
    asked = await ask(ann, "b/bob")
    await refused("usage", bob.call(Mark(asked, "done")))
    await refused("too_large", bob.call(Mark(asked, "handled", "x" * (limits.NOTE_CHARACTERS + 1))))
    await refused("unknown_message", ann.call(Mark(asked, "handled")))
    await refused("not_a_request", bob.call(Resolve(asked)))
    assert await open_ids(ann) == await open_ids(bob) == [asked]
    await bob.call(Mark(asked, "handled"))
    await refused("too_late", bob.call(Mark(asked, "deferred")))


async def test_a_withdrawn_request_ends_at_both_ends_and_can_still_be_read(two, autojump_clock):
    a, _, ann, bob = two
    asked = await ask(ann, "b/bob")
    await ann.call(Resolve(asked))
    await a.drained()
    assert await open_ids(ann) == await open_ids(bob) == []
    assert (await bob.fetch(asked))["open"] is False
    await refused("not_a_request", ann.call(Resolve((await ann.send("b/bob"))["id"])))


async def test_a_withdrawal_that_overtakes_its_request_is_not_forgotten(two, autojump_clock):
    a, b, ann, bob = two
    asked = new_id("m")
    await a.offer(b, a.signed(records.Withdrawal, audience=b.id, id=asked))
    await b.restart()
    await ann.send("b/bob", id=asked, request=True)
    assert await until(bob.unread) == [asked]
    assert await open_ids(bob) == []


async def test_a_cancelled_request_is_owed_by_nobody(two):
    _, _, ann, bob = two
    await ann.call(mail.Cancel(await ask(ann, "b/bob")))
    assert await open_ids(ann) == await open_ids(bob) == []


async def test_a_day_old_request_is_stale_and_still_answerable(two):
    a, b, ann, bob = two
    old = await ask(ann, "b/bob")
    a.skew = b.skew = DAY - 60
    await ask(ann, "b/bob")
    assert await open_ids(ann, stale=True) == await open_ids(bob, stale=True) == []
    a.skew = b.skew = DAY + 60
    assert await open_ids(ann, stale=True) == await open_ids(bob, stale=True) == [old]
    assert (await bob.reply(old))["state"] == "delivered"


@pytest.mark.parametrize("host", ["a", "b"])
async def test_a_removed_senders_request_says_how_it_can_be_answered(two, cluster, autojump_clock, host):
    a, _, _, bob = two
    gone = await cluster.hosts[host].agent("gone")
    asked = await ask(gone, "b/bob")
    await bob.fetch(asked)
    await gone.host.call(agents.RemoveAgent("gone"))
    heir = await cluster.hosts[host].agent("gone")
    await a.drained()

    [owed] = await pending(bob, stale=True)
    error = await refused("unknown_recipient", bob.reply(asked))
    assert (error.next, error.stored) == (owed["next"], False)
    assert owed["next"] == f"ax messages mark {asked} closed"
    await bob.call(Mark(asked, "closed"))
    assert await open_ids(bob) == await heir.unread() == []


async def test_a_sender_that_a_guest_cannot_list_is_not_called_removed(cluster, autojump_clock):
    a, b = await cluster.host("a"), await cluster.host("b")
    ann, _, bob = await a.agent("ann"), await a.agent("front"), await b.agent("bob")
    await a.trust(b, guest=True, allow=["front"])
    await b.trust(a)
    await a.linked(b)
    await a.drained()
    asked = await ask(ann, "b/bob")
    await bob.fetch(asked)
    [owed] = await pending(bob)
    assert (owed["stale"], owed["next"]) == (False, f"ax messages mark {asked} handled --note 'TEXT'")
    await bob.call(Mark(asked, "handled", "Yes."))
    await b.drained()
    assert (await a.status(asked))["outcome"]["note"] == "Yes."


async def test_nobody_is_told_to_wait_on_a_removed_host(two):
    a, _, ann, _ = two
    asked = await ask(ann, "b/bob")
    await a.call(hosts.RemovePeer("b"))
    assert [one["next"] for one in await pending(ann)] == [f"ax messages resolve {asked}"]


async def test_the_to_do_list_has_each_message_once_with_what_to_run(two):
    _, _, ann, bob = two
    read, unread = await ask(ann, "b/bob"), await ask(ann, "b/bob")
    await bob.fetch(read)
    await ann.send("b/bob", attention="fyi")
    news, awaited = (await ann.send("b/bob", attention="background"))["id"], await ask(bob, "a/ann")
    todo = await bob.call(Todo())
    assert {part: [one["next"] for one in todo[part]] for part in ("owes", "unread", "awaits")} == {
        "owes": [f"ax reply {read} 'TEXT'", f"ax messages fetch {unread}"],
        "unread": [f"ax messages fetch {news}"],
        "awaits": [f"ax messages wait --reply-to {awaited}"],
    }
    assert not todo["has_more"]


async def test_a_long_to_do_list_is_cut_and_says_so(two):
    _, _, ann, bob = two
    await ann.call(mail.Send([mail.Draft(new_id("m"), "text", "b/bob", request=True) for _ in range(25)]))
    todo = await bob.call(Todo())
    assert (len(todo["owes"]), todo["counts"]["owes"], todo["has_more"]) == (10, 25, True)


async def test_attention_counts_what_waits_but_no_fyi(two):
    _, b, ann, bob = two

    async def attention():
        caller = Caller(None, {}, agent="bob", wants_attention=True)
        payload = wire.frame([VERSION, "WhoAmI", caller, agents.WhoAmI()])[wire.HEADER_BYTES :]
        return (await server.answer(b.parts, Client(0), payload))["attention"]

    await ann.send("b/bob", attention="fyi")
    assert await attention() is None
    await ann.send("b/bob", attention="background")
    asked = await ask(ann, "b/bob")
    assert await attention() == "2 unread, 1 to answer"
    await bob.fetch(asked)
    await bob.reply(asked)
    assert await attention() == "1 unread"
