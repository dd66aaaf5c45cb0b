"""The daemon as a process: starting, stopping, what it inherits and what it leaves on disk."""

import contextlib
import json
import os
import signal
import sqlite3
import stat
import sys

import psutil
import pytest

from ax.protocol import VERSION
from ax_platform import processes
from tests.support import crashing
from tests.support.machines import BIN, eventually

pytestmark = pytest.mark.slow


def daemon_of_version(machine, version):
    script = f"import ax.protocol; ax.protocol.VERSION = {version!r}; import axd.main; axd.main.main()"
    return machine.serve(sys.executable, "-I", "-c", script)


def waiter(shell, *flags):
    """A `messages wait` that the daemon has registered, as the refusal of a second one shows."""
    process = None

    def registered():
        nonlocal process
        if process is None or process.poll() is not None:  # it can lose its place to the probe
            process = shell.start("messages", "wait", "--format", "json", *flags)
        return "already_waiting" in shell.run("messages", "wait", "--timeout", "0.001").stderr

    eventually(registered)
    return process


def test_ten_first_commands_at_once_start_one_daemon(machines):
    a = machines.new("a", fresh=True)
    racers = [a.start("daemon", "start", "--format", "json") for _ in range(10)]
    answers = [racer.communicate() for racer in racers]
    assert [err for _, err in answers] == [b""] * 10
    assert {json.loads(out)["data"]["pid"] for out, _ in answers} == {a.pid}
    assert (a.home / "axd.log").read_text().count(" serves ") == 1


def test_a_killed_daemon_needs_no_cleaning_up(machines):
    a = machines.new("a")
    ann = a.agent("ann")
    sent, before = ann.ax("send", "ann", "kept"), a.ax("daemon", "status")
    a.kill()
    assert a.ax("daemon", "status")["running"] is False
    assert ann.ax("messages", "fetch", sent["id"])["body"] == "kept"
    assert a.ax("daemon", "status")["host"] == before["host"]


def test_stop_does_not_return_before_the_process_is_gone(machines):
    a = machines.new("a")
    pid = a.ax("daemon", "start")["pid"]
    assert a.ax("daemon", "stop")["running"] is False
    assert processes.started(pid) is None
    assert not (a.home / "axd.sock").exists()


@pytest.mark.parametrize("command", ["status", "stop", "logs"])
def test_looking_at_a_stopped_daemon_starts_and_creates_nothing(machines, command):
    a = machines.new("a", fresh=True)
    a.ax("daemon", command)
    assert list(a.cwd.iterdir()) == []


def test_the_foreground_daemon_refuses_a_second_and_ends_cleanly_on_sigterm(machines):
    a = machines.new("a")
    first = a.serve(BIN / "axd")
    second = a.sh("axd")
    assert (second.returncode, a.pid) == (1, first.pid)
    assert "ax daemon stop" in second.stderr
    first.send_signal(signal.SIGTERM)
    assert first.wait() == 0
    assert a.ax("daemon", "logs")["lines"][-1].endswith("stopped")


def test_the_daemon_keeps_nothing_of_the_command_that_started_it(machines):
    a = machines.new("a", fresh=True)
    workspace = a.cwd / "project"
    workspace.mkdir()
    for name in ("crypto", "ax_platform", "registry", "transport", "axd", "trio", "alembic"):
        (workspace / f"{name}.py").write_text("raise SystemExit('imported from the workspace')")
    secrets = ("ANTHROPIC_API_KEY", "CLAUDE_CODE_SESSION_ID", "CODEX_THREAD_ID", "AX_AGENT", "AX_SESSION")
    env = dict.fromkeys(secrets, "private") | {"PYTHONSTARTUP": "private"}
    daemon = psutil.Process(a.ax("daemon", "start", cwd=workspace, env=env)["pid"])
    assert "private" not in daemon.environ().values()
    assert daemon.cwd() == "/"
    assert os.getsid(daemon.pid) != os.getsid(0)
    assert os.getpid() not in [parent.pid for parent in processes.ancestors(daemon.pid)]


def test_a_careless_umask_does_not_expose_keys_or_the_socket(machines):
    a = machines.new("a", fresh=True)
    a.ax("daemon", "start", umask=0)
    modes = {name: stat.S_IMODE((a.home / name).stat().st_mode) for name in (".", "host.key", "axd.sock")}
    assert modes == {".": 0o700, "host.key": 0o600, "axd.sock": 0o600}


def test_the_log_rotates_and_has_ids_but_nothing_that_was_written(machines):
    a = machines.new("a")
    (a.home / "axd.log").write_text("an old line\n" * 500_000)
    ann = a.agent("ann")
    sent = ann.ax("send", "ann", "private body", "--subject", "private subject", "--key", "private key")
    ann.ax("messages", "fetch", sent["id"])
    ann.fails("send", "nobody", "private body")
    log = (a.home / "axd.log").read_text()
    assert sent["id"] in log
    assert "private" not in log
    assert "an old line" not in log
    assert a.ax("daemon", "logs", "--limit", "1000")["lines"][0] == "an old line"


