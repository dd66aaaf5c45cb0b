"""A carrier between two hosts that have no direct link. What holds of every route is tried here too."""

import errno
import itertools
import os
from pathlib import Path

import pytest
import trio
from msgspec.structs import replace

from ax.protocol.requests import Paging, agents, conversations, hosts, mail, owner
from axd.peers.routes.carrier_client import Carrier
from axd.peers.routes.interface import Priority, priority_of
from axd.store.hosts import pauses
from tests.support.cluster import refused

DAY = 24 * 3600


async def test_hosts_that_are_never_up_together_hold_a_whole_conversation(three, autojump_clock):
    a, b, _, ann, bob = three
    await b.stop()
    content = os.urandom(600_000)
    sent = await ann.send("b/bob", "question", request=True, files=[("big", content)])
    assert (sent["state"], sent["reason"]) == ("waiting", "held for b by carrier c")
    regretted = (await ann.send("b/bob", "regretted"))["id"]
    assert (await ann.call(mail.Cancel(regretted)))["state"] == "cancel_pending"
    await three.hand_over(a, b)
    assert (await bob.wait())["body"] == "question"
    assert await bob.call(conversations.ReadAttachment(sent["id"], 0)) == content
    await bob.reply(sent["id"], "answer")
    await three.hand_over(b, a)
    assert (await ann.wait(reply_to=sent["id"]))["body"] == "answer"
    status = await a.status(sent["id"])
    assert (status["state"], status["outcome"]["state"]) == ("fetched", "handled")
    assert status["recipients"][0]["holders"] == []
    assert (await a.status(regretted))["state"] == "cancelled"
    await b.start()
    await three.quiet()


async def test_nothing_readable_is_on_the_carriers_disk(three, autojump_clock):
    await three.b.stop()
    secret = await three.a.agent("marmalade")
    await three.held((await secret.send("b/quince", "persimmon", subject="tamarind"))["id"])
    await three.c.sql("DELETE FROM listings")  # as one of the owner's hosts, it is told of mailboxes anyway
    assert await three.parcels()
    stored = repr([await three.c.sql(f"SELECT * FROM {table}") for table in ("parcels", "messages", "facts")])
    assert not any(word in stored for word in ("marmalade", "quince", "persimmon", "tamarind"))
    disk = b"".join(path.read_bytes() for path in Path(three.c.home.root).rglob("*") if path.is_file())
    assert not any(word in disk for word in (b"quince", b"persimmon", b"tamarind"))


async def test_a_direct_link_is_preferred_and_a_second_copy_is_not_stored(three, autojump_clock, puts):
    a, b, c, ann, bob = three
    await b.stop()
    first = (await ann.send("b/bob"))["id"]
    await three.held(first)
    await c.stop()
    a.cluster.net.heal(a.ip, b.ip)
    await b.start()
    await a.reaches(first, "delivered")
    await c.start()
    await three.quiet()
    puts.clear()
    second = (await ann.send("b/bob"))["id"]
    assert await bob.unread() == [first, second]
    assert puts == []


@pytest.mark.parametrize("lost", range(4))
@pytest.mark.parametrize(
    "fault",
    [lambda _: None, lambda one: replace(one, sealed=one.sealed[:-1] + bytes([one.sealed[-1] ^ 1]))],
    ids=["dropped", "altered"],
)
async def test_whichever_parcel_is_lost_or_altered_all_settles(three, autojump_clock, puts, fault, lost):
    puts.clear()
    puts.fault = lambda parcel: fault(parcel) if len(puts) == lost + 1 else parcel
    sent = (await three.ann.send("b/bob", files=[("file", b"content")], settle=False))["id"]
    assert (await three.bob.wait())["id"] == sent
    await three.a.reaches(sent, "fetched")
    await three.quiet()
    assert len(puts) > lost
    assert await three.bob.unread() == []


