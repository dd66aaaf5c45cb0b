"""`scripts/demo --web` gives each control of the console something to act on, and leaves nothing behind."""

import contextlib
import json
import os
import pty
import re
import signal
import subprocess
import sys
import urllib.request
from pathlib import Path

import psutil
import pytest

from ax.calls.connection import Connection
from ax.protocol.errors import AxError
from ax.protocol.ids import new_id
from ax.protocol.paths import Home
from ax.protocol.requests import Caller, Paging, access, fleet, mail, owner, remote
from tests.support import needs
from tests.support.machines import eventually
from tests.support.standins.claude import StandInClaude

pytestmark = pytest.mark.slow

# A plain checkout has none of the tests' libraries, so the demo must not import them.
_WITHOUT_THE_TEST_EXTRA = """
import runpy, sys
sys.modules.update(pytest=None, hypothesis=None, playwright=None, psycopg=None)
runpy.run_module("scripts.demo_web", run_name="__main__")
"""
COMMAND = [sys.executable, "-I", "-c", _WITHOUT_THE_TEST_EXTRA]


class Console:
    """Signs in with the link that the demo printed, and then asks the daemon as that device."""

    def __init__(self, said):
        self.said = said
        self.folder = Path(re.search(r"daemons run in (\S+),", said)[1])
        self.url, self._secret = re.search(r"(http://127\.0\.0\.1:\d+)/#login=(\S+)", said).groups()
        self._secret = self.call(access.SignIn("phone"))["secret"]

    def call(self, request):
        caller = Caller(None, {}, secret=self._secret)
        with contextlib.closing(Connection(Home(self.folder / "desk/.ax"), caller)) as connection:
            assert connection.connect(start=False)
            return connection.call(request)

    def card(self, address, cause, text=""):
        def found():
            items = self.call(owner.Feed(Paging()))["items"]
            alike = [one for one in items if (one["address"], one["cause"]) == (address, cause) and one["id"]]
            return [one for one in alike if text in (one["text"] or "")]

        return eventually(found)[0]

    def send(self, to, text, **fields):
        return self.call(mail.Send([mail.Draft(new_id("m"), text, to, **fields)], owner=True))[0]

    def logged(self, subject):
        items = self.call(owner.Log(owner.Selection(), Paging()))["items"]
        return next(one for one in items if one["subject"] == subject)

    def await_tail(self, address, words):
        eventually(lambda: words in json.dumps(self.call(remote.TailAgent(address))["entries"]))


def assert_nothing_is_left(folder):
    environments = (one.info["environ"] or {} for one in psutil.process_iter(["environ"]))
    assert [one for one in environments if one.get("HOME", "").startswith(f"{folder}/")] == []
    assert not folder.exists()


@pytest.fixture(scope="module")
def console(tmp_path_factory):
    """A coding agent starts this demo, on a machine that has real harnesses and a browser on its PATH."""
    needs.program("tmux")
    home, real = tmp_path_factory.mktemp("person"), tmp_path_factory.mktemp("programs")
    for name in ("claude", "codex", "browser"):
        (real / name).write_text(f"#!/bin/sh\n: >{real}/was-run\n")
        (real / name).chmod(0o755)
    env = {"PATH": f"{real}:{os.environ['PATH']}", "BROWSER": real / "browser", "AX_HOME": home / "ax"}
    (output := real / "output").touch()
    with StandInClaude(home, home, env=env | {"CLAUDE_CONFIG_DIR": home / ".claude"}) as agent:
        ended = agent.start(["sh", "-c", 'exec "$@" >"$0" 2>&1', output, *COMMAND])
        eventually(lambda: "Ctrl-C" in output.read_text() or ended.done(), 120, output.read_text)
        assert not ended.done(), output.read_text()
        try:
            yield (made := Console(output.read_text()))
        finally:
            psutil.Process(agent.pid).children()[0].terminate()
            status = ended.result(60).returncode
        assert (status, output.read_text(), agent.frames) == (143, made.said, [])
    assert_nothing_is_left(made.folder)
    assert (os.listdir(home), (real / "was-run").exists()) == ([".claude"], False)


def test_the_console_is_served_and_knows_only_the_scripted_agents(console):
    with urllib.request.urlopen(f"{console.url}/healthz") as answer:
        assert answer.status == 200
    agents = eventually(lambda: not (seen := console.call(owner.Oversee(1)))["awaited"] and seen)["agents"]
    assert agents
    assert all(Path(one["workspace"]).is_relative_to(console.folder) for one in agents)
    another = subprocess.run([console.folder / "ax", "web", "login"], capture_output=True, text=True)
    assert f"{console.url}/#login=" in another.stdout, another.stderr