def test_an_older_daemon_is_replaced_cleanly(machines):
    a = machines.new("a")
    old = daemon_of_version(a, "0.0.1")
    assert a.ax("daemon", "status")["version"] == "0.0.1"
    a.agent("ann")
    assert old.wait() == 0
    assert a.ax("daemon", "status")["version"] == VERSION


def test_a_newer_daemon_is_not_replaced(machines):
    a = machines.new("a")
    new = daemon_of_version(a, "999.0.0")
    a.agent("ann")
    assert a.ax("daemon", "start")["pid"] == new.pid


@pytest.mark.parametrize("running", [True, False])
def test_a_denied_connection_starts_and_removes_nothing(machines, tmp_path, running):
    a = machines.new("a")
    pid = a.ax("daemon", "start")["pid"] if running else None
    before = sorted(a.home.iterdir())
    # What a sandbox's system call filter does, for root too.
    (tmp_path / "sitecustomize.py").write_text(
        "import sys\n"
        "def deny(event, _):\n"
        "    if event == 'socket.connect':\n"
        "        raise PermissionError(1, 'Operation not permitted')\n"
        "sys.addaudithook(deny)\n"
    )
    for command in (["send", "ann", "hello"], ["daemon", "restart"], ["daemon", "status"]):
        error = a.fails(*command, env={"PYTHONPATH": str(tmp_path)})
        assert (error["code"], error["stored"]) == ("sandbox_blocked", False)
        assert "ax install" in error["hint"]
    assert (a.pid, sorted(a.home.iterdir())) == (pid, before)


@pytest.mark.parametrize("interruption", ["restart", "kill"])
def test_a_waiter_outlasts_its_daemon(machines, interruption):
    a = machines.new("a")
    ann = a.agent("ann")
    waiting = waiter(ann)
    if interruption == "kill":
        a.kill()
    else:
        a.ax("daemon", "restart")
    sent = a.ax("admin", "send", "ann", "still there?")
    out, err = waiting.communicate(timeout=60)
    assert waiting.returncode == 0, err
    assert json.loads(out)["data"]["id"] == sent["id"]


def test_a_waiter_that_times_out_does_not_undo_stop(machines):
    a = machines.new("a")
    waiting = waiter(a.agent("ann"), "--timeout", "4")
    a.ax("daemon", "stop")
    _, err = waiting.communicate(timeout=60)
    assert (waiting.returncode, json.loads(err)["error"]["code"]) == (3, "timeout")
    assert a.pid is None


def test_ctrl_c_of_a_waiter_frees_its_place(me):
    waiting = waiter(me)
    waiting.send_signal(signal.SIGINT)
    assert json.loads(waiting.communicate(timeout=60)[1])["error"]["code"] == "interrupted"
    eventually(lambda: me.run("messages", "wait", "--timeout", "0.001").returncode == 3)


def test_a_send_that_loses_its_daemon_for_good_names_its_id(machines):
    a = machines.new("a")
    ann = a.agent("ann")
    a.ax("daemon", "stop")
    armed = a.cwd / "armed"
    a.serve(sys.executable, "-I", crashing.__file__, "after", "1", armed)
    armed.touch()
    (a.home / "config.toml").write_text("keeps the next daemon from starting")

    error = ann.fails("send", "ann", "once")
    assert (error["stored"], error["retry"]) == (None, "same_key")
    (a.home / "config.toml").unlink()
    assert [one["id"] for one in ann.ax("messages", "inbox")["items"]] == [error["id"]]
    assert ann.sh(error["next"]).returncode == 0


def test_damaged_files_are_named_and_never_replaced(machines):
    a, other = machines.new("a"), machines.new("other")
    for machine in (a, other):
        machine.ax("daemon", "start")
        machine.ax("daemon", "stop")
    key, store = a.home / "host.key", a.home / "store.db"
    damages = [
        (key, key.read_bytes()[:60], "damaged_key"),
        (key, None, "damaged_key"),
        (key, (other.home / "host.key").read_bytes(), "damaged_key"),
        (store, b"not a database" * 100, "damaged_store"),
        (store, store.read_bytes()[:5000], "damaged_store"),
        (store, None, "damaged_store"),
    ]
    for path, content, code in damages:
        whole = path.rename(a.cwd / "whole")
        if content is not None:
            path.write_bytes(content)
        assert a.fails("agent", "list")["code"] == code
        assert (path.read_bytes() if path.exists() else None) == content
        whole.replace(path)
    a.ax("agent", "list")


def test_a_store_from_a_newer_release_is_refused(machines):
    a = machines.new("a")
    with contextlib.closing(sqlite3.connect(a.home / "store.db")) as db, db:
        db.execute("UPDATE alembic_version SET version_num = 'z9999'")
    assert a.fails("daemon", "start")["code"] == "store_too_new"
