"""A frame that is stored in several steps has the same effect as one that is stored in one."""

import pytest
import trio

from ax.protocol.ids import new_id
from crypto.records import Cancellation, Target

BOB = Target(name="bob")


async def test_a_deferral_holds_back_the_pairs_mail_in_every_later_step(cluster, autojump_clock):
    a, b = await cluster.paired("a", "b", quota_bytes=200_000)
    bob = await b.agent("bob")
    ids = [new_id("m") for _ in range(200)]
    letters = [a.letter(b, BOB, id=one, body="x" * (300_000 if one == ids[70] else 1)) for one in ids]
    assert await a.offer(b, *letters) == ["mailbox_full"] * 130
    assert await bob.unread() == ids[:70]


async def test_a_cancellation_at_a_frames_end_is_in_time_for_its_first_message(two, autojump_clock):
    a, b, _, bob = two
    ids = [new_id("m") for _ in range(200)]
    cancellation = a.signed(Cancellation, audience=b.id, id=ids[0], positions=(0,))
    b.cluster.nursery.start_soon(a.offer, b, *(a.letter(b, BOB, id=one) for one in ids), cancellation)
    assert (await bob.wait())["id"] == ids[1]


async def test_only_what_was_not_stored_is_deferred_when_the_disk_fills_up(two, autojump_clock):
    a, b, _, bob = two
    ids = [new_id("m") for _ in range(164)]
    letters = [a.letter(b, BOB, id=one, body="x" * (900_000 if one == ids[-1] else 1)) for one in ids]
    [(pages,)] = await b.sql("PRAGMA page_count")
    await b.sql(f"PRAGMA max_page_count = {pages + 100}")
    assert await a.offer(b, *letters) == ["disk_full"] * 36
    assert await bob.unread() == ids[:128]


async def test_a_client_goes_ahead_of_a_large_frame_but_not_of_a_small_one(two, autojump_clock):
    a, b, _, _ = two
    for count, pause in ((1, 0), (100, 0.01)):
        began = trio.current_time()
        b.core.store.precedence.claim()
        assert await a.offer(b, *(a.letter(b, BOB) for _ in range(count))) == []
        assert trio.current_time() - began == pytest.approx(pause)
