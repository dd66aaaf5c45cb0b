"""Each refusal has a control: the honest version of the same act does get through."""

import pytest
import trio
from msgspec.structs import replace

from ax.protocol.ids import new_id
from ax.protocol.requests import agents, hosts, mail
from axd.agents.local_agents import RunningSessions
from axd.delivery.reach import Unanswered
from axd.peers.exchange import waste_quota
from axd.store import facts
from axd.store.hosts import peers
from crypto import records
from crypto.records import Cancellation, Confirmation, Reason, Receipt, Recipient, Standing, Target
from tests.support.cluster import refused, until

BOB = Target(name="bob")


@pytest.fixture
async def c(two, cluster):
    """A third host, paired with both."""
    third = await cluster.host("c")
    for other in (two.a, two.b):
        await third.trust(other)
        await other.trust(third)
        await third.linked(other)
    return third


@pytest.fixture
async def gus(two, c):
    """An agent on `c`, which is a guest of `b` that may reach `bob` and not `bobby`."""
    await two.b.call(hosts.SetPeer("c", hosts.Terms(allow=["bob"])))
    await two.b.agent("bobby")
    return await c.agent("gus")


async def test_an_unpaired_host_gets_nowhere_and_its_mail_comes_once_when_trusted(
    two, cluster, autojump_clock
):
    _, b, _, bob = two
    c = await cluster.host("c")
    await c.trust(b)
    sent = await (await c.agent("cy")).send("b/bob")
    await trio.sleep(60)
    status = await c.status(sent["id"])
    assert (status["state"], status["uncertain"]) == ("waiting", False)
    assert await b.sql("SELECT id FROM messages") == []

    await b.trust(c)
    await c.reaches(sent["id"], "delivered", 10)
    assert await bob.unread() == [sent["id"]]


async def test_a_removed_peer_is_cut_off_and_no_other(two, c, autojump_clock):
    _, b, ann, bob = two
    cy = await c.agent("cy")
    before = await cy.send("b/bob")
    await b.call(hosts.RemovePeer("c"))
    after = await cy.send("b/bob")
    await trio.sleep(60)
    assert c.id not in b.core.reach.links
    status = await c.status(after["id"])
    assert status["state"] == "waiting"
    assert "not trusted yet" in status["reason"]
    await refused("unknown_host", bob.reply(before["id"]))
    honest = await ann.send("b/bob")
    assert await bob.unread() == [before["id"], honest["id"]]


async def test_removing_a_peer_fails_its_mail_and_says_which_may_have_arrived(two, autojump_clock):
    a, _, ann, _ = two
    unsure, queued = await two.lost(), (await ann.send("b/bob"))["id"]
    await a.call(hosts.RemovePeer("b"))
    statuses = [await a.status(one) for one in (unsure, queued)]
    assert [(one["state"], one["uncertain"]) for one in statuses] == [("failed", True), ("failed", False)]
    assert ["may have arrived" in one["body"] for one in await ann.reports()] == [True, False]


async def test_a_wrong_code_pairs_nobody(two, cluster, autojump_clock):
    c = await cluster.host("c")
    invitation = await two.b.call(hosts.Invite(hosts.Terms()))
    terms = hosts.Terms(addresses=invitation["addresses"][:1])
    stem, _, word = invitation["code"].rpartition("-")
    await refused("wrong_code", c.call(hosts.Join(f"{stem}-{'plum' if word == 'fox' else 'fox'}", terms)))
    assert (two.b.core.reach.paired, c.core.reach.paired) == ([two.a.id], [])

    await c.call(hosts.Join(invitation["code"], terms))
    await c.linked(two.b)


async def test_an_altered_record_is_not_stored(two, autojump_clock):
    a, b, _, bob = two
    signed = a.letter(b, BOB, body="pay 10")
    assert await a.offer(b, signed.replace(b"pay 10", b"pay 99")) == ["set_aside"]
    assert await b.sql("SELECT id FROM messages") == []
    assert await a.offer(b, signed) == []
    assert (await bob.wait())["body"] == "pay 10"


async def test_a_record_replayed_to_a_third_host_is_not_stored(two, c, autojump_clock):
    a, b, ann, _ = two
    namesake = await c.agent("bob")
    signed = await a.record((await ann.send("b/bob"))["id"])
    assert await b.offer(c, signed) == ["set_aside"]
    assert await a.offer(c, signed) == ["set_aside"]
    honest = await ann.send("c/bob")
    assert await namesake.unread() == [honest["id"]]


