"""Attached files on their way between hosts."""

import errno
import hashlib
import random
from pathlib import Path

import trio

from ax.protocol import limits
from ax.protocol.requests import mail
from ax.protocol.requests.conversations import ReadAttachment
from crypto import records
from tests.support.cluster import refused, until

CONTENT = random.Random(0).randbytes(1_500_000)


def stored(host, pattern="*/*"):
    return list(Path(host.home.files).glob(pattern))


async def under_way(two):
    """The ID of a message whose file has begun to arrive, over a slow link."""
    two.a.cluster.net.throttle(two.a.ip, two.b.ip, 50_000)
    sent = await two.ann.send("b/bob", files=[("big", CONTENT)], settle=False)

    async def begun():
        return stored(two.b, "*/*.part")

    await until(begun)
    return sent["id"]


async def contents(agent, message_id):
    count = len((await agent.fetch(message_id))["attachments"])
    return [await agent.call(ReadAttachment(message_id, number)) for number in range(count)]


async def test_empty_equal_and_many_files_reach_every_recipient(two, autojump_clock):
    a, b, ann, bob = two
    amy, eve = await a.agent("amy"), await b.agent("eve")
    files = [b"", CONTENT, CONTENT, *(bytes([n]) for n in range(limits.FILES - 3))]
    sent = await ann.send("b/bob", cc=["b/eve", "amy"], files=[("same", one) for one in files])
    await a.reaches(sent["id"], "delivered", seconds=1)
    for reader in (bob, eve, amy):
        assert await contents(reader, sent["id"]) == files


async def test_a_file_is_not_given_out_before_its_fetch(two):
    sent = await two.ann.send("b/bob", files=[("x", b"secret")])
    await refused("not_fetched", two.bob.call(ReadAttachment(sent["id"], 0)))
    await two.bob.fetch(sent["id"])
    await refused("unknown_message", (await two.b.agent("eve")).call(ReadAttachment(sent["id"], 0)))


async def test_a_refused_send_leaves_no_file(two):
    half = bytes(limits.FILES_BYTES // 2)
    await refused("too_large", two.ann.send("b/bob", files=[("x", half), ("y", half + b"1")]))
    await refused("unknown_recipient", two.ann.send("nobody", files=[("x", b"x")]))
    assert stored(two.a) == []
    await refused("unknown_recipient", two.ann.send("b/nobody", files=[("x", b"x")]))
    assert stored(two.b) == []


async def test_later_mail_waits_behind_a_file_only_for_the_same_pair(two, autojump_clock):
    a, b, ann, bob = two
    await b.agent("eve")
    first = await under_way(two)
    second, aside = await ann.send("b/bob", settle=False), await ann.send("b/eve", settle=False)
    await a.reaches(aside["id"], "delivered")
    assert await bob.unread() == []
    await a.reaches(second["id"], "delivered")
    assert await bob.unread() == [first, second["id"]]


async def test_a_cancelled_transfer_stops_and_holds_up_nothing_behind_it(two, autojump_clock):
    a, b, ann, bob = two
    a.cluster.net.throttle(a.ip, b.ip, 100_000)
    first = await ann.send("b/bob", files=[("big", CONTENT * 10)], settle=False)
    second = await ann.send("b/bob", settle=False)
    await trio.sleep(100)  # the pause between passes has grown to a minute or so
    await ann.call(mail.Cancel(first["id"]))
    await a.reaches(first["id"], "cancelled")
    await a.reaches(second["id"], "delivered", seconds=5)
    assert await bob.unread() == [second["id"]]
    assert stored(b) == stored(b, "*/*.part")


async def test_a_transfer_outlasts_a_restart_of_both_and_a_torn_part(two, autojump_clock):
    a, b, _, bob = two
    sent = await under_way(two)
    await b.stop()
    await a.restart()
    stored(b)[0].write_bytes(b"torn")
    await b.start()
    await a.reaches(sent, "delivered")
    assert await contents(bob, sent) == [CONTENT]


async def test_a_file_damaged_at_its_sender_is_named_and_not_sent(two, autojump_clock):
    a, b, ann, bob = two
    await two.stop_b()
    sent = await ann.send("b/bob", files=[("x", CONTENT)])
    stored(a)[0].write_bytes(CONTENT[::-1])
    await b.start()

    async def explained():
        return "damaged" in ((await a.status(sent["id"]))["reason"] or "")

    await until(explained)
    assert stored(b) == await bob.unread() == []


async def test_a_file_damaged_at_its_recipient_is_not_given_out(two):
    sent = await two.ann.send("b/bob", files=[("x", b"right")])
    stored(two.b)[0].write_bytes(b"wrong")
    await refused("damaged_store", contents(two.bob, sent["id"]))


async def test_naming_a_hash_gets_no_host_anothers_file(cluster, autojump_clock):
    a, b, c = await cluster.paired("a", "b", "c")
    ann, _ = await a.agent("ann"), await b.agent("bob")
    await ann.send("b/bob", files=[("x", b"secret")])
    file = records.File(name="x", size=6, sha256=hashlib.sha256(b"secret").digest())
    assert await c.offer(b, c.letter(b, records.Target(name="bob"), files=(file,))) == ["files"]


async def test_a_full_disk_is_named_for_a_file_of_several_chunks(two, autojump_clock):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    two.b.core.blobs.append = full
    sent = await two.ann.send("b/bob", files=[("big", bytes(600_000))])
    await trio.sleep(60)
    assert "No space left" in (await two.a.status(sent["id"]))["reason"]
