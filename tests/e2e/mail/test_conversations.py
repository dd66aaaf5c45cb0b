"""Conversations between two real daemons, through the command line."""

import json
import subprocess

import pytest

from tests.support.machines import eventually


@pytest.fixture(scope="module")
def hosts(shared):
    return shared.paired("a", "b")


def ids(page):
    return [one["id"] for one in page["items"]]


def test_a_wait_returns_its_own_reply_and_can_go_on_after_both_daemons_restart(hosts):
    a, b = hosts
    ann, _ = a.agent("ann"), b.agent("bob")
    asking = ann.start("send", "b/bob", "Review this?", "--wait", "--format", "json")
    with b.client("bob") as bob:
        asked = bob.wait(30)["id"]
        other = bob.send("a/ann", "Something else.")["id"]
        bob.reply(asked, "Looks good.")
    result = json.loads(asking.communicate(timeout=60)[0])
    assert (asking.returncode, result["data"]["reply"]["body"]) == (0, "Looks good.")
    assert result["attention"] == "1 unread"

    error = a.fails("send", "b/bob", "And this?", "--wait", "--timeout", "0.2", "--agent", "ann", status=3)
    assert (error["code"], error["stored"]) == ("timeout", True)
    assert "do not send it again" in error["hint"].lower()
    for machine in hosts:
        machine.kill()
    for machine in hosts:
        machine.ax("daemon", "start")
    going_on = a.start(*error["next"].split()[1:])
    with b.client("bob") as bob:
        a.reaches(error["id"], "delivered")
        bob.reply(error["id"], "That too.")
    assert b"| That too.\n" in going_on.communicate(timeout=60)[0]
    assert going_on.returncode == 0
    assert ids(ann.ax("messages", "inbox")) == [other]


def test_one_recipients_fetch_and_outcome_leave_the_others_copies(hosts):
    a, b = hosts
    sam = a.agent("sam")
    a.agent("near", "--tag", "crew")
    for name in ("far", "farther"):
        b.agent(name, "--tag", "crew")
    b.agent("copied")
    with a.client("sam") as client, a.client("near") as near, b.client("far") as far:
        eventually(lambda: len(sam.ax("send", "@crew", "?", "--dry-run")["to"].split(",")) == 3)
        sent = client.send("@crew", "Ready?", request=True, cc="b/copied")["id"]
        a.reaches(sent, "delivered")
        far.fetch(sent)
        far.mark(sent, "rejected", "No.")
        near.fetch(sent)
        near.reply(sent, "Yes.")

        def standing():
            return {
                one["to"]: (one["state"], one["open"], one["outcome"] and one["outcome"]["state"])
                for one in client.status(sent)["recipients"]
            }

        eventually(lambda: standing()["b/far"][2])
        assert standing() == {
            "a/near": ("fetched", False, "handled"),
            "b/far": ("fetched", False, "rejected"),
            "b/farther": ("delivered", True, None),
            "b/copied": ("delivered", False, None),
        }
        assert [one["to"] for one in client.pending()["items"]] == ["b/farther"]
    for name, owed in (("farther", [sent]), ("copied", [])):
        with b.client(name) as reader:
            assert (ids(reader.inbox()), ids(reader.pending())) == ([sent], owed)
            assert (reader.status(sent)["outcome"], reader.fetch(sent)["repeat"]) == (None, False)


def test_every_row_of_the_to_do_list_runs_as_printed(hosts):
    a, b = hosts
    handle = b.ax("agent", "setup", "--name", "tom", "--workspace", b.cwd, "--private")["handle"]
    a.agent("tia")
    with a.client("tia") as tia:
        asked = tia.send("b/tom", "Ready?", request=True)["id"]
        a.reaches(asked, "delivered")
        for _ in ("fetch", "reply"):
            [row] = b.run(env={"AX_AGENT": handle}).stdout.splitlines()[1:]
            assert b.sh(row.partition("-> ")[2]).returncode == 0
        assert tia.wait(30, reply_to=asked)["body"] == "TEXT"
    assert b.run("todo", "--agent", handle).stdout == "Nothing waits for tom.\n"


def test_an_out_dir_is_whole_once_it_has_an_exit_code(hosts):
    a, _ = hosts
    wendy = a.agent("wendy")
    out = wendy.cwd / "out"

    def start():
        process = wendy.start("messages", "wait", "--out-dir", out)
        eventually(lambda: (out / "wait.pid").exists() and int((out / "wait.pid").read_text()) == process.pid)
        return process

    def ended():
        eventually((out / "exit.code").exists)
        return {path.name: json.loads(path.read_text()) for path in out.iterdir()}

    first = start()
    assert wendy.fails("messages", "wait", "--out-dir", out)["code"] == "already_waiting"
    assert [path.name for path in out.iterdir()] == ["wait.pid"]
    a.ax("daemon", "restart")
    a.ax("admin", "send", "wendy", "hello")
    files = ended()
    assert (files["wait.pid"], files["message.json"]["body"], files["exit.code"]) == (first.pid, "hello", 0)
    written = [
        (out / name).stat().st_mtime_ns for name in ("wait.pid", "message.json", "status.json", "exit.code")
    ]
    assert written == sorted(written)
    first.wait(30)

    wendy.fails("messages", "wait", "--out-dir", out, "--timeout", "0.01", status=3)
    files = ended()
    assert (files["status.json"]["error"]["code"], files["exit.code"]) == ("timeout", 3)
    assert "message.json" not in files

    killed = start()
    killed.terminate()
    files = ended()
    assert (files["status.json"]["error"]["code"], files["exit.code"]) == ("interrupted", killed.wait(30))


def test_an_attachment_and_its_waiter_end_with_the_watched_process(hosts):
    a, _ = hosts
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as watched:
        pat = a.agent("pat", "--watch-pid", str(watched.pid))
        assert pat.ax("agent", "show", "pat")["attached"] is True

        def start_waiter():
            """The probe may win the place for a moment, and then the waiter has to be started again."""
            process = pat.start("messages", "wait")
            eventually(lambda: process.poll() is not None or is_taken())
            return process.poll() is None and process

        def is_taken():
            return "already_waiting" in pat.run("messages", "wait", "--timeout", "0.001").stderr

        waiter = eventually(start_waiter)
    assert waiter.wait(30) == 5
    assert pat.ax("agent", "show", "pat")["attached"] is False
