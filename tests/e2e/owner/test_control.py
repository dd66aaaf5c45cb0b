"""`ax admin run`, `wake` and `send --resume` as commands, with a real tmux and stand-in agents."""

import itertools
import json
import shlex
import subprocess
import sys
import tempfile

import pytest

from tests.support import needs
from tests.support.machines import Shell, eventually
from tests.support.standins.agents import ids

pytest_plugins = ["tests.support.standins.fixtures"]

_numbers = itertools.count()


@pytest.fixture
def here(desk):
    """A shell in a new folder on `desk`, with a mailbox name that is not taken."""
    name = f"guest{next(_numbers)}"
    shell = Shell(desk, desk.cwd / f"{name} it's $(touch here)")
    shell.cwd.mkdir()
    shell.name = name
    return shell


@pytest.fixture
def tmux(here):
    program = needs.program("tmux")
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # pytest's are too long for a socket

        def tmux(*words):
            command = [program, "-S", f"{folder}/a,b", "-f", "/dev/null", *words]
            env = here.machine.env | {"SHELL": "/bin/sh"}
            return subprocess.run(command, env=env, cwd=here.cwd, capture_output=True, text=True).stdout

        yield tmux
        tmux("kill-server")


def typed(shell, name="typed"):
    path = shell.cwd / name
    return path.read_text().splitlines() if path.exists() else []


def test_an_unknown_program_has_its_mailbox_for_as_long_as_it_runs(here, desk):
    script = 'ax agent whoami --format json; grep SigIgn /proc/$$/status; read line; exit "$1"'
    words = ("admin", "run", "--name", here.name, "--team", "red", "sh", "-c", script, "sh", "7")
    running = here.start(*words)
    me = json.loads(running.stdout.readline())["data"]
    assert (me["name"], me["team"], me["workspace"], me["attached"]) == (
        here.name,
        "red",
        str(here.cwd),
        True,
    )
    assert here.fails(*words)["code"] == "already_attached"
    if sys.platform == "linux":
        assert running.stdout.readline() == b"SigIgn:\t0000000000000000\n"
    assert (running.communicate(b"\n")[0], running.returncode) == (b"", 7)
    assert desk.ax("agent", "show", here.name)["attached"] is False
    assert json.loads(here.run(*words).stdout.splitlines()[0])["data"]["id"] == me["id"]


def test_a_program_that_cannot_start_leaves_no_mailbox(here, desk):
    (here.cwd / "broken").write_text("#!/no/such/interpreter\n")
    (here.cwd / "broken").chmod(0o755)
    for program in ("no-such-agent", "./broken"):
        assert here.fails("admin", "run", "--name", here.name, "--", program)["code"] == "launch_failed"
    assert here.name not in [one["name"] for one in desk.ax("agent", "list")["items"]]


def test_an_agent_cannot_choose_a_command_for_the_daemon_to_run(claude):
    for words in (("wake", claude.name, "--command", "true"), ("run", "true")):
        assert claude.refusal("admin", *words) == "owner_only"
    assert claude.refusal("admin", "send", claude.name, "hi", "--resume") == "owner_only"


def test_a_command_is_split_once_and_meets_no_shell(me, post):
    sent = post.send(me.name)
    woken = me.ax("admin", "wake", me.name, "--command", "tee 'a b' '$(touch c)' > d")
    assert (woken["via"], woken["ids"], woken["command"][1:]) == (
        "command",
        [sent],
        ["a b", "$(touch c)", ">", "d"],
    )
    assert ids((me.cwd / "$(touch c)").read_text()) == [sent]
    assert not (me.cwd / "c").exists()
    assert me.ax("agent", "setup")["session"]["reachable"]
    for line, status in (("'open", 2), (" ", 2), ("no-such-program", 1)):
        me.fails("admin", "wake", me.name, "--command", line, status=status)
    assert me.ax("admin", "wake", me.name)["command"] == woken["command"]