def test_a_command_a_diff_and_a_choice_can_be_settled(console):
    command, diff, choice = (
        console.card(address, "prompt")["prompt"]
        for address in ("desk/api", "laptop/frontend", "desk/planner")
    )
    assert (command["tool"], diff["tool"], choice["kind"]) == ("Bash", "Edit", "question")
    console.call(remote.Deny(command["id"], "Not today."))
    console.call(remote.Approve(diff["id"]))
    console.call(remote.AnswerPrompt(choice["id"], "1"))
    console.await_tail("desk/api", "Not today.")
    console.await_tail("laptop/frontend", "I changed `src/cart.js`.")
    console.await_tail("desk/planner", "The plan now says: By cursor.")
    console.await_tail("laptop/reviewer", "no objections")


def test_a_question_an_answer_and_a_note_wait_and_the_asker_takes_its_answer(console):
    console.card("laptop/reviewer", "answer")
    console.card("laptop/docs", "note")
    console.send("desk/schema", "Nothing does.", answers=console.card("desk/schema", "question")["id"])
    console.card("desk/schema", "note", "> Nothing does.")


def test_the_busy_agent_can_be_watched_and_aborted(console):
    console.await_tail("ci/tests", "pytest tests/test_checkout.py")
    assert console.call(remote.AbortAgent("ci/tests"))["state"] in ("ended", "pending")
    console.await_tail("ci/tests", "interrupted")


def test_a_paused_agent_answers_once_it_is_resumed(console):
    console.call(owner.Pause(True, "laptop/reviewer"))
    sent = console.send("laptop/reviewer", "Are you there?", request=True)
    eventually(lambda: "paused" in (console.call(mail.Status(sent["id"], owner=True))["reason"] or ""))
    console.call(owner.Pause(False, "laptop/reviewer"))
    console.card("laptop/reviewer", "answer", "> Are you there?")


def test_agents_start_and_stop_and_no_other_harness_can_be_started(console):
    assert console.call(remote.StartAgent("laptop/docs"))["was_running"] is False
    console.call(remote.StopAgent("laptop/docs"))
    new = console.call(remote.StartAgent("ci", "claude", "~/tests"))["address"]
    console.send(new, "Begin.", request=True)
    console.card(new, "answer", "> Begin.")
    with pytest.raises(AxError, match="codex is not on the PATH"):
        console.call(remote.StartAgent("ci", "codex", "~/tests"))


def test_a_thread_has_markdown_and_an_attachment(console):
    answer = console.call(owner.ReadThread(console.logged("Orders endpoint")["id"], Paging()))["items"][1]
    assert "```sh" in answer["content"]["body"]
    assert [one["name"] for one in answer["content"]["attachments"]] == ["timings.csv"]


def test_mail_for_the_absent_host_is_cancelled_and_retried_and_the_host_and_a_device_are_revoked(console):
    waiting, expired = console.logged("Snapshot"), console.logged("Last night")
    assert (waiting["state"], expired["state"]) == ("waiting", "expired")
    assert console.call(mail.Cancel(waiting["id"], owner=True))["state"] == "cancelled"
    assert console.call(mail.Retry(expired["id"], owner=True))["state"] == "waiting"
    assert console.call(fleet.RevokeMembers(["nas"]))["revoked"] == ["nas"]
    [tablet] = [one for one in console.call(fleet.ListTokens())["items"] if one["name"] == "Old tablet"]
    assert console.call(fleet.RevokeToken(tablet["id"]))["state"] == "revoked"


def test_at_a_terminal_with_no_tmux_it_opens_a_browser_says_what_is_missing_and_ends_at_ctrl_c(tmp_path):
    (browser := tmp_path / "browser").write_text(f'#!/bin/sh\necho "$1" >{tmp_path}/opened\n')
    browser.chmod(0o755)
    (opened := tmp_path / "opened").touch()
    ours, theirs = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    env = {"HOME": tmp_path, "PATH": tmp_path, "BROWSER": browser}
    with subprocess.Popen(COMMAND, env=env, start_new_session=True, **streams) as demo, open(ours) as screen:
        os.close(theirs)
        try:
            said = ""
            while "Ctrl-C" not in said:
                said += next(screen)
            console = Console(said)
            assert "cannot be tried here. tmux is not on the PATH" in said
            assert eventually(opened.read_text) in said
            console.call(remote.Approve(console.card("desk/api", "prompt")["id"]))
        finally:
            os.killpg(demo.pid, signal.SIGINT)
            demo.wait()
    assert demo.returncode == 130
    assert_nothing_is_left(console.folder)


def test_a_demo_that_is_killed_as_it_starts_leaves_nothing(tmp_path):
    def homes():
        with contextlib.suppress(psutil.NoSuchProcess):  # The child may end before it is read.
            return [home for one in demo.children() if "ax-demo-" in (home := one.environ().get("HOME", ""))]

    with psutil.Popen(COMMAND, env={"HOME": tmp_path}, stdout=subprocess.DEVNULL) as demo:
        try:
            folder = Path(eventually(homes)[0]).parent
        finally:
            demo.kill()
    eventually(lambda: not folder.exists())
    assert_nothing_is_left(folder)
