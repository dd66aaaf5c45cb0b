"""A device at `a` reads mail that only `b` stores."""

import pytest

from ax.protocol import limits
from ax.protocol.requests import Paging, hosts
from ax.protocol.requests.access import MakeLink, SignIn
from ax.protocol.requests.owner import LogThread, ReadContents, ReadFile
from axd.owner import merged_log
from axd.peers.exchange.queries import Responder
from tests.support.cluster import refused


async def device_at(host):
    signed_in = await host.call(SignIn("phone"), secret=(await host.call(MakeLink()))["secret"])
    return lambda request: host.call(request, secret=signed_in["secret"])


@pytest.fixture
async def ask(two):
    await two.b.agent("cat")
    return await device_at(two.a)


def ids_of(page):
    return [one["id"] for one in page["items"]]


async def test_a_thread_is_listed_from_every_host_in_pages_and_read_without_a_fetch(two, ask):
    dan = await two.b.agent("dan")
    first = (await two.ann.send("b/bob", "First"))["id"]
    await two.bob.fetch(first)
    private = (await two.bob.send("dan", "Aside " * 100, handoff=first))["id"]
    await two.bob.send("cat", "Another thread")

    newest = await ask(LogThread(first, Paging(1)))
    older = await ask(LogThread(first, Paging(1, newest["next_after"])))
    listed = [(one["id"], one["host"]) for page in (newest, older) for one in page["items"]]
    assert (listed, older["has_more"]) == ([(private, "b"), (first, "a")], False)
    found = await ask(ReadContents("b", [private, "m_unknown", "x" * 999]))
    assert [one and one["body"] for one in found] == ["Aside " * 100, None, None]
    assert len(await dan.unread()) == 1


async def test_the_largest_message_and_a_file_cross_a_carrier(three):
    ask, body, file = await device_at(three.a), "x" * limits.BODY_BYTES, bytes(range(251)) * 4000
    await three.b.agent("cat")
    data, refs = f'"{"d" * (limits.DATA_BYTES - 2)}"', ["/" + "r" * 4000] * limits.REFS
    sent = await three.bob.send("cat", body, data=data, refs=refs, files=[("empty", b""), ("full", file)])
    [content] = await ask(ReadContents("b", [sent["id"]] * 5))
    assert (content["body"], content["data"]) == (body, data)
    assert [await ask(ReadFile(sent["id"], number, "b")) for number in (0, 1)] == [b"", file]
    await refused("unknown_message", ask(ReadFile(sent["id"], 2, "b")))


async def test_a_damaged_or_missing_file_is_not_passed_on(two, ask):
    sent = (await two.bob.send("cat", files=[("notes", b"the only copy")]))["id"]
    files = (path for path in two.b.folder.rglob("*") if path.is_file())
    [kept] = (path for path in files if path.stat().st_size == len(b"the only copy"))
    kept.write_bytes(b"the only c0py")
    await refused("damaged_store", ask(ReadFile(sent, 0, "b")))
    kept.unlink()
    assert "missing there" in (await refused("host_unreachable", ask(ReadFile(sent, 0, "b")))).message


async def test_a_guest_is_given_nothing_and_is_not_asked(two, ask):
    sent = (await two.bob.send("cat", files=[("notes", b"private")]))["id"]
    await two.b.call(hosts.SetPeer("a", hosts.Terms(allow=["bob", "cat"])))
    assert ids_of(await ask(LogThread(sent, Paging()))) == []
    for request in (ReadContents("b", [sent]), ReadFile(sent, 0, "b")):
        assert "guest" in (await refused("host_unreachable", ask(request))).message
    await two.a.call(hosts.SetPeer("b", hosts.Terms(allow=["ann"])))
    await refused("unknown_host", ask(ReadContents("b", [sent])))


async def test_an_older_host_gives_previews_of_the_thread_alone_and_says_why(two, ask, monkeypatch):
    answer = Responder.answer

    def as_0_3(self, host, query, **how):
        self._handlers = {topic: one for topic, one in self._handlers.items() if topic != "contents"}
        return answer(self, host, query, **how)

    rows = merged_log._rows
    monkeypatch.setattr(Responder, "answer", as_0_3)
    monkeypatch.setattr(merged_log, "_rows", lambda core, asked, root: rows(core, asked, None))
    sent = (await two.bob.send("cat", "Wanted"))["id"]
    await two.bob.send("cat", "Another thread")
    assert [one["preview"] for one in (await ask(LogThread(sent, Paging())))["items"]] == ["Wanted"]
    error = await refused("host_unreachable", ask(ReadContents("b", [sent])))
    assert "does not know the question" in error.message
