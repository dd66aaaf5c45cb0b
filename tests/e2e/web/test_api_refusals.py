"""What `/api/v1` refuses, with which status, and that nothing is stored then."""

import base64
import json
import select
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.door import Program
from tests.support.machines import ERROR_FIELDS, eventually
from tests.support.web import Web

pytest_plugins = ["tests.support.door_fixtures"]

CALLS = [
    ("POST", "/messages"),
    ("GET", "/messages/m_abcd"),
    ("POST", "/messages/m_abcd/fetch"),
    ("POST", "/messages/m_abcd/reply"),
    ("POST", "/messages/m_abcd/cancel"),
    ("GET", "/inbox"),
    ("GET", "/agents"),
]


def refusal(answer):
    assert answer.error.keys() >= ERROR_FIELDS
    return answer.status, answer.error["code"], answer.error["stored"]


@pytest.fixture(scope="module")
def loner(door):
    """A program that writes only to itself, and whose every send is to fail."""
    program = Program(door.web)
    yield program
    assert program.unread() == []


@pytest.mark.parametrize(("method", "path"), CALLS)
@pytest.mark.parametrize("header", [None, "Bearer", "Bearer wrong", "Basic Y2k6Y2k="])
def test_a_missing_or_wrong_token_is_401(door, method, path, header):
    answer = door.web.request(method, f"/api/v1{path}", headers=header and {"Authorization": header})
    assert refusal(answer) == (401, "unauthorized", False)
    assert answer.headers["WWW-Authenticate"] == "Bearer"


def test_revoking_a_token_ends_its_open_wait(door, program):
    with ThreadPoolExecutor() as threads:
        reader = threads.submit(program.get, "/inbox", wait=3600)
        program.until_awaiting("mail")
        door.web.machine.ax("token", "revoke", program.id)
        assert reader.result().status == 401
    assert refusal(program.post("/messages", to=program.name, text="Hi")) == (401, "unauthorized", False)


def test_to_binds_copies_groups_handoffs_questions_and_replies(door, far):
    other = Program(door.web)
    bound = Program(door.web, "--to", far.address)
    first = bound.post("/messages", to=far.address, text="Allowed").data["id"]
    for fields in [
        {"to": other.name},
        {"to": far.address, "cc": [other.name]},
        {"to": far.address, "cc": [f"{far.address},{other.name}"]},
        {"to": "@all"},
        {"to": other.name, "handoff_thread": first},
        {"to": "owner"},
        {"to": "owner", "fyi": True},
        {"to": other.name, "dry_run": True},
    ]:
        assert refusal(bound.post("/messages", text="Hi", **fields)) == (403, "forbidden", False), fields
    received = other.post("/messages", to=bound.name, text="Answer me").data["id"]
    assert refusal(bound.post(f"/messages/{received}/reply", text="Hi")) == (403, "forbidden", False)
    assert other.unread() == []
    assert [one["id"] for one in far.client.inbox()["items"]] == [first]
    assert Program(door.web, "--to", "owner").post("/messages", to="owner", text="May I?").status == 201


def test_a_send_only_token_reads_nothing(door, program):
    sender = Program(door.web, "--send-only")
    sent = sender.post("/messages", to=program.name, text="Built").data["id"]
    received = program.post(f"/messages/{sent}/reply", text="Private", subject="Private").data["id"]
    assert sender.get(f"/messages/{sent}").data["id"] == sent
    for answer in [
        sender.get("/inbox"),
        sender.get("/inbox", reply_to=sent, wait=60),
        sender.get("/agents"),
        sender.post(f"/messages/{received}/fetch"),
        sender.post(f"/messages/{received}/reply", text="Hi"),
        sender.post("/messages", to=program.name, text="Hi", handoff_thread=sent),
    ]:
        assert refusal(answer) == (403, "forbidden", False)
    assert sender.get(f"/messages/{received}").status in (403, 404)


def test_a_token_reaches_no_other_mailboxes_mail(door, program):
    one, other = Program(door.web), Program(door.web)
    theirs = one.post("/messages", to=other.name, text="Private").data["id"]
    for answer in [
        program.get(f"/messages/{theirs}"),
        program.get("/inbox", reply_to=theirs),
        program.post(f"/messages/{theirs}/fetch"),
        program.post(f"/messages/{theirs}/cancel"),
        program.post(f"/messages/{theirs}/reply", text="Hi"),
        program.post("/messages", to=program.name, text="Hi", handoff_thread=theirs),
    ]:
        assert refusal(answer) == (404, "unknown_message", False)
    assert other.unread() == [theirs]


