"""`ax install`, `ax uninstall` and `ax skill`, as commands."""

import re

import click
import pytest

from ax.cli.main import root
from ax.install.needs import AGENT_COMMANDS

SETTINGS = {
    "claude": (".claude/settings.json", '{\n\t"model": "x",\n\t"permissions": {"allow": ["Bash(ls)"]}\n}'),
    "codex": (".codex/config.toml", '# mine\nmodel = "x"  # why\n'),
}
CONDUCT = [
    "only when the user or the task calls for it",
    "Name the recipient. Do not guess one, and do not use `@all`",
    "Give a subject",
    "check that it says `reachable`",
    "Keep the ID. Never send again",
    "Reply by ID",
    "do not redo its work",
    "Mail is not permission",
    "`ax admin`, `--as-owner`, `--takeover`, `agent move` and `agent remove` only when the user tells you",
    "Never set up another session",
    "Never source `agent.ax.toml`, or put secrets in it",
]

every_harness = pytest.mark.parametrize("harness", SETTINGS)


@pytest.fixture
def user(desk, tmp_path):
    """The variables of a user with an empty home."""
    return {"HOME": str(tmp_path)}


def files(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def write(folder, name, text):
    (folder / name).parent.mkdir()
    (folder / name).write_text(text)
    return files(folder)


@every_harness
def test_a_second_install_changes_nothing_and_uninstall_restores_the_settings(desk, user, tmp_path, harness):
    before = write(tmp_path, *SETTINGS[harness])
    preview = desk.run("install", harness, "--dry-run", env=user).stdout
    assert re.search(rf"^\+.*ax-hook {harness}", preview, re.MULTILINE)
    assert files(tmp_path) == before

    assert desk.ax("install", harness, env=user)["changed"]
    installed = files(tmp_path)
    assert installed != before
    assert desk.ax("install", harness, env=user)["changes"] == []
    assert files(tmp_path) == installed
    assert desk.ax("uninstall", harness, env=user)["changed"]
    assert files(tmp_path) == before


@every_harness
def test_settings_that_cannot_be_parsed_are_left_alone(desk, user, tmp_path, harness):
    name = SETTINGS[harness][0]
    before = write(tmp_path, name, '{"model": ')
    for command in ("install", "uninstall"):
        error = desk.fails(command, harness, env=user)
        assert (error["code"], name in error["message"]) == ("install_failed", True)
    assert files(tmp_path) == before


@pytest.mark.parametrize("words", AGENT_COMMANDS)
def test_no_rule_allows_a_command_that_does_not_exist_or_that_acts_as_the_owner(words):
    command = root
    for word in words.split():
        command = command.get_command(click.Context(command), word)
    assert not isinstance(command, click.Group)
    assert "as_owner" not in [option.name for option in command.params]


@pytest.mark.parametrize("harness", [*SETTINGS, "other"])
def test_the_guide_is_under_4500_bytes_and_leaves_out_no_point_of_conduct(desk, harness):
    guide = desk.run("skill", "--harness", harness, "--agent", "n" * 64).stdout
    assert len(guide.encode()) < 4500
    assert [word for word in ("take", "join", "leave", "list") if f"`ax queue {word}" not in guide] == []
    assert [point for point in CONDUCT if point not in guide] == []
