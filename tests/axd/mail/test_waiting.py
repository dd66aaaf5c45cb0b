"""Waiters: what each returns, what it leaves, and what ends it."""

import pytest
import trio
import trio.testing

from ax.protocol.errors import AxError
from ax.protocol.requests import agents, mail
from ax.protocol.requests.conversations import Mark, Resolve
from crypto import records
from tests.support.cluster import refused


async def waiting(agent, timeout=3600, **filters):
    """Start a waiter. The channel gets its message, or its error."""
    send, receive = trio.open_memory_channel(1)

    async def wait():
        try:
            send.send_nowait(await agent.wait(timeout, **filters))
        except AxError as error:
            send.send_nowait(error)

    agent.host.cluster.nursery.start_soon(wait)
    await trio.testing.wait_all_tasks_blocked()
    return receive


async def ask(agent, to, **fields):
    return (await agent.send(to, request=True, **fields))["id"]


async def test_a_waiter_passes_over_what_its_filters_exclude(two, autojump_clock):
    _, b, ann, bob = two
    await b.agent("eve")
    copy = await ann.send("b/eve", cc=["b/bob"], attention="interrupt")
    levels = ["fyi", "background", "next-checkpoint", "interrupt"]
    ids = {level: (await ann.send("b/bob", attention=level))["id"] for level in levels}
    for level in reversed(levels):
        assert (await bob.wait(min_attention=level))["id"] == ids[level]
    error = await refused("timeout", bob.wait(min_attention="background", peek=True))
    assert error.next == "ax messages wait --min-attention background --peek"
    assert (await bob.wait(wake_on_cc=True))["id"] == copy["id"]


async def test_a_peek_has_no_body_and_fetches_nothing(two):
    _, _, ann, bob = two
    sent = await ann.send("b/bob", "secret", data='"secret"')
    header = await bob.wait(peek=True)
    assert header["id"] == sent["id"]
    assert "secret" not in str(header)
    assert await bob.unread() == [sent["id"]]


async def test_a_second_general_waiter_is_refused_until_the_first_ends(two, autojump_clock):
    _, _, _, bob = two
    first = await waiting(bob, 10)
    await refused("already_waiting", bob.wait())
    assert (await first.receive()).code == "timeout"
    await refused("timeout", bob.wait())


async def test_a_general_waiter_never_takes_an_awaited_reply(two, autojump_clock):
    _, _, ann, bob = two
    first, second = await ask(ann, "b/bob"), await ask(ann, "b/bob")
    general = await waiting(ann)
    waiters = {asked: await waiting(ann, reply_to=asked) for asked in (first, second)}
    for asked in (second, first):
        reply = await bob.reply(asked)
        got = await waiters[asked].receive()
        assert (got["id"], got["repeat"]) == (reply["id"], False)
    other = await bob.send("a/ann")
    assert (await general.receive())["id"] == other["id"]


async def test_a_reply_that_its_waiter_leaves_goes_to_the_general_one(two, autojump_clock):
    _, _, ann, bob = two
    asked = await ask(ann, "b/bob")
    general, _ = await waiting(ann), await waiting(ann, reply_to=asked, peek=True)
    reply = await bob.reply(asked)
    assert (await general.receive())["id"] == reply["id"]


async def test_waiting_for_a_reply_keeps_no_copy_from_another_mailbox(two, autojump_clock):
    a, b, ann, _ = two
    amy = await a.agent("amy")
    asked = await ask(ann, "b/bob")
    await waiting(ann, reply_to=asked, timeout=0)
    await b.offer(a, b.letter(a, records.Target(name="amy"), parent=asked))
    assert (await amy.wait())["parent"] == asked


async def test_a_reply_that_comes_while_its_send_settles_wakes_the_general_waiter(cluster, autojump_clock):
    a, b = await cluster.paired("a", "b")
    ann, amy, _ = await a.agent("ann"), await a.agent("amy"), await b.agent("bob")
    general = await waiting(ann)
    cluster.net.partition(a.ip, b.ip)
    cluster.nursery.start_soon(lambda: ann.send("amy", cc=["b/bob"]))
    reply = await amy.reply((await amy.wait())["id"])
    assert (await general.receive())["id"] == reply["id"]


