"""Pruning: what goes, what stays, and how pruned mail behaves."""

import json
from pathlib import Path

import pytest
import trio

from ax.protocol.requests import Paging, archive, mail
from ax.protocol.requests.conversations import Mark, ReadAttachment, Search, Thread
from axd.archive import prune
from axd.store import facts
from axd.store.mail import pruning
from axd.store.opening import snapshot
from crypto.records import Recipient, Target
from tests.support.archive import pruned
from tests.support.cluster import refused, until
from tests.support.costs import multiply

SECRET = "quetzalcoatlus"


def on_disk(host):
    return b"".join(path.read_bytes() for path in Path(host.home.root).rglob("*") if path.is_file())


async def read(sender, reader, *arguments, **fields):
    """The ID of a message that its sender knows to be fetched."""
    sent = (await sender.send(f"{reader.host.name}/{reader.name}", *arguments, **fields))["id"]
    await sender.host.reaches(sent, "delivered")
    await reader.fetch(sent)
    await sender.host.reaches(sent, "fetched")
    return sent


async def found(agent, text):
    return [one["id"] for one in (await agent.call(Search(text, Paging())))["items"]]


async def test_unfinished_mail_open_requests_and_recent_mail_are_kept(two, autojump_clock):
    a, b, ann, bob = two
    amy = await a.agent("amy")
    finished = await read(ann, bob)
    kept = [await read(ann, bob, request=True), (await ann.send("b/bob"))["id"]]
    kept.append(await read(ann, amy, request=True))
    kept.append((await ann.send("amy", cc=["ann"]))["id"])  # one recipient has read it
    await amy.fetch(kept[-1])
    kept.append((await ann.send("amy"))["id"])  # its reader vanished
    await amy.fetch(kept[-1], confirm=False)
    kept.append(await read(ann, amy))  # its reader has yet to confirm
    await a.sql("UPDATE deliveries SET unconfirmed = 1 WHERE message = (SELECT max(seq) FROM messages)")
    kept.append((await ann.send("b/bob"))["id"])
    late = (await ann.send("amy"))["id"]
    await two.stop_b()
    assert (await ann.call(mail.Cancel(kept[-1])))["state"] == "cancel_pending"
    kept.append((await ann.send("b/bob"))["id"])
    a.skew += 7200
    await amy.fetch(late)

    assert await pruned(a, 3600, dry_run=True) == (1, len(kept), 0)
    assert await a.record(finished)
    assert await pruned(a, 3600) == (1, len(kept), 0)
    assert await a.sql("SELECT id FROM messages WHERE length(record) = 0") == [(finished,)]
    assert await pruned(a, 3600) == (0, len(kept), 0)
    await b.start()
    await a.reaches(kept[-1], "delivered")


@pytest.mark.parametrize("compacted", [True, False])
async def test_no_pruned_text_is_left_on_the_disk_and_kept_mail_is_still_found(
    two, autojump_clock, monkeypatch, compacted, empty_store
):
    a, b, ann, bob = two
    texts = {
        "subject": f"{SECRET}s",
        "data": f'"{SECRET}d"',
        "files": [(f"{SECRET}n", f"{SECRET}c".encode())],
    }
    asked = await read(ann, bob, f"{SECRET}b " * 30_000, request=True, **texts)
    for state in ("deferred", "handled"):
        await bob.call(Mark(asked, state, f"{SECRET}{state}"))
    kept = (await ann.send("b/bob", "a pterosaur"))["id"]
    await b.drained()
    assert await found(ann, f"{SECRET}b") == await found(bob, f"{SECRET}b") == [asked]

    monkeypatch.setattr(prune, "COMPACT_BYTES", prune.COMPACT_BYTES * compacted)
    for host in (a, b):
        before = len(on_disk(host))
        assert (await host.call(archive.Prune(0)))["messages"] == 1
        assert await host.call(archive.PruneFiles(0)) == {"files": 1, "bytes": len(SECRET) + 1}
        assert (await host.call(archive.Compact()))["not_compacted"] == (None if compacted else "too_large")
        assert SECRET[3:].encode() not in on_disk(host)  # the index drops what a word shares with the last
        assert (await host.call(archive.Compact(at_any_size=True)))["not_compacted"] is None
        assert Path(host.home.store).stat().st_size < empty_store.stat().st_size + 60_000 < before
    assert (await found(ann, f"{SECRET}b"), await found(ann, "pterosaur")) == ([], [kept])


async def test_pruned_mail_says_so_and_is_never_taken_for_damage(two, autojump_clock):
    a, b, ann, bob = two
    first = await read(ann, bob, "first", request=True, key="once", files=[("f", b"x")])
    answer = (await bob.reply(first))["id"]
    await a.reaches(answer, "delivered")
    await ann.fetch(answer)
    await two.stop_b()
    expired = (await ann.send("b/bob", ttl=1))["id"]
    await a.reaches(expired, "expired")
    await b.start()
    await b.reaches(answer, "fetched")
    signed = await a.record(first)
    assert await pruned(a) == (3, 1, 1)
    assert await pruned(b) == (2, 0, 1)

    await refused("pruned", bob.fetch(first))
    await refused("pruned", bob.call(ReadAttachment(first, 0)))
    await refused("pruned", ann.call(mail.Retry(expired)))
    thread = (await bob.call(Thread(first, True, Paging())))["items"]
    assert [(one["id"], one["pruned"], "body" in one) for one in thread] == [
        (first, True, False),
        (answer, True, False),
    ]
    status = await a.status(first)
    assert (status["state"], status["outcome"]["state"]) == ("fetched", "handled")
    assert {one["event"] for one in status["events"]} == {"stored", "pruned", "handled"}

    again = await ann.send("b/bob", "first", request=True, key="once", files=[("f", b"x")])
    assert (again["id"], again["duplicate"]) == (first, True)
    await refused("key_conflict", ann.send("b/bob", "other", key="once"))
    assert await a.offer(b, signed) == []
    assert ([one["id"] for one in await bob.inbox(everything=True)], await bob.unread()) == ([first], [])

    later = (await bob.reply(first, "one more thing"))["id"]
    data = json.loads((await bob.fetch((await bob.send("bob", handoff=first))["id"]))["data"])
    assert ([one["id"] for one in data["thread"]], data["omitted"]) == ([later], 2)


