"""What mypy makes of a user's program. A line that it must refuse ends with the code of the error."""

import re
import subprocess
import sys
from pathlib import Path
from typing import get_args, get_overloads, get_type_hints

import pytest

import ax
from ax.protocol import results
from axd.delivery import transitions
from axd.delivery.states import TABLE
from crypto import records
from registry.harnesses import interface

ROOT = Path(__file__).parents[3]

IMPORTS = """
import ax
from typing import assert_type
from ax import AsyncClient, Attention, AxError, Client, Direction, ErrorCode, MarkState, Message, Page, State
from ax import Clinet  # attr-defined
ax.AsyncClinet  # attr-defined

def handle(error: AxError) -> bool:
    assert_type(error.code, ErrorCode)
    if error.code == "timout":  # comparison-overlap
        pass
    if error.retry == "save":  # comparison-overlap
        pass
    return error.code == "timeout" and error.retry == "safe"

async def open_both() -> None:
    with Client(agent="ann") as blocking:
        assert_type(blocking, Client)
    async with AsyncClient(agent="ann") as client:
        assert_type(client, AsyncClient)
        client.todo()  # unused-coroutine
        async with client.take("reviews", timeout=5) as awaited:
            assert_type(awaited, Message)
        assert_type(await client.take("reviews"), Message)
        client.take("reviews").id  # attr-defined

def work(client: Client) -> None:
    with client.take("reviews", timeout=5) as task:
        assert_type(task, Message)
    client.take("reviews")["bdoy"]  # call-overload
"""

# Each client gets these lines. `(await ` is left out for the one that blocks.
CALLS = """
    sent = (await client.send("bob", "Hi", subject="Hi", attention="interrupt", cc=["cy"], wait=True))
    assert_type(sent, ax.Sent)
    assert_type(sent["state"], State)
    assert_type((await client.wait(5, min_attention="background")), Message)
    assert_type((await client.inbox(limit=5)), Page[ax.Header])
    assert_type((await client.peek())["attention"], Attention)
    assert_type((await client.pending("incoming"))["items"][0]["direction"], Direction)
    assert_type((await client.todo())["owes"][0]["outcome"], MarkState | None)
    status = (await client.mark("m_1", "handled"))
    assert_type((await client.take("reviews"))["task"]["state"], ax.TaskState)
    assert_type((await client.queues()), Page[ax.QueueCounts])
    assert_type((await client.tasks("reviews", all=True))["items"][0]["task"], ax.Task)
    (await client.create_queue("reviews", lease="10m"))  # arg-type
    sent["stat"]  # typeddict-item
    sent["reply"]["bdoy"]  # typeddict-item
    sent["state"] == "deliverd"  # comparison-overlap
    sent["recipients"][0]["role"] == "bcc"  # comparison-overlap
    status["events"][0]["event"] == "fetchd"  # comparison-overlap
    status["outcome"] and status["outcome"]["state"] == "done"  # comparison-overlap
    status["notice"] and status["notice"]["state"] == "snet"  # comparison-overlap
    (await client.todo())["counts"]["unraed"]  # typeddict-item
    (await client.whoami())["awaits"] == "mial"  # comparison-overlap
    (await client.sessions())["items"][0]["status"] == "bussy"  # comparison-overlap
    (await client.sned("bob", "Hi"))  # attr-defined
    (await client.send("bob", "Hi", subjcet="Hi"))  # call-arg
    (await client.send("bob", "Hi", attention="urgent"))  # arg-type
    (await client.send("bob", "Hi", ttl="1h"))  # arg-type
    (await client.handoff("bob", "Hi"))  # call-arg
    (await client.wait(min_attention="fiy"))  # arg-type
    (await client.mark("m_1", "handeld"))  # arg-type
    (await client.pending("in"))  # arg-type
"""


@pytest.mark.slow
def test_mypy_refuses_each_misspelling_and_nothing_else(tmp_path):
    blocking = f"def blocking(client: Client) -> None:{CALLS.replace('(await ', '(')}"
    # Through any wrapper mypy keeps a result's keys but not its name, and has another code for a wrong key.
    awaiting = f"async def awaiting(client: AsyncClient) -> None:{CALLS.replace('typeddict-item', 'misc')}"
    program = "\n".join([IMPORTS, blocking, awaiting])
    (tmp_path / "program.py").write_text(program)
    # From another folder, mypy finds ax as an installed package, and none of the project's settings.
    command = [sys.executable, "-m", "mypy", "--strict", "program.py", *sorted(ROOT.glob("examples/*.py"))]
    said = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    refused = set(re.findall(r"^(\S+:\d+): error: .*\[([\w-]+)\]$", said.stdout, re.MULTILINE))
    marked = {
        (f"program.py:{number}", line.rpartition("  # ")[2])
        for number, line in enumerate(program.splitlines(), 1)
        if "  # " in line
    }
    assert refused == marked, said.stdout + said.stderr


@pytest.mark.parametrize(
    ("public", "source"),
    [
        (results.Attention, records.Attention),
        (results.MarkState, records.Mark),
        (results.Role, records.Role),
        (results.SessionStatus, interface.Status),
    ],
)
def test_a_type_that_the_client_cannot_import_is_restated_exactly(public, source):
    assert get_args(public) == get_args(source)


def test_a_taken_task_has_the_fields_of_a_message_with_their_types():
    overloads = map(get_type_hints, get_overloads(ax.Taken.__getitem__))
    restated = {key: one["return"] for one in overloads for key in get_args(one["key"])}
    assert restated == get_type_hints(ax.Message)


def test_every_event_of_a_delivery_is_shown_by_a_name_that_the_type_has():
    shown = {transitions._history_name(event, stage) for stage, moves in TABLE.items() for event in moves}
    assert shown - set(get_args(results.EventName)) == set()
