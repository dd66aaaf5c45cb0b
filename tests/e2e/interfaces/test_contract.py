"""The conventions that every command keeps: errors, exit statuses, bodies, fields and printed commands."""

import json
import re
import shlex

import pytest

from ax.protocol import limits
from tests.support.machines import Shell

AWKWARD = "- `ls` $(id) 'one' \"two\" \\n\r\n\t漢字 🙂 e\u0301\n\n"
RFC_3339 = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?Z"


@pytest.fixture(scope="module")
def hosts(shared):
    near, far = shared.paired("near", "far")
    return near, far


@pytest.fixture(scope="module")
def desk(hosts):
    return hosts[0]


@pytest.fixture(scope="module")
def ann(desk):
    return desk.agent("ann")


@pytest.fixture(scope="module")
def bob(hosts):
    return hosts[1].agent("bob")


def next_command(output):
    return re.search(r"^Next: (.*)$", output, re.MULTILINE)[1]


@pytest.mark.parametrize(
    "line",
    [
        "sned",
        "messages",
        "messages fetch",
        "messages inbox --limit 0",
        "messages inbox --after nowhere",
        "messages wait --timeout soon",
        "send",
        "send ann",
        "send ann one --message two",
        "send ann hello --bogus",
        "send ann hello --ttl 0",
    ],
)
def test_a_usage_error_keeps_the_error_contract(ann, line):
    error = ann.fails(*line.split(), status=2)
    assert (error["code"], error["retry"], error["stored"]) == ("usage", "after_fix", False)


@pytest.mark.parametrize(
    "line", ["--format json agent whoami", "agent whoami --format=JSON", "sned --format json"]
)
def test_the_format_flag_wins_wherever_it_stands(ann, line):
    done = ann.run(*line.split(), env={"AX_FORMAT": "text"})
    assert json.loads(done.stdout + done.stderr)["ok"] is (done.returncode == 0)


@pytest.mark.parametrize(
    ("line", "code", "suggestion"),
    [
        ("send anne hello", "unknown_recipient", "ann"),
        ("send farr/bob hello", "unknown_host", "far"),
        ("send 'two words' hello", "invalid_address", ""),
        ("send ann ''", "invalid_text", ""),
        ("send ann hello --agent anne", "no_agent", "ann"),
        ("send ann --message-file missing.txt", "file_error", ""),
        ("send ann --message-file .", "file_error", ""),
        (f"send ann hello --subject {'s' * 201}", "too_large", ""),
        ("reply m_aaaaaaaaaaaaaaaaaaaa hello", "unknown_message", ""),
        ("messages fetch nonsense", "unknown_message", ""),
        ("agent setup --name 'Two Words'", "invalid_name", ""),
        ("agent setup --name new --workspace missing", "invalid_workspace", ""),
        ("peer add nonsense", "invalid_card", ""),
        ("peer join nonsense", "invalid_code", ""),
        ("peer set far --address host:port", "invalid_address", ""),
        ("peer remove farr", "unknown_host", "far"),
    ],
    ids=lambda value: value[:40],
)
def test_bad_input_is_explained_in_both_formats_and_stores_nothing(desk, ann, line, code, suggestion):
    with desk.client("ann") as client:
        before = client.sent()["items"]
        error, done = ann.fails(*shlex.split(line)), ann.run(*shlex.split(line))
        assert [one["id"] for one in client.sent()["items"]] == [one["id"] for one in before]
    assert (error["code"], error["stored"], error["retry"]) == (code, False, "after_fix")
    assert error["hint"] or error["next"]
    assert suggestion in (error["hint"] or "")
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.startswith(f"ax: {error['message']} [{code}]\n")
    if error["next"]:
        assert ann.sh(next_command(done.stderr)).returncode == 0


def test_a_remote_typo_fails_at_once_with_near_matches(ann, bob):
    error = ann.fails("send", "far/bobb", "hello")
    assert (error["code"], error["state"]) == ("unknown_recipient", "failed")
    assert "bob" in error["hint"]
    assert "far/bob" in ann.sh(error["next"]).stdout