async def test_a_hosts_own_parcel_is_not_taken_for_its_peers(three, autojump_clock):
    a, b = three.a, three.b
    own = a.core.reach.routes.seal(b.id)
    assert b.core.reach.routes.seal(a.id).open(own.close(b"text")) == b"text"
    with pytest.raises(Exception, match="another host"):
        own.open(own.close(b"text"))


async def test_what_the_carrier_holds_is_not_sent_again(three, autojump_clock, puts):
    await three.b.stop()
    puts.clear()
    sent = (await three.ann.send("b/bob"))["id"]
    await trio.sleep(3600)
    await three.a.restart()
    await trio.sleep(3600)
    assert [priority_of(one.sealed) for one in puts] == [Priority.MAIL, Priority.CONTROL]  # a start greets
    assert (await three.held(sent))["uncertain"]


async def test_a_parcel_lasts_as_long_as_its_mail_whatever_the_carriers_clock(three, autojump_clock):
    await three.b.stop()
    three.c.skew = 10 * DAY
    await three.held((await three.ann.send("b/bob", ttl=7200))["id"])
    brief = (await three.ann.send("b/bob", ttl=600))["id"]
    await three.a.reaches(brief, "expired", 700)
    await three.ann.send("b/bob", "after it")
    assert len(await three.parcels()) == 2
    await three.ann.call(mail.Retry(brief))
    await three.held(brief)
    await three.b.start()
    await three.a.reaches(brief, "delivered")


async def test_a_receipt_that_waits_at_the_carrier_forestalls_an_expiry(three, autojump_clock):
    a, b, _, ann, _ = three
    await b.stop()
    sent = (await ann.send("b/bob"))["id"]
    await three.hand_over(a, b)
    a.skew = 4 * DAY
    await three.hand_over(b, a)
    assert "expired" not in [one["event"] for one in (await a.reaches(sent, "delivered"))["events"]]


async def test_a_carrier_that_has_not_agreed_says_so_and_mail_waits(three, autojump_clock):
    await three.c.call(hosts.SetPeer("b", hosts.Terms(carry=False)))
    sent = await three.ann.send("b/bob")
    assert (sent["state"], sent["recipients"][0]["holders"]) == ("waiting", [])
    assert "carrier c: it does not carry for both hosts" in sent["reason"]
    assert await three.parcels() == []
    await three.c.call(hosts.SetPeer("b", hosts.Terms(carry=True)))
    await three.a.reaches(sent["id"], "delivered")


async def test_a_full_carrier_takes_the_rest_once_it_has_room(three, autojump_clock):
    a, b, c, ann, bob = three
    await b.stop()
    c.config["quota_carried"] = 400_000
    await c.restart()
    await a.linked(c)
    await trio.sleep(5)
    sent = await ann.send("b/bob", files=[("big", os.urandom(1_000_000))])
    assert "quota_carried" in sent["reason"]
    assert sum(len(sealed) for *_, sealed in await three.parcels()) <= 400_000
    await b.start()
    assert (await bob.wait(3600))["id"] == sent["id"]


async def test_a_deferral_is_shown_and_tried_again(three, autojump_clock):
    a, b, _, ann, bob = three
    b.config["quota_messages"] = 1
    await b.restart()
    await b.linked(three.c)
    first, second = [await ann.send("b/bob") for _ in range(2)]
    assert "too much unfetched mail" in second["reason"]
    await bob.fetch(first["id"])
    await a.reaches(second["id"], "delivered")


async def test_a_file_that_two_carriers_bring_at_once_is_not_counted_as_waste(three, autojump_clock):
    a, b, _, ann, bob = three
    d = await a.cluster.host("d")
    for one in (a, b):
        await one.trust(d)
        await d.trust(one, carry=True)
        await one.linked(d)
    await b.call(hosts.SetPeer("a", hosts.Terms(via="d")))
    await three.quiet()
    await b.stop()
    sent = await ann.send("b/bob", files=[("big", os.urandom(2_000_000))])
    await trio.sleep(10)
    assert (await a.status(sent["id"]))["recipients"][0]["holders"] == ["carrier c", "carrier d"]
    b.config["quota_waste"] = 2_100_000
    await b.start()
    assert (await bob.wait())["id"] == sent["id"]
    again = await ann.send("b/bob", files=[("next", os.urandom(2_000_000))])
    assert (await bob.wait(3600))["id"] == again["id"]


