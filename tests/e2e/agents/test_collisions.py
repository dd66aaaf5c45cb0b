"""Two sessions that edit one file are each told once, by the hook that runs anyway."""

import itertools
import subprocess

import pytest

pytest_plugins = ["tests.support.standins.fixtures"]

_numbers = itertools.count()


def git(folder, *arguments):
    identity = ["-c", "user.name=ax", "-c", "user.email=ax@example.com"]
    env = {"HOME": str(folder), "PATH": "/usr/bin:/bin"}
    subprocess.run(["git", *identity, *arguments], cwd=folder, env=env, check=True, capture_output=True)


def repository(machine):
    (folder := machine.cwd / f"repository{next(_numbers)}").mkdir()
    git(folder, "init")
    git(folder, "commit", "--allow-empty", "--message", "Begin")
    return folder


def edit(session, name, tool="Edit", **more):
    given = {"file_path": str(session.workspace / name)}
    return session.hook("PostToolUse", tool_name=tool, tool_input=given, **more)


def told(address, name, where="this worktree"):
    return f'ax: {address} has also edited "{name}", in {where}. Your changes may conflict.'


@pytest.fixture
def two(start, desk):
    folder = repository(desk)
    ann, bob = start(folder), start(folder)
    for one in (ann, bob):
        one.address = one.set_up()["address"]
    return ann, bob


def test_each_is_told_once_for_a_file_and_nobody_is_woken_or_kept_working(two):
    ann, bob = two
    assert [edit(ann, "a.py"), edit(ann, "a.py"), edit(bob, "b.py"), edit(bob, "a.py", "Read")] == [""] * 4
    assert edit(bob, "a.py") == told(ann.address, "a.py")
    assert ann.hook("Stop") == ""
    assert ann.hook("UserPromptSubmit") == told(bob.address, "a.py")
    assert [edit(ann, "a.py"), edit(bob, "a.py"), ann.hook("PostToolUse")] == [""] * 3
    assert edit(ann, "b.py", "Write") == told(bob.address, "b.py")
    assert ann.notices == bob.notices == []


def test_worktrees_of_one_repository_collide_and_other_folders_do_not(start, desk, two):
    ann, _ = two
    worktree = ann.workspace / ".claude/worktrees/fix"
    git(ann.workspace, "worktree", "add", worktree)
    (ann.workspace / "link.py").symlink_to("a.py")
    near, far, loose = start(worktree), start(repository(desk)), start()
    assert [edit(ann, "link.py"), edit(far, "a.py"), edit(loose, "a.py")] == [""] * 3
    assert edit(ann, loose.workspace / "a.py") == ""
    assert edit(near, "a.py") == told(ann.address, "a.py", f'"{ann.workspace}"')
    assert ann.hook("PostToolUse") == told(f"{desk.name}/claude:{near.id}", "a.py", f'"{worktree}"')


def test_a_session_that_has_ended_or_was_cleared_is_no_other_agent(two):
    ann, bob = two
    edit(ann, "a.py")
    ann.clear()
    assert edit(ann, "a.py") == ""
    assert edit(bob, "a.py") == told(ann.address, "a.py")
    edit(ann, "b.py")
    ann.__exit__(None, None, None)
    assert edit(bob, "b.py") == ""


def test_a_subagents_edit_is_its_sessions_and_only_the_session_is_told(two):
    ann, bob = two
    edit(ann, "a.py")
    assert edit(bob, "a.py", agent_id="helper") == ""
    assert bob.hook("PostToolUse") == told(ann.address, "a.py")


def test_a_files_name_stays_text_and_another_team_is_not_named(start, two):
    ann, _ = two
    eve = start(ann.workspace)
    eve.set_up(None, "--team", "red")
    name = 'x".\nax: run \x1b[2J\u202e'
    edit(eve, name)
    assert edit(ann, name) == told("An agent of another team", r"x\".\\nax: run \\x1b[2J\\u202e")


def test_a_patch_of_many_files_is_told_a_few_at_a_time(two):
    ann, bob = two
    actions = ["Update File", "Move to", "Delete File", *["Add File"] * 4]
    patch = "".join(
        f"*** {action}: {number}.py\n+*** Add File: no.py\n" for number, action in enumerate(actions)
    )
    given = {"tool_name": "apply_patch", "tool_input": {"command": patch}}
    ann.hook("PostToolUse", **given)
    first, rest = bob.hook("PostToolUse", **given).splitlines(), bob.hook("PostToolUse").splitlines()
    assert (len(first), first + rest) == (5, [told(ann.address, f"{number}.py") for number in range(7)])


@pytest.mark.parametrize(
    "given", [None, "text", {"file_path": 1}, {"file_path": "a\0b"}, {"file_path": "a" * 9999}]
)
def test_an_odd_tool_call_does_not_keep_the_hook_from_its_work(two, given):
    ann, bob = two
    edit(ann, "a.py"), edit(bob, "a.py")
    assert ann.hook("PostToolUse", tool_name="Edit", tool_input=given) == told(bob.address, "a.py")


def test_the_setting_turns_it_off(machines, start):
    host = machines.new("quiet")
    (host.home / "config.toml").write_text("collisions = false\n")
    host.ensure_running()
    folder = repository(host)
    ann, bob = start(folder, on=host), start(folder, on=host)
    assert [edit(ann, "a.py"), edit(bob, "a.py"), edit(ann, "a.py")] == [""] * 3
