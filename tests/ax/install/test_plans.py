import hashlib
import json
import os
import shlex
import stat
import tomllib

import pytest

from ax.install import HARNESSES, InstallError, installed, obstacles
from ax.install.harnesses import claude
from ax.install.needs import AGENT_COMMANDS
from ax.install.settings_files import load
from tests.ax.install.homes import SETTINGS, SKILL, STATE, move_ax

CONFIG, HOOKS = ".codex/config.toml", ".codex/hooks.json"
CONTROLLERS, TOKEN = ".qwen/peer-controllers.json", ".qwen/ax-controller.token"
SERVERS, GEMINI = ".copilot/mcp-config.json", ".gemini/settings.json"

COMMENTED = """// mine
{
  /* "hooks": {}, */
  "proxy": "http://host/*", // not a comment, that
  "mcpServers": {
    "other": {"command": "o"} // why
  }
}
"""
THEIR_HOOKS = {"hooks": {"Stop": [{"hooks": [{"type": "command", "command": "say 'done"}]}]}}
THEIRS = {
    "claude": {
        SETTINGS: json.dumps({"permissions": {"allow": ["Bash(ax send *)"]}, **THEIR_HOOKS}, indent="\t"),
        STATE: '{"name":"\\u00e9é","big":1.50e3,"mcpServers":{ }}',
    },
    "codex": {
        CONFIG: '# mine\nmodel = "x"  # why\n\n[mcp_servers.other]\ncommand = "o"\n\n# of tui\n[tui]\nx = 1',
        HOOKS: json.dumps(THEIR_HOOKS, indent=4) + "\n",
    },
    "copilot": {".copilot/mcp-config.json": '{\n  "mcpServers": {\n    // none yet\n  }\n}'},
    "gemini": {".gemini/settings.json": COMMENTED},
    "opencode": {".config/opencode/opencode.jsonc": '{\n  "model": "x", // mine\n}'},
    "qwen": {".qwen/settings.json": COMMENTED, CONTROLLERS: '{"schemaVersion": 1, "controllers": [{}]}'},
}

every_harness = pytest.mark.parametrize("harness", HARNESSES)


@every_harness
def test_a_plan_shows_every_file_and_writes_none(home, harness):
    changes = home.plan(harness).changes
    assert home.snapshot() == {}
    assert all(f"+++ {change.path}\n" in change.diff for change in changes)
    home.install(harness)
    assert {c.path for c in changes} == {p for p in home.snapshot() if p.is_file() and ".ax" not in p.parts}


@every_harness
@pytest.mark.parametrize(
    "style",
    [
        None,
        str,
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: "",
        lambda text: f"\r\n{text}\n",
    ],
    ids=["no files", "plain", "windows", "empty", "mixed line ends"],
)
def test_a_second_install_changes_nothing_and_uninstall_restores_every_byte(home, harness, style):
    home.write({name: style(text) for name, text in THEIRS[harness].items() if style})
    before = home.snapshot()
    home.install(harness)
    assert set(installed(harness, home.env, SKILL).values()) == {"current"}
    once = home.snapshot()
    assert home.plan(harness).changes == []
    home.install(harness)
    assert home.snapshot() == once
    for _ in range(2):
        home.uninstall(harness)
        assert home.snapshot() == before


@every_harness
def test_installing_only_inserts_and_keeps_bom_and_line_ends(home, harness):
    theirs = {name: "\ufeff" + text.replace("\n", "\r\n") + "\r\n" for name, text in THEIRS[harness].items()}
    home.write(theirs)
    home.install(harness)
    for name, before in theirs.items():
        after = home.text(name)
        remaining = iter(after)
        assert all(character in remaining for character in before)
        assert after.count("\n") == after.count("\r\n")


def test_uninstall_keeps_later_edits_and_the_rules_that_the_user_had(home):
    home.write(THEIRS["claude"])
    home.install("claude", accept_inbound=True)

    def edit(settings):
        settings["permissions"]["allow"].append("Bash(make)")
        settings["hooks"]["SessionStart"].append({"hooks": []})
        settings["crossSessionInbound"] = "hold"

    home.edit(SETTINGS, edit)
    home.edit(STATE, lambda state: state.update(numStartups=2))
    home.install("claude", skill="newer")
    home.uninstall("claude")
    assert home.data(SETTINGS) == {
        "permissions": {"allow": ["Bash(ax send *)", "Bash(make)"]},
        "hooks": {**THEIR_HOOKS["hooks"], "SessionStart": [{"hooks": []}]},
        "crossSessionInbound": "hold",
    }
    assert home.data(STATE) == {"name": "éé", "big": 1500, "mcpServers": {}, "numStartups": 2}