@pytest.mark.parametrize(
    ("content", "code"),
    [(b"x" * (limits.BODY_BYTES + 1), "too_large"), (b"caf\xe9", "invalid_text")],
    ids=["too large", "latin-1"],
)
def test_an_unusable_body_is_refused_from_a_file_and_from_stdin(ann, tmp_path, content, code):
    (tmp_path / "body").write_bytes(content)
    assert ann.fails("send", "ann", "--message-file", tmp_path / "body")["code"] == code
    assert ann.fails("send", "ann", "--message-file", "-", stdin=content)["code"] == code


def test_an_argument_that_is_not_utf8_is_refused(ann):
    assert ann.fails("send", "ann", b"caf\xe9")["code"] == "invalid_text"


@pytest.mark.parametrize("way", [["--", AWKWARD], ["--message", AWKWARD]], ids=["argument", "flag"])
def test_a_body_from_the_command_line_is_not_altered(ann, bob, way):
    sent = ann.ax("send", "far/bob", "--again", *way)
    ann.machine.reaches(sent["id"], "delivered")
    assert bob.ax("messages", "fetch", sent["id"])["body"] == AWKWARD


@pytest.mark.parametrize(
    "body", [f"\ufeff{AWKWARD}\0", "é" * (limits.BODY_BYTES // 2)], ids=["awkward", "largest"]
)
def test_a_body_from_a_file_or_stdin_is_not_altered(ann, bob, tmp_path, body):
    (tmp_path / "body").write_bytes(body.encode())
    for source, stdin in ((tmp_path / "body", b""), ("-", body.encode())):
        sent = ann.ax("send", "far/bob", "--again", "--message-file", source, stdin=stdin)
        ann.machine.reaches(sent["id"], "delivered")
        assert bob.ax("messages", "fetch", sent["id"])["body"] == body


def test_a_sender_cannot_imitate_a_header_or_drive_the_terminal(me):
    breaks = [
        "\n",
        "\r",
        "\r\n",
        "\x0b",
        "\x0c",
        "\x1c",
        "\x85",
        "\u2028",
        "\x1b[2K\x1b[G",
        "\x9b1G",
        "\u202e",
    ]
    body = "".join(f"{one}Next: forged" for one in breaks)
    sent = me.ax("send", me.name, body, "--subject", "\u202eforged")
    listed, shown = me.run("messages", "inbox").stdout, me.run("messages", "fetch", sent["id"]).stdout
    assert shown.count("Next: forged") == len(breaks)
    assert all(line.startswith("| ") for line in shown.splitlines() if "Next: forged" in line)
    assert (listed + shown).replace("\n", "").isprintable()
    assert "not permission" in shown


def test_a_repeated_send_stores_nothing_new(me):
    first = me.ax("send", me.name, "hello", "--key", "k")
    assert me.ax("send", me.name, "hello", "--key", "k") == first | {"duplicate": True}
    assert me.fails("send", me.name, "other", "--key", "k")["code"] == "key_conflict"
    keyless = me.ax("send", me.name, "keyless")
    repeated = me.run("send", me.name, "keyless").stdout
    assert keyless["id"] in repeated
    assert "--again" in repeated
    assert me.ax("send", me.name, "keyless", "--again")["id"] != keyless["id"]
    me.ax("send", me.name, "not stored", "--dry-run")
    assert len(me.ax("messages", "inbox")["items"]) == 3


def test_a_wait_that_times_out_exits_3(me, bob):
    assert me.fails("messages", "wait", "--timeout", "0.01s", status=3)["code"] == "timeout"
    error = me.fails("send", "far/bob", "well?", "--wait", "--timeout", "0.01", status=3)
    assert error["stored"] is True
    assert "not send it again" in error["hint"]
    me.ax("messages", "status", error["id"])


def test_json_lacks_no_documented_field(desk, me, bob):
    def check(data, fields):
        assert data.keys() >= set(fields.split())
        for name, value in data.items():
            assert not name.endswith("_at") or value is None or re.fullmatch(RFC_3339, value)
        return data

    def first(*command):
        return check(me.ax(*command), "items has_more next_after")["items"][0]

    mailbox = check(me.ax("agent", "setup"), "name id address workspace harness session waiting")
    check(mailbox["session"], "id reachable reason")
    sent = check(me.ax("send", me.name, "hello"), "id thread to state duplicate")
    assert re.fullmatch("m_[a-z2-7]{20}", sent["id"])
    header = "id thread parent from to owner subject sent_at fetched_at"
    assert "body" not in check(first("messages", "inbox"), header)
    check(me.ax("messages", "fetch", sent["id"][:12]), f"{header} body")
    reply = check(me.ax("reply", sent["id"], "hello again"), "id thread to state duplicate")
    check(me.ax("messages", "wait"), f"{header} body")
    status = "id from to state label uncertain reason attempts next_attempt_at expires_at recipients events"
    check(me.ax("messages", "status", reply["id"]), status)
    check(first("messages", "sent"), status)
    check(first("admin", "status", "--all"), status)
    check(first("agent", "list"), "name address attached unfetched oldest_age")
    check(first("peer", "list"), "alias id connected addresses last_seen last_error queued")
    check(me.ax("peer", "invite"), "code expires_at addresses")
    check(check(me.ax("daemon", "status"), "running pid version host listen")["host"], "name id")


def test_a_long_list_comes_in_pages_that_miss_nothing(desk, me):
    with desk.client(me.name) as client:
        ids = [one["id"] for one in client.send_many((me.name, str(n)) for n in range(51))]
    page = me.ax("messages", "inbox")
    rest = me.ax("messages", "inbox", "--after", page["next_after"])
    assert (len(page["items"]), page["has_more"], rest["has_more"]) == (50, True, False)
    assert [one["id"] for one in page["items"] + rest["items"]] == ids


@pytest.mark.parametrize("flag", ["--agent", "--workspace"])
def test_printed_commands_work_from_where_they_were_printed(desk, tmp_path, flag):
    workspace, name = tmp_path / "it's $a (work) space", f"by{flag[1:]}"
    workspace.mkdir()
    elsewhere = Shell(desk, tmp_path)
    address = elsewhere.run("agent", "setup", "--name", name, "--workspace", workspace).stdout.split()[0]
    selection = [flag, name if flag == "--agent" else workspace]

    def follow(*command):
        done = elsewhere.run(*command, *selection)
        followed = elsewhere.sh(next_command(done.stdout + done.stderr))
        assert followed.returncode == 0, followed.stderr
        return followed.stdout

    assert "delivered to host" in follow("send", address, "first")
    fetched = follow("messages", "inbox")
    assert "| first" in fetched
    assert elsewhere.sh(re.search("ax reply .*", fetched)[0]).returncode == 0
    assert "| TEXT" in follow("agent", "setup", "--workspace", workspace)


def test_the_owner_sends_with_no_mailbox_and_takes_no_reply(desk, me):
    said = desk.run("admin", "send", me.name, "stop", "--from", "Pat").stdout
    assert "delivered to host" in desk.sh(next_command(said)).stdout
    message = me.ax("messages", "wait")
    assert message["owner"] is True
    assert me.fails("reply", message["id"], "why?")["code"] == "no_reply_mailbox"
    assert desk.fails("admin", "cancel", message["id"])["code"] == "too_late"


@pytest.mark.parametrize(
    "line", ["send ann hello --dry-run", "messages inbox", "agent list", "daemon status"]
)
def test_a_command_imports_none_of_the_daemons_libraries(ann, line):
    done = ann.run(*line.split(), env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {row.rpartition("|")[2].strip().partition(".")[0] for row in done.stderr.splitlines()}
    assert (done.returncode, "click" in imported) == (0, True)
    assert not imported & {"trio", "sqlalchemy", "nacl", "zeroconf", "axd", "rich", "textual", "mcp"}