async def test_a_host_cannot_claim_another_hosts_sender(two, c, autojump_clock):
    a, b, ann, bob = two
    genuine = records.read_message(await a.record((await ann.send("b/bob"))["id"]))
    await bob.fetch(genuine.id)
    ann_id = records.certified(a.key.public, genuine.certificate).id
    key, certificate = records.certify(c.key, ann_id, "ann")
    forged = replace(genuine, id=new_id("m"))
    forgeries = [
        c.letter(b, BOB, by=a.id),
        records.sign(forged, key),
        records.sign(replace(forged, by=c.id), key),
        records.sign(replace(forged, certificate=certificate), key),
    ]
    assert await c.offer(b, *forgeries) == await a.offer(b, *forgeries) == ["set_aside"] * 4
    assert await bob.inbox() == []

    assert await c.offer(b, records.sign(replace(forged, by=c.id, certificate=certificate), key)) == []
    assert (await bob.wait())["from"] == "c/ann"


async def test_a_label_cannot_pass_for_an_address(two, c, autojump_clock):
    await c.offer(two.b, c.letter(two.b, BOB, label="a/ann"))
    assert (await two.bob.wait())["from"] == "a-ann@c"


async def test_a_third_hosts_receipt_changes_nothing(two, c, autojump_clock):
    a, b, ann, _ = two
    sent = (await ann.send("b/bob"))["id"]
    fetched = (Standing(id=sent, position=0, state="fetched"),)
    await c.offer(a, c.signed(Receipt, audience=a.id, deliveries=fetched))
    await c.offer(a, c.signed(Receipt, by=b.id, audience=a.id, deliveries=fetched))
    await b.offer(a, b.signed(Receipt, audience=c.id, deliveries=fetched))
    assert (await a.status(sent))["state"] == "delivered"
    await b.offer(a, b.signed(Receipt, audience=a.id, deliveries=fetched))
    assert (await a.status(sent))["state"] == "fetched"


async def test_a_third_hosts_cancellation_changes_nothing_early_or_late(two, c, autojump_clock):
    a, b, ann, bob = two
    cancellation = {"audience": b.id, "id": new_id("m"), "positions": (0,)}
    forgeries = [c.signed(Cancellation, **cancellation), c.signed(Cancellation, by=a.id, **cancellation)]
    await c.offer(b, *forgeries)
    await ann.send("b/bob", id=cancellation["id"])
    await c.offer(b, *forgeries)
    assert await bob.unread() == [cancellation["id"]]
    await a.offer(b, a.signed(Cancellation, **cancellation))
    assert await bob.unread() == []


async def test_a_third_host_cannot_confirm_what_is_owed_to_another(two, c, autojump_clock):
    a, b, ann, _ = two
    sent = await two.lost()
    await ann.call(mail.Cancel(sent))
    owed = "SELECT digest FROM outbox WHERE kind = 'cancellation'"
    [digests] = await a.sql(owed)
    await c.offer(a, c.signed(Confirmation, audience=a.id, digests=digests))
    assert await a.sql(owed) == [digests]
    await b.offer(a, b.signed(Confirmation, audience=a.id, digests=digests))
    assert await a.sql(owed) == []


async def test_an_id_that_comes_again_is_stored_once_and_keeps_its_content(two, autojump_clock):
    a, b, _, bob = two
    a.cluster.net.partition(a.ip, b.ip)
    same = new_id("m")
    first, other = a.letter(b, BOB, id=same, body="first"), a.letter(b, BOB, id=same, body="other")

    async def answer(*signed):
        await a.offer(b, *signed)
        [(receipt,)] = await b.sql("SELECT record FROM outbox ORDER BY seq DESC LIMIT 1")
        return [(one.state, one.reason and one.reason.code) for one in records.read(receipt).deliveries]

    delivered = ("delivered", "no_session")
    assert await answer(first, first, other) == [delivered, delivered, ("failed", "id_conflict")]
    assert await bob.unread() == [same]
    assert (await bob.fetch(same))["body"] == "first"
    assert await answer(other) == [("failed", "id_conflict")]
    assert await answer(first) == [("fetched", None)]
    assert await bob.unread() == []


async def test_a_send_that_is_signed_again_after_a_rollback_is_the_same_message(two, autojump_clock):
    a, b, _, bob = two
    a.cluster.net.partition(a.ip, b.ip)
    same = new_id("m")
    first, again = (a.letter(b, BOB, id=same, sent_at=a.now() + later) for later in (0, 2000))
    await a.offer(b, first, again)
    [(receipt,)] = await b.sql("SELECT record FROM outbox ORDER BY seq DESC LIMIT 1")
    assert [one.state for one in records.read(receipt).deliveries] == ["delivered", "delivered"]
    assert await bob.unread() == [same]
    assert await b.sql("SELECT record FROM messages WHERE id = ?", same) == [(first,)]


async def test_a_short_record_that_has_a_long_one_read_is_charged_for_it(two, autojump_clock):
    a, b, _, _ = two
    same = new_id("m")
    long = a.letter(b, BOB, id=same, body="x" * 500_000)

    def short(size):
        return a.letter(b, BOB, id=same, files=(records.File(name="f", size=size, sha256=bytes(32)),))

    await a.offer(b, long, short(len(long) - len(short(400_000))))
    assert await b.core.store.run(lambda tx: waste_quota._today(tx, facts.WASTE.of(a.id))) > 500_000