def test_uninstall_keeps_a_comment_written_just_below_ax(home):
    home.write(THEIRS["codex"])
    home.install("codex")
    later = '# trusted today\n[projects."/p"]\ntrust_level = "trusted"\n'
    home.write({CONFIG: f"{home.text(CONFIG)}\n{later}"})
    home.uninstall("codex")
    assert home.text(CONFIG) == f"{THEIRS['codex'][CONFIG]}\n\n{later}"


@pytest.mark.parametrize(
    "text",
    [
        'mcp_servers = { other = { command = "o" } }\n',
        'mcp_servers.other.command = "o"\n',
        '[mcp_servers]\nother = { command = "o" }\n',
        '[mcp_servers.a]\ncommand = "a"\n[tui]\n[mcp_servers.b]\ncommand = "b"\n',
        '[mcp_servers.ax]\ncommand = "uvx"  # mine\n[mcp_servers.ax.env]\nA = "1"\n',
    ],
)
def test_no_way_of_writing_the_servers_table_is_broken(home, text):
    home.write({CONFIG: text})
    home.install("codex")
    assert home.data(CONFIG)["mcp_servers"]["ax"]["args"] == ["mcp"]
    home.write({CONFIG: "later = 1\n" + home.text(CONFIG)})
    home.uninstall("codex")
    assert home.data(CONFIG) == {"later": 1, **tomllib.loads(text)}


@pytest.mark.parametrize("remove", [False, True])
@pytest.mark.parametrize(
    ("harness", "name", "text"),
    [
        ("claude", SETTINGS, '{"a": 1,}'),
        ("claude", SETTINGS, '{"hooks": []}'),
        ("claude", SETTINGS, '{"hooks": {"Stop": null}}'),
        ("claude", STATE, "[]"),
        ("claude", STATE, '{"a": "\udcff"}'),
        ("gemini", GEMINI, '{"a": 1,}'),
        ("qwen", ".qwen/settings.json", '{"a": [1,]}'),
        ("copilot", SERVERS, '{"a": [,]}'),
        ("copilot", SERVERS, '{"a": 1,,}'),
        ("codex", HOOKS, "// mine\n{}"),
        ("codex", CONFIG, "[unclosed"),
        ("codex", CONFIG, "mcp_servers = 1"),
    ],
)
def test_one_file_that_cannot_be_parsed_leaves_all_alone(home, harness, name, text, remove):
    if remove:
        home.install(harness)
    home.write({name: text})
    before = home.snapshot()
    with pytest.raises(InstallError, match=name):
        home.install(harness, remove=remove)
    assert home.snapshot() == before


def test_a_file_changed_after_planning_is_not_overwritten(home):
    planned = home.plan("claude")
    home.write({STATE: '{"written": "meanwhile"}'})
    before = home.snapshot()
    with pytest.raises(InstallError, match="meanwhile"):
        planned.apply()
    assert home.snapshot() == before


def test_one_file_that_cannot_be_written_leaves_all_alone(home):
    (home.path / STATE).symlink_to(home.path / "unmounted" / "claude.json")
    before = home.snapshot()
    with pytest.raises(InstallError, match="cannot write"):
        home.install("claude")
    assert home.snapshot() == before


def test_a_linked_dotfile_stays_a_link_and_keeps_its_mode(home):
    home.write({"dotfiles/settings.json": "{}"})
    target, link = home.path / "dotfiles/settings.json", home.path / SETTINGS
    target.chmod(0o640)
    link.parent.mkdir()
    link.symlink_to(target)
    home.install("claude")
    assert link.is_symlink()
    assert "ax-hook" in target.read_text()
    assert stat.S_IMODE(target.stat().st_mode) == 0o640


