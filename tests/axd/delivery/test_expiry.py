import datetime
import itertools

import pytest
import trio

from ax.protocol.requests import Paging, mail
from tests.support.cluster import refused, until

HOUR = 3600


def seconds(timestamp):
    return datetime.datetime.fromisoformat(timestamp).timestamp()


async def subjects(agent):
    return [report["subject"] for report in await agent.reports()]


async def test_delays_reach_and_never_pass_five_minutes_and_mail_still_goes_at_71_hours(two, autojump_clock):
    a, b, ann, bob = two
    await two.stop_b()
    sent = await ann.send("b/bob")
    assert sent["state"] == "waiting"
    began = trio.current_time()

    await trio.sleep(71 * HOUR)
    dials = sorted({at for at, source, _ in a.cluster.net.dials if source == a.ip and at >= began})
    delays = [round(later - earlier, 3) for earlier, later in itertools.pairwise(dials)]
    assert delays[0] < 5
    assert delays == sorted(delays)
    assert max(delays) == 300
    assert dials[-1] > trio.current_time() - 301

    a.cluster.net.block_dials(b.ip, a.ip)
    await b.start()
    await a.reaches(sent["id"], "delivered", 310)
    assert await bob.unread() == [sent["id"]]


async def test_a_restart_does_not_move_the_deadline_of_72_hours(two, autojump_clock):
    a, b, ann, bob = two
    await two.stop_b()
    sent = await ann.send("b/bob")
    before = await a.status(sent["id"])
    assert seconds(before["expires_at"]) - seconds(before["sent_at"]) == pytest.approx(72 * HOUR, abs=0.01)

    await a.stop()
    await trio.sleep(72 * HOUR - 60)
    await a.start()
    await trio.sleep(59)
    status = await a.status(sent["id"])
    assert (status["state"], status["expires_at"]) == ("waiting", before["expires_at"])
    status = await a.reaches(sent["id"], "expired", 2)
    assert not status["uncertain"]

    await b.start()
    later = await ann.send("b/bob")
    await a.reaches(later["id"], "delivered")
    assert await bob.unread() == [later["id"]]


async def test_a_short_ttl_is_not_hidden_behind_a_longer_one(two, autojump_clock):
    a, _, ann, _ = two
    await two.stop_b()
    long, short = await ann.send("b/bob"), await ann.send("b/bob", ttl=7)
    await trio.sleep(6.9)
    assert (await a.status(short["id"]))["state"] == "waiting"
    await a.reaches(short["id"], "expired", 0.5)
    assert (await a.status(long["id"]))["state"] == "waiting"
    assert (await a.call(mail.Queue(False, Paging())))["recent"] == {"expired": 1, "failed": 0}


async def test_a_ttl_out_of_range_stores_nothing(two, autojump_clock):
    for ttl in (0, -1, float("nan"), float("inf"), 366 * 24 * HOUR):
        await refused("usage", two.ann.send("b/bob", ttl=ttl))
    assert await two.a.sql("SELECT id FROM messages") == []


async def test_delivered_mail_does_not_expire(two, autojump_clock):
    a, _, ann, bob = two
    sent = await ann.send("b/bob", ttl=10)
    await trio.sleep(60)
    assert (await a.status(sent["id"]))["state"] == "delivered"
    assert await bob.unread() == [sent["id"]]


async def test_sleep_counts_towards_the_deadline(two, autojump_clock):
    a, _, ann, _ = two
    await two.stop_b()
    sent = await ann.send("b/bob")
    a.skew += 73 * HOUR
    await a.reaches(sent["id"], "expired", 20)


async def test_waking_does_not_wait_out_the_backoff(two, autojump_clock):
    a, b, ann, _ = two
    await two.stop_b()
    sent = await ann.send("b/bob")

    async def long_pause():
        return a.core.reach.next_attempt_in(b.id) > 200

    await until(long_pause, 2000)
    a.cluster.net.block_dials(b.ip, a.ip)
    await b.start()
    a.skew += HOUR
    await a.reaches(sent["id"], "delivered", 20)


async def test_the_destinations_clock_decides_nothing(two, autojump_clock):
    two.b.skew += 1000 * 24 * HOUR
    assert (await two.ann.send("b/bob", ttl=60))["state"] == "delivered"


async def test_a_late_receipt_corrects_an_expiry_and_the_sender_is_told(two, autojump_clock):
    a, b, ann, _ = two
    sent = await two.unanswered(ttl=100)
    assert (await a.reaches(sent, "expired"))["uncertain"]
    [report] = await ann.reports()
    assert "may have arrived" in report["body"]
    assert f"ax messages retry {sent}" in report["body"]

    await b.start()
    assert not (await a.reaches(sent, "delivered"))["uncertain"]
    assert await subjects(ann) == ["Correction: delivered to host"]
    await two.bob.fetch(sent)
    await a.reaches(sent, "fetched")
    assert await subjects(ann) == []


