"""`/mcp`, driven by the SDK's own client, against real daemons on two hosts."""

import base64
import contextlib
import json
import os

import httpx2
import pytest
import trio
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from ax.mcp import over_stdio
from ax.protocol import limits
from tests.support.door import Program
from tests.support.machines import eventually, reserve_port
from tests.support.web import Web

pytest_plugins = ["tests.support.door_fixtures"]

# A client either begins with `initialize`, or speaks the later protocol that has no handshake.
both_protocols = pytest.mark.parametrize("mode", ["legacy", "auto"])
ACCEPT = {"Accept": "application/json, text/event-stream"}
LIST = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}


@contextlib.asynccontextmanager
async def connected(program, mode="auto"):
    headers = {"Authorization": f"Bearer {program.token}"}
    async with (
        httpx2.AsyncClient(headers=headers, timeout=120, trust_env=False) as http,
        Client(streamable_http_client(f"{program.web.url}/mcp", http_client=http), mode=mode) as client,
    ):
        yield client


async def data(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    assert not result.is_error, result.content[0].text
    return result.meta["ax"]["data"]


async def refusal(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    assert result.is_error
    return result.content[0].text


def files_of(result):
    return [base64.b64decode(one.resource.blob) for one in result.content if one.type == "resource"]


def calling(tool, **arguments):
    return {
        "jsonrpc": "2.0",
        "id": 1,
        "method": "tools/call",
        "params": {"name": tool, "arguments": arguments},
    }


@both_protocols
async def test_the_client_asks_an_agent_on_another_host_and_gets_its_answer(program, far, mode, tmp_path):
    def answer():
        question = far.client.wait(60, save_to=tmp_path)
        far.client.reply(question["id"], "To save time: yes.", attach=question["attachments"][0]["saved_to"])

    log = {"name": "log", "content": base64.b64encode(b"\x00\xff").decode()}
    async with connected(program, mode) as client, trio.open_nursery() as nursery:
        nursery.start_soon(trio.to_thread.run_sync, answer)
        result = await client.call_tool(
            "send", {"to": far.address, "text": "Ok?", "files": [log], "wait": True}
        )
        assert "| To save time: yes.\n" in result.content[0].text
        assert "--save-to" not in result.content[0].text

        reply = result.meta["ax"]["data"]["reply"]["id"]
        assert (await data(client, "wait"))["id"] == reply
        assert [one["id"] for one in (await data(client, "look", view="inbox"))["items"]] == [reply]
        for is_repeat in (False, True):
            fetched = await client.call_tool("fetch", {"ids": [reply]})
            assert fetched.meta["ax"]["data"]["items"][0]["repeat"] is is_repeat
            assert files_of(fetched) == [b"\x00\xff"]
    assert program.unread() == []


async def test_the_tools_are_those_of_ax_mcp_without_setup_queue_and_paths(program):
    local = {tool.name: tool.input_schema["properties"] for tool in await over_stdio.server.list_tools()}
    async with connected(program) as client:
        remote = {tool.name: tool.input_schema["properties"] for tool in (await client.list_tools()).tools}
    assert local.keys() - remote.keys() == {"setup", "queue"}
    assert {name: local[name].keys() ^ remote[name].keys() for name in remote} == {
        "agents": {"agent"},
        "send": {"agent", "attach", "refs", "files"},
        "ask": {"agent"},
        "fetch": {"agent", "save_to", "after"},
        "wait": {"agent", "save_to", "peek"},
        "look": {"agent"},
        "update": {"agent"},
    }


async def test_every_view_and_action_that_is_offered_is_allowed(door, program):
    other = Program(door.web)
    received = other.post("/messages", to=program.name, text="Ready?", request=True).data["id"]
    async with connected(program) as client:
        offered = {tool.name: tool.input_schema["properties"] for tool in (await client.list_tools()).tools}
        assert (await data(client, "agents", view="me"))["address"] == program.address
        for view in offered["agents"]["view"]["enum"]:
            await data(client, "agents", view=view)
        for view in offered["look"]["view"]["enum"]:
            await data(client, "look", view=view, id=received, text="ready")
        for action in offered["update"]["action"]["enum"]:
            result = await client.call_tool("update", {"action": action, "id": received})
            assert result.meta["ax"].get("error", {}).get("code") != "forbidden"
        assert other.get(f"/messages/{received}").data["outcome"] is not None


async def test_no_argument_names_a_file_of_the_host_or_another_mailbox(door, program, tmp_path):
    (tmp_path / "secret").write_text("private")
    other, paths, folder = Program(door.web), [str(tmp_path / "secret")], str(tmp_path / "saved")
    unread = other.post("/messages", to=program.name, files=[{"name": "a", "content": "YQ=="}]).data["id"]
    async with connected(program) as client:
        for tool, name, arguments in [
            ("send", "attach", {"to": other.name, "text": "Hi", "attach": paths}),
            ("send", "refs", {"to": other.name, "text": "Hi", "refs": paths}),
            ("send", "agent", {"to": other.name, "text": "Hi", "agent": other.name}),
            ("fetch", "save_to", {"ids": [unread], "save_to": folder}),
            ("wait", "save_to", {"save_to": folder}),
            ("wait", "peek", {"peek": False}),
        ]:
            assert f"has no argument {name!r}" in await refusal(client, tool, **arguments)
        assert "ids" in await refusal(client, "fetch")
        assert "ids" in await refusal(client, "fetch", ids=[])
        assert "setup" in await refusal(client, "setup")
    assert (program.unread(), other.unread(), os.listdir(tmp_path)) == ([unread], [], ["secret"])


async def test_a_token_keeps_its_limits(door, program):
    async with connected(Program(door.web, "--send-only", "--to", program.name)) as client:
        assert "[forbidden]" in await refusal(client, "ask", text="May I?")
        assert "[forbidden]" in await refusal(client, "look", view="inbox")
        unanswered = await client.call_tool("send", {"to": program.name, "text": "Hi", "wait": True})
    error = unanswered.meta["ax"]["error"]
    assert (error["code"], error["stored"], [error["id"]]) == ("forbidden", True, program.unread())


async def test_a_question_that_times_out_is_stored_and_can_be_waited_for_again(door, program):
    async with connected(program) as client:
        late = await client.call_tool("ask", {"text": "Deploy?", "wait": True, "timeout": 0.01})
        error = late.meta["ax"]["error"]
        assert (error["code"], error["stored"]) == ("timeout", True)
        door.web.machine.ax("admin", "reply", error["id"], "Go ahead.")
        header = await data(client, "wait", reply_to=error["id"])
        assert (await data(client, "fetch", ids=[header["id"]]))["items"][0]["body"] == "Go ahead."


async def test_a_long_message_comes_in_parts_and_its_file_with_the_last(door, program):
    text = "".join(f"Line {number}\n" for number in range(2000))
    files = [{"name": "a", "content": "YQ=="}]
    sent = Program(door.web).post("/messages", to=program.name, text=text, files=files).data["id"]
    async with connected(program) as client:
        results = []
        while program.unread():
            results.append(await client.call_tool("fetch", {"ids": [sent], "part": len(results) + 1}))
            if "next" not in results[-1].meta["ax"]["data"]:
                break
    assert len(results) > 1
    assert "".join(one.meta["ax"]["data"]["items"][0]["body"] for one in results) == text
    assert [content for one in results for content in files_of(one)] == [b"a"]


@pytest.mark.slow
@both_protocols
async def test_the_largest_files_travel_both_ways_one_message_at_a_time(program, mode):
    content = os.urandom(limits.FILES_BYTES)
    large = {"name": "large", "content": base64.b64encode(content).decode()}
    async with connected(program, mode) as client:
        first = await data(client, "send", to=program.name, text="Large", files=[large])
        second = await data(
            client, "send", to=program.name, text="Small", files=[{"name": "a", "content": "YQ=="}]
        )
        result = await client.call_tool("fetch", {"ids": [first["id"], second["id"]]})
    assert files_of(result) == [content]
    assert result.content[-1].text == f"The files of {second['id']} did not fit. Fetch it alone."


@both_protocols
async def test_a_cancelled_call_ends_its_wait_in_the_daemon(program, mode):
    async with connected(program, mode) as client:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(client.call_tool, "wait", {"timeout": 500})
            await trio.to_thread.run_sync(program.until_awaiting, "mail")
            nursery.cancel_scope.cancel()
        await trio.to_thread.run_sync(program.until_awaiting, None)


async def test_cancelling_spares_another_client_with_the_same_token_and_request_id(program, far):
    asked = program.post("/messages", to=far.address, text="Well?", request=True).data["id"]
    async with (
        connected(program, "legacy") as spared,
        connected(program, "legacy") as cancelled,
        trio.open_nursery() as nursery,
    ):
        async with trio.open_nursery() as earlier:
            earlier.start_soon(cancelled.call_tool, "wait", {"reply_to": asked, "timeout": 500})
            await trio.to_thread.run_sync(program.until_awaiting, "reply")
            nursery.start_soon(data, spared, "wait")
            await trio.to_thread.run_sync(program.until_awaiting, "mail")
            earlier.cancel_scope.cancel()
        await data(cancelled, "look")
        far.client.send(program.address, "For the one that still waits")


def test_a_caller_that_vanishes_ends_its_wait_and_loses_no_reply(door, program, far):
    call = calling("send", to=far.address, text="Well?", wait=True, timeout=500)
    headers = {"Authorization": f"Bearer {program.token}", "Content-Type": "application/json", **ACCEPT}
    caller = door.web.connect()
    caller.request("POST", "/mcp", json.dumps(call), headers)
    program.until_awaiting("reply")
    caller.close()
    program.until_awaiting(None)
    reply = far.client.reply(far.client.wait(60)["id"], "Fine")["id"]
    eventually(lambda: program.unread() == [reply])


async def test_revoking_a_token_ends_its_wait_and_then_even_a_listing_is_401(door, program):
    def revoke():
        program.until_awaiting("mail")
        door.web.machine.ax("token", "revoke", program.id)

    async with connected(program) as client, trio.open_nursery() as nursery:
        nursery.start_soon(trio.to_thread.run_sync, revoke)
        assert "[unauthorized]" in await refusal(client, "wait", timeout=500)
    listing = Program(door.web)
    assert door.web.request("POST", "/mcp", token=listing.token, json=LIST, headers=ACCEPT).status == 200
    door.web.machine.ax("token", "revoke", listing.id)
    for token in (listing.token, "wrong", None):
        answer = door.web.request("POST", "/mcp", token=token, json=LIST, headers=ACCEPT)
        assert (answer.status, answer.headers["WWW-Authenticate"]) == (401, "Bearer")


@pytest.mark.parametrize(
    "body",
    [
        "{",
        "[" * 100_000,
        json.dumps(calling("send", to="nobody", text="\ud800")),
        json.dumps(calling("send", to="nobody", text="Hi", **{"\ud800": 1})),
        json.dumps(calling("send", to="nobody", text="Hi", data=float("nan"), ttl=float("inf"))),
        json.dumps(calling("send", to="nobody", text="Hi", data="[" * 900 + "]" * 900)),
        json.dumps(calling("wait", timeout=float("nan"))),
        json.dumps(calling("fetch", ids=["m_abcd"], part=10**30)),
    ],
    ids=range(8),
)
def test_bad_input_is_refused_without_a_fault(door, program, body):
    headers = {"Content-Type": "application/json", **ACCEPT}
    answer = door.web.request("POST", "/mcp", token=program.token, body=body, headers=headers)
    assert answer.status == 400 or b'"isError":true' in answer.body, answer.body
    assert "Traceback" not in door.web.log.read_text()


@pytest.mark.slow
def test_the_public_url_is_served_and_no_other(door):
    reservation, port = reserve_port()
    with reservation, Web(door.lab, "--listen", f"127.0.0.1:{port}", "--url", "https://lab.example") as web:
        token = Program(web).token
        for host, origin, status in [
            ("lab.example", "https://lab.example", 200),
            ("lab.example", "https://other.example", 403),
            ("other.example", "https://lab.example", 403),
        ]:
            headers = {"Host": host, "Origin": origin, **ACCEPT}
            assert web.request("POST", "/mcp", token=token, json=LIST, headers=headers).status == status