async def test_a_file_arrives_after_a_write_that_was_torn(three, autojump_clock):
    append, calls = three.b.core.blobs.append, itertools.count()

    def tearing(origin, file, offset, chunk):
        if next(calls) != 1:
            return append(origin, file, offset, chunk)
        append(origin, file, offset, chunk[:4096])
        raise OSError(errno.ENOSPC, "No space left on device")

    three.b.core.blobs.append = tearing
    sent = await three.ann.send("b/bob", files=[("big", content := os.urandom(600_000))])
    await three.bob.wait()
    assert await three.bob.call(conversations.ReadAttachment(sent["id"], 0)) == content


async def test_a_late_resume_does_not_undo_a_pause_over_a_direct_link(three, autojump_clock, puts):
    a, b, c = three.a, three.b, three.c
    puts.clear()
    puts.fault = lambda parcel: None
    await refused("host_unreachable", a.call(owner.Pause(False, host="b")))
    puts.fault = lambda parcel: parcel
    a.cluster.net.heal(a.ip, b.ip)
    await a.linked(b)
    await a.call(owner.Pause(True, host="b"))
    await a.core.reach.routes.up[f"carrier {c.id}"].route.put(puts[0])
    await three.quiet()
    assert await b.core.store.run(pauses.is_paused)


async def test_a_host_that_is_slow_to_collect_a_backlog_is_not_sent_it_again(
    three, autojump_clock, puts, monkeypatch
):
    a, b, _, ann, _ = three
    await b.stop()
    puts.clear()
    sent = [(await ann.send("b/bob", files=[("file", os.urandom(600_000))]))["id"] for _ in range(8)]
    collect = Carrier.collect

    async def slowly(self, senders, done):
        await trio.sleep(200 * (self._routes is b.core.reach.routes))
        return await collect(self, senders, done)

    monkeypatch.setattr(Carrier, "collect", slowly)
    await b.start()
    await a.reaches(sent[-1], "delivered", 3 * 3600)
    assert sum(len(one.sealed) for one in puts) < 9 * 600_000


async def test_a_carrier_that_hangs_does_not_hold_up_a_send(three, autojump_clock, monkeypatch):
    monkeypatch.setattr(Carrier, "is_present", lambda *_: trio.sleep_forever())
    with trio.fail_after(3):
        assert (await three.ann.send("b/bob"))["state"] == "delivered"


async def test_a_carrier_takes_nothing_for_a_host_too_old_to_collect_it(three, autojump_clock):
    await three.b.stop()
    await trio.sleep(1)
    await three.c.sql("UPDATE peers SET version = '0.1.0' WHERE alias = 'b'")
    assert "upgrade ax there" in (await three.ann.send("b/bob"))["reason"]


async def test_a_guests_limits_hold_through_a_carrier(three, autojump_clock):
    a, b, _, ann, bob = three
    b.without_harnesses()
    a.without_harnesses()
    three.c.without_harnesses()
    hidden = await b.agent("hidden")
    await hidden.send(None, to_owner=True)
    assert [one["address"] for one in (await a.call(owner.Feed(Paging())))["items"]] == ["b/hidden"]
    await b.call(hosts.SetPeer("a", hosts.Terms(allow=["bob"])))
    await three.quiet()
    assert (await refused("unknown_recipient", ann.send("b/hidden"))).details["choices"] == []
    await refused("unknown_recipient", ann.send(f"b/shell{hidden.workspace}"))
    assert (await ann.send("@all"))["to"] == "b/bob"
    assert [one["name"] for one in (await a.call(agents.ListAgents("b")))["items"]] == ["bob"]
    assert "guest" in (await a.call(agents.ListSessions("b")))["errors"][0]["message"]
    feed = await a.call(owner.Feed(Paging()))
    assert (feed["items"], "guest" in feed["errors"][0]["message"]) == ([], True)
    await refused("host_unreachable", a.call(owner.Pause(True, host="b")))
    assert (await bob.send("@all"))["to"] == "b/hidden"
    assert len(await hidden.unread()) == 1


