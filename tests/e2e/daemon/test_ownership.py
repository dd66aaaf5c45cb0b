"""Root under sudo leaves nothing in a user's home, and a file of another user's is named as the cause."""

import contextlib
import json
import os
import socket
import tempfile
from pathlib import Path

import pytest

from tests.support.machines import BIN, Machine

USER = 54321
SUDO = {"SUDO_UID": str(USER), "SUDO_USER": "ann"}


@pytest.fixture
def host(forked):
    """A machine whose HOME is another user's, in a folder which that user can reach."""
    if os.getuid() != 0:
        pytest.skip("only root can give a file to another user")
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        with contextlib.closing(Machine(Path(folder, "ann"), "a", forked=forked)) as machine:
            os.chown(machine.cwd, USER, USER)
            yield machine


def as_the_user(tmp_path):
    """The checkout may be closed to other users, so a command drops its rights once it is imported."""
    (tmp_path / "sitecustomize.py").write_text(
        "import os, shlex, pwd, msgpack\n"
        "import ax.__main__, ax.cli.main, ax.cli.host.daemon, ax.cli.host.doctor, ax.cli.agent\n"
        f"os.setgid({USER}); os.setuid({USER})\n"
    )
    return {"PYTHONPATH": str(tmp_path)}


@pytest.mark.parametrize("existing", [False, True], ids=["no home yet", "a home of root's"])
@pytest.mark.parametrize(
    "command",
    ["agent list", "daemon restart", "daemon install", "install claude", "admin restore x", "admin backup x"],
)
def test_a_command_under_sudo_with_home_kept_is_refused_and_makes_nothing(host, command, existing):
    if existing:
        host.home.mkdir()
    before = list(host.cwd.rglob("*"))
    error = host.fails(*command.split(), env=SUDO)
    assert (error["code"], "without sudo" in error["hint"]) == ("wrong_owner", True)
    assert list(host.cwd.rglob("*")) == before


def test_the_daemon_and_the_hook_make_nothing_under_sudo_either(host):
    event = json.dumps({"hook_event_name": "SessionStart", "session_id": "s", "cwd": "/"})
    assert "without sudo" in host.sh(f"timeout 30 {BIN}/axd", env=SUDO).stderr
    assert host.sh(f"echo '{event}' | ax-hook gemini", env=SUDO).returncode == 0
    assert list(host.cwd.iterdir()) == []


def test_plain_root_may_use_a_folder_of_another_users_and_sudo_its_own(host, machines):
    assert host.ax("daemon", "start")["running"]
    assert machines.running("root").ax("daemon", "status", env=SUDO)["running"]


@pytest.mark.parametrize("part", [".", "axd.sock", "axd.log", "store.db", "host.key"])
def test_what_root_left_behind_is_named_with_the_command_that_takes_it_back(host, tmp_path, part):
    host.home.mkdir(mode=0o700)
    culprit = host.home / part
    if part != ".":
        os.chown(host.home, USER, USER)
        if part == "axd.sock":
            with socket.socket(socket.AF_UNIX) as sock:
                sock.bind(str(culprit))
        else:
            culprit.touch()
    error = host.fails("agent", "list", env=as_the_user(tmp_path))
    assert (error["code"], error["stored"]) == ("wrong_owner", False)
    assert f"{culprit} belongs to root" in error["message"]
    assert f"sudo chown -R {USER} {culprit}`" in error["hint"]


def test_a_home_that_its_owner_has_closed_is_not_blamed_on_a_sandbox(host, tmp_path):
    host.home.mkdir(mode=0)
    os.chown(host.home, USER, USER)
    error = host.fails("agent", "list", env=as_the_user(tmp_path))
    assert (error["code"], "Permission denied" in error["message"]) == ("file_error", True)


def test_a_daemon_of_roots_is_named_after_its_files_were_taken_back(host, tmp_path):
    pid = host.ax("daemon", "start")["pid"]
    for path in (host.home, *host.home.iterdir()):
        os.chown(path, USER, USER)
    for command in (["agent", "list"], ["daemon", "restart"]):
        error = host.fails(*command, env=as_the_user(tmp_path))
        assert (error["code"], f"sudo kill {pid}" in error["hint"]) == ("wrong_owner", True)
