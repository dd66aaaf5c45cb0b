"""What a program can do through `/api/v1`, against real daemons on two hosts."""

import base64
import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from ax.protocol import limits
from tests.support import needs
from tests.support.door import Program
from tests.support.machines import eventually

pytest_plugins = ["tests.support.door_fixtures"]

EXAMPLE = Path(__file__).parents[3] / "examples" / "ask-an-agent.sh"
AWKWARD = "-n \"quoted\" 'single' $(touch pwned) `id` \\n %s @file &a=b\n\tsecond line, ünïcödé 🙂\n"


def file(name, content):
    return {"name": name, "content": base64.b64encode(content).decode()}


def test_curl_asks_an_agent_on_another_host_and_gets_its_answer(door, program, far):
    def curl(path, *flags):
        command = [needs.program("curl"), "-sS", "--fail", "-H", f"Authorization: Bearer {program.token}"]
        url = f"{door.web.url}/api/v1{path}"
        return json.loads(subprocess.check_output([*command, *flags, url], env=door.lab.env))["data"]

    asked = curl("/messages", "-d", json.dumps({"to": far.address, "text": "a+b & c?", "request": True}))
    question = far.client.wait(60)
    assert (question["id"], question["from"], question["body"]) == (asked["id"], program.address, "a+b & c?")
    assert (question["open"], question["owner"]) == (True, False)
    far.client.reply(asked["id"], "Yes.")
    [header] = curl("/inbox?wait=60")["items"]
    assert curl(f"/messages/{header['id']}/fetch", "-X", "POST")["body"] == "Yes."
    assert curl("/inbox")["items"] == []
    eventually(lambda: not curl(f"/messages/{asked['id']}")["recipients"][0]["open"])


def test_every_field_of_a_send_arrives(door, program, far):
    copied = Program(door.web)
    fields = {"subject": "Build 7", "attention": "interrupt", "kind": "ci", "data": {"n": [1, 2.5, None]}}
    answer = program.post("/messages", to=far.address, text=AWKWARD, cc=[copied.name], ttl=90, **fields)
    assert (answer.status, answer.data["state"]) == (201, "delivered")
    got = far.client.wait(60)
    assert {name: got[name] for name in fields} == fields
    assert got["body"] == AWKWARD
    assert [header["role"] for header in copied.get("/inbox", wait=60).data["items"]] == ["cc"]


def test_results_are_the_data_of_the_commands(door, program, far):
    def command(*arguments):
        return door.web.machine.ax(*arguments, "--agent", program.name)

    far.client.send(program.address, "One", subject="First")
    far.client.send(program.address, "Two")
    eventually(lambda: len(program.unread()) == 2)
    page = program.get("/inbox", limit=1).data
    assert page == command("messages", "inbox", "--limit", "1")
    first, second = program.unread()
    assert [one["id"] for one in program.get("/inbox", after=page["next_after"]).data["items"]] == [second]
    assert program.post(f"/messages/{first}/fetch").data["repeat"] is False
    assert program.post(f"/messages/{first}/fetch").data == command("messages", "fetch", first)
    assert program.get(f"/messages/{first}").data == command("messages", "status", first)
    assert [one["id"] for one in program.get("/inbox", all="true").data["items"]] == [second, first]


def test_agents_are_listed_from_every_host(program, far):
    def listed(**query):
        return {one["address"] for one in program.get("/agents", **query).data["items"]}

    name = far.address.partition("/")[2]
    assert {program.address, far.address} <= listed()
    assert listed(tags=[name]) == {far.address}
    assert program.address not in listed(host="lab")
    assert far.address not in listed(all_hosts="false")


def test_a_reply_ends_a_request_unless_it_is_kept_open(program, far):
    asked = far.client.send(program.address, "Green?", request=True)["id"]
    program.get("/inbox", wait=60)
    assert program.post(f"/messages/{asked}/reply", text="Running", keep_open=True).status == 201
    assert program.post(f"/messages/{asked}/fetch").data["open"] is True
    program.post(f"/messages/{asked}/reply", text="Green")
    assert program.post(f"/messages/{asked}/fetch").data["open"] is False
    assert [far.client.wait(60, reply_to=asked)["body"] for _ in range(2)] == ["Running", "Green"]