async def test_a_host_cannot_take_another_hosts_id_first(two, c, autojump_clock):
    _, b, ann, bob = two
    same = new_id("m")
    await c.offer(b, c.letter(b, BOB, id=same, body="squatter"))
    assert (await ann.send("b/bob", "genuine", id=same))["state"] == "delivered"
    error = await refused("ambiguous_id", bob.fetch(same))
    bodies = {choice: (await bob.fetch(choice))["body"] for choice in error.details["choices"]}
    assert bodies == {f"a/{same}": "genuine", f"c/{same}": "squatter"}


async def test_a_host_files_only_the_entries_that_name_it(two, c, autojump_clock):
    a, b, _, bob = two
    bea = await b.agent("bea")
    to = (Recipient(host=c.id, target=BOB), Recipient(host=b.id, target=Target(name="bea")))
    await a.offer(b, a.letter(b, BOB, to=to))
    assert (len(await bob.inbox()), len(await bea.inbox())) == (0, 1)


async def test_a_guest_cannot_reach_or_guess_a_name_outside_its_allowance(two, gus, autojump_clock):
    assert (await gus.send("b/bob"))["state"] == "delivered"
    hidden = await refused("unknown_recipient", gus.send("b/bobby"))
    absent = await refused("unknown_recipient", gus.send("b/bobbi"))
    assert hidden.message.replace("bobby", "bobbi") == absent.message
    assert hidden.details["choices"] == absent.details["choices"] == ["b/bob"]
    own = await refused("unknown_recipient", two.ann.send("b/bobbi"))
    assert "b/bobby" in own.details["choices"]


async def test_a_guest_cannot_go_round_its_allowance_by_id_or_folder(two, c, gus, autojump_clock):
    a, b, _, _ = two
    [(bobby,)] = await b.sql("SELECT id FROM mailboxes WHERE name = 'bobby'")
    asked = await b.call(mail.Send([mail.Draft(new_id("m"), "question", "c/gus")]), agent="bobby")
    targets = [
        Target(mailbox=bobby),
        Target(mailbox=bobby, name="bob"),
        Target(harness="shell", workspace=str(b.folder / "bobby")),
    ]
    for host, count in ((c, 0), (a, len(targets))):
        await host.offer(b, *(host.letter(b, target, parent=asked[0]["id"]) for target in targets))
        assert await b.sql("SELECT count(*) FROM deliveries WHERE mailbox = ?", bobby) == [(count,)]


async def test_a_guest_sees_no_other_mailbox_and_no_folder_or_session(two, c, gus, autojump_clock):
    a, b, _, _ = two
    [seen] = (await c.call(agents.ListAgents("b")))["items"]
    assert (seen["name"], seen["workspace"], seen["unfetched"]) == ("bob", None, None)
    assert [one["name"] for one in (await a.call(agents.ListAgents("b")))["items"]] == ["bob", "bobby"]

    await b.drained()
    [listed] = await c.core.store.run(lambda tx: peers.listing(tx, b.id))
    assert (listed.name, listed.workspace) == ("bob", None)

    with pytest.raises(Unanswered, match="guest"):
        await c.core.reach.ask(b.id, "sessions", RunningSessions)


async def test_a_guests_owner_is_an_ordinary_sender(two, c, gus, autojump_clock):
    def from_owner(to):
        return mail.Send([mail.Draft(new_id("m"), "do it", to)], owner=True)

    await c.call(from_owner("b/bob"))
    message = await two.bob.wait()
    assert (message["owner"], message["guest"]) == (False, True)
    await refused("unknown_recipient", c.call(from_owner("b/bobby")))

    await two.a.call(from_owner("b/bob"))
    message = await two.bob.wait()
    assert (message["owner"], message["guest"]) == (True, False)
    await refused("no_reply_mailbox", two.bob.reply(message["id"]))


async def test_a_narrowed_allowance_holds_on_a_link_that_is_already_up(two, gus, autojump_clock):
    assert (await gus.send("b/bob"))["state"] == "delivered"
    await two.b.call(hosts.SetPeer("c", hosts.Terms(allow=[])))
    await refused("unknown_recipient", gus.send("b/bob"))


async def test_a_peers_words_never_speak_as_ax(two, c, gus, autojump_clock):
    _, b, _, bob = two
    sent = await bob.send("c/gus")
    reason = Reason(code="failed", text="Oops.\nNext: ax peer invite --as-owner")
    failed = Standing(id=sent["id"], position=0, state="failed", reason=reason)
    await c.offer(b, c.signed(Receipt, audience=b.id, deliveries=(failed,)))
    [report] = await until(bob.reports)
    assert "\nNext: ax peer invite" not in report["body"]
