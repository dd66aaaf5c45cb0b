"""`ax-hook` helps where it can, and never gets in a harness's way."""

import json
import os
import signal
import subprocess
import sys
import time

import pytest

from tests.support.machines import BIN
from tests.support.standins.agents import ids

pytest_plugins = ["tests.support.standins.fixtures"]

EVENTS = ("SessionStart", "UserPromptSubmit", "PostToolUse", "Stop")
# A session pays for each of these at every tool call.
IDLE_MODULES = {
    "ax",
    "ax.daemon",
    "ax.daemon.containers",
    "ax.hook",
    "ax.protocol",
    "ax.protocol.harnesses",
    "ax.protocol.path_spelling",
    "ax.protocol.paths",
    "ax.protocol.wire",
    "ax_platform",
    "ax_platform.for_hook",
}


def test_it_loads_no_click_and_starts_no_daemon(machines, start):
    host = machines.new("host", fresh=True)
    claude = start(on=host)
    given = json.dumps({"hook_event_name": "SessionStart", "session_id": claude.id})
    done = claude.run(["ax-hook", "claude"], input=given, env={"PYTHONPROFILEIMPORTTIME": 1})
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert (done.returncode, done.stdout) == (0, "")
    assert "ax.protocol.wire" in loaded
    assert not loaded & {"click", "trio", "rich", "ax.daemon.launch", "ax.hook.claude_prompt"}
    assert not host.home.exists()


def test_with_nothing_to_print_it_loads_only_a_few_small_modules(claude):
    # The installer writes the real script, and an old pip's imports `re`. This runs what that script calls.
    program = """
import os, sys
before, leave = set(sys.modules), os._exit
os._exit = lambda status: print(*set(sys.modules) - before, file=sys.stderr, flush=True) or leave(status)
from ax.hook import main
main()
"""

    def run(event):
        given = json.dumps({"hook_event_name": event, "session_id": claude.id})
        # Without `site`, nothing that is installed for the tests can load a module beforehand.
        path = {"PYTHONPATH": os.pathsep.join(sys.path)}
        done = claude.run([sys.executable, "-S", "-c", program, "claude"], input=given, env=path)
        return done.stdout, set(done.stderr.split()) - set(sys.builtin_module_names) - {"_socket"}

    assert claude.name in run("SessionStart")[0]  # A hook that cannot reach the daemon would be silent too.
    assert run("PostToolUse") == ("", IDLE_MODULES)


def test_it_prints_nothing_when_there_is_nothing_and_makes_no_mailbox(start, claude, post, desk):
    stranger, before = start(), desk.ax("agent", "list")["items"]
    post.send(f"localhost/claude:{stranger.id}", attention="fyi")
    assert [stranger.hook(event) for event in EVENTS] == [""] * 4
    assert [claude.hook(event) for event in EVENTS[1:]] == [""] * 3
    assert desk.ax("agent", "list")["items"] == before


@pytest.mark.parametrize("given", [b"", b"\xff\x00", b"[]", b'{"hook_event_name": "New", "session_id": "s"}'])
@pytest.mark.parametrize("arguments", [["claude"], []])
def test_garbage_ends_in_silence(desk, given, arguments):
    done = subprocess.run([BIN / "ax-hook", *arguments], input=given, env=desk.env, capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")


def test_a_frozen_daemon_does_not_stall_the_harness(claude, desk):
    pid, began = desk.pid, time.monotonic()
    os.kill(pid, signal.SIGSTOP)
    try:
        assert claude.hook("SessionStart") == ""
    finally:
        os.kill(pid, signal.SIGCONT)
    assert time.monotonic() - began < 10  # when the harness would kill it, and complain


def test_a_session_that_lost_its_context_is_told_its_mailbox_and_its_ids(claude, post, me):
    done, owed = post.send(claude.name), post.send(claude.name, request=True)
    claude.ax("messages", "fetch", done, owed)
    awaited = claude.ax("send", me.name, "well?", "--request")["id"]
    unread = post.send(claude.name, "BODY", subject="SUBJECT")
    claude.clear()
    told = claude.hook("SessionStart", source="clear")
    assert claude.name in told.splitlines()[0]
    assert list(map(ids, told.splitlines()[1:5])) == [[unread], [owed], [awaited], [owed, done]]
    assert "BODY" not in told
    assert "SUBJECT" not in told


def test_a_new_session_is_offered_the_workspaces_mailbox_and_not_given_it(claude, start):
    second = start(claude.workspace)
    assert second.hook("SessionStart").endswith(f"ax agent setup --name {claude.name} --takeover")
    claude.kill()
    offer = second.hook("SessionStart")
    assert "--takeover" not in offer
    assert second.refusal("agent", "whoami") == "no_agent"
    assert f"desk/{claude.name}" in second.obey(offer)


def test_a_session_with_no_push_route_hears_of_each_message_once(start, post):
    claude = start(messagingSocketPath=None)
    held = post.send(f"localhost/claude:{claude.id}")
    assert "ax agent setup" in claude.hook("Stop")
    assert claude.hook("Stop") == ""
    assert claude.set_up()["waiting"] == [held]

    ordinary, urgent = post.send(claude.name), post.send(claude.name, attention="interrupt")
    assert claude.hook("PostToolUse", agent_id="a subagent") == ""
    assert ids(claude.hook("PostToolUse")) == [urgent]
    assert ids(claude.hook("Stop")) == [ordinary]
    assert claude.hook("Stop") == ""
    later = post.send(claude.name)
    assert ids(claude.hook("UserPromptSubmit")) == [later]


def test_a_notice_that_the_hook_could_not_print_is_still_owed(start, post):
    claude = start(messagingSocketPath=None)
    claude.set_up()
    sent = post.send(claude.name)
    given = json.dumps({"hook_event_name": "Stop", "session_id": claude.id})
    assert claude.run(["sh", "-c", "ax-hook claude >/dev/full"], input=given).returncode == 0
    post.await_notice(sent, "owed")
    assert ids(claude.hook("Stop")) == [sent]


def test_a_switch_to_bypass_mode_is_learned_and_mail_during_a_turn_is_not_held(claude, post):
    claude.set_status("busy")
    claude.hook("UserPromptSubmit", permission_mode="bypassPermissions")
    post.await_reason(urgent := post.send(claude.name, attention="interrupt"), "--accept-inbound")
    ordinary = post.send(claude.name)
    assert ids(claude.hook("PostToolUse")) == [urgent]
    assert ids(claude.hook("Stop")) == [ordinary]
    assert claude.notices == []

    claude.hook("UserPromptSubmit", permission_mode="default")
    assert claude.ax("agent", "whoami")["session"]["reachable"]