def test_copies_of_settings_are_private_and_outside_the_config_folder(home):
    home.write({SETTINGS: '{"env": {"KEY": "secret"}}'})
    home.install("claude")
    copies = [
        p
        for p, (_, data) in home.snapshot().items()
        if data and b"secret" in data and p.name != "settings.json"
    ]
    assert [(p.parent.parent.name, stat.S_IMODE(p.stat().st_mode)) for p in copies] == [(".ax", 0o600)]


def test_a_moved_ax_is_outdated_and_its_hooks_are_replaced_where_they_stand(home, monkeypatch):
    home.install("codex")
    home.edit(HOOKS, lambda file: file["hooks"]["Stop"].append({"hooks": []}))
    move_ax(monkeypatch, "/it's here/$bin")
    states = installed("codex", home.env, "newer")
    assert states == {"hooks": "outdated", "mcp": "outdated", "skill": "outdated", "rules": "current"}
    home.install("codex")
    ours, theirs = home.data(HOOKS)["hooks"]["Stop"]
    assert shlex.split(ours["hooks"][0]["command"]) == ["/it's here/$bin/ax-hook", "codex"]
    home.uninstall("codex")
    assert home.data(HOOKS) == {"hooks": {"Stop": [theirs]}}
    assert not (home.path / CONFIG).exists()


def test_a_rule_that_a_newer_ax_drops_is_withdrawn(home, monkeypatch):
    home.install("claude")
    monkeypatch.setattr(claude, "AGENT_COMMANDS", ("send",))
    home.install("claude")
    assert home.data(SETTINGS)["sandbox"]["excludedCommands"] == ["ax send *"]


def test_consent_to_inbound_is_asked_for_and_lasts_until_uninstall(home):
    home.write({SETTINGS: '{"crossSessionInbound": "hold"}'})
    home.install("claude")
    assert home.data(SETTINGS)["crossSessionInbound"] == "hold"
    home.install("claude", accept_inbound=True)
    home.install("claude")
    assert home.data(SETTINGS)["crossSessionInbound"] == "accept"
    home.edit(SETTINGS, lambda settings: settings.update(model="x"))
    home.uninstall("claude")
    assert home.data(SETTINGS) == {"crossSessionInbound": "hold", "model": "x"}


@every_harness
@pytest.mark.parametrize("again", [False, True])
def test_hooks_and_server_are_removed_even_after_ax_home_was_deleted(home, harness, again):
    home.install(harness)
    next(home.path.glob(".ax/installed/*")).unlink()
    if again:
        home.install(harness)
    home.uninstall(harness)
    states = installed(harness, home.env)
    assert {state for part, state in states.items() if part != "rules"} == {"missing"}


@pytest.mark.parametrize("harness", ["gemini", "qwen"])
def test_comments_stay_where_they_were_after_a_later_edit(home, harness):
    name = f".{harness}/settings.json"
    home.write({name: COMMENTED})
    home.install(harness)
    assert '"other": {"command": "o"}, // why\n' in home.text(name)
    home.write({name: f"{home.text(name)}// later\n"})
    home.uninstall(harness)
    assert home.text(name) == f"{COMMENTED}// later\n"


def test_qwens_token_is_private_and_in_no_diff_or_other_file(home):
    home.write({TOKEN: "qpc_cut-short"})
    (home.path / TOKEN).chmod(0o644)
    planned = home.plan("qwen")
    planned.apply()
    token = home.text(TOKEN).strip()
    changes = [*planned.changes, *home.plan("qwen", remove=True).changes]
    assert "qpc_" not in "".join(change.diff for change in changes)
    holders = {p: mode for p, (mode, data) in home.snapshot().items() if data and b"qpc_" in data}
    assert holders == {home.path / TOKEN: stat.S_IFREG | 0o600}
    [grant] = home.data(CONTROLLERS)["controllers"]
    assert grant["tokenHash"] == hashlib.sha256(token.encode()).hexdigest()


def test_a_lost_token_leaves_no_grant_and_the_users_own_controllers_outlive_ax(home):
    home.install("qwen")
    home.edit(CONTROLLERS, lambda file: file["controllers"].append({"label": "voice"}))
    (home.path / TOKEN).unlink()
    home.install("qwen")
    assert [grant["label"] for grant in home.data(CONTROLLERS)["controllers"]] == ["voice", "ax"]
    home.uninstall("qwen")
    assert home.data(CONTROLLERS) == {"schemaVersion": 1, "controllers": [{"label": "voice"}]}


