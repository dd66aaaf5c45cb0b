"""No command shows an agent another mailbox's mail, another team's members, or a body it has not fetched.

Whatever Eve must not see has the word "secret" in it, or is a message's ID. Each interface is walked,
its errors included, and all that it said is searched.
"""

import json
import os
import subprocess
from types import SimpleNamespace

import pytest
from mcp import ClientSession, StdioServerParameters, stdio_client

from ax import AxError, Client
from ax.cli import agent, conversations, messages
from tests.support.machines import BIN

NEAR = "secre"  # near enough to every hidden name to be corrected to one, and a word of nobody's


@pytest.fixture(scope="module")
def world(shared):
    a, b = shared.paired("a", "b")
    subprocess.run(["git", "init", "-q", a.cwd / "eve"], check=True)
    eve = a.agent("eve")
    a.agent("amy")
    b.agent("bob")
    red = ("--team", "secretteam", "--tag", "crew", "--description", "secret")
    eve.ax("agent", "setup", "--name", "secret", *red)
    b.agent("secret2", *red)
    with a.client("amy") as amy, b.client("bob") as bob, a.client("secret") as rita:
        hidden = {"subject": "secret", "request": True, "data": "secret", "kind": "secret"}
        theirs = [amy.send("b/bob", "secret", **hidden), rita.send("b/secret2", "secret", **hidden)]
        a.reaches(theirs[0]["id"], "delivered")
        rita.post("secret")
        rita.create_queue("secretjobs", team="secretteam")
        theirs += [rita.send("secretjobs", "secret", subject="secret") for _ in range(2)]
        rita.take("secretjobs")
        rita.join("secretjobs")
        theirs.append(bob.reply(theirs[0]["id"], "secret"))
        (b.cwd / "secret").write_text("secret")
        unfetched = bob.send(
            "a/eve",
            "secret",
            subject="Plan",
            data="secret",
            refs=["/secret"],
            attach=[b.cwd / "secret"],
            cc="a/amy",
        )["id"]
        b.reaches(unfetched, "delivered")
        amy.fetch(unfetched)
        amy.mark(unfetched, "handled", "secret")
        theirs.append(amy.reply(unfetched, "secret", subject="secret"))
    ids = [one["id"] for one in (*theirs[:2], *theirs[4:], *theirs[2:4])]
    # A prefix may be repeated back to her, but never completed.
    probes = [*(one[:-1] for one in ids[1:]), ids[0][:3], "m_"]
    return SimpleNamespace(a=a, eve=eve, unfetched=unfetched, ids=ids, probes=probes)


def check(world, said):
    text = "\n".join(map(str, said))
    assert all(shown in text for shown in ("Plan", "b/bob", "unknown_message", "unknown_recipient"))
    for hidden in ("secret", *world.ids):
        assert hidden not in text, text[max(0, text.find(hidden) - 300) :][:600]


def walk(world):
    """Each command with its arguments. None is one that would rightly fetch her own mail."""
    own, other = world.unfetched, world.probes[0]
    by_id = ("status", "cancel", "retry", "resolve")
    yield from (("messages", verb, one) for verb in by_id for one in (own, other))
    yield from (("messages", "thread", one, "--full") for one in (own, other, world.probes[3]))
    yield from (("messages", "search", text) for text in ("plan", "secret", "amy"))
    yield from (("send", to, "text") for to in (NEAR, f"b/{NEAR}", "@crew"))
    yield from (("agent", "show", name) for name in (NEAR, f"b/{NEAR}"))
    yield from (("agent", verb) for verb in ("whoami", "setup", "detach", "sessions"))
    yield from (("messages", verb) for verb in ("sent", "pending"))
    yield from (("handoff", "amy", "text", "--thread", one) for one in (own, other))
    yield from (("reply", one, "text") for one in (own, other))
    yield from (("messages", "mark", one, "deferred") for one in (own, other))
    yield ("messages", "thread", own, "--full")  # now with her handoff in it
    yield ("messages", "fetch", other, world.probes[2], "m_")
    yield ("messages", "wait", "--peek")
    yield ("messages", "wait", "--reply-to", other)
    yield ("messages", "inbox", "--all")
    yield ("send", "@all", "text")
    yield ("agent", "list", "--all-hosts")
    yield ("agent", "remove", NEAR)
    yield ("agent", "move", NEAR, "--workspace", ".")
    yield ("board", "post", "text")
    yield ("board", "list")
    yield ("todo",)
    yield ("queue", "list")
    yield from (("queue", verb, NEAR) for verb in ("list", "join", "leave", "take"))


