import pytest
import trio

from ax.protocol import limits
from ax.protocol.ids import new_id
from ax.protocol.requests import Paging, conversations, mail
from ax.text.mail import message, status_line
from tests.support.cluster import refused


async def test_a_body_arrives_unchanged_up_to_the_limit(two, autojump_clock):
    for body in ("-`x` $(y) \"'\r\n\0\ufeff日本語\n\n", "é" * (limits.BODY_BYTES // 2)):
        sent = await two.ann.send("B/Bob", body)
        assert (await two.bob.fetch(sent["id"]))["body"] == body


async def test_a_refused_draft_stores_nothing_of_its_batch(two, autojump_clock):
    good = mail.Draft(new_id("m"), "text", "b/bob")
    for code, fields in [
        ("unknown_recipient", {"to": "anne"}),
        ("unknown_host", {"to": "bb/bob"}),
        ("invalid_address", {"to": "b/"}),
        ("invalid_text", {"text": ""}),
        ("too_large", {"text": "é" * (limits.BODY_BYTES // 2 + 1)}),
        ("too_large", {"subject": "s" * 201}),
        ("too_large", {"data": "[" * 33 + "]" * 33}),
        ("too_large", {"cc": [f"b/n{number}" for number in range(256)]}),
        ("invalid_data", {"data": "{"}),
    ]:
        error = await refused(code, two.ann.call(mail.Send([good, good._replace(id=new_id("m"), **fields)])))
        assert error.stored is False
    assert await two.a.sql("SELECT id FROM messages") == []


async def test_each_draft_of_a_batch_has_the_result_that_it_would_have_alone(two, autojump_clock):
    await two.a.agent("amy")
    await two.stop_b()
    ways = [("b/bob", {}), ("amy", {}), ("b/bob", {"request": True}), ("b/bob", {"cc": ["amy"]})] * 2
    drafts = [mail.Draft(new_id("m"), "text", to, **fields) for to, fields in ways]
    together = await two.ann.call(mail.Send(drafts, settle=False))
    for draft, result in zip(drafts, together, strict=True):
        [alone] = await two.ann.call(mail.Send([draft._replace(id=new_id("m"))], settle=False))
        assert result == alone | {"id": draft.id, "thread": draft.id}


async def test_a_remote_typo_fails_at_once_and_is_not_reported_as_well(two, autojump_clock):
    error = await refused("unknown_recipient", two.ann.send("b/bobb"))
    assert (error.details["choices"], error.details["state"], error.exit_status) == (["b/bob"], "failed", 1)
    assert await two.ann.inbox() == []


async def test_a_typo_that_was_queued_is_reported(two, autojump_clock):
    await two.stop_b()
    sent = await two.ann.send("b/bobb")
    await two.b.start()
    assert sent["id"] in (await two.ann.wait())["body"]


async def test_a_client_that_repeats_its_id_stores_one_message(two, autojump_clock):
    sent = await two.ann.send("b/bob")
    await two.a.restart()
    assert (await two.ann.send("b/bob", id=sent["id"]))["state"] == "delivered"
    assert await two.bob.unread() == [sent["id"]]


async def test_a_key_sends_once_for_good_and_is_the_senders_own(two, autojump_clock):
    a, _, ann, bob = two
    first = await ann.send("b/bob", key="k")
    await bob.fetch(first["id"])
    a.skew += 30 * 24 * 3600
    again = await ann.send("b/bob", key="k")
    assert (again["id"], again["duplicate"]) == (first["id"], True)
    assert (await refused("key_conflict", ann.send("b/bob", "other", key="k"))).id == first["id"]
    assert not (await (await a.agent("amy")).send("b/bob", key="k"))["duplicate"]


async def test_a_key_repeated_at_the_same_moment_sends_once(two, autojump_clock):
    await two.ann.call(mail.Send([mail.Draft(new_id("m"), "one", "b/bob", key="batch") for _ in range(2)]))
    async with trio.open_nursery() as nursery:
        for _ in range(5):
            nursery.start_soon(lambda: two.ann.send("b/bob", key="race"))
    assert len(await two.bob.inbox()) == 2


async def test_an_equal_send_is_a_duplicate_for_ten_minutes_unless_fetched(two, autojump_clock):
    a, _, ann, bob = two

    async def send(repeats="guard", **fields):
        return await ann.send("b/bob", repeats=repeats, **fields)

    first = await send()
    a.skew += 599
    assert (await send())["id"] == first["id"]
    a.skew += 2
    second = await send()
    assert not second["duplicate"]

    await bob.fetch(second["id"])
    await a.reaches(second["id"], "fetched")
    assert not (await send())["duplicate"]
    assert (await send())["duplicate"]
    for other in ({"subject": "s"}, {"ttl": 60}, {"repeats": "again"}, {"repeats": "allow"}):
        assert not (await send(**other))["duplicate"]


async def test_pages_skip_and_repeat_nothing(two, autojump_clock):
    a, _, ann, bob = two
    ids = [(await ann.send("b/bob"))["id"] for _ in range(6)]

    async def pages(caller, request):
        found, after = [], None
        while True:
            page = await caller.call(request(Paging(2, after)))
            found.append([one["id"] for one in page["items"]])
            if not page["has_more"]:
                assert len(found) == 3
                return [one for some in found for one in some]
            after = page["next_after"]

    assert await pages(bob, lambda paging: mail.Inbox(False, paging)) == ids
    assert await pages(bob, lambda paging: mail.Inbox(True, paging)) == ids[::-1]
    assert await pages(ann, mail.Sent) == ids[::-1]
    assert await pages(a, lambda paging: mail.Queue(False, paging)) == ids
    assert await pages(bob, lambda paging: mail.Fetch([], paging)) == ids
    assert await bob.inbox() == []
    for paging in (Paging(0), Paging(1001), Paging(after="-1"), Paging(after="9" * 30)):
        await refused("usage", bob.call(mail.Inbox(False, paging)))


async def test_a_prefix_of_an_id_must_be_unique(two, autojump_clock):
    one, other = "m_" + "a" * 20, "m_" + "a" * 10 + "b" * 10
    for message_id in (one, other):
        await two.ann.send("b/bob", id=message_id)
    assert (await refused("ambiguous_id", two.bob.fetch("m_aaa"))).details["choices"] == [one, other]
    assert (await two.bob.fetch(other[:13].upper()))["id"] == other


async def test_a_known_id_with_other_content_is_not_taken_for_sent(two, autojump_clock):
    sent = await two.ann.send("b/bob")
    await refused("key_conflict", two.ann.send("b/bob", "other", id=sent["id"]))


async def test_a_second_failure_in_a_batch_is_not_lost_behind_the_first(two, autojump_clock):
    drafts = [mail.Draft(new_id("m"), "text", to) for to in ("b/nobody", "b/no-one")]
    assert (await refused("unknown_recipient", two.ann.call(mail.Send(drafts)))).id == drafts[0].id
    assert drafts[1].id in (await two.ann.wait())["body"]
    assert await two.ann.inbox() == []


async def test_a_dry_run_does_not_approve_a_name_that_a_connected_peer_lacks(two, autojump_clock):
    _, _, ann, _ = two

    async def dry(to):
        return (await ann.call(mail.Send([mail.Draft(new_id("m"), "text", to)], dry_run=True)))[0]

    assert (await dry("b/bob"))["unchecked"] == []
    assert (await refused("unknown_recipient", dry("b/bbo"))).details["choices"] == ["b/bob"]
    await two.stop_b()
    assert (await dry("b/bbo"))["unchecked"] == ["b/bbo"]


@pytest.mark.parametrize("typed", ["bob", "b"])
async def test_an_address_without_its_host_or_its_name_is_completed(two, autojump_clock, typed):
    assert (await refused("unknown_recipient", two.ann.send(typed))).details["choices"] == ["b/bob"]


async def test_one_recipients_failure_is_not_listed_as_anothers(two, autojump_clock):
    error = await refused("partly_failed", two.ann.send("b/bob", cc=["b/zed"]))
    line = status_line(await two.a.status(error.id))
    assert "b/bob: delivered to host; b/zed: permanent failure" in line


async def test_a_withdrawn_request_is_not_shown_as_one_that_was_answered(two, autojump_clock):
    _, _, ann, bob = two
    withdrawn, rejected = [(await ann.send("b/bob", request=True))["id"] for _ in range(2)]
    await ann.call(conversations.Resolve(withdrawn))
    await bob.call(conversations.Mark(rejected, "rejected"))
    await two.a.drained()
    assert "Its sender has withdrawn this request." in message(await bob.fetch(withdrawn), str)
    assert "This request is rejected." in message(await bob.fetch(rejected), str)