def test_controllers_of_a_newer_qwen_are_left_alone(home):
    home.write({CONTROLLERS: '{"schemaVersion": 2}'})
    with pytest.raises(InstallError, match="version"):
        home.plan("qwen")


def test_a_damaged_ledger_is_named(home):
    home.install("claude")
    next(home.path.glob(".ax/installed/*")).write_text('{"files": 1}')
    with pytest.raises(InstallError, match="damaged"):
        home.uninstall("claude")


@pytest.mark.parametrize(
    ("harness", "variable"),
    [
        ("Claude-Code", "CLAUDE_CONFIG_DIR"),
        ("codex", "CODEX_HOME"),
        ("copilot", "COPILOT_HOME"),
        ("gemini-cli", "GEMINI_CLI_HOME"),
        ("OpenCode", "XDG_CONFIG_HOME"),
        ("qwen-code", "QWEN_HOME"),
    ],
)
def test_a_chosen_config_folder_gets_everything(home, harness, variable):
    home.env[variable] = str(home.path / "chosen")
    home.install(harness)
    assert sorted(os.listdir(home.path)) == [".ax", "chosen"]


@pytest.mark.parametrize(("harness", "options"), [("vim", {}), ("codex", {"accept_inbound": True})])
def test_what_cannot_be_installed_is_refused_with_a_hint(home, harness, options):
    with pytest.raises(InstallError) as refusal:
        home.plan(harness, **options)
    assert refusal.value.hint


def test_no_rule_is_a_prefix_of_an_owners_command():
    owners = [
        "admin send",
        "peer add",
        "hub add",
        "daemon stop",
        "install",
        "mcp",
        "agent move",
        "agent remove",
        "queue create",
        "queue remove",
    ]
    assert [rule for rule in AGENT_COMMANDS for command in owners if command.startswith(rule)] == []


@pytest.mark.parametrize(
    "text",
    [
        '{"mcpServers": {"o": {"args": [",]",],},},}',
        '{\n  "mcpServers": {\n    "o": {"args": [",]",]}, // why\n  },\n}\n',
    ],
)
def test_copilots_servers_may_have_trailing_commas(home, text):
    def servers():
        return load(home.path / SERVERS, home.text(SERVERS)).get(("mcpServers",))

    home.write({SERVERS: text})
    home.install("copilot")
    assert (list(servers()), installed("copilot", home.env)["mcp"]) == (["o", "ax"], "current")
    home.uninstall("copilot")
    assert home.text(SERVERS) == text
    home.install("copilot")
    home.write({SERVERS: "// later\n" + home.text(SERVERS)})
    home.uninstall("copilot")
    assert servers() == {"o": {"args": [",]"]}}


@pytest.mark.parametrize(
    ("harness", "name", "text", "off", "on", "fix"),
    [
        ("claude", SETTINGS, '{"disableAllHooks": %s}', "true", "false", "Set it to false"),
        ("qwen", ".qwen/settings.json", '{"disableAllHooks": %s}', "true", "false", "Set it to false"),
        ("copilot", ".copilot/settings.json", '{"disableAllHooks": %s}', "true", "]", "Set it to false"),
        ("codex", CONFIG, "[features]\nhooks = %s\n", "false", "true", "Set it to true"),
        ("gemini", GEMINI, '{"hooksConfig": {"enabled": %s}}', "false", "true", "Set it to true"),
        ("gemini", GEMINI, '{"hooksConfig": {"disabled": ["%s"]}}', "/b/ax-hook gemini", "other", "Take"),
    ],
)
def test_a_setting_that_turns_hooks_off_is_warned_of_and_left(
    home, monkeypatch, harness, name, text, off, on, fix
):
    move_ax(monkeypatch, "/b")
    home.write({name: text % on})
    assert obstacles(harness, home.env) == []
    home.write({name: text % off})
    home.install(harness)
    [warning] = [note for note in home.plan(harness).notes if note.startswith("Warning: ")]
    assert f"{name} turns ax's hooks off" in warning
    assert fix in warning
