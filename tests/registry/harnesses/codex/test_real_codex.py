import shlex
import subprocess

import pytest

from registry.harnesses import Unreachable
from tests.registry.harnesses.claude.test_real_claude import kinds, only_session
from tests.registry.harnesses.remote import Remote, command
from tests.support.lab.harnesses import ClaudeHeadless, CodexTerminal, prepare_codex
from tests.support.lab.hosts import until
from tests.support.lab.model import Shell, Stall, Tool

pytestmark = pytest.mark.slow

both_shapes = pytest.mark.parametrize("embedded", [False, True], ids=["daemon", "embedded"])


def configure(lab, text):
    (lab.home / ".codex").mkdir()
    (lab.home / ".codex/config.toml").write_text(text)


def open_the_sandbox(lab):
    configure(lab, "[sandbox_workspace_write]\nnetwork_access = true\n")


def once(remote, session, **wanted):
    """The session, as soon as it has these fields."""

    def matching():
        now = remote.follow(session)
        return now if all(getattr(now, name) == value for name, value in wanted.items()) else None

    return until(matching, lambda: remote.follow(session))


def after_a_turn(lab, remote, codex):
    codex.say("hello there")
    lab.model.wait_for("hello there")
    return once(remote, only_session(remote), status="idle", reachable=True)


def test_a_daemon_thread_wakes_before_its_first_turn(lab, remote):
    codex = CodexTerminal(lab)
    session = only_session(remote)
    assert (session.id, session.workspace) == (codex.id, str(lab.workspace))
    assert (session.status, session.reachable, session.reason) == ("idle", True, None)
    remote.wake(session, "first mail")
    assert lab.model.wait_for("first mail").session == codex.id
    remote.wake(once(remote, session, status="idle"), "urgent mail", interrupt=True)
    assert lab.model.wait_for("urgent mail").session == codex.id


def test_only_an_interrupt_reaches_a_running_turn(lab, remote):
    codex = CodexTerminal(lab)
    # A running tool, not a stalled model: an interrupt makes Codex abandon its request to the model.
    codex.say(
        lab.model.script(Shell("touch began; until [ -e go ]; do sleep 0.05; done; echo tool-$((6*7))"))
    )
    until((lab.workspace / "began").exists)
    busy = only_session(remote)
    assert busy.status == "busy"

    remote.wake(busy, "ordinary mail")
    remote.wake(busy, "urgent mail", interrupt=True)
    (lab.workspace / "go").touch()

    mid_turn = lab.model.wait_for("tool-42").text
    assert "urgent mail" in mid_turn
    assert "ordinary mail" not in mid_turn
    assert lab.model.wait_for("ordinary mail").session == codex.id


def test_an_embedded_thread_is_watched_through_a_turn_and_then_woken(lab, remote):
    codex = CodexTerminal(lab, embedded=True)
    fresh = only_session(remote)
    assert (fresh.id, fresh.workspace, fresh.reachable) == (codex.id, str(lab.workspace), False)
    with pytest.raises(Unreachable, match="before its first turn"):
        remote.wake(fresh, "early mail")

    stall = Stall()
    codex.say(lab.model.script(stall))
    stall.wait()
    busy = once(remote, fresh, status="busy", reachable=True)
    with pytest.raises(Unreachable, match="hooks"):
        remote.wake(busy, "urgent mail", interrupt=True)
    stall.release()
    remote.changed(busy)
    assert remote.follow(busy).status == "idle"

    remote.wake(busy, "-mail for 'it'\nin two lines")
    assert lab.model.wait_for("-mail for 'it'\nin two lines").session == codex.id


@both_shapes
def test_a_queue_stalled_by_esc_is_reported_and_so_is_its_release(lab, remote, embedded):
    codex = CodexTerminal(lab, embedded=embedded)
    stall = Stall()
    codex.say(lab.model.script(stall))
    stall.wait()
    codex.press("Escape")
    session = only_session(remote)
    until(lambda: "Esc" in (remote.follow(session).reason or ""), codex.screen)

    remote.wake(session, "stalled mail")
    assert until(lambda: kinds(remote)) == ["held"]
    assert not lab.model.seen("stalled mail")
    codex.say("carry on")
    lab.model.wait_for("stalled mail")
    until(lambda: kinds(remote) == ["held", "released"])


