"""Threads, handoffs, the board, and structured data."""

import json
import subprocess

import pytest

from ax.protocol import limits
from ax.protocol.requests import Paging, agents
from ax.protocol.requests.conversations import Board, Post, Thread
from tests.support.cluster import Agent, refused


def git(folder, *arguments):
    command = ["git", "-c", "user.name=ann", "-c", "user.email=ann@example.org", *arguments]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout.strip()


def make_repository(folder):
    git(folder, "init", "-b", "trunk")
    git(folder, "commit", "--allow-empty", "-m", "Begin")


async def thread(agent, message_id, full=True):
    return (await agent.call(Thread(message_id, full, Paging())))["items"]


async def carried(agent, sent):
    return json.loads((await agent.fetch(sent["id"]))["data"])


async def test_a_thread_shows_no_body_before_its_fetch_and_fetches_nothing(two):
    _, _, ann, bob = two
    first = await ann.send("b/bob", "question", subject="Plan")
    await ann.send("b/bob", "another thread")
    reply = await bob.reply(first["id"], "answer")
    seen = await thread(ann, reply["id"][:10])
    assert [(one["subject"], one.get("body"), one["preview"]) for one in seen] == [
        ("Plan", "question", "question"),
        ("Re: Plan", None, None),
    ]
    assert await ann.unread() == [reply["id"]]
    await ann.fetch(reply["id"])
    assert [one["body"] for one in await thread(ann, first["id"])] == ["question", "answer"]
    assert all("body" not in one for one in await thread(ann, first["id"], full=False))


async def test_a_copy_does_not_open_the_rest_of_its_thread(two):
    _, b, ann, bob = two
    eve = await b.agent("eve")
    first = await ann.send("b/bob")
    copy = await bob.reply(first["id"], cc=["eve"])
    await bob.reply(first["id"], "between us")
    assert [one["id"] for one in await thread(eve, first["id"])] == [copy["id"]]


async def test_a_handoff_carries_the_thread_and_commit_but_no_unfetched_body(two):
    _, b, ann, bob = two
    eve = await b.agent("eve")
    make_repository(ann.workspace)
    first = await ann.send("b/bob", "question", subject="Plan")
    reply = await bob.reply(first["id"], "secret", data='"secret"')
    sent = await ann.send("b/eve", "Take over.", handoff=reply["id"], data='{"step":2}')

    got = await eve.fetch(sent["id"])
    data = json.loads(got["data"])
    assert (got["open"], got["kind"], got["thread"]) == (True, "handoff", first["id"])
    assert (data["branch"], data["commit"]) == ("trunk", git(ann.workspace, "rev-parse", "HEAD"))
    assert ([one["body"] for one in data["thread"]], data["data"]) == (["question", None], {"step": 2})
    assert "secret" not in str(got)
    assert await ann.unread() == [reply["id"]]


async def test_one_long_message_does_not_empty_a_handoff(two):
    _, _, ann, bob = two
    first = await ann.send("b/bob", "question")
    await bob.fetch(first["id"])
    await bob.reply(first["id"], "x" * limits.BODY_BYTES)
    data = await carried(ann, await bob.send("a/ann", handoff=first["id"]))
    assert [(one["body"][:8], one.get("cut")) for one in data["thread"]] == [
        ("question", None),
        ("x" * 8, True),
    ]


async def test_a_thread_too_long_for_a_handoff_loses_its_oldest_and_says_so(two):
    _, _, ann, bob = two
    first = await ann.send("b/bob")
    replies = [(await bob.reply(first["id"], "x" * 15_000))["id"] for _ in range(20)]
    data = await carried(ann, await bob.send("a/ann", handoff=first["id"]))
    assert data["thread"][-1]["id"] == replies[-1]
    assert 1 < data["omitted"] == 21 - len(data["thread"])


async def test_a_handoff_that_is_handed_on_keeps_its_thread(two):
    a, b, ann, _ = two
    amy, eve = await a.agent("amy"), await b.agent("eve")
    first = await ann.send("b/bob", "the first question", subject="Plan")
    await eve.fetch((await ann.send("b/eve", handoff=first["id"]))["id"])
    got = await amy.fetch((await eve.send("a/amy", handoff=first["id"]))["id"])
    assert got["subject"] == "Handoff: Plan"
    assert "the first question" in got["data"]


async def test_a_board_is_shared_by_worktrees_and_by_no_other_repository_or_team(two):
    a, _, ann, _ = two
    await refused("not_a_repository", ann.call(Post("text")))
    make_repository(ann.workspace)
    git(ann.workspace, "worktree", "add", "-b", "side", str(a.folder / "amy"))
    amy, other = await a.agent("amy"), await a.agent("other")
    make_repository(other.workspace)
    await a.call(agents.Setup("rita", team="red"), workspace=str(ann.workspace))

    await ann.call(Post("first"))
    await amy.call(Post("second"))
    await ann.call(Post("third"), cwd=str(amy.workspace))
    posts = (await amy.call(Board(Paging())))["items"]
    assert [(one["text"], one["author"], one["worktree"], one["branch"]) for one in posts] == [
        ("third", "ann", str(amy.workspace), "side"),
        ("second", "amy", str(amy.workspace), "side"),
        ("first", "ann", str(ann.workspace), "trunk"),
    ]
    for outsider in (other, Agent(a, "rita", ann.workspace, None)):
        assert (await outsider.call(Board(Paging())))["items"] == []
    await refused("invalid_text", ann.call(Post(" ")))
    await refused("too_large", ann.call(Post("x" * (limits.POST_BYTES + 1))))


@pytest.mark.parametrize(
    "data",
    ["[" * 32 + "]" * 32, '"' + "x" * (limits.DATA_BYTES - 2) + '"', '{"n": 123456789012345678901234567890}'],
    ids=["deepest", "largest", "huge number"],
)
async def test_data_at_its_limits_crosses_unchanged(two, data):
    sent = await two.ann.send("b/bob", data=data, kind="report", refs=["/src/x.py"])
    got = await two.bob.fetch(sent["id"])
    assert (got["data"], got["kind"], got["refs"]) == (data, "report", ["/src/x.py"])


async def test_data_past_its_limits_stores_nothing(two):
    for data in ("[" * 33 + "]" * 33, "[" * 100_000, '"' + "x" * (limits.DATA_BYTES - 1) + '"'):
        await refused("too_large", two.ann.send("b/bob", data=data))
    for data in ("{", "NaN", ""):
        await refused("invalid_data", two.ann.send("b/bob", data=data))
    assert await two.a.sql("SELECT 1 FROM messages") == []