def test_a_devices_secret_sends_nothing_here(door, loner):
    letter = {"to": loner.name, "text": "Hi"}
    answer = door.web.request("POST", "/api/v1/messages", token=door.web.sign_in()["secret"], json=letter)
    assert refusal(answer) == (403, "forbidden", False)
    assert "ax token create" in answer.error["hint"]


def test_no_token_reaches_a_file_of_the_host(door, program, tmp_path):
    secret = tmp_path / "secret"
    secret.write_text("private")
    for field, instead in [("attach", '"files"'), ("refs", "`files`")]:
        answer = program.post("/messages", to=program.name, text="Hi", **{field: [str(secret)]})
        assert refusal(answer) == (400, "usage", False)
        assert instead in answer.error["hint"]
    assert program.post("/messages", to=program.name, files=[{"name": str(secret)}]).status == 400
    assert program.unread() == []

    named = {"name": str(secret), "content": base64.b64encode(b"mine").decode()}
    sent = program.post("/messages", to=program.name, files=[named]).data["id"]
    assert "content" in program.post(f"/messages/{sent}/fetch", save_to=str(tmp_path / "in")).error["hint"]
    assert program.post(f"/messages/{sent}/fetch").data["attachments"][0]["content"] == named["content"]
    assert (list(tmp_path.iterdir()), secret.read_text()) == ([secret], "private")


BAD_FIELDS = {
    "unknown": ('"txet": "Hi"', 400, "'txet'"),
    "the owner's flag": ('"text": "Hi", "owner": true', 400, "'owner'"),
    "another mailbox": ('"text": "Hi", "agent": "bob"', 400, "its own mailbox"),
    "a wait": ('"text": "Hi", "wait": true', 400, "/inbox?reply_to="),
    "a number for text": ('"text": 7', 400, "'text'"),
    "text for a flag": ('"text": "Hi", "request": "yes"', 400, "'request'"),
    "text for a list": ('"text": "Hi", "cc": "bob"', 400, "'cc'"),
    "an unknown level": ('"text": "Hi", "attention": "urgent"', 400, "next-checkpoint"),
    "a note to an agent": ('"text": "Hi", "fyi": true', 400, "`owner`"),
    "empty": ('"text": ""', 400, "empty"),
    "cut short": ('"text": "Hi', 400, "line 1"),
    "a lone surrogate": ('"text": "\\ud800"', 400, "JSON"),
    "a lone surrogate in data": ('"data": {"\\udc00": 1}', 400, "JSON"),
    "not UTF-8": ('"text": "\udcff"', 400, "UTF-8"),
    "NaN": ('"text": "Hi", "ttl": NaN', 400, "'ttl'"),
    "NaN in data": ('"data": [NaN]', 400, "NaN"),
    "a huge float": ('"data": 1e999', 400, "too large"),
    "a huge ttl": (f'"text": "Hi", "ttl": {10**400}', 400, "'ttl'"),
    "a huge integer": (f'"data": {"9" * 5000}', 400, "out of range"),
    "deep": (f'"data": {"[" * 100}{"]" * 100}', 413, "32 levels"),
    "very deep": (f'"data": {"[" * 100_000}{"]" * 100_000}', 400, "recursion"),
    "not base64": ('"files": [{"name": "a.txt", "content": "a b!"}]', 400, "'a.txt' is not base64"),
    "not ASCII": ('"files": [{"name": "a.txt", "content": "é"}]', 400, "'a.txt' is not base64"),
    "a long text": (f'"text": "{"a" * (2**20 + 1)}"', 413, "1 MiB"),
    "a long subject": (f'"subject": "{"a" * 201}"', 413, "200 characters"),
}


@pytest.mark.parametrize(("fields", "status", "cause"), BAD_FIELDS.values(), ids=BAD_FIELDS)
def test_a_bad_field_is_refused_with_its_cause(loner, fields, status, cause):
    body = f'{{"to": "{loner.name}", {fields}}}'.encode(errors="surrogateescape")
    answer = loner.request("POST", "/messages", body=body)
    assert (answer.status, answer.error["stored"]) == (status, False)
    assert cause in f"{answer.error['message']} {answer.error['hint']}"


@pytest.mark.parametrize("body", [b"", b"[]", b"null", b"to=bob&text=Hi"])
def test_a_body_must_be_an_object_with_a_recipient(loner, body):
    assert refusal(loner.request("POST", "/messages", body=body)) == (400, "usage", False)


