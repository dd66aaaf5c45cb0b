"""Unusual but legal paths, locales and pipes: ax works, or names the cause."""

import contextlib
import json
import os

import pytest

from tests.support.machines import Shell, eventually


@contextlib.contextmanager
def closed_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe:
        yield pipe


def into_closed_pipe(shell, *command):
    with closed_pipe() as pipe:
        process = shell.start(*command, "--format", "json", stdout=pipe)
    error = json.loads(process.communicate()[1])["error"]
    return process.returncode, error


def unread(shell):
    return [one["id"] for one in shell.ax("messages", "inbox")["items"]]


@pytest.mark.parametrize("command", [["fetch", "--all"], ["wait"]], ids=["fetch", "wait"])
def test_mail_that_was_never_shown_is_not_called_done(me, command):
    sent = me.ax("send", me.name, "a task")
    status, error = into_closed_pipe(me, "messages", *command)
    assert (status, error["code"]) == (1, "file_error")
    eventually(lambda: unread(me) == [sent["id"]])

    shown = me.run("messages", "fetch", sent["id"]).stdout
    assert "| a task" in shown
    assert "do not redo" not in shown
    assert unread(me) == []
    assert "do not redo" in me.run("messages", "fetch", sent["id"]).stdout


def test_a_send_whose_output_is_lost_exits_4_with_its_id(me):
    status, error = into_closed_pipe(me, "send", me.name, "hello")
    assert (status, error["stored"], [error["id"]]) == (4, True, unread(me))


@pytest.mark.parametrize("line", ["ax admin send ann --message-file -", "ax peer add -"])
def test_closed_input_is_named(desk, line):
    done = desk.sh(f"{line} --format json <&-")
    assert (done.returncode, json.loads(done.stderr)["error"]["code"]) == (1, "file_error")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="there is no /dev/full")
@pytest.mark.parametrize("line", ["ax daemon status", "ax --help", "ax --version"])
def test_a_full_output_is_named(desk, line):
    done = desk.sh(f"{line} >/dev/full")
    assert done.returncode == 1
    assert "No space left" in done.stderr
    assert "Exception ignored" not in done.stderr


def test_a_daemon_started_with_closed_streams_serves(machines):
    a = machines.new("a")
    a.sh("ax daemon start <&- >&- 2>&-")
    assert a.ax("daemon", "status")["running"] is True


def test_a_long_home_with_odd_characters_works(machines, tmp_path):
    home = tmp_path / ("long " * 30) / "100% é?#'"
    a = machines.new("a", fresh=True, AX_HOME=str(home))
    ann = a.agent("ann")
    assert ann.ax("messages", "fetch", ann.ax("send", "ann", "hello")["id"])["body"] == "hello"
    assert (home / "store.db").exists()
    a.ax("daemon", "stop")
    assert a.pid is None


def test_a_home_that_is_not_utf8_works_or_is_named(machines, tmp_path):
    a = machines.new("a", fresh=True, AX_HOME=str(tmp_path / os.fsdecode(b"caf\xe9")))
    done = a.run("agent", "setup", "--workspace", a.cwd)
    assert done.returncode == 0 or "UTF-8" in done.stderr
    if done.returncode == 0:  # this error names AX_HOME
        assert a.fails("agent", "setup", "--workspace", tmp_path)["code"] == "invalid_workspace"


def test_a_home_that_is_a_file_is_named(machines):
    a = machines.new("a", fresh=True)
    a.home.touch()
    error = a.fails("agent", "list")
    assert error["code"] == "file_error"
    assert str(a.home) in error["message"]


def test_a_folder_that_is_not_utf8_is_named_and_blocks_nothing_else(desk, me, tmp_path):
    folder = tmp_path / os.fsdecode(b"caf\xe9")
    folder.mkdir()
    there = Shell(desk, folder)
    assert "UTF-8" in there.fails("agent", "setup")["message"]
    assert "UTF-8" in there.fails("agent", "setup", "--workspace", ".")["message"]
    there.ax("send", me.name, "hello", "--agent", me.name)


@pytest.mark.parametrize(
    ("line", "code"),
    [
        ("ax agent list", None),
        ("ax agent setup", "invalid_workspace"),
        ("ax agent setup --workspace .", "file_error"),
        ("ax messages inbox", "no_agent"),
        ("AX_HOME=relative ax daemon status", "file_error"),
    ],
)
def test_a_deleted_folder_works_or_is_named(desk, tmp_path, line, code):
    done = Shell(desk, tmp_path).sh(f"mkdir gone; cd gone; rmdir ../gone; {line} --format json")
    answer = json.loads(done.stdout + done.stderr)
    assert answer.get("error", {}).get("code") == code
    assert "None" not in done.stderr


@pytest.mark.parametrize("locale", [{"LANG": "C"}, {"LC_ALL": "C"}, {"LANG": "xx_XX.missing"}], ids=str)
def test_a_plain_locale_alters_no_text(desk, me, locale):
    sent = me.ax("send", me.name, "漢字 é", env=locale)
    assert "| 漢字 é\n" in me.run("messages", "fetch", sent["id"], env=locale).stdout
