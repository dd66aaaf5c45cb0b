"""`ax admin run`, the tmux route and `--resume`, with the real Claude Code and Codex."""

import json

import pytest

from tests.e2e.harnesses.test_claude_and_codex import (
    await_fetch,
    await_reason,
    ax,
    install,
    notices_naming,
    sender,
    status,
)
from tests.support.lab.harnesses import ClaudeTerminal, CodexTerminal, Terminal, prepare_claude, prepare_codex
from tests.support.lab.hosts import Lab, until
from tests.support.lab.model import Shell
from tests.support.lab.other_harnesses import CopilotTerminal, GeminiTerminal, OpenCodeTerminal, QwenTerminal

pytestmark = pytest.mark.slow


@pytest.fixture
def lab(empty_store):
    with Lab(empty_store) as lab:
        lab.model.on(r"(?<=To read, run:\s)ax messages fetch[^\n<]*", lambda notice: [Shell(notice[0])])
        yield lab


def run(lab, name, *command, env=None):
    terminal = Terminal(lab, ["ax", "admin", "run", "--name", name, "--", *command], env=env)
    until(lambda: name in [one["name"] for one in ax(lab, "agent", "list")["items"]], terminal.screen)
    return terminal


def session_of(lab, name):
    return until(lambda: (shown := ax(lab, "agent", "show", name)["session"])["reachable"] and shown["id"])


def shown_to(lab, terminal, command):
    """What a command prints when the session in this terminal runs it."""
    terminal.wait_for("scripted")
    terminal.say(prompt := lab.model.script(Shell(command)))
    session = lab.model.wait_for(prompt).session
    until(lambda: [one for one in lab.model.requests if one.session == session][-1].text.count("Output:"))
    return session, [one for one in lab.model.requests if one.session == session][-1].text


@pytest.mark.parametrize("hooks", [False, True])
def test_mail_sent_straight_after_a_launch_wakes_claude_code_with_no_setup(lab, hooks):
    if hooks:
        install(lab, "claude")
    # A config folder that the daemon, which is running by now, has never heard of.
    send, env = sender(lab), prepare_claude(lab)
    if not hooks:
        (lab.home / "elsewhere").mkdir()
        (lab.home / ".claude.json").rename(lab.home / "elsewhere/.claude.json")
        env["CLAUDE_CONFIG_DIR"] = lab.home / "elsewhere"
    run(lab, "ann", "claude", "--permission-mode", "default", "--allowedTools", "Bash(ax *)", env=env)
    await_fetch(lab, sent := send("ann"))
    assert [one.session for one in notices_naming(lab.model, sent)] == [session_of(lab, "ann")]
    assert not lab.model.seen("ax agent setup")


@pytest.mark.parametrize("kind", [QwenTerminal, CopilotTerminal, OpenCodeTerminal, GeminiTerminal])
def test_a_launch_serves_the_other_harnesses_too(lab, kind):
    install(lab, kind.harness)
    send, env = sender(lab), kind._prepare(None, lab, f"{lab.model.url}/as/launched")
    terminal = run(lab, "ann", kind.harness, *["--experimental"] * (kind is CopilotTerminal), env=env)
    if kind is GeminiTerminal:  # it has no inbox
        terminal.wait_for("Type your message")
        ax(lab, "admin", "wake", "ann", "--tmux")
    sent = send("ann")
    if kind is OpenCodeTerminal:  # it makes no session until it is prompted
        await_reason(lab, sent, "no session yet")
        terminal.wait_for("scripted")
        terminal.say("hello there")
    until(lambda: lab.model.seen(f"fetch {sent}"), lambda: f"{terminal.screen()}{status(lab, sent)}")
    assert not session_of(lab, "ann").startswith("pid-")


def test_two_launches_of_codex_in_one_folder_get_their_own_threads_and_a_third_gets_neither(lab):
    install(lab, "codex")
    send = sender(lab)
    # The older process asks second, while the other is still starting.
    late = "until [ -e agent.ax.toml ]; do sleep 0.02; done; exec ax admin run --name x -- codex"
    terminals = {
        "x": Terminal(lab, ["sh", "-c", late]),
        "y": Terminal(lab, ["ax", "admin", "run", "--name", "y", "--", "codex"]),
    }
    until(lambda: len(ax(lab, "agent", "list")["items"]) == 3, terminals["y"].screen)
    for name, terminal in terminals.items():
        await_fetch(lab, sent := send(name))
        terminal.wait_for(sent)
    assert session_of(lab, "x") != session_of(lab, "y")
    assert "[no_agent]" in shown_to(lab, CodexTerminal(lab), "ax agent whoami")[1]

    terminals["x"].kill()
    await_reason(lab, meanwhile := send("x"), "no session running")
    run(lab, "x", "codex").wait_for(meanwhile)