def test_a_message_can_be_cancelled_until_it_is_fetched(door, program):
    reader = Program(door.web)
    unread, read = [program.post("/messages", to=reader.name, text="Hi").data["id"] for _ in range(2)]
    reader.post(f"/messages/{read}/fetch")
    assert program.post(f"/messages/{unread}/cancel").data["state"] == "cancelled"
    late = program.post(f"/messages/{read}/cancel")
    assert (late.status, late.error["code"]) == (409, "too_late")


def test_a_question_reaches_the_owner_and_the_answer_comes_back(door, program):
    asked = program.post("/messages", to="owner", text="Deploy?").data["id"]
    note = program.post("/messages", to="owner", text="Deployed.", fyi=True).data
    assert note["recipients"][0]["open"] is False
    door.web.machine.ax("admin", "reply", asked, "Go ahead.")
    [header] = program.get("/inbox", reply_to=asked, wait=60).data["items"]
    assert program.post(f"/messages/{header['id']}/fetch").data["body"] == "Go ahead."


def test_a_handoff_carries_the_thread_and_no_folder_of_the_host(door, program, far):
    first = program.post("/messages", to=Program(door.web).name, text="It began here.").data["id"]
    assert program.post("/messages", to=far.address, text="Yours now.", handoff_thread=first).status == 201
    data = far.client.wait(60)["data"]
    assert [entry["body"] for entry in data["thread"]] == ["It began here."]
    assert (data["branch"], data["commit"]) == (None, None)
    assert str(door.web.machine.cwd) not in json.dumps(data)


def test_a_dry_run_stores_nothing(door, program):
    reader = Program(door.web)
    answer = program.post("/messages", to=reader.name, text="Hi", dry_run=True)
    assert (answer.status, answer.data["dry_run"], reader.unread()) == (200, True, [])


def test_a_key_makes_a_send_safe_to_repeat(door, program):
    reader = Program(door.web)
    letter, keyed = {"to": reader.name, "text": "Once"}, {"Idempotency-Key": "rün-7".encode()}
    with ThreadPoolExecutor() as threads:
        answers = list(threads.map(lambda _: program.post("/messages", keyed, **letter), range(4)))
    assert sorted(one.status for one in answers) == [200, 200, 200, 201]
    assert program.post("/messages", key="rün-7", **letter).data["duplicate"] is True
    assert {one.data["id"] for one in answers} == set(reader.unread())

    other = program.post("/messages", keyed, to=reader.name, text="Twice")
    assert (other.status, other.error["code"]) == (409, "key_conflict")
    assert program.post("/messages", keyed, key="another", **letter).status == 400
    assert len(reader.unread()) == 1
    assert [program.post("/messages", **letter).status for _ in range(2)] == [201, 201]


def test_files_travel_in_the_request_and_in_each_fetch(program, far, tmp_path):
    content = os.urandom(1000)
    wrapped = {"name": "log.bin", "content": base64.encodebytes(content).decode()}
    sent = program.post("/messages", to=far.address, files=[wrapped, file("empty", b"")]).data
    saved = [one["saved_to"] for one in far.client.wait(60, save_to=tmp_path)["attachments"]]
    assert [Path(path).read_bytes() for path in saved] == [content, b""]

    reply = far.client.reply(sent["id"], attach=saved)["id"]
    program.get("/inbox", wait=60)
    for _ in range(2):
        files = program.post(f"/messages/{reply}/fetch").data["attachments"]
        assert [base64.b64decode(one["content"]) for one in files] == [content, b""]


def test_a_lost_file_hides_neither_the_text_nor_the_other_files(door, program):
    lost, reader = os.urandom(100), Program(door.web)
    files = [file("lost", lost), file("kept", b"kept")]
    sent = program.post("/messages", to=reader.name, text="Logs", files=files).data
    stored = (path for path in (door.web.machine.home / "files").rglob("*") if path.is_file())
    next(path for path in stored if path.read_bytes() == lost).unlink()
    got = reader.post(f"/messages/{sent['id']}/fetch").data
    assert (got["body"], [one["content"] for one in got["attachments"]]) == (
        "Logs",
        [None, files[1]["content"]],
    )
    assert "missing or damaged" in got["attachments"][0]["problem"]
    assert reader.unread() == []