async def test_a_file_stays_for_as_long_as_kept_mail_has_it(two, autojump_clock):
    _, b, ann, bob = two
    await read(ann, bob, files=[("shared", b"shared"), ("own", b"own")])
    kept = (await ann.send("b/bob", files=[("shared", b"shared")]))["id"]
    await until(bob.unread)
    assert await pruned(b, dry_run=True) == await pruned(b) == (1, 1, 1)
    await bob.fetch(kept)
    assert await bob.call(ReadAttachment(kept, 0)) == b"shared"
    assert await pruned(b) == (1, 0, 1)
    assert not list(Path(b.home.files).glob("*/*"))


@pytest.mark.parametrize("side", ["sender", "recipient"])
async def test_a_file_is_not_deleted_between_being_found_and_its_messages_commit(
    two, autojump_clock, monkeypatch, side
):
    a, b, ann, bob = two
    host, step = (a, "put") if side == "sender" else (b, "lacks_from")
    await read(ann, bob, files=[("f", b"same")])
    await host.call(archive.Prune(0))
    plain, run, due = getattr(host.core.blobs, step), host.core.store._submit, []

    async def after_a_prune(job):
        if trio.lowlevel.current_task() in due:
            due.clear()
            monkeypatch.undo()
            swept.append(await host.call(archive.PruneFiles(0)))
        return await run(job)

    swept = []
    monkeypatch.setattr(host.core.store, "_submit", after_a_prune)
    monkeypatch.setattr(
        host.core.blobs, step, lambda *given: (due.append(trio.lowlevel.current_task()), plain(*given))[1]
    )
    again = await read(ann, bob, files=[("f", b"same")])
    assert swept == [{"files": 0, "bytes": 0}]
    assert await bob.call(ReadAttachment(again, 0)) == b"same"


async def test_a_message_is_kept_for_a_recipient_that_it_was_deferred_for(cluster, autojump_clock):
    a, b = await cluster.paired("a", "b", quota_messages=1)
    bob, eve = await b.agent("bob"), await b.agent("eve")
    assert await a.offer(b, a.letter(b, Target(name="eve"))) == []
    both = a.letter(
        b, Target(), to=tuple(Recipient(host=b.id, target=Target(name=n)) for n in ("bob", "eve"))
    )
    assert await a.offer(b, both) == ["mailbox_full"]
    for agent in (bob, eve):
        await agent.fetch((await agent.unread())[0])
    assert await pruned(b) == (1, 1, 0)
    assert await a.offer(b, both) == []
    assert (await eve.fetch((await eve.unread())[0]))["body"] == "text"


async def test_a_prune_that_was_cut_short_is_finished_by_the_next(two, autojump_clock):
    a, _, ann, bob = two
    gone = await read(ann, bob, SECRET, files=[("f", SECRET.encode())])
    assert await found(ann, SECRET) == [gone]
    await a.call(archive.Prune(0))
    await a.restart()
    assert await found(ann, SECRET) == []
    with snapshot(a.home.store) as reading:
        facts.HOST.get(reading)
        assert (await a.call(archive.Compact()))["not_compacted"] == "in_use"
    assert await pruned(a) == (0, 0, 1)
    assert SECRET[3:].encode() not in on_disk(a)


async def test_no_message_is_skipped_between_steps(two, autojump_clock, monkeypatch):
    a, _, ann, _ = two
    monkeypatch.setattr(prune, "_BATCH", 3)
    monkeypatch.setattr(prune, "_BATCH_BYTES", 3000)
    for number in range(20):
        await read(ann, ann, "x" * (1 + number % 4 * 700), files=[("f", b"%d" % number)])
    assert await pruned(a, dry_run=True) == await pruned(a) == (20, 0, 20)


async def test_a_cursor_beyond_the_stores_numbers_is_a_plain_error(two, autojump_clock):
    await refused("usage", two.a.call(archive.Prune(1.0, False, 2**64 - 1)))


async def test_new_mail_uses_the_space_of_pruned_mail_though_the_store_is_not_rewritten(
    cluster, autojump_clock, monkeypatch
):
    host = await cluster.host("a")
    ann = await host.agent("ann")
    await multiply(host, await read(ann, ann, "x" * 2000), 500)
    monkeypatch.setattr(prune, "COMPACT_BYTES", 0)
    before = await host.core.store.run(pruning.bytes_in_use)
    for after in range(0, 500, prune._BATCH):
        await host.call(archive.Prune(0, False, after))
    assert (await host.call(archive.Compact()))["not_compacted"] == "too_large"
    assert before - await host.core.store.run(pruning.bytes_in_use) > 500 * 2000