async def test_after_downtime_a_waiting_receipt_forestalls_the_report(two, autojump_clock):
    a, b, ann, _ = two
    sent = await two.unanswered()
    await a.stop()
    await trio.sleep(100 * HOUR)
    await b.start()
    await a.start()
    status = await a.reaches(sent, "delivered")
    assert "expired" not in [event["event"] for event in status["events"]]
    assert await ann.inbox() == []


async def test_after_sleep_a_waiting_receipt_forestalls_the_report(two, autojump_clock):
    a, b, ann, _ = two
    sent = await two.unanswered()

    async def long_pause():
        return a.core.reach.next_attempt_in(b.id) > 200

    await until(long_pause, 2000)
    a.cluster.net.block_dials(b.ip, a.ip)
    await b.start()
    a.skew += 100 * HOUR
    await a.reaches(sent, "delivered", 60)
    assert await ann.inbox() == []


async def test_an_absent_peer_does_not_put_off_expiry_for_ever(two, autojump_clock):
    sent = await two.lost()
    two.a.skew += 100 * HOUR
    assert (await two.a.reaches(sent, "expired", 60))["uncertain"]


async def test_mail_past_its_deadline_is_not_sent_while_its_peer_is_tried(two, autojump_clock):
    a, b, _, bob = two
    sent = await two.lost()
    await a.stop()
    await trio.sleep(100 * HOUR)
    await b.start()
    await a.start()
    await a.reaches(sent, "expired", 60)
    assert await bob.inbox() == []


async def test_a_backlog_is_reported_in_one_message_and_never_again(two, autojump_clock):
    a, _, ann, _ = two
    await two.stop_b()
    ids = [(await ann.send("b/bob"))["id"] for _ in range(5)]
    a.skew += 73 * HOUR
    await a.reaches(ids[-1], "expired")
    [report] = await ann.reports()
    assert all(one in report["body"] for one in ids)
    assert "may have arrived" not in report["body"]
    assert (report["owner"], report["can_reply"]) == (False, False)

    await a.restart()
    await trio.sleep(600)
    assert await ann.inbox() == []


async def test_retry_sends_under_the_same_id_with_three_more_days(two, autojump_clock):
    a, b, ann, bob = two
    await two.stop_b()
    sent = await ann.send("b/bob", ttl=5)
    await refused("not_expired", ann.call(mail.Retry(sent["id"])))
    await a.reaches(sent["id"], "expired")

    status = await ann.call(mail.Retry(sent["id"]))
    assert status["state"] == "waiting"
    assert seconds(status["expires_at"]) - a.now() / 1000 == pytest.approx(72 * HOUR, abs=1)
    await b.start()
    await a.reaches(sent["id"], "delivered")
    assert await bob.unread() == [sent["id"]]


async def test_a_retry_is_not_left_behind_a_live_links_cursor(two, autojump_clock):
    a, b, ann, _ = two
    sent = await two.lost(ttl=5)
    await a.reaches(sent, "expired")
    await b.start()
    await a.reaches((await ann.send("b/bob"))["id"], "delivered")
    await ann.call(mail.Retry(sent))
    await a.reaches(sent, "delivered", 1)


async def test_a_retried_message_expires_again(two, autojump_clock):
    a, _, ann, _ = two
    await two.stop_b()
    sent = await ann.send("b/bob", ttl=5)
    await a.reaches(sent["id"], "expired")
    await ann.call(mail.Retry(sent["id"]))
    a.skew += 73 * HOUR
    await a.reaches(sent["id"], "expired", 60)


async def test_receipts_owed_to_an_absent_sender_do_not_expire(two, autojump_clock):
    a, b, ann, bob = two
    sent = await ann.send("b/bob")
    await a.stop()
    await bob.fetch(sent["id"])
    a.skew = b.skew = 400 * 24 * HOUR
    await trio.sleep(600)
    await b.restart()
    await a.start()
    await a.reaches(sent["id"], "fetched")


async def test_status_counts_only_this_messages_attempts_and_foretells_the_next(two, autojump_clock):
    a, b, ann, _ = two
    await two.stop_b()
    await trio.sleep(100)
    sent = await ann.send("b/bob")
    status = await a.status(sent["id"])
    assert (status["attempts"], status["uncertain"]) == (0, False)
    assert "b is not connected" in status["reason"]

    await trio.sleep(seconds(status["next_attempt_at"]) - a.now() / 1000 - 0.1)
    assert (await a.status(sent["id"]))["attempts"] == 0
    await trio.sleep(0.2)
    assert (await a.status(sent["id"]))["attempts"] == 1

    await b.start()
    status = await a.reaches(sent["id"], "delivered")
    assert (status["attempts"], status["next_attempt_at"], status["expires_at"]) == (2, None, None)
    await two.stop_b()
    await trio.sleep(100)
    assert (await a.status(sent["id"]))["attempts"] == 2