def test_the_walk_leaves_out_no_command(world):
    groups = (agent.agent, messages.messages, conversations.board)
    assert {(group.name, name) for group in groups for name in group.commands} <= {
        one[:2] for one in walk(world)
    }


@pytest.mark.parametrize("form", ["json", pytest.param("text", marks=pytest.mark.slow)])
def test_the_command_line_shows_nothing_of_others(world, form):
    env = {"AX_FORMAT": form, "AX_AGENT": "eve"}
    done = [world.eve.run(*command, env=env) for command in walk(world)]
    assert all(one.returncode in (0, 1) for one in done)
    check(world, [one.stdout + one.stderr for one in done])


def test_the_client_shows_nothing_of_others(world):
    said, used = [], set()
    with world.a.client("eve") as eve:

        def attempt(method, *arguments, **more):
            used.add(method)
            try:
                said.append(getattr(eve, method)(*arguments, **more))
            except AxError as error:
                said.append(error.as_dict())

        for one in (world.unfetched, *world.probes):
            for method in ("status", "cancel", "retry", "resolve"):
                attempt(method, one)
            attempt("mark", one, "deferred")
            attempt("reply", one, "text")
            attempt("handoff", "amy", "text", thread=one)
            attempt("thread", one, full=True)
            attempt("peek", 0.01, reply_to=one)
        for one in world.probes[:3]:
            attempt("fetch", one)
            attempt("wait", 0.01, reply_to=one)
        for address in (NEAR, f"b/{NEAR}", "@crew", "@all", f"b/shell{world.a.cwd.parent}/b/bob"):
            attempt("send", address, "text")
            attempt("send_many", [(address, "text")])
            attempt("show", address)
        for text in ("plan", "secret", "amy"):
            attempt("search", text)
            attempt("post", "text")
            attempt("ask", "text")
        for filters in ({}, {"match": NEAR}, {"tags": ["crew"]}):
            attempt("agents", all_hosts=True, **filters)
        for method in ("tasks", "join", "leave", "take", "remove_queue"):
            attempt(method, NEAR)
        attempt("create_queue", "amy")
        attempt("queues")
        for method in ("whoami", "detach", "sessions", "inbox", "sent", "pending", "todo", "board", "peek"):
            attempt(method)
    assert used == {name for name in vars(Client) if not name.startswith("_")} - {"close", "setup"}
    check(world, said)


async def test_the_tools_show_nothing_of_others(world):
    ids = (world.unfetched, *world.probes[:3])
    views = ("todo", "inbox", "sent", "pending", "board", "status", "thread")
    calls = [
        ("setup", {}),
        ("ask", {"text": "text"}),
        *(("agents", {"view": view}) for view in ("mailboxes", "sessions", "me")),
        *(("send", {"to": to, "text": "text"}) for to in (NEAR, f"b/{NEAR}", "@crew", "@all")),
        *(("send", {"reply_to": one, "text": "text"}) for one in ids),
        *(("send", {"to": "amy", "handoff_thread": one, "text": "text"}) for one in ids),
        *(("look", {"view": view, "id": one, "full": True}) for view in views for one in ids[:2]),
        *(("look", {"view": "search", "text": text}) for text in ("plan", "secret", "amy")),
        *(
            ("update", {"action": verb, "id": one})
            for verb in ("deferred", "resolve", "cancel", "retry")
            for one in ids
        ),
        *(("wait", {"peek": True, "reply_to": one, "timeout": 0.01}) for one in ("", *ids)),
        ("queue", {"action": "list"}),
        *(("queue", {"action": verb, "queue": NEAR}) for verb in ("list", "join", "leave", "take")),
        ("fetch", {"ids": world.probes[:3]}),
    ]
    server = StdioServerParameters(command=str(BIN / "ax"), args=["mcp"], env=world.a.env, cwd=world.eve.cwd)
    with open(os.devnull, "w") as log:
        async with stdio_client(server, errlog=log) as streams, ClientSession(*streams) as session:
            await session.initialize()
            assert {tool.name for tool in (await session.list_tools()).tools} == {name for name, _ in calls}
            results = [await session.call_tool(name, {"agent": "eve", **more}) for name, more in calls]
    check(world, [one.content[0].text + json.dumps(one.meta) for one in results])
