"""What `ax-hook` does with no daemon, for the harnesses that need more of it than Claude Code and Codex."""

import json
import stat
import subprocess

import pytest

from ax.hook import copilot
from registry.harnesses import Harnesses
from tests.support.machines import BIN


def hook(home, harness, **given):
    command, data = [BIN / "ax-hook", harness], json.dumps(given)
    done = subprocess.run(command, input=data, env={"HOME": str(home)}, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def asking(command):
    return {"hookName": "permissionRequest", "toolName": "bash", "toolInput": {"command": command}}


async def test_a_session_that_began_before_the_daemon_is_found_with_its_status(tmp_path):
    async def status_after(**event):
        assert hook(tmp_path, "gemini", session_id="one", cwd=str(tmp_path), prompt="PRIVATE", **event) == ""
        [session], _ = await Harnesses({"HOME": str(tmp_path)}).discover()
        return session.status

    assert await status_after(hook_event_name="BeforeAgent") == "busy"
    assert await status_after(hook_event_name="Notification", notification_type="ToolPermission") == "waiting"
    assert await status_after(hook_event_name="Notification", notification_type="new") == "waiting"
    assert await status_after(hook_event_name="AfterAgent") == "idle"
    assert await status_after(hook_event_name="AfterTool", agent_id="subagent") == "idle"
    [record] = tmp_path.glob(".ax/sessions/*")
    assert "PRIVATE" not in record.read_text()
    assert [stat.S_IMODE(path.stat().st_mode) for path in (tmp_path / ".ax", record)] == [0o700, 0o600]


def test_copilot_is_answered_only_for_an_agent_command(tmp_path):
    assert json.loads(hook(tmp_path, "copilot", **asking("ax todo"))) == {"behavior": "allow"}
    assert hook(tmp_path, "copilot", **asking("ax peer card")) == ""


@pytest.mark.parametrize(
    ("command", "allowed"),
    [
        ("ax send b/bob 'a; $(b) > c\nd' --subject \"it's\"", True),
        ("ax messages fetch m_1 --workspace '/it'\"'\"'s' --agent bob", True),
        ("ax agent remove bob", False),
        ("ax sender", False),
        ("ax todo; ax admin send", False),
        ("ax todo && make", False),
        ("ax todo\nmake", False),
        ("ax todo\n", False),
        ("ax todo > notes", False),
        ('ax send bob "$(make)"', False),
        ("ax send bob `make`", False),
        ("ax send bob $'\\'' ; make #'", False),
        ("ax send bob 'unclosed", False),
        ("AX_HOME=/x ax todo", False),
        ("ax send " + "a" * 10_000 + ";", False),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_nothing_rides_along_with_a_command_that_copilot_runs_unasked(command, allowed):
    assert copilot.permits(json.dumps(asking(command))) == allowed


@pytest.mark.parametrize(("tool", "allowed"), [("ax/send", True), ("ax-other/send", False), ("bash", False)])
def test_only_the_tools_of_axs_own_server_run_unasked(tool, allowed):
    assert copilot.permits(json.dumps({"hookName": "permissionRequest", "toolName": tool})) == allowed
