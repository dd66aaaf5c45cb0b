"""The picker, in a real terminal."""

import shlex
import subprocess
import tempfile

import pytest

from tests.support import needs
from tests.support.machines import eventually

pytest_plugins = ["tests.support.standins.fixtures"]


class Window:
    def __init__(self, folder):
        self._tmux = [needs.program("tmux"), "-u", "-S", f"{folder}/tmux", "-f", "/dev/null"]
        self._env = {}

    def open(self, shell, *arguments, size=(200, 16)):
        self._env = shell.machine.env
        line = f'ax {shlex.join(arguments)}; echo "exit $?"; exec cat'
        self.tmux(
            "new-session", "-d", "-x", str(size[0]), "-y", str(size[1]), "-c", shell.cwd, "sh", "-c", line
        )

    def tmux(self, *arguments, check=True):
        command = [*self._tmux, *arguments]
        return subprocess.run(command, env=self._env, capture_output=True, text=True, check=check).stdout

    def showing(self, *texts, without="\0"):
        """Wait for all of the texts at once, since a screen may be captured while it is half drawn."""

        def screen():
            shown = self.tmux("capture-pane", "-p")
            return all(text in shown for text in texts) and without not in shown and shown

        return eventually(screen)

    def press(self, *keys):
        self.tmux("send-keys", *keys)


@pytest.fixture
def window():
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # short, for the socket's sake
        yield (made := Window(folder))
        made.tmux("kill-server", check=False)


def test_an_agent_filters_chooses_writes_and_sends(window, desk, me):
    bob = desk.agent("bob", "--description", "[bold red]parser[/] [@click=app.quit]x")
    desk.agent("cam")
    window.open(me, "send", "--subject", "Picked")
    listed = window.showing("desk/cam", "[bold red]parser[/] [@click=app.quit]x")
    assert f"desk/{me.name}" not in listed

    window.press("PARSER")
    window.showing("desk/bob", without="desk/cam")
    window.press("Enter")
    window.showing("To desk/bob")
    window.press("C-s", "first [b]", "Enter", "second")  # with no text yet, Ctrl-S sends nothing
    window.showing("second")
    window.press("Escape")
    window.showing("Send to whom?")
    window.press("Enter")
    window.showing("first [b]")
    window.press("C-s")
    window.showing("exit 0", "to desk/bob: delivered to host")
    [got] = bob.ax("messages", "fetch", "--all")["items"]
    assert (got["from"], got["subject"], got["body"]) == (f"desk/{me.name}", "Picked", "first [b]\nsecond")


def test_the_owner_picks_a_session_whose_folder_is_named_in_escape_codes(window, desk, start):
    desk.agent("eve")
    start(desk.cwd / "odd-a", session="first")
    claude = start(desk.cwd / "odd-b\x1b]2;TITLE\x07\x1b[31m[u]", session="second")
    window.open(desk, "admin", "send", "--message", "From the owner")
    window.showing("desk/eve")
    window.press("odd-")
    # That folder would not work as printed, so the address names the session.
    window.showing(r"odd-b\x1b]2;TITLE\x07\x1b[31m[u]", "desk/claude:second", without="desk/eve")
    assert "TITLE" not in window.tmux("display", "-p", "#{pane_title}")
    window.press("Down", "Enter")
    window.showing("exit 0")
    [waiting] = claude.set_up()["waiting"]
    got = claude.ax("messages", "fetch", waiting)
    assert (got["owner"], got["body"]) == (True, "From the owner")


def test_leaving_sends_nothing(window, desk, me):
    desk.agent("dan")
    window.open(me, "send", "--message", "never")
    window.showing("Send to whom?")
    window.press("matches nobody", "Enter", "C-c")
    window.showing("exit 1", "Nothing was sent.")
    assert me.ax("messages", "sent")["items"] == []


@pytest.mark.parametrize("leave", ["C-c", "Escape"])
def test_it_asks_before_it_drops_a_draft(window, desk, me, leave):
    desk.agent(name := f"fay{len(leave)}")
    window.open(me, "send")
    window.showing("Send to whom?")
    window.press(name, "Enter")
    window.showing(f"To desk/{name}")
    window.press("half a thought")
    window.showing("half a thought")
    if leave == "Escape":
        window.press("Escape")
        window.showing("Send to whom?")
    window.press(leave)
    window.showing("Quit, and lose it?")
    window.press("n")
    window.showing("", without="Quit, and lose it?")
    window.press("C-c")
    window.showing("Quit, and lose it?")  # So the draft was kept.
    window.press("y")
    window.showing("exit 1", "Nothing was sent.")


@pytest.mark.parametrize("command", ["send", "admin send"])
def test_with_no_terminal_it_is_a_usage_error(me, command):
    assert me.fails(*command.split(), status=2)["code"] == "usage"
