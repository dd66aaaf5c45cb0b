"""`ax top` in a real terminal of 80 by 24, as its daemon and a peer come and go."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.e2e.agents.test_picker import window as window
from tests.support.machines import eventually

pytest_plugins = ["tests.support.standins.fixtures"]
pytestmark = pytest.mark.slow


def test_it_outlasts_its_daemon_without_undoing_a_stop_or_losing_a_text(window, machines, start):
    a, b = machines.paired("a", "b")
    bob = start(on=b)
    bob.set_up("bob")
    window.open(a, "top", size=(80, 24))
    window.showing("b/bob  idle")
    bob.set_status("waiting", "permission")
    window.showing("! b/bob  at a prompt")

    a.ax("daemon", "stop")
    window.showing("The daemon is stopped.", "! b/bob")
    window.press("Down", "s")
    window.showing("To b/bob")
    window.press("quit and pause", "C-s")
    window.showing("Next: ax daemon start", "quit and pause")
    assert a.pid is None
    a.ax("daemon", "start")
    window.press("C-s")
    window.showing("1 unfetched", without="The daemon is")
    assert bob.ax("messages", "fetch", "--all")["items"][0]["body"] == "quit and pause"

    a.kill()
    eventually(lambda: a.pid)
    bob.set_status("busy")
    window.showing("b/bob  busy", without="The daemon was lost")

    b.ax("daemon", "stop")
    window.showing("? Cannot ask b")
    a.ax("daemon", "stop")
    window.showing("The daemon is stopped.")
    window.press("?")
    window.showing("Give the pane the whole screen")
    window.press("C-c")
    window.showing("exit 0")
    assert a.pid is None


def test_a_send_whose_answer_was_lost_is_not_stored_twice(window, machines):
    a, b = machines.paired("a", "b")
    b.agent("bob")
    window.open(a, "top", size=(80, 24))
    window.showing("b/bob")
    window.press("Down", "s")
    window.showing("To b/bob")
    os.kill(peer := b.pid, signal.SIGSTOP)  # so the answer waits, after the commit
    window.press("once", "C-s")
    eventually(lambda: a.ax("admin", "log")["items"])
    a.kill()
    os.kill(peer, signal.SIGCONT)
    window.showing("cannot send it twice")
    eventually(lambda: a.pid)
    window.press("C-s")
    window.showing("1 Agents")
    assert len(a.ax("admin", "log")["items"]) == 1


def test_a_body_cannot_drive_the_terminal(window, desk, me):
    me.ax("send", me.name, "\x1b]2;TITLE\x07\x1b[2J[blink]漢")
    window.open(desk, "top", size=(80, 24))
    window.showing("cannot be woken")
    window.press("5")
    window.press("z")
    window.showing("5 Traffic", without="1 Agents")
    window.press("Enter")
    window.showing(r"| \x1b]2;TITLE\x07\x1b[2J[blink]漢")
    assert "TITLE" not in window.tmux("display", "-p", "#{pane_title}")
    window.press("q")
    window.showing("5 Traffic")
    window.press("q")
    window.showing("exit 0")


def test_the_screenshot_has_no_local_path_and_loads_nothing(tmp_path):
    script = Path(__file__).parents[3] / "scripts" / "screenshot.py"
    subprocess.run([sys.executable, "-I", script, tmp_path / "top.svg"], check=True)
    svg = (tmp_path / "top.svg").read_text()
    assert "~/shop/bench" in svg
    assert "ax-top-" not in svg
    assert re.findall(r"https?://[^\"]*", svg) == ["http://www.w3.org/2000/svg"]