@pytest.mark.slow
def test_the_largest_message_fits_however_much_json_has_to_escape(door, program):
    reader, content, text = Program(door.web), os.urandom(limits.FILES_BYTES), "\x01" * limits.BODY_BYTES
    data = "é" * (limits.DATA_BYTES // 2 - 1)
    sent = program.post("/messages", to=reader.name, text=text, data=data, files=[file("a", content)]).data
    got = reader.post(f"/messages/{sent['id']}/fetch").data
    assert (got["body"], got["data"], got["attachments"][0]["content"]) == (
        text,
        data,
        file("a", content)["content"],
    )
    assert program.post("/messages", to=reader.name, files=[file("a", content + b"!")]).status == 413


def test_every_waiting_reader_sees_a_message_and_none_takes_it(program, far):
    assert program.get("/inbox", wait=0.01).data == {"items": [], "has_more": False, "next_after": None}
    with ThreadPoolExecutor(20) as threads:
        readers = [threads.submit(program.get, "/inbox", wait=100) for _ in range(20)]
        program.until_awaiting("mail")
        sent = far.client.send(program.address, "For all")["id"]
        assert [one.result().data["items"][0]["id"] for one in readers] == [sent] * 20
    assert program.get(f"/messages/{sent}").data["state"] == "delivered"


def test_a_wait_ends_when_its_reader_vanishes(door, program):
    reader = door.web.connect()
    reader.request("GET", "/api/v1/inbox?wait=3600", headers={"Authorization": f"Bearer {program.token}"})
    program.until_awaiting("mail")
    reader.close()
    program.until_awaiting(None)


def test_a_wait_for_a_reply_passes_over_other_mail(program, far):
    far.client.send(program.address, "Older mail")
    asked = program.post("/messages", to=far.address, text="Well?", request=True).data["id"]
    assert program.get("/inbox", reply_to=asked).data["items"] == []
    with ThreadPoolExecutor() as threads:
        reader = threads.submit(program.get, "/inbox", reply_to=asked, wait=100)
        program.until_awaiting("reply")
        reply = far.client.reply(asked, "Fine")["id"]
        assert [one["id"] for one in reader.result().data["items"]] == [reply]
    assert reply in program.unread()
    program.post(f"/messages/{reply}/fetch")
    assert [one["id"] for one in program.get("/inbox", reply_to=asked, wait=60).data["items"]] == [reply]


@pytest.fixture
def ci_step(door, program, tmp_path):
    """Starts the example with a question on its input."""
    needs.program("curl")
    needs.program("jq")

    def start(address, question, **variables):
        (tmp_path / "question").write_text(question, encoding="utf-8")
        env = {"PATH": needs.PATH, "HOME": str(tmp_path), "AX_URL": door.web.url, "AX_TOKEN": program.token}
        with (tmp_path / "question").open() as stdin:
            streams = {"stdin": stdin, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
            step = subprocess.Popen([EXAMPLE, address], env=env | variables, cwd=tmp_path, **streams)
        door.lab.started.append(step)
        return step

    return start


def ending(step):
    out, err = step.communicate(timeout=120)
    return step.returncode, out.decode(), err.decode()


def test_the_ci_step_prints_the_answer_to_any_text(ci_step, program, far):
    far.client.send(program.address, "Older mail")
    step = ci_step(far.address, AWKWARD)
    question = far.client.wait(60)
    far.client.reply(question["id"], f"You said: {question['body']}")
    assert ending(step) == (0, f"You said: {AWKWARD}\n", "")


def test_the_ci_step_times_out_and_a_second_run_picks_up_its_question(ci_step, far):
    status, out, err = ending(ci_step(far.address, "Ship it?", AX_WAIT="0", AX_KEY="run 7"))
    question = far.client.wait(60)["id"]
    assert (status, out) == (3, "")
    assert question in err
    far.client.reply(question, "Ship it.")
    for _ in range(2):
        assert ending(ci_step(far.address, "Ship it?", AX_KEY="run 7")) == (0, "Ship it.\n", "")
    assert far.client.inbox()["items"] == []


def test_the_ci_step_fails_with_the_cause(ci_step, far):
    step = ci_step(far.address, "Ship it?")
    far.client.mark(far.client.wait(60)["id"], "rejected", "Not today.")
    for status, cause, ended in [
        (4, "Not today.", ending(step)),
        (1, "[unknown_recipient]", ending(ci_step("lab/nobody", "Hello?"))),
        (1, "[unauthorized]", ending(ci_step(far.address, "Hello?", AX_TOKEN="wrong"))),
        (2, "Usage:", ending(ci_step(far.address, "Hello?", AX_WAIT="10m"))),
    ]:
        assert ended[:2] == (status, "")
        assert cause in ended[2]
