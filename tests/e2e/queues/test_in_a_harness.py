"""Queues as a coding agent meets them: woken by a notice, with limited output, and through MCP."""

from ax.protocol import limits
from tests.e2e.interfaces.test_long_output import following, shown
from tests.e2e.interfaces.test_mcp import data, error, serving
from tests.support import long_mail
from tests.support.long_mail import words

pytest_plugins = ["tests.support.standins.fixtures"]


def test_the_notice_of_a_joined_agent_takes_the_task(start, laptop, sender, queue):
    session = start(on=laptop)
    session.set_up()
    assert "You are woken" in shown(session, f"ax queue join {queue}")
    sent = sender.send(queue, "Do it.")["id"]
    output = session.obey(session.wait_for_notices(1)[0])
    assert output.startswith(sent)
    shown(session, output.splitlines()[-1].removeprefix("Next: "))
    assert sender.wait(60, reply_to=sent)["task"]["taken_by"] == f"laptop/{session.name}"


def test_a_long_task_comes_in_parts_or_is_saved(start, laptop, sender, queue):
    session, texts = start(on=laptop), [long_mail.text(60_000), long_mail.text(60_000)]
    session.set_up()
    sent = [sender.send(queue, text)["id"] for text in texts]
    outputs = list(following(session, f"ax queue take {queue}"))
    assert words(*outputs) == words(texts[0])
    *earlier, last = [f"Next: ax reply {sent[0]}" in output for output in outputs]
    assert last and set(earlier) == {False}

    assert f"Next: ax reply {sent[1]}" in shown(session, f"ax queue take {queue} --save-to mail")
    assert (session.workspace / "mail" / f"{sent[1]}.txt").read_text() == texts[1]


def test_an_agent_makes_or_removes_a_queue_only_as_the_owner(claude):
    for command in ("create", "remove"):
        assert claude.refusal("queue", command, "agents") == "owner_only"
        assert claude.ax("queue", command, "agents", "--as-owner")["address"] == "desk/agents"
    program = "import ax; client = ax.Client(); client.create_queue('made', as_owner=True); print('made'); "
    done = claude.run(["python", "-c", f"{program}client.remove_queue('made')"])
    assert (done.stdout, "owner_only" in done.stderr) == ("made\n", True)


async def test_the_tools_are_enough_to_work_for_a_queue(laptop, taker, sender, queue):
    async with serving(laptop, taker.cwd) as session:
        assert (await error(session, "queue", action="take"))["code"] == "usage"
        assert (await error(session, "queue", action="take", queue=queue, timeout=0.1))["code"] == "timeout"
        for action in ("join", "leave"):
            assert (await data(session, "queue", action=action, queue=queue))["address"] == queue
        assert queue in [one["address"] for one in (await data(session, "queue", action="list"))["items"]]

        sent = sender.send(queue, long_mail.text(12_000))["id"]
        taken = await session.call_tool("queue", {"action": "take", "queue": queue})
        assert len(taken.content[0].text.encode()) <= limits.OUTPUT_BYTES
        tool, arguments = long_mail.as_tool_call(long_mail.rest(taken.content[0].text))
        assert f"ax reply {sent}" in (await session.call_tool(tool, arguments)).content[0].text

        assert (await data(session, "update", action="deferred", id=sent))["task"]["state"] == "open"
        assert (await data(session, "queue", action="take", queue=queue))["task"]["tries"] == 2
        assert (await data(session, "send", reply_to=sent, text="Did it."))["accepted"] is True
        [listed] = (await data(session, "queue", action="list", queue=queue, all=True))["items"]
        assert listed["task"] == {"state": "done", "taken_by": taker.address, "tries": 2}
