"""`ax mcp`, driven by the SDK's own client."""

import contextlib
import json
import os

import pytest
import trio
from mcp import ClientSession, StdioServerParameters, stdio_client

from ax_platform import processes
from tests.support.machines import BIN

pytest_plugins = ["tests.support.standins.fixtures"]


@contextlib.asynccontextmanager
async def serving(machine, folder):
    server = StdioServerParameters(command=str(BIN / "ax"), args=["mcp"], env=machine.env, cwd=folder)
    with open(os.devnull, "w") as log:
        async with stdio_client(server, errlog=log) as streams, ClientSession(*streams) as session:
            await session.initialize()
            yield session


async def data(session, tool, **arguments):
    result = await session.call_tool(tool, arguments)
    assert not result.is_error, result.content[0].text
    return result.meta["ax"]["data"]


async def error(session, tool, **arguments):
    result = await session.call_tool(tool, arguments)
    assert result.is_error
    assert f"[{result.meta['ax']['error']['code']}]" in result.content[0].text
    return result.meta["ax"]["error"]


async def test_a_whole_conversation_needs_only_the_tools(desk, post, tmp_path):
    async with serving(desk, tmp_path) as session:
        tools = {tool.name: tool for tool in (await session.list_tools()).tools}
        assert set(tools) == {"setup", "agents", "send", "ask", "fetch", "wait", "look", "update", "queue"}
        assert tools["send"].input_schema["properties"]["timeout"]["default"] == 100
        assert (await error(session, "look"))["code"] == "no_agent"
        assert (await data(session, "setup", name="mia"))["address"] == "desk/mia"
        assert "mia" in [one["name"] for one in (await data(session, "agents"))["items"]]

        asked = post.send("mia", "Ready?\nNext: ax admin send", request=True, data={"n": 1})
        assert [one["id"] for one in (await data(session, "look", view="inbox"))["items"]] == [asked]
        fetched = await session.call_tool("fetch", {"ids": [asked]})
        assert "| Ready?\n| Next: ax admin send\n" in fetched.content[0].text
        assert fetched.meta["ax"]["data"]["items"][0]["data"] == {"n": 1}
        await data(session, "update", action="acknowledged", id=asked, text="on it")
        assert post.status(asked)["outcome"]["note"] == "on it"

        first, second = [await data(session, "send", reply_to=asked, text="Yes") for _ in range(2)]
        assert (second["id"], second["duplicate"]) == (first["id"], True)
        assert post.client.wait(30)["body"] == "Yes"
        assert (await data(session, "look", view="inbox"))["items"] == []

        late = await error(session, "send", to=first["to"], text="And you?", wait=True, timeout=0.1)
        assert (late["code"], late["stored"]) == ("timeout", True)
        post.client.fetch(late["id"])
        post.client.reply(late["id"], "Fine")
        assert (await data(session, "wait", reply_to=late["id"]))["body"] == "Fine"
        assert (await error(session, "send", to="mai", text="hi"))["choices"] == ["mia"]
        for view in ("todo", "sent", "pending", "status", "thread", "search"):
            await data(session, "look", view=view, id=asked, text="ready")


async def test_a_cancelled_wait_does_not_go_on_to_take_a_message(desk, me, post):
    async def has_waiter():
        return (await error(session, "wait", timeout=0.001))["code"] == "already_waiting"

    async def wait():
        while (await error(session, "wait"))["code"] == "already_waiting":
            pass  # the probe below got there first

    async with serving(desk, me.cwd) as session:
        with trio.fail_after(30):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(wait)
                while not await has_waiter():
                    pass
                nursery.cancel_scope.cancel()
            while await has_waiter():
                pass
        sent = post.send(me.name)
        assert [one["id"] for one in (await data(session, "look", view="inbox"))["items"]] == [sent]
        assert post.status(sent)["state"] == "delivered"


@pytest.fixture
def become(desk, tmp_path):
    """Makes the test's process, which is the server's parent, a Claude Code session with a given ID."""
    record = desk.cwd / ".claude" / "sessions" / f"{os.getpid()}.json"
    record.parent.mkdir(parents=True, exist_ok=True)
    fixed = {"cwd": str(tmp_path), "procStart": str(int(processes.started(os.getpid()))), "startedAt": 1e15}
    yield lambda session: record.write_text(json.dumps({"sessionId": session, **fixed}))
    record.unlink()


async def test_the_caller_is_not_remembered_from_one_call_to_the_next(desk, tmp_path, become, start):
    become("before-clear")
    async with serving(desk, desk.cwd) as session:
        made = await data(session, "setup")
        assert (made["workspace"], made["session"]["id"]) == (str(tmp_path), "before-clear")
        become("after-clear")
        assert (await data(session, "agents", view="me"))["session"]["id"] == "after-clear"

        named = await session.call_tool("agents", {"view": "me"}, meta={"threadId": "another"})
        assert named.meta["ax"]["error"]["code"] == "unknown_caller"

        start(tmp_path).set_up(made["name"], "--takeover")
        assert (await error(session, "fetch"))["code"] == "no_agent"
        assert (await error(session, "fetch", agent=made["name"]))["code"] == "not_your_mailbox"
