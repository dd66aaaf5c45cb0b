import fcntl
import os
import shutil
import socket
import subprocess

import pytest
import trio
import trio.testing

from ax_platform import processes


@pytest.fixture
def child(tmp_path):
    program = tmp_path / "a) Z (b"
    program.symlink_to(shutil.which("sh"))
    with subprocess.Popen([program], stdin=subprocess.PIPE) as child:
        yield child


def test_the_peer_of_a_socket_is_named():
    ours, theirs = socket.socketpair()
    with ours, theirs:
        assert processes.peer_credentials(ours) == (os.getpid(), os.getuid())


def test_an_odd_name_does_not_hide_a_process_or_its_ancestors(child):
    assert processes.started(child.pid) >= processes.started(os.getpid())
    assert [process.pid for process in processes.ancestors(child.pid)][:2] == [os.getpid(), os.getppid()]


def test_a_hidden_peer_has_no_ancestors():
    assert list(processes.ancestors(0)) == []


async def test_every_waiter_sees_the_exit_and_a_zombie_is_gone(child):
    with trio.fail_after(10):
        async with trio.open_nursery() as nursery:
            for _ in range(2):
                nursery.start_soon(processes.wait_for_exit, child.pid, processes.started(child.pid))
            await trio.testing.wait_all_tasks_blocked()
            assert len(nursery.child_tasks) == 2
            child.kill()
    assert processes.started(child.pid) is None


async def test_a_reused_pid_is_not_waited_for(child):
    with trio.move_on_after(10) as waiting:
        await processes.wait_for_exit(child.pid, processes.started(child.pid) - 1)
    assert not waiting.cancelled_caught


def test_a_lock_file_left_behind_has_no_holder(tmp_path):
    (tmp_path / "left").touch()
    with open(tmp_path / "held", "w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        holders = processes.lock_holders(str(tmp_path.resolve()), "")
    assert {name: holder.pid for name, holder in holders.items()} == {"held": os.getpid()}


async def test_an_exit_is_seen_by_a_python_without_pidfd_open(monkeypatch, autojump_clock):
    monkeypatch.delattr(os, "pidfd_open", raising=False)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child:
        stamp = processes.started(child.pid)
        with trio.move_on_after(60) as waited:
            await processes.wait_for_exit(child.pid, stamp)
        assert waited.cancelled_caught
    with trio.fail_after(60):
        await processes.wait_for_exit(child.pid, stamp)
