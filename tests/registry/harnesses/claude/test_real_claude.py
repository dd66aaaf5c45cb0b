import json
import shlex
import time

import pytest

from registry.harnesses import Unreachable
from tests.registry.harnesses.remote import command
from tests.support.lab.harnesses import ClaudeHeadless, ClaudeTerminal
from tests.support.lab.hosts import until
from tests.support.lab.model import Shell, Stall

pytestmark = pytest.mark.slow


def only_session(remote):
    sessions, errors = remote.discover()
    assert (len(sessions), errors) == (1, {})
    return sessions[0]


def kinds(remote):
    return [fate.kind for fate in remote.fates()]


@pytest.mark.parametrize("start", [ClaudeHeadless, ClaudeTerminal])
def test_an_idle_session_wakes_and_runs_the_command_as_given(lab, remote, start):
    folder = lab.home / "it's a 项目"
    folder.mkdir()
    claude = start(lab, allow=["Bash"], cwd=folder)
    session = only_session(remote)
    assert (session.id, session.pid, session.workspace) == (claude.id, claude.pid, str(folder))
    assert (session.status, session.reachable) == ("idle", True)

    fetch = f"ax messages fetch m_1 --workspace {shlex.quote(str(folder))} --agent a"
    lab.model.obey_notices()
    remote.wake(session, f"1 message. Run `{fetch}`.")

    lab.model.wait_for(fetch, session=claude.id)
    after = lab.model.wait_for("", count=2)
    assert json.dumps(fetch) in json.dumps([m for m in after.body["messages"] if m["role"] == "assistant"])
    assert remote.fates() == []


def test_a_command_is_identified_through_clear_and_outside_is_nobody(lab, remote):
    claude = ClaudeTerminal(lab, allow=["Bash"])
    before = only_session(remote)
    claude.clear()
    claude.say(lab.model.script(Shell("cd /tmp && " + shlex.join(command("inside")))))
    lab.run(command("outside"), env={"CLAUDECODE": "1", "CLAUDE_PID": str(claude.pid)})

    inside = until(lambda: remote.callers().get("inside"), claude.screen)
    assert (inside.id, inside.workspace) == (claude.id, str(lab.workspace))
    assert remote.callers()["outside"] is None
    assert remote.follow(before).id == claude.id != before.id
    remote.wake(before, "mail after clear")
    assert lab.model.wait_for("mail after clear").session == claude.id


def test_the_session_start_hook_is_identified_at_launch_and_after_clear(lab, remote):
    read_id = "python -c 'import json, sys; print(json.load(sys.stdin)[\"session_id\"])'"
    hook = {"type": "command", "command": f"id=$({read_id}); {shlex.join(command())} $id $id"}
    (lab.home / ".claude").mkdir()
    (lab.home / ".claude/settings.json").write_text(
        json.dumps({"hooks": {"SessionStart": [{"hooks": [hook]}]}})
    )
    claude = ClaudeTerminal(lab)
    assert until(lambda: remote.callers().get(claude.id)).id == claude.id
    claude.clear()
    assert until(lambda: remote.callers().get(claude.id)).id == claude.id


def test_only_an_interrupt_reaches_a_running_turn(lab, remote):
    claude = ClaudeTerminal(lab, allow=["Bash"])
    stall = Stall()
    claude.say(lab.model.script(stall, Shell("echo tool-$((6*7))")))
    stall.wait()
    claude.wait_until("busy")
    busy = only_session(remote)
    assert busy.status == "busy"

    remote.wake(busy, "ordinary mail")
    remote.wake(busy, "urgent mail", interrupt=True)
    stall.release()

    mid_turn = lab.model.wait_for("tool-42").text
    assert "urgent mail" in mid_turn
    assert "ordinary mail" not in mid_turn
    lab.model.wait_for("ordinary mail")
    claude.wait_until("idle")
    remote.changed(busy)
    assert remote.follow(busy).status == "idle"


def test_a_permission_prompt_is_shown_and_not_answered(lab, remote):
    claude = ClaudeTerminal(lab)
    claude.say(lab.model.script(Shell("touch made")))
    claude.wait_until("waiting")
    remote.wake(only_session(remote), "1")
    session = only_session(remote)
    assert (session.status, session.waiting_for) == ("waiting", "permission prompt")
    assert session.pane
    assert not (lab.workspace / "made").exists()


def test_a_notice_sent_again_is_not_dropped_as_a_duplicate(lab, remote):
    ClaudeHeadless(lab)
    for count in (1, 2, 3):
        remote.wake(only_session(remote), "the same mail")
        lab.model.wait_for("the same mail", count=count)
    assert remote.fates() == []


def test_a_killed_session_is_gone_and_its_resume_is_woken(lab, remote):
    claude = ClaudeTerminal(lab)
    claude.say("remember this")
    lab.model.wait_for("remember this")
    until(lambda: any("done" in path.read_text() for path in lab.home.glob(".claude/projects/*/*.jsonl")))
    killed = only_session(remote)
    claude.kill()

    assert claude.record
    assert remote.discover() == ([], {})
    assert remote.follow(killed) is None
    with pytest.raises(Unreachable, match="no longer running"):
        remote.wake(killed, "lost mail")

    resumed = ClaudeTerminal(lab, "--resume", killed.id)
    until(lambda: resumed.id == killed.id)
    remote.wake(only_session(remote), "mail after resume")
    assert lab.model.wait_for("mail after resume").session == killed.id


def test_a_hold_in_bypass_mode_is_reported_and_so_is_its_release(lab, remote):
    ClaudeTerminal(lab, bypass=True)
    remote.wake(only_session(remote), "held mail")
    assert until(lambda: kinds(remote)) == ["held"]
    assert "ax install claude --accept-inbound" in remote.fates()[0].reason
    assert [fix for *_, fix in remote.faults()] == ["ax install claude --accept-inbound"]
    assert not lab.model.seen("held mail")

    (lab.home / ".claude/settings.json").write_text('{"crossSessionInbound": "accept"}')
    lab.model.wait_for("held mail")
    until(lambda: kinds(remote) == ["held", "released"])
    assert remote.faults() == []


def test_a_denied_notice_is_reported_as_dropped(lab, remote):
    claude = ClaudeTerminal(lab, bypass=True)
    remote.wake(only_session(remote), "held mail")
    claude.wait_for("Deny")

    def deny():
        time.sleep(1.5)  # The dialog ignores keys until there has been a pause in typing.
        claude.press("Enter")
        return kinds(remote) == ["held", "dropped"]

    until(deny, claude.screen)
    assert "denied" in remote.fates()[1].reason


def test_a_refused_notice_is_reported_as_dropped(lab, remote):
    (lab.home / ".claude").mkdir()
    (lab.home / ".claude/settings.json").write_text('{"crossSessionInbound": "refuse"}')
    ClaudeHeadless(lab)
    remote.wake(only_session(remote), "refused mail")
    assert until(lambda: kinds(remote)) == ["dropped"]
    assert "refuse" in remote.fates()[0].reason
