import contextlib

import pytest
import trio

from ax.protocol.errors import AxError
from ax.protocol.requests import Caller, hosts, mail
from axd.api import handlers
from axd.api.call import Call, Client
from crypto.records import Cancellation
from tests.support.cluster import refused


@pytest.fixture(params=["remote", "local"])
async def recipient(request, two):
    return two.bob if request.param == "remote" else await two.a.agent("amy")


def address(agent):
    return f"{agent.host.name}/{agent.name}"


async def test_a_fetch_after_the_cancellation_gets_no_body(two, recipient, autojump_clock):
    sent = await two.ann.send(address(recipient))
    assert (await two.ann.call(mail.Cancel(sent["id"])))["state"] == "cancelled"
    await refused("cancelled", recipient.fetch(sent["id"]))
    assert await recipient.inbox(everything=True) == []
    assert (await two.ann.call(mail.Cancel(sent["id"])))["state"] == "cancelled"


async def test_a_cancellation_after_the_fetch_is_too_late(two, recipient, autojump_clock):
    sent = await two.ann.send(address(recipient))
    await recipient.fetch(sent["id"])
    await refused("too_late", two.ann.call(mail.Cancel(sent["id"])))
    assert (await recipient.fetch(sent["id"]))["repeat"]


async def test_a_race_has_one_winner_and_both_ends_agree(two, recipient, autojump_clock):
    async def attempt(call, head_start, won, name):
        for _ in range(head_start):
            await trio.lowlevel.checkpoint()
        with contextlib.suppress(AxError):
            await call
            won.append(name)

    winners = set()
    for lead in (-200, -20, -5, -1, 0, 1, 5, 20, 40, 200):
        sent, won = (await two.ann.send(address(recipient)))["id"], []
        async with trio.open_nursery() as nursery:
            nursery.start_soon(attempt, recipient.fetch(sent), lead, won, "fetched")
            nursery.start_soon(attempt, two.ann.call(mail.Cancel(sent)), -lead, won, "cancelled")
        [winner] = won
        assert (await two.a.status(sent))["state"] == (await recipient.host.status(sent))["state"] == winner
        winners.add(winner)
    assert winners == {"fetched", "cancelled"}


async def test_a_fetch_beats_a_cancellation_that_is_still_on_its_way(two, autojump_clock):
    a, b, ann, bob = two
    sent = await ann.send("b/bob")
    a.cluster.net.partition(a.ip, b.ip)
    assert (await ann.call(mail.Cancel(sent["id"])))["state"] == "cancel_pending"
    await bob.fetch(sent["id"])
    a.cluster.net.heal(a.ip, b.ip)
    await a.reaches(sent["id"], "fetched")


async def test_mail_that_never_left_is_cancelled_at_once_and_stays_here(two, autojump_clock):
    a, b, ann, _ = two
    await two.stop_b()
    sent = await ann.send("b/bob")
    assert (await ann.call(mail.Cancel(sent["id"])))["state"] == "cancelled"
    await b.start()
    later = await ann.send("b/bob")
    await a.reaches(later["id"], "delivered")
    assert await b.sql("SELECT id FROM messages") == [(later["id"],)]


async def test_a_cancelled_message_is_never_sent_again_and_its_cancellation_always(two, autojump_clock):
    a, b, ann, _ = two
    sent = await two.lost()
    status = await ann.call(mail.Cancel(sent))
    assert (status["state"], status["uncertain"]) == ("cancel_pending", True)
    a.skew += 30 * 24 * 3600
    await a.restart()
    await b.start()
    assert not (await a.reaches(sent, "cancelled"))["uncertain"]
    later = await ann.send("b/bob")
    assert await b.sql("SELECT id FROM messages") == [(later["id"],)]


async def test_a_cancellation_that_overtakes_its_message_still_stops_it(two, autojump_clock):
    a, b, ann, bob = two
    a.cluster.net.partition(a.ip, b.ip)
    stopped, other = [(await ann.send("b/bob", settle=False))["id"] for _ in range(2)]
    await a.offer(b, a.signed(Cancellation, audience=b.id, id=stopped, positions=(0,)))
    await b.restart()
    assert await a.offer(b, await a.record(stopped), await a.record(other)) == []
    assert await bob.unread() == [other]
    assert await b.record(stopped) is None


async def test_one_recipients_fetch_does_not_save_anothers_copy(two, autojump_clock):
    _, b, ann, bob = two
    bea = await b.agent("bea")
    sent = await ann.send("b/bob", cc=["b/bea"])
    await bob.fetch(sent["id"])
    status = await ann.call(mail.Cancel(sent["id"]))
    assert [one["state"] for one in status["recipients"]] == ["fetched", "cancelled"]
    await refused("cancelled", bea.fetch(sent["id"]))


async def test_only_the_sender_or_its_owner_cancels(two, autojump_clock):
    a, b, ann, bob = two
    amy = await a.agent("amy")
    sent = await ann.send("b/bob", cc=["amy"])
    await refused("unknown_message", amy.call(mail.Cancel(sent["id"])))
    await refused("unknown_message", bob.call(mail.Cancel(sent["id"])))
    await refused("unknown_message", b.call(mail.Cancel(sent["id"], owner=True)))
    assert (await a.call(mail.Cancel(sent["id"], owner=True)))["state"] == "cancelled"


async def test_a_cancellation_for_a_removed_host_does_not_pend_for_ever(two, autojump_clock):
    a, _, ann, _ = two
    sent = await ann.send("b/bob")
    await a.call(hosts.RemovePeer("b"))
    with contextlib.suppress(AxError):
        await ann.call(mail.Cancel(sent["id"]))
    assert (await a.status(sent["id"]))["state"] in ("delivered", "failed")


async def test_a_fetch_whose_client_vanished_is_unread_again_but_past_cancelling(two, autojump_clock):
    _, _, ann, bob = two
    sent = await ann.send("b/bob", "body")
    await bob.fetch(sent["id"], confirm=False)
    assert await bob.unread() == [sent["id"]]
    await refused("too_late", ann.call(mail.Cancel(sent["id"])))
    assert (await bob.wait())["body"] == "body"
    assert await bob.unread() == []


async def test_a_restart_makes_only_unconfirmed_fetches_unread_again(two, autojump_clock):
    _, b, ann, bob = two
    shown, unshown = [(await ann.send("b/bob"))["id"] for _ in range(2)]
    await bob.fetch(shown)
    await handlers.fetch(Call(b.parts, Client(0), Caller(None, {}, agent="bob")), mail.Fetch([unshown]))
    assert await bob.unread() == []
    await b.restart()
    assert await bob.unread() == [unshown]
