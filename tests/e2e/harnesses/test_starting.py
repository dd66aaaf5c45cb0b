"""The owner on one host starts, stops and reopens the real Claude Code and Codex on another."""

import json
import re
import shlex

import pytest

from tests.e2e.harnesses.test_claude_and_codex import await_fetch, ax, install
from tests.support.lab.harnesses import ClaudeTerminal, CodexTerminal, prepare_claude
from tests.support.lab.hosts import Lab, until
from tests.support.lab.model import Shell

pytestmark = pytest.mark.slow

FETCH = r"(?<=To read, run:\s)ax messages fetch[^\n<]*"


@pytest.fixture
def hosts(empty_store):
    with Lab(empty_store) as laptop:
        desk = laptop.another("desk")
        for host, other in ((laptop, desk), (desk, laptop)):
            ax(host, "peer", "add", ax(other, "peer", "card")["card"], "--address", other.address)
        until(lambda: ax(laptop, "peer", "list")["items"][0]["connected"])
        ax(desk, "admin", "control", "on", "--start-in", desk.workspace)
        # The daemon has none of these, so the harness reaches its model only if it gets the shell's.
        (desk.home / ".bashrc").write_text(
            "".join(f"export {k}={v}\n" for k, v in prepare_claude(desk).items())
        )
        (desk.home / ".claude").mkdir()
        permissions = {"defaultMode": "default", "disableAutoMode": "disable", "allow": ["Bash(sleep *)"]}
        (desk.home / ".claude/settings.json").write_text(json.dumps({"permissions": permissions}))
        # If a second notice comes while the model answers the first, Codex drops that answer and asks again
        # with both. So the rule matches to the end of the input, and all the notices there are obeyed.
        desk.model.on(rf"{FETCH}[\s\S]*", lambda notices: map(Shell, commands_in(notices.string)))
        yield laptop, desk


def commands_in(text):
    return dict.fromkeys(re.findall(FETCH, text))


def screen(desk, started):
    return desk.run([*shlex.split(started["attach"])[:-1], "capture-pane", "-p"], check=False).stdout


def is_sleeping(desk):
    return desk.run(["sh", "-c", "grep -qsx sleep /proc/[0-9]*/comm"], check=False).returncode == 0


@pytest.mark.parametrize("harness", ["claude", "codex"])
def test_an_agent_is_started_with_a_request_stopped_in_its_turn_and_reopened(hosts, harness):
    (laptop, desk), model = hosts, hosts[0].model
    install(desk, harness)
    text = model.script(Shell("sleep 600 && true"))
    started = ax(laptop, "admin", "start", "desk", "--harness", harness, "--workspace", "~/project", text)
    assert (started["address"], started["warnings"]) == (f"desk/project-{harness}", [])
    until(lambda: is_sleeping(desk), lambda: screen(desk, started))
    session = model.wait_for(text).session

    assert ax(laptop, "admin", "stop", started["address"]) == {"address": started["address"]}
    until(lambda: not is_sleeping(desk))
    assert "busy" not in [one["status"] for one in ax(desk, "agent", "sessions", "localhost")["items"]]
    assert not screen(desk, started)
    asked = len(model.requests)

    waiting = ax(laptop, "admin", "send", started["address"], "This waits.")["id"]
    assert len(model.requests) == asked
    reopened = ax(laptop, "admin", "start", started["address"], "Carry on.")
    model.wait_for("| Carry on.", session=session)
    model.wait_for(f"ax messages fetch {waiting}", session=session)
    await_fetch(laptop, waiting)
    again = ax(laptop, "admin", "start", started["address"])
    assert (again["was_running"], again["session"], again["attach"]) == (True, session, reopened["attach"])


def test_a_trust_dialog_shows_in_the_feed_and_the_request_waits_for_its_answer(hosts):
    laptop, desk = hosts
    install(desk, "claude")
    state = json.loads((desk.home / ".claude.json").read_text())
    (desk.home / ".claude.json").write_text(json.dumps(state | {"projects": {}}))
    started = ax(laptop, "admin", "start", "desk", "--harness", "claude", "--workspace", "~/project", "Go.")
    [item] = ax(laptop, "admin", "feed")["items"]
    assert (started["session"], item["cause"], item["next"]) == (None, "prompt", started["attach"])
    until(lambda: "I trust this folder" in screen(desk, started))
    tmux = shlex.split(started["attach"])[:-1]
    desk.run([*tmux, "send-keys", "Down"])
    until(lambda: "❯ Yes" in screen(desk, started))  # noqa: RUF001
    desk.run([*tmux, "send-keys", "Enter"])
    await_fetch(laptop, started["message"])
    # The scripted agent never answers, so the request may have been escalated by now.
    assert {item["cause"] for item in ax(laptop, "admin", "feed")["items"]} <= {"escalation"}


@pytest.mark.parametrize("harness", ["claude", "codex"])
def test_a_session_that_a_flag_had_widened_is_reopened_as_its_settings_say(hosts, harness):
    (laptop, desk), model = hosts, hosts[0].model
    install(desk, harness)
    if harness == "codex":
        settings = desk.home / ".codex/config.toml"
        settings.write_text(f"thread_unload_delay_secs = 1\n{settings.read_text()}")
        wide = CodexTerminal(desk, "--dangerously-bypass-approvals-and-sandbox")
    else:
        wide = ClaudeTerminal(desk, "--permission-mode", "acceptEdits")
    forbidden = desk.home / "outside" if harness == "codex" else desk.workspace / "edited"
    wide.say(model.script(Shell("ax agent setup --name bob"), Shell(f"touch {forbidden}")))
    until(forbidden.exists, wide.screen)
    wide.wait_for("done")
    wide.kill()
    forbidden.unlink()
    until(lambda: not ax(desk, "agent", "sessions", "localhost")["items"])

    reopened = ax(laptop, "admin", "start", "desk/bob", model.script(Shell(f"touch {forbidden}")))
    if harness == "codex":
        model.wait_for("Read-only file system", session=wide.id)
    else:
        until(lambda: "Do you want to proceed" in screen(desk, reopened), lambda: screen(desk, reopened))
    assert not forbidden.exists()
