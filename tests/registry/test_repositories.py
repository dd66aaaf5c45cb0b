import contextlib
import os
import shutil
import subprocess

import pytest

from registry import repositories

pytestmark = pytest.mark.skipif(not shutil.which("git"), reason="needs Git")


def git(folder, *words):
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    command = ["git", "-c", "user.name=t", "-c", "user.email=t@example.com", *words]
    return subprocess.run(command, cwd=folder, env=env, check=True, capture_output=True, text=True).stdout


@pytest.fixture
def main(tmp_path):
    git(tmp_path, "init", "main")
    return tmp_path / "main"


def test_a_worktree_is_its_own_root_and_git_ignores_the_file_there_too(main, tmp_path):
    git(main, "commit", "--allow-empty", "-m", "First")
    git(main, "worktree", "add", "--detach", "../side tree")
    side = tmp_path / "side tree"
    (side / "src").mkdir()
    assert repositories.root(side / "src") == side
    assert repositories.common_folder(side) == repositories.common_folder(main) == main / ".git"

    (side / "agent.ax.toml").touch()
    assert git(side, "status", "--porcelain")
    repositories.exclude(side, "agent.ax.toml")
    assert not git(side, "status", "--porcelain")


def test_a_pattern_is_added_once_and_on_a_line_of_its_own(main):
    exclude = main / ".git" / "info" / "exclude"
    exclude.write_bytes(b"caf\xe9")
    for _ in range(2):
        repositories.exclude(main, "name")
    assert exclude.read_bytes() == b"caf\xe9\nname\n"


def test_a_stray_git_entry_is_no_repository(tmp_path):
    (tmp_path / ".git").write_text("gitdir: gone\n")
    assert repositories.root(tmp_path) is None
    repositories.exclude(tmp_path, "name")
    assert [path.name for path in tmp_path.iterdir()] == [".git"]


def test_a_linked_exclude_file_is_not_written_through(main, tmp_path):
    exclude, victim = main / ".git" / "info" / "exclude", tmp_path / "victim"
    victim.touch()
    exclude.unlink()
    exclude.symlink_to(victim)
    with contextlib.suppress(OSError):
        repositories.exclude(main, "name")
    assert victim.read_bytes() == b""
