"""The owner on one host tails and aborts the real Claude Code and Codex on another."""

import pytest

from tests.e2e.harnesses.test_claude_and_codex import ax, install, set_up
from tests.support.lab.harnesses import ClaudeTerminal, CodexTerminal, Terminal, prepare_claude
from tests.support.lab.hosts import Lab, until
from tests.support.lab.model import Shell, Stall, Tool
from tests.support.lab.remote_owner import RemoteOwner

pytestmark = pytest.mark.slow

NEVER = Shell("touch never")


class Seat(RemoteOwner):
    """The agent is `desk/bob`."""

    @property
    def model(self):
        return self.desk.model

    def tail(self, last=3):
        shown = ax(self.laptop, "admin", "tail", "desk/bob", "--last", last)
        return shown["status"], [(one["kind"], one["text"]) for one in shown["entries"]]

    def reaches(self, status):
        until(lambda: self.tail()[0] == status, self.tail)

    def records(self, ending):
        """Wait for an entry. Claude Code writes its transcript late, and an abort learns the turn there."""
        until(lambda: any(text.endswith(ending) for _, text in self.tail()[1]), self.tail)

    def abort(self):
        result = ax(self.laptop, "admin", "abort", "desk/bob")
        assert (result["address"], result["aborted"]) == ("desk/bob", result["state"] == "ended")
        return result["state"]

    def stall(self, terminal):
        terminal.say(prompt := self.model.script(stall := Stall()))
        stall.wait()
        self.records(prompt)

    def begin_tool(self, terminal, name, *following, status=0):
        """Have a tool call run until the file `name` is removed."""
        command = f"touch {name}; while [ -e {name} ]; do sleep 0.05; done; exit {status}"
        terminal.say(prompt := self.model.script(Shell(command), *following))
        until((self.desk.workspace / name).exists, terminal.screen)
        self.records(command)
        return prompt, command

    def takes_a_whole_turn(self, terminal):
        self.model.forget_steps()
        terminal.say(self.model.script(Shell("echo one"), Shell("echo two")))
        until(lambda: self.tail(1) == ("idle", [("answer", "done")]), terminal.screen)
        assert self.tail()[1][1][1].endswith("echo two")


@pytest.fixture
def seat(empty_store):
    with Lab(empty_store) as lab:
        yield (seat := Seat(lab))
        assert not (seat.desk.workspace / "never").exists()


def test_claude_code_is_aborted_while_it_thinks_asks_and_runs_a_tool(seat):
    install(seat.desk, "claude")
    claude = ClaudeTerminal(seat.desk, allow=["Bash"])
    set_up(claude, "bob")
    assert seat.abort() == "idle"

    seat.stall(claude)
    asked = len(seat.model.requests)
    seat.abort()
    seat.reaches("idle")
    claude.say(prompt := seat.model.script(Tool("Write", server=None, file_path="never", content="")))
    seat.reaches("waiting")
    seat.records(prompt)
    seat.abort()
    seat.reaches("idle")

    prompt, command = seat.begin_tool(claude, "running", NEVER)
    assert seat.abort() == "pending"
    assert seat.tail(2) == ("busy", [("prompt", prompt), ("tool", f"Bash: {command}")])
    (seat.desk.workspace / "running").unlink()
    seat.reaches("idle")
    until(lambda: seat.tail(1)[1][0][0] == "event", seat.tail)
    assert len(seat.model.requests) == asked + 2
    seat.model.forget_steps()

    # No hook runs after a call that fails.
    seat.begin_tool(claude, "failing", Stall(), status=1)
    assert seat.abort() == "pending"
    (seat.desk.workspace / "failing").unlink()
    seat.reaches("idle")

    # Esc still works, and the abort that waited leaves the next turn alone.
    seat.begin_tool(claude, "escaped")
    assert seat.abort() == "pending"
    claude.press("Escape")
    seat.reaches("idle")
    seat.takes_a_whole_turn(claude)
    claude.kill()
    assert seat.tail(1) == ("not_running", [("answer", "done")])


def test_claude_code_shows_its_pane_at_a_dialog_and_is_aborted_by_hook_when_it_holds_messages(seat):
    install(seat.desk, "claude")
    (untrusted := seat.desk.home / "new").mkdir()
    command = ["ax", "admin", "run", "--name", "bob", "--", "claude"]
    launched = Terminal(seat.desk, command, cwd=untrusted, env=prepare_claude(seat.desk))
    launched.wait_for("trust")
    status, [(kind, text)] = seat.tail()
    assert (status, kind, "trust this folder" in text) == ("starting", "screen", True)
    launched.kill()
    ax(seat.desk, "agent", "remove", "bob", cwd=untrusted)

    claude = ClaudeTerminal(seat.desk, bypass=True)
    set_up(claude, "bob")
    options = [{"label": colour, "description": colour} for colour in ("Red", "Green")]
    question = {"question": "Which?", "header": "Colour", "options": options, "multiSelect": False}
    claude.say(prompt := seat.model.script(Tool("AskUserQuestion", server=None, questions=[question]), NEVER))
    seat.reaches("waiting")
    seat.records(prompt)
    seat.abort()
    seat.reaches("idle")
    seat.model.forget_steps()
    seat.begin_tool(claude, "running", NEVER)
    assert seat.abort() == "pending"
    (seat.desk.workspace / "running").unlink()
    seat.reaches("idle")
    seat.takes_a_whole_turn(claude)


def test_codex_is_aborted_in_its_daemon_and_mail_wakes_it_again(seat):
    install(seat.desk, "codex")
    codex = CodexTerminal(seat.desk)
    set_up(codex, "bob")
    prompt, command = seat.begin_tool(codex, "running", NEVER)
    assert seat.tail(2) == ("busy", [("prompt", prompt), ("tool", f"exec_command: {command}")])
    seat.abort()
    until(lambda: seat.tail(1) == ("idle", [("event", "The turn was interrupted.")]), seat.tail)
    seat.model.forget_steps()

    ask = {"cmd": NEVER.command, "sandbox_permissions": "require_escalated", "justification": "May I?"}
    codex.say(seat.model.script(Tool("exec_command", server=None, **ask)))
    seat.reaches("waiting")
    seat.abort()
    seat.reaches("idle")
    seat.model.wait_for(
        ax(seat.laptop, "admin", "send", "desk/bob", "Try another way.")["id"], session=codex.id
    )


def test_an_embedded_codex_is_tailed_and_says_that_it_cannot_be_aborted(seat):
    install(seat.desk, "codex")
    codex = CodexTerminal(seat.desk, embedded=True)
    set_up(codex, "bob")
    prompt, _ = seat.begin_tool(codex, "running")
    assert seat.tail(2)[1][0] == ("prompt", prompt)
    assert seat.ax("admin", "abort", "desk/bob")["error"]["code"] == "cannot_abort"
