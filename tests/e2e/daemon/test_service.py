"""`ax daemon install`, against stand-ins for systemd's programs that record how they are called."""

import socket
import sys
from pathlib import Path

import pytest

from tests.support.machines import eventually

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="systemd is Linux's")


LOGINCTL = """case "$*" in
  show-user*) echo "Linger=$(cat "$HOME/linger")";;
  *enable-linger*) echo yes >"$HOME/linger";;
  *disable-linger*) echo no >"$HOME/linger";;
esac"""


def with_systemd(
    machines, *, systemctl='case "$2" in start) axd --detach;; esac', loginctl=LOGINCTL, linger="no"
):
    a = machines.new("a")
    (a.cwd / "linger").write_text(f"{linger}\n")
    (programs := a.cwd / "bin").mkdir()
    for name, script in (("systemctl", systemctl), ("loginctl", loginctl)):
        (programs / name).write_text(f'#!/bin/sh\necho {name} "$@" >>"$HOME/calls"\n{script}\n')
        (programs / name).chmod(0o755)
    a.env["PATH"] = f"{programs}:{a.env['PATH']}"
    return a


def calls(machine):
    """Those since the last look."""
    made = (machine.cwd / "calls").read_text().splitlines()
    (machine.cwd / "calls").write_text("")
    return made


def test_the_service_takes_over_from_a_running_daemon_until_it_is_removed(machines):
    a = with_systemd(machines)
    before = a.ax("daemon", "start")["pid"]
    installed = a.ax("daemon", "install")
    unit = a.cwd / ".config/systemd/user/axd.service"
    assert Path(installed["path"]) == unit
    assert "loginctl enable-linger" in installed["warnings"][0]
    assert [call for call in calls(a) if call.startswith("systemctl")] == [
        "systemctl --user show --property=Version",
        "systemctl --user daemon-reload",
        "systemctl --user enable axd.service",
        "systemctl --user start axd.service",
    ]
    assert a.pid not in (None, before)

    a.ax("daemon", "restart")
    assert calls(a) == ["systemctl --user start axd.service"]
    a.ax("daemon", "uninstall")
    assert (calls(a), unit.exists()) == (["systemctl --user disable --now axd.service"], False)


def test_a_service_that_cannot_start_does_not_keep_commands_from_working(machines):
    a = with_systemd(machines, systemctl='test "$2" != start', linger="yes")
    assert a.ax("daemon", "install")["warnings"] == []
    assert a.ax("daemon", "status")["running"] is True


def test_a_failed_install_gives_the_cause_and_leaves_no_unit(machines):
    a = with_systemd(machines, systemctl="echo Failed to connect to bus >&2; exit 1")
    pid = a.ax("daemon", "start")["pid"]
    error = a.fails("daemon", "install")
    assert error["code"] == "service_failed"
    assert "Failed to connect to bus" in error["message"]
    assert (list(a.cwd.rglob("*.service")), a.pid) == ([], pid)


def test_bad_settings_install_nothing_and_stop_nothing(machines):
    a = with_systemd(machines)
    pid = a.ax("daemon", "start")["pid"]
    (a.home / "config.toml").write_text("quota_mesages = 5")
    assert a.fails("daemon", "install")["code"] == "invalid_config"
    assert (list(a.cwd.rglob("*.service")), a.pid) == ([], pid)


@pytest.mark.parametrize(("systemctl", "fix"), [("true", "ax daemon install"), ("false", "ax daemon start")])
def test_doctor_suggests_a_service_only_where_there_is_a_manager(machines, desk, systemctl, fix):
    a = with_systemd(machines, systemctl=systemctl)
    a.ensure_running()
    a.trust(desk)
    [check] = [one for one in a.ax("doctor")["checks"] if one["name"] == "service"]
    assert fix in check["fix"]


def test_the_web_service_serves_without_printing_a_link_until_it_is_removed(machines):
    # This stands in for systemd by running the unit's command, and by ending it again.
    systemctl = """unit="$HOME/.config/systemd/user/ax-web.service"
case "$2" in
  start) sh -c "exec $(sed -n 's/^ExecStart=//p' "$unit")" >"$HOME/journal" 2>&1 & echo $! >"$HOME/web.pid";;
  disable) kill "$(cat "$HOME/web.pid")"; for file in "$HOME"/.ax/console-addresses/*; do
    flock "$file" true; done;;
esac"""
    a = with_systemd(machines, systemctl=systemctl, linger="yes")
    try:
        for url in ("https://first.example", "https://second.example"):
            installed = a.ax("web", "install", "--listen", "127.0.0.1:0", "--url", url)
            assert a.ax("web", "login")["login_url"].startswith(f"{url}/#login=")
        assert "ax daemon install" in installed["warnings"][0]
        journal = eventually((a.cwd / "journal").read_text)
        assert url in journal and "#login" not in journal
    finally:
        a.ax("uninstall", "--all")
    assert not Path(installed["path"]).exists()
    assert a.fails("web", "login")["code"] == "web_not_running"
    assert a.ax("web", "uninstall")["installed"] is False


def test_no_web_service_is_installed_that_could_not_serve(machines):
    a = with_systemd(machines)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        listen = f"127.0.0.1:{taken.getsockname()[1]}"
        assert a.fails("web", "install", "--listen", listen)["code"] == "listen_failed"
    assert a.fails("web", "install", "--listen", "192.0.2.1:7736")["code"] == "web_insecure"
    assert not (a.cwd / ".config/systemd").exists()
