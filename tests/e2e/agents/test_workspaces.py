"""Mailboxes and their folders, `agent.ax.toml` and Git."""

import shlex
import tomllib

import pytest

from tests.support import needs
from tests.support.machines import Shell

POINTER = "agent.ax.toml"


def listed(folder):
    return [one["name"] for one in tomllib.loads((folder / POINTER).read_text())["mailbox"]]


def git(shell, line):
    done = shell.sh(f"{needs.program('git')} -c user.name=Pat -c user.email=pat@example.org {line}")
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_folder_with_no_mailbox_is_told_the_setup_command(desk, tmp_path):
    shell = Shell(desk, tmp_path)
    error = shell.fails("messages", "inbox")
    assert error["code"] == "no_agent"
    assert shell.sh(error["next"]).returncode == 0
    assert shell.ax("agent", "whoami")["name"].endswith("-shell")


def test_a_deleted_pointer_loses_no_mail(me):
    sent = me.ax("send", me.name, "kept")
    (me.cwd / POINTER).unlink()
    assert me.sh(me.fails("messages", "inbox")["next"]).returncode == 0
    assert me.ax("messages", "fetch", sent["id"])["body"] == "kept"


@pytest.mark.parametrize("content", [b"[[mailbox", b"mailbox = 1", b"[[mailbox]]\nname = 'x'", b"# caf\xe9"])
def test_a_damaged_pointer_is_named_and_left_alone(me, content):
    (me.cwd / POINTER).write_bytes(content)
    for command in (["messages", "inbox"], ["agent", "setup"]):
        error = me.fails(*command)
        assert error["code"] == "invalid_workspace_file"
        assert str(me.cwd / POINTER) in error["message"]
    assert (me.cwd / POINTER).read_bytes() == content
    me.ax("messages", "inbox", "--agent", me.name)


def test_a_pointer_saved_on_windows_is_read_and_extended(me):
    pointer = me.cwd / POINTER
    pointer.write_text(pointer.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert me.ax("agent", "whoami")["name"] == me.name
    me.ax("agent", "setup", "--name", f"{me.name}-2")
    assert listed(me.cwd) == [me.name, f"{me.name}-2"]


def test_a_copied_pointer_grants_no_mailbox(desk, me, tmp_path):
    (tmp_path / POINTER).write_bytes((me.cwd / POINTER).read_bytes())
    assert Shell(desk, tmp_path).fails("messages", "inbox")["code"] == "no_agent"


def test_other_spellings_of_a_folder_make_no_second_mailbox(desk, me, tmp_path):
    (tmp_path / "link").symlink_to(me.cwd)
    (me.cwd / "deep").mkdir()
    for spelling in (tmp_path / "link", f"{me.cwd}/deep/../", f"~/{me.name}"):
        assert desk.ax("agent", "setup", "--workspace", spelling)["name"] == me.name
    assert Shell(desk, me.cwd / "deep").ax("agent", "whoami")["name"] == me.name


def test_move_and_remove_leave_a_neighbours_entry_alone(me, tmp_path):
    second = me.ax("agent", "setup", "--name", f"{me.name}-2")
    error = me.fails("messages", "inbox")
    assert (error["code"], sorted(error["choices"])) == ("ambiguous_agent", [me.name, second["name"]])
    sent = me.ax("send", second["name"], "hello", "--agent", me.name)

    moved = me.ax("agent", "move", second["name"], "--workspace", tmp_path)
    assert (moved["id"], moved["unfetched"]) == (second["id"], 1)
    assert (listed(me.cwd), listed(tmp_path)) == ([me.name], [second["name"]])
    me.ax("agent", "remove", second["name"])
    assert (listed(me.cwd), list(tmp_path.iterdir())) == ([me.name], [])
    assert me.ax("messages", "status", sent["id"])["state"] == "failed"


def test_a_renamed_folder_is_told_how_to_bring_its_mailbox(desk, me, tmp_path):
    there = Shell(desk, me.cwd.rename(tmp_path / "new name"))
    hint = there.fails("messages", "inbox")["hint"]
    there.ax(*shlex.split(hint[hint.index("ax agent move") :])[1:])
    assert there.ax("agent", "whoami")["name"] == me.name


def test_a_workspace_around_the_keys_is_refused_unless_it_is_the_home_folder(desk, tmp_path):
    elsewhere = {"HOME": str(tmp_path)}
    assert desk.fails("agent", "setup", "--name", "keys", env=elsewhere)["code"] == "invalid_workspace"
    assert "keys" in desk.ax("agent", "setup", "--name", "keys")["warnings"][0]
    desk.ax("agent", "remove", "keys")


def test_git_sees_no_pointer_in_a_repository_or_its_worktree(desk, tmp_path):
    git(Shell(desk, tmp_path), "init trunk")
    trunk, branch = Shell(desk, tmp_path / "trunk"), Shell(desk, tmp_path / "branch")
    git(trunk, "commit --allow-empty -m first")
    git(trunk, "worktree add ../branch")
    exclude = trunk.cwd / ".git/info/exclude"
    exclude.write_text("*.log")
    (trunk.cwd / "src").mkdir()

    assert branch.ax("agent", "setup")["name"] == "branch-shell"
    assert git(branch, "status --porcelain") == ""
    assert Shell(desk, trunk.cwd / "src").ax("agent", "setup")["workspace"] == str(trunk.cwd)
    assert git(trunk, "status --porcelain") == ""
    assert exclude.read_text().splitlines() == ["*.log", POINTER]