def test_a_body_of_another_type_and_fields_in_the_query_are_refused(loner):
    letter = {"to": loner.name, "text": "Hi"}
    assert refusal(loner.post("/messages", {"Content-Type": "text/xml"}, **letter)) == (415, "usage", False)
    assert refusal(loner.post("/messages?dry_run=true", **letter)) == (400, "usage", False)
    typed = {"Content-Type": "Application/JSON; charset=utf-8"}
    assert loner.post("/messages", typed, dry_run=True, **letter).status == 200


@pytest.mark.parametrize(
    "query",
    [
        "wait=soon",
        "wait=-1",
        "wait=nan",
        "wait=1e99",
        "limit=0",
        "wiat=5",
        "after=x",
        "after=1&wait=5",
        "%ff=%ff",
    ],
)
def test_a_bad_query_is_refused(loner, query):
    assert refusal(loner.request("GET", f"/inbox?{query}")) == (400, "usage", False)


def test_an_unknown_recipient_is_404_and_says_whether_it_was_stored(program):
    assert refusal(program.post("/messages", to="nobody", text="Hi")) == (404, "unknown_recipient", False)
    assert refusal(program.post("/messages", to="lab/nobody", text="Hi")) == (404, "unknown_recipient", True)


@pytest.mark.parametrize("path", ["/api/v1/messages", "/mcp"])
@pytest.mark.parametrize("is_chunked", [False, True])
def test_a_body_past_the_limit_is_413_before_it_has_ended(door, loner, path, is_chunked):
    connection = door.web.connect()
    connection.putrequest("POST", path)
    connection.putheader("Authorization", f"Bearer {loner.token}")
    connection.putheader(*(("Transfer-Encoding", "chunked") if is_chunked else ("Content-Length", 2**26)))
    connection.endheaders()
    if is_chunked:
        connection.send(b"%x\r\n" % 2**26 + b" " * (2**25 + 1))
    response = connection.getresponse()
    assert (response.status, json.load(response)["error"]["code"]) == (413, "too_large")
    connection.close()


@pytest.mark.parametrize("path", ["/api/v1/messages", "/mcp"])
def test_a_fifth_large_body_at_once_is_429_for_that_token_alone(door, program, path):
    large, calm = {"to": program.name, "text": "a" * 2**20, "dry_run": True}, Program(door.web)
    uploads = [door.web.connect() for _ in range(5)]
    for one in uploads:
        headers = {"Authorization": f"Bearer {program.token}", "Content-Length": str(2**21)}
        one.request("POST", path, b" " * (2**20 + 1), headers)
    [answered], _, _ = select.select([one.sock for one in uploads], [], [], 60)
    response = next(one for one in uploads if one.sock is answered).getresponse()
    assert (response.status, json.load(response)["error"]["code"]) == (429, "rate_limited")
    assert refusal(program.post("/messages", **large)) == (429, "rate_limited", False)
    assert program.post("/messages", **large | {"text": "Small"}).status == 200
    assert calm.post("/messages", **large).status == 200
    for one in uploads:
        one.close()
    eventually(lambda: program.post("/messages", **large).status == 200)


def test_too_many_requests_are_429_for_that_token_alone(door):
    with Web(door.lab, "--rate-limit", "1") as web:
        hasty, calm = Program(web), Program(web)
        for method, path in [("GET", "/api/v1/inbox"), ("GET", "/mcp")]:

            def burst(method=method, path=path):
                answers = [web.request(method, path, token=hasty.token) for _ in range(2)]
                return [one for one in answers if one.status == 429]

            limited = eventually(burst)[0]
            assert (refusal(limited), limited.headers["Retry-After"]) == ((429, "rate_limited", False), "1")
        assert calm.get("/inbox").status == 200
        eventually(lambda: hasty.get("/inbox").status == 200)


def test_with_the_daemon_down_the_answer_is_503_and_nothing_is_stored(machines):
    host = machines.running("host")
    with Web(host) as web, ThreadPoolExecutor() as threads:
        program = Program(web)
        reader = threads.submit(program.get, "/inbox", wait=3600)
        program.until_awaiting("mail")
        host.kill()
        assert reader.result().status == 503
        for answer in [
            program.post("/messages", to=program.name, text="Hi"),
            web.request("POST", "/mcp", token=program.token),
        ]:
            assert refusal(answer) == (503, "daemon_unavailable", False)
        assert host.pid is None
        host.ensure_running()
        assert program.unread() == []
