import plistlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

from ax.daemon import service
from ax.protocol.paths import Home
from ax_platform import linux, macos
from tests.support import needs


def definition(system, home):
    """Return what `ax daemon install` writes on this operating system."""
    return system.Service(service.name_suffix(home)).definition(service.COMMAND, service.environment(home))


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "private")
    monkeypatch.setenv("AX_SESSION", "private")
    return Home(tmp_path / 'a "100%" $odd\\ <home>')


@pytest.mark.skipif(sys.platform != "linux", reason="systemd is Linux's")
def test_systemd_finds_no_fault_in_the_unit(home, tmp_path):
    unit = tmp_path / "axd.service"
    unit.write_bytes(definition(linux, home))
    verify = [needs.program("systemd-analyze"), "verify", "--man=no", unit]
    done = subprocess.run(verify, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert unit.name not in done.stderr
    assert f'"AX_HOME={tmp_path}/a \\"100%%\\" $odd\\\\ <home>"' in unit.read_text()


def test_the_launchd_job_runs_isolated_at_login_and_stays_stopped(home):
    job = plistlib.loads(definition(macos, home))
    assert job["ProgramArguments"][:2] == [sys.executable, "-I"]
    assert job["EnvironmentVariables"]["AX_HOME"] == home.root
    assert (job["RunAtLoad"], job["KeepAlive"]) == (True, {"SuccessfulExit": False})


@pytest.mark.parametrize("system", [linux, macos])
def test_a_service_holds_no_secret_and_displaces_no_other_homes(home, system):
    assert b"private" not in definition(system, home)
    assert system.Service(service.name_suffix(home)).path != system.Service(service.name_suffix(Home())).path


@pytest.mark.parametrize("system", [linux, macos])
def test_a_hubs_password_is_not_written_into_a_service(home, system, monkeypatch):
    monkeypatch.setenv("AX_HUB_PASSWORD", "private")
    home.create()
    service.secrets_file(home).write_text("AX_HUB_PASSWORD\n")
    assert b"private" not in definition(system, home)


@pytest.mark.parametrize("system", [linux, macos])
def test_no_variable_of_the_ci_example_is_written_into_a_service(home, system, monkeypatch):
    names = re.findall(r"AX_\w+", (Path(__file__).parents[3] / "examples/ask-an-agent.sh").read_text())
    assert "AX_TOKEN" in names
    for name in names:
        monkeypatch.setenv(name, "private")
    assert b"private" not in definition(system, home)


def test_stopping_the_web_service_spares_a_daemon_that_it_started(home):
    assert b"\nKillMode=process\n" in linux.Service("", "ax-web").definition(["ax", "web"], {})
    assert b"KillMode" not in definition(linux, home)