def test_a_thread_killed_mid_turn_gets_no_entry_and_is_idle_when_resumed(lab, remote):
    codex = CodexTerminal(lab, embedded=True)
    stall = Stall()
    codex.say(lab.model.script(stall))
    stall.wait()
    killed = once(remote, only_session(remote), status="busy")
    codex.kill()
    until(lambda: remote.follow(killed) is None)
    assert remote.discover() == ([], {})
    with pytest.raises(Unreachable, match="no longer running"):
        remote.wake(killed, "lost mail")

    CodexTerminal(lab, resume=killed.id)
    resumed = until(lambda: remote.follow(killed))
    assert resumed.pid != killed.pid
    remote.wake(once(remote, resumed, status="idle"), "mail after resume")
    until(lambda: lab.model.seen("mail after resume") or kinds(remote))
    assert kinds(remote) == []
    assert not lab.model.seen("lost mail")


def test_a_thread_left_by_clear_ends_when_it_is_unloaded(lab, remote):
    configure(lab, "thread_unload_delay_secs = 1\n")
    codex = CodexTerminal(lab)
    old = after_a_turn(lab, remote, codex)
    codex.clear()
    until(lambda: remote.follow(old) is None)
    assert only_session(remote).id == codex.id != old.id

    new = only_session(remote)
    lab.kill(new.pid)
    remote.changed(new)
    assert remote.discover() == ([], {})


def test_codex_exec_is_listed_but_never_queued_to(lab, remote):
    prepare_codex(lab)
    stall = Stall()
    lab.spawn(["codex", "exec", "--skip-git-repo-check", lab.model.script(stall)], stdin=subprocess.DEVNULL)
    stall.wait()
    session = only_session(remote)
    assert (session.status, session.reachable) == ("busy", False)
    with pytest.raises(Unreachable, match="codex exec"):
        remote.wake(session, "lost mail")


def test_an_approval_prompt_is_shown(lab, remote):
    codex = CodexTerminal(lab)
    ask = Tool(
        "exec_command", server=None, cmd="true", sandbox_permissions="require_escalated", justification="?"
    )
    codex.say(lab.model.script(ask))
    assert once(remote, only_session(remote), status="waiting").waiting_for == "permission prompt"


@both_shapes
def test_commands_of_a_thread_and_of_its_subagent_are_that_thread(lab, remote, embedded):
    open_the_sandbox(lab)
    claude = ClaudeHeadless(lab)
    inherited = {"CLAUDECODE": "1", "CLAUDE_PID": claude.pid, "CLAUDE_CODE_SESSION_ID": claude.id}
    other = CodexTerminal(lab, embedded=embedded, env=inherited)
    codex = CodexTerminal(lab, embedded=embedded, env=inherited)
    task = lab.model.script(Shell(shlex.join(command("subagent"))))
    spawn = Tool("spawn_agent", server=None, namespace="multi_agent_v1", message=task)
    codex.say(lab.model.script(Shell(shlex.join(command("main"))), spawn))

    until(lambda: len(remote.callers()) == 2, codex.screen)
    assert [(caller.harness, caller.id) for caller in remote.callers().values()] == [("codex", codex.id)] * 2
    assert {session.id for session in remote.discover()[0]} == {claude.id, other.id, codex.id}


def test_a_caller_that_hides_its_variables_is_placed_or_refused_but_never_outside(lab, remote):
    open_the_sandbox(lab)
    chosen = {"CODEX_HOME": str(lab.home / "chosen")}
    (lab.home / ".codex").rename(chosen["CODEX_HOME"])
    lab.env |= chosen
    codex = CodexTerminal(lab)
    bare = ["env", "-i", f"HOME={lab.home}"]
    codex.say(
        lab.model.script(*(Shell(shlex.join([*bare, *command(*a)])) for a in (["mcp", codex.id], ["bare"])))
    )

    assert "CODEX_THREAD_ID" in str(until(lambda: remote.callers().get("bare"), codex.screen))
    assert (remote.callers()["mcp"].id, remote.callers()["mcp"].config) == (codex.id, chosen["CODEX_HOME"])


def test_hosts_of_one_lab_see_only_their_own_sessions(lab, remote):
    other = lab.another("b")
    claude, codex = ClaudeHeadless(lab), CodexTerminal(other)
    assert (only_session(remote).id, only_session(Remote(other)).id) == (claude.id, codex.id)