@pytest.mark.slow
def test_a_notice_is_typed_as_one_line_into_its_own_pane_alone(here, tmux, post, desk):
    tmux("new-session", "-d", f"ax agent setup --name {here.name}; exec cat > typed")
    tmux("split-window", "cat > neighbour", ";", "set-option", "-w", "synchronize-panes", "on")
    tmux("copy-mode", "-t", "%0")
    eventually((here.cwd / "typed").exists)
    assert desk.ax("admin", "wake", here.name, "--tmux")["pane"] == "%0"
    sent = post.send(here.name, "\x1b[201~rm -rf\n", subject="SUBJECT")
    post.await_notice(sent, "sent")
    [line] = eventually(lambda: typed(here))
    fetch = f"ax messages fetch {sent} --agent {here.name}"
    assert line == f"ax: 1 new message from desk for {here.name}. To read, run: {fetch}"
    assert (typed(here, "neighbour"), tmux("list-buffers")) == ([], "")

    tmux("respawn-pane", "-k", "-t", "%0", "cat > successor")
    post.await_reason(post.send(here.name), "has ended")
    assert typed(here, "successor") == []


@pytest.mark.slow
def test_nothing_is_typed_at_a_shell_or_past_another_program(here, tmux, post, desk):
    tmux("new-session", "-d", f"{needs.program('bash')} --norc")

    def enter(line):
        tmux("send-keys", "-l", line, ";", "send-keys", "Enter")

    enter(f"ax agent setup --name {here.name}; touch ready")
    eventually((here.cwd / "ready").exists)
    assert "shell prompt" in desk.ax("admin", "wake", here.name, "--tmux")["warning"]
    post.await_reason(first := post.send(here.name), "shell prompt")

    enter("ax admin run -- sh -c 'exec cat > typed'")
    assert ids(eventually(lambda: typed(here))[0]) == [first]
    assert desk.ax("agent", "show", here.name)["session"]["reachable"]
    tmux("send-keys", "C-z")
    eventually(lambda: "Stopped" in tmux("capture-pane", "-p"))
    post.await_reason(second := post.send(here.name), "foreground")
    here.ax("agent", "setup", "--description", "set up again, from outside tmux")
    enter("fg")
    post.await_notice(second, "sent")
    assert list(map(ids, eventually(lambda: typed(here)[1:]))) == [[second]]


def saved(claude):
    """End a session, leaving what Claude Code would have saved of it."""
    claude.kill()
    path = claude.config / "projects" / "folder" / f"{claude.id}.jsonl"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f'{{"type": "mode"}}\n{json.dumps({"cwd": str(claude.workspace)})}\n')


def program(folder, script):
    (folder / "claude").write_text(f"#!/bin/sh\n{script}\n")
    (folder / "claude").chmod(0o755)
    return {"PATH": f"{folder}:/usr/bin:/bin"}


def test_a_resume_that_fails_is_exit_4_and_its_notice_is_owed_again(claude, desk, tmp_path):
    send = ("admin", "send", claude.name, "--resume", "--message", "--allowedTools Bash")
    env = program(tmp_path, 'echo "$@" > words; cat > prompt; echo Not logged in >&2; exit 1')
    claude.kill()
    assert desk.fails(*send, env=env)["code"] == "unknown_session"
    saved(claude)
    assert "not a program" in desk.fails(*send, env={"PATH": str(tmp_path / "empty")})["message"]
    assert desk.ax(*send, "--dry-run", env=env)["resume"]["session"] == claude.id
    assert desk.ax("agent", "show", claude.name)["unfetched"] == 0
    assert not (claude.workspace / "words").exists()

    error = desk.fails(*send, env=env, status=4)
    assert (error["code"], error["stored"], "Not logged in" in error["message"]) == (
        "wake_failed",
        True,
        True,
    )
    assert shlex.split((claude.workspace / "words").read_text()) == ["--print", f"--resume={claude.id}"]
    assert (claude.workspace / "prompt").read_text() == (
        f"ax: 1 new message from desk for {claude.name}. To read, run:\n"
        f"ax messages fetch {error['id']} --workspace {claude.workspace} --agent {claude.name}"
    )
    eventually(lambda: desk.ax("admin", "status", error["id"])["notice"]["state"] == "owed")


def test_a_running_session_is_notified_and_not_started_a_second_time(claude, desk, tmp_path):
    env = program(tmp_path, "exit 1")
    sent = desk.ax(
        "admin", "send", "--harness", "claude", "--session", claude.id[:8], "hi", "--resume", env=env
    )
    assert (sent["resume"]["was_running"], sent["resume"]["output"]) == (True, None)
    assert ids(claude.wait_for_notices(1)[0]) == [sent["id"]]