async def test_a_repeated_resume_does_not_undo_a_pause(three, autojump_clock, puts):
    a, b, c = three.a, three.b, three.c
    puts.clear()
    await a.call(owner.Pause(False, host="b"))
    resume = puts[0]
    await a.call(owner.Pause(True, host="b"))
    await a.core.reach.routes.up[f"carrier {c.id}"].route.put(resume)
    await three.quiet()
    assert await b.core.store.run(pauses.is_paused)


async def test_a_receipt_from_before_a_restore_does_not_hide_the_loss(three, autojump_clock, puts):
    a, b, c, ann, bob = three
    await b.stop()
    backup = Path(b.home.store).read_bytes()
    await b.start()
    await b.linked(c)
    puts.clear()
    sent = (await ann.send("b/bob"))["id"]
    await three.quiet()
    old = [parcel for parcel in puts if parcel.recipient == a.id]
    await b.stop()
    Path(b.home.store).write_bytes(backup)
    await b.start()
    await b.sql("UPDATE facts SET value = 'r_1798761600000_x' WHERE name = 'epoch'")
    puts.fault = lambda parcel: parcel if parcel.recipient == a.id else None
    await b.restart()
    await b.agent("other")
    await a.reaches(sent, "waiting")
    for parcel in old:
        await b.core.reach.routes.up[f"carrier {c.id}"].route.put(parcel)
    await trio.sleep(60)
    assert (await a.status(sent))["state"] == "waiting"
    puts.fault = lambda parcel: parcel
    assert (await bob.wait())["id"] == sent


async def test_mail_from_a_host_that_is_not_trusted_yet_stays_at_the_carrier(three, autojump_clock):
    a, b, _, ann, bob = three
    card = (await a.call(hosts.OwnCard()))["card"]
    await b.call(hosts.RemovePeer("a"))
    sent = (await ann.send("b/bob"))["id"]
    await trio.sleep(60)
    await a.stop()
    assert await bob.unread() == []
    await b.call(hosts.AddPeer(card, hosts.Terms()))
    assert (await bob.wait())["id"] == sent


async def test_a_carrier_is_a_third_paired_host_and_is_forgotten_with_it(three, autojump_clock):
    a = three.a
    await refused("usage", a.call(hosts.SetPeer("b", hosts.Terms(via="b"))))
    await refused("unknown_host", a.call(hosts.SetPeer("b", hosts.Terms(via="a"))))
    await refused("unknown_host", a.call(hosts.SetPeer("b", hosts.Terms(via="nowhere"))))
    await three.b.stop()
    sent = (await three.ann.send("b/bob"))["id"]
    await a.call(hosts.RemovePeer("c"))
    assert (await a.call(hosts.ListPeers()))["items"][0]["via"] is None
    assert (await a.status(sent))["recipients"][0]["holders"] == []
    await three.c.call(hosts.RemovePeer("a"))
    assert await three.parcels() == []


async def test_a_quiet_confirmation_waits_for_a_host_that_sleeps_all_night(three, autojump_clock):
    a, b, _, ann, bob = three
    await b.stop()
    await ann.send("b/bob")
    await three.hand_over(a, b)
    await bob.wait()
    await three.hand_over(b, a)
    await trio.sleep(60)
    await a.stop()
    await trio.sleep(DAY / 2)
    await b.start()
    await trio.sleep(60)
    assert await b.sql("SELECT 1 FROM outbox WHERE kind = 'receipt'") == []