def test_a_wrappers_ax_agent_does_not_reach_other_threads_through_the_daemon_of_codex(lab):
    prepare_codex(lab)
    (lab.home / ".codex/rules").mkdir()
    (lab.home / ".codex/rules/ax.rules").write_text('prefix_rule(pattern=["ax"], decision="allow")\n')
    send = sender(lab)
    wrapped = run(lab, "bob", "sh", "-c", "codex; exit")
    await_fetch(lab, send("bob"))
    other = CodexTerminal(lab)
    assert "AX_AGENT=bob" in shown_to(lab, other, "env | grep AX_AGENT")[1]
    wrapped.kill()
    other.say(lab.model.script(Shell("ax messages inbox --all"), Shell("ax agent setup")))
    lab.model.wait_for("[no_agent]", session=other.id)
    lab.model.wait_for("a/project-codex", session=other.id)
    refusal = lab.run(["ax", "admin", "wake", "project-codex", "--tmux"], check=False)
    assert "No tmux pane is recorded" in refusal.stderr


def test_tmux_wakes_an_embedded_codex_before_its_first_turn(lab):
    install(lab, "codex")
    send = sender(lab)
    run(lab, "bob", "codex", "--no-daemon").wait_for("scripted")
    await_reason(lab, sent := send("bob"), "first turn")
    assert ax(lab, "admin", "wake", "bob", "--tmux")["via"] == "tmux"
    await_fetch(lab, sent)


def test_tmux_wakes_a_claude_code_with_no_inbox_but_never_answers_its_dialog(lab):
    send, claude = sender(lab), ClaudeTerminal(lab, allow=["Bash(ax *)"])
    claude.say(lab.model.script(Shell("ax agent setup --name ann"), Shell("touch asked")))
    claude.wait_until("waiting")
    lab.run(["rm", claude.record["messagingSocketPath"]])
    assert "dialog is open" in ax(lab, "admin", "wake", "ann", "--tmux")["warning"]
    await_reason(lab, sent := send("ann", attention="interrupt"), "dialog is open")
    assert "dialog is open" in lab.run(["ax", "admin", "wake", "ann"], check=False).stderr
    claude.press("Escape")
    await_fetch(lab, sent)
    assert not (lab.workspace / "asked").exists()


@pytest.mark.parametrize("harness", ["claude", "codex"])
def test_a_stopped_session_is_resumed_with_one_notice_and_gains_no_permission(lab, harness):
    model, env = lab.model, prepare_claude(lab)
    install(lab, harness)
    # Codex saves its sandbox with the thread. Claude Code goes back to its settings.
    headless = {
        "claude": ["claude", "-p", "--dangerously-skip-permissions"],
        "codex": ["codex", "exec", "--skip-git-repo-check", "--sandbox", "read-only"],
    }[harness]
    lab.run([*headless, prompt := model.script()], env=env)
    session = model.wait_for(prompt).session
    model.on(r"(?<=Next: )ax messages fetch.*", lambda command: [Shell(command[0])])
    model.on(r"(?<=IDs, run:\n)ax agent setup", lambda command: [Shell(command[0])])
    model.on(r"\| second", lambda _: [Shell("touch forbidden")])

    named = ("--harness", harness, "--session", session[:23])
    first = ax(lab, "admin", "send", *named, "first", "--resume", env=env, cwd=lab.home)
    assert (first["state"], first["resume"]["session"], first["resume"]["output"]) == (
        "fetched",
        session,
        "done",
    )
    second = ax(lab, "admin", "send", f"project-{harness}", "second", "--resume", env=env, cwd=lab.home)
    assert second["state"] == "fetched"
    assert [one.session for one in notices_naming(model, second["id"])] == [session]
    assert "touch forbidden" in json.dumps(model.requests[-1].body)
    assert not (lab.workspace / "forbidden").exists()