@pytest.mark.parametrize("keep_open", [False, True])
async def test_an_outcome_that_overtakes_the_reply_does_not_end_the_wait(two, autojump_clock, keep_open):
    a, b, ann, bob = two
    asked = await ask(ann, "b/bob")
    waiter = await waiting(ann, reply_to=asked)
    a.cluster.net.throttle(b.ip, a.ip, 100_000)
    reply = await bob.reply(asked, keep_open=keep_open, files=[("log", bytes(1_000_000))], settle=False)
    await bob.call(Mark(asked, "closed"))
    assert (await waiter.receive())["id"] == reply["id"]


@pytest.mark.parametrize("left", [False, True])
async def test_a_cancelled_reply_does_not_leave_its_asker_waiting(two, autojump_clock, left):
    a, b, ann, bob = two
    asked = await ask(ann, "b/bob")
    if not left:
        await a.stop()
        await b.restart()
    await bob.call(mail.Cancel((await bob.reply(asked))["id"]))
    if not left:
        await a.start()
    await b.drained()
    error = await refused("no_reply", ann.wait(reply_to=asked))
    assert "Its reply was cancelled." in error.message


async def test_only_an_outcome_that_ends_the_request_ends_the_wait(two, autojump_clock):
    _, b, ann, bob = two
    asked = await ask(ann, "b/bob")
    waiter = await waiting(ann, reply_to=asked)
    await bob.call(Mark(asked, "deferred"))
    await b.drained()
    await bob.call(Mark(asked, "rejected", "Not mine."))
    error = await waiter.receive()
    assert (error.code, error.exit_status, error.details["outcome"]["note"]) == ("no_reply", 4, "Not mine.")


async def test_a_withdrawal_is_not_blamed_on_an_earlier_outcome(two, autojump_clock):
    _, b, ann, bob = two
    asked = await ask(ann, "b/bob")
    await bob.call(Mark(asked, "acknowledged"))
    await b.drained()
    waiter = await waiting(ann, reply_to=asked)
    await ann.call(Resolve(asked))
    assert "withdrawn" in (await waiter.receive()).message


async def test_an_expiry_ends_the_wait_and_is_told_once(two, autojump_clock):
    await two.stop_b()
    asked = await ask(two.ann, "b/bob", ttl=60)
    error = await refused("no_reply", two.ann.wait(reply_to=asked))
    assert error.next == f"ax messages retry {asked}"
    assert await two.ann.reports() == []


async def test_a_wait_for_one_recipient_does_not_hide_anothers_expiry(two, autojump_clock):
    await two.a.agent("amy")
    await two.stop_b()
    asked = await ask(two.ann, "@all", ttl=60)
    await refused("timeout", two.ann.wait(reply_to=asked))
    assert len(await two.ann.reports()) == 1


async def test_a_host_that_was_not_asked_cannot_supply_the_reply(cluster, autojump_clock):
    a, b, c = await cluster.paired("a", "b", "c")
    ann, _ = await a.agent("ann"), await b.agent("bob")
    asked = await ask(ann, "b/bob")
    await c.offer(a, c.letter(a, records.Target(name="ann"), parent=asked))
    await refused("timeout", ann.wait(reply_to=asked))


@pytest.mark.parametrize("session", [None, "one"])
async def test_detach_ends_the_waiter_and_mail_keeps_queueing(two, autojump_clock, session):
    amy = await two.a.agent("amy", session)
    waiter = await waiting(amy)
    assert (await amy.call(agents.Detach()))["attached"] is False
    error = await waiter.receive()
    assert (error.code, error.exit_status) == ("attachment_ended", 5)
    sent = await two.bob.send("a/amy")
    assert await amy.unread() == [sent["id"]]
