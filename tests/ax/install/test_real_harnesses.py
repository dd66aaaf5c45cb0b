"""The real programs, with what the installer wrote. `ax` is a probe, so only the settings are tested."""

import json
import shlex
import sys

import pytest

from ax.install import plan, planning
from ax.install.needs import AGENT_COMMANDS, HOOK_EVENTS, Programs
from tests.registry.harnesses.remote import PROJECT, Remote
from tests.support import needs
from tests.support.lab.harnesses import ClaudeTerminal, CodexTerminal, trust_codex_hooks
from tests.support.lab.hosts import Lab, until
from tests.support.lab.model import Shell, Tool

pytestmark = pytest.mark.slow

SKILL = "---\nname: ax\ndescription: Mail between agents\n---\nThe guide.\n"
OWNERS = [
    "",
    "admin send a b",
    "peer list",
    "hub list",
    "daemon stop",
    "install codex",
    "mcp",
    "agent move a",
]
OWNERS += ["agent remove a", "queue create a", "queue remove a", "sendx"]

PROBE = f"""#!{sys.executable}
import json, sys
sys.path.insert(0, {str(PROJECT)!r})
from tests.registry.harnesses.remote import introduce

if sys.argv[0].endswith("ax-hook"):
    event = json.load(sys.stdin)
    introduce(event["hook_event_name"], event["session_id"])
elif sys.argv[1:] == ["mcp"]:
    for request in map(json.loads, sys.stdin):
        params = request.get("params") or {{}}
        if request["method"] == "tools/call":
            introduce("mcp", params["_meta"].get("threadId"))
        result = {{
            "initialize": {{
                "protocolVersion": params.get("protocolVersion"),
                "capabilities": {{"tools": {{}}}},
                "serverInfo": {{"name": "ax", "version": "1"}},
            }},
            "tools/list": {{"tools": [{{"name": "probe", "inputSchema": {{"type": "object"}}}}]}},
            "tools/call": {{"content": []}},
        }}.get(request["method"])
        answer = {{"result": result}} if result else {{"error": {{"code": -32601, "message": "unknown"}}}}
        if "id" in request:
            print(json.dumps({{"jsonrpc": "2.0", "id": request["id"], **answer}}), flush=True)
else:
    try:
        introduce(" ".join(sys.argv[1:]))
    except PermissionError:
        print("blocked:", *sys.argv[1:])
"""


@pytest.fixture
def lab(monkeypatch):
    with Lab() as lab:
        folder = lab.home / "it's my bin"
        folder.mkdir()
        for name in ("ax", "ax-hook"):
            (folder / name).write_text(PROBE)
            (folder / name).chmod(0o755)
        lab.env["PATH"] = f"{folder}:{lab.env['PATH']}"
        (lab.home / ".profile").write_text(f"PATH={shlex.quote(lab.env['PATH'])}")
        programs = Programs(f"{folder}/ax", f"{folder}/ax-hook", lab.home)
        monkeypatch.setattr(planning, "_programs", lambda env: programs)
        yield lab


def use_everything(lab, remote, session):
    """Hooks, the MCP server and the agent's commands get through unasked, and are known for this session."""
    steps = [Shell("ax todo"), Shell("ax messages fetch m_1 --workspace '/a b'"), Tool("probe")]
    session.say(lab.model.script(*steps))
    until(lambda: "Stop" in remote.callers(), session.screen)
    expected = [*HOOK_EVENTS, "todo", "messages fetch m_1 --workspace /a b", "mcp"]
    assert {label: caller.id for label, caller in remote.callers().items()} == dict.fromkeys(
        expected, session.id
    )


@pytest.mark.parametrize("embedded", [False, True], ids=["daemon", "embedded"])
def test_codex_lets_agent_commands_out_of_its_sandbox_and_no_others(lab, embedded):
    remote = Remote(lab)
    plan("codex", skill=SKILL, env=lab.env).apply()
    assert len(trust_codex_hooks(lab)) == len(HOOK_EVENTS)
    codex = CodexTerminal(lab, embedded=embedded)
    use_everything(lab, remote, codex)
    assert "ax/SKILL.md" in json.dumps(lab.model.requests[0].body)

    codex.say(lab.model.script(Shell("ax admin status")))
    lab.model.wait_for("blocked: admin status")
    plan("codex", remove=True, skill=SKILL, env=lab.env).apply()
    assert json.loads(lab.run(["codex", "mcp", "list", "--json"]).stdout) == []


def test_codex_reads_the_rules_as_meant(lab):
    plan("codex", skill=SKILL, env=lab.env).apply()

    def allowed(command):
        check = ["codex", "execpolicy", "check", "--rules", lab.home / ".codex/rules/ax.rules"]
        return json.loads(lab.run([*check, "ax", *command.split()]).stdout).get("decision") == "allow"

    assert list(filter(allowed, [*AGENT_COMMANDS, *OWNERS])) == list(AGENT_COMMANDS)


def test_claude_code_asks_about_the_owners_commands_and_no_others(lab):
    remote = Remote(lab)
    plan("claude", skill=SKILL, env=lab.env).apply()
    claude = ClaudeTerminal(lab)
    use_everything(lab, remote, claude)
    assert "Mail between agents" in json.dumps(lab.model.requests[0].body)

    claude.say(lab.model.script(Shell("ax agent remove a")))
    claude.wait_until("waiting")
    assert "agent remove a" not in remote.callers()


def test_claude_code_lets_agent_commands_out_of_its_sandbox_and_no_others(lab):
    needs.program("socat")
    remote = Remote(lab)
    (lab.home / ".claude").mkdir()
    (lab.home / ".claude/settings.json").write_text('{"sandbox": {"enabled": true}}')
    plan("claude", skill=SKILL, env=lab.env).apply()
    claude = ClaudeTerminal(lab, allow=["Bash(ax admin *)"])
    use_everything(lab, remote, claude)

    claude.say(lab.model.script(Shell("ax admin status")))
    lab.model.wait_for("blocked: admin status")


def test_accepting_inbound_lets_a_notice_into_bypass_mode(lab):
    remote = Remote(lab)
    plan("claude", accept_inbound=True, skill=SKILL, env=lab.env).apply()
    ClaudeTerminal(lab, bypass=True)
    remote.wake(remote.discover()[0][0], "some mail")
    lab.model.wait_for("some mail")
    assert remote.fates() == []
