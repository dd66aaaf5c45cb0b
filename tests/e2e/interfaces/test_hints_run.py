"""Every command that ax can print is run against a real daemon, with its placeholders filled.

A new hint needs no entry here. If it has a new kind of placeholder, that gets a made-up word, which the
command may say it does not know. Add the kind to `Scene.values` to have the command run all the way.
"""

import contextlib
import itertools
import pty
import re
import select
import shutil
import sys

import click
import pytest

from ax.protocol.errors import AxError
from tests.e2e.daemon.test_service import with_systemd
from tests.support import printed_commands as printed
from tests.support.machines import Machines
from tests.support.printed_commands import HOLE

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="it installs a service")]

PLACEHOLDER = re.compile(rf"{HOLE}|\b[A-Z]{{2,}}\b")
ALTERNATE_SCREEN = b"\x1b[?1049h"
MADE_UP = "made-up"
# Any other error is about how things stand, as when mail is too far along to be cancelled.
ALWAYS_WRONG = re.compile(r"usage|internal_error|protocol_error|version_mismatch|daemon_\w+")
WRONG_WITH_REAL_VALUES = re.compile(r"(unknown|invalid|ambiguous)_\w+|no_agent|no_fleet|file_error")


class Scene:
    """The host `a` has the mailbox `ann`, in whose folder the commands run. `far` is in its fleet."""

    def __init__(self, machines):
        self.a, self.far = with_systemd(machines), machines.running("far")
        self.a.ensure_running()
        token = self.far.ax("fleet", "invite", "--script", "--own", "--uses", "9")["token"]
        self.a.ax("fleet", "join", token)
        self.a.env |= {"AX_JOIN": token, "TERM": "xterm"}
        (self.a.cwd / "bin/notify-send").symlink_to(shutil.which("true"))
        self.a.ax("admin", "notify", "add", "desktop")
        self.ann = self.a.agent("ann")
        self.ann.sh("git init")
        self.a.ax("queue", "create", "jobs")
        self._numbers = itertools.count()

    def values(self):
        """Say how to get a value, by its placeholder, or by its parameter's group and name, or name.

        `/` is for HOST/NAME.
        """
        return {
            "text": lambda: f"Text {next(self._numbers)}.",
            **dict.fromkeys(("note", "subject", "match"), lambda: "Words"),
            **dict.fromkeys(("name", "agent", "address", "to"), lambda: "ann"),
            **dict.fromkeys(("host", "hosts", "replace"), lambda: "far"),
            **dict.fromkeys(("id", "ids", "thread", "handoff", "reply reply_to"), self._request),
            **dict.fromkeys(("answers", "admin ids"), self._question),
            **dict.fromkeys(("peer address", "fleet address"), lambda: self.far.address),
            "reply_to": self._answered,
            "queue address": self._queue,
            "queue name": lambda: "more-jobs",
            "fleet name": lambda: "far",
            "hub name": lambda: MADE_UP,
            "harness": lambda: "codex",
            "part": lambda: "1",
            "older_than": lambda: "30d",
            "admin after": self._audit_cursor,
            "save_to": lambda: "saved",
            "file": self._backup,
            "words": lambda: "true",
            "HOST": lambda: "far",
            "/": lambda: "a/ann",
        }

    def _request(self):
        with self.a.client("ann") as client:
            sent = client.send("ann", f"Request {next(self._numbers)}.", request=True)
            return client.fetch(sent["id"])["id"]

    def _answered(self):
        with self.a.client("ann") as client:
            client.reply(request := self._request(), "Done.")
        return request

    def _queue(self):
        with self.a.client("ann") as client:
            return client.send("jobs", "A task.")["to"]  # A take then ends at once.

    def _question(self):
        with self.a.client("ann") as client:
            return client.ask(f"Question {next(self._numbers)}?")["id"]

    def _audit_cursor(self):
        self.a.ax("admin", "resume")
        return self.a.ax("admin", "audit", "--all-hosts", "--limit", "1")["next_after"]

    def _backup(self):
        self.a.ax("admin", "backup", path := str(self.a.cwd / f"backup{next(self._numbers)}"))
        return path

    def filled(self, command, path, words):
        """Yield the words, each placeholder replaced with a value for the parameter that it lands in."""
        values = self.values()
        takes_a_value = {
            flag: one
            for one in command.params
            if isinstance(one, click.Option) and not one.is_flag
            for flag in one.opts
        }
        arguments = [one for one in command.params if isinstance(one, click.Argument)]
        for before, word in itertools.pairwise(["", *words]):
            parameter = None
            if before in takes_a_value:
                parameter = takes_a_value[before]
            elif arguments and not word.startswith("-"):
                parameter = arguments[0] if arguments[0].nargs == -1 else arguments.pop(0)
            if parameter and PLACEHOLDER.search(word):
                kinds = ["/"] if "/" in word else [word, f"{path[0]} {parameter.name}", parameter.name]
                word = next((values[kind]() for kind in kinds if kind in values), made_up(parameter))
            yield word

    def fault(self, line, whole):
        """Run a line, and return its error if that shows the line to be wrong."""
        command, path, words = printed.split(line)
        self.a.ensure_running()
        with self.a.client("ann") as client:
            client.send("ann", f"Unread {next(self._numbers)}.")  # A wait for mail then ends at once.
        arguments = [*path, *self.filled(command, path, words)]
        if {"--wait", "--until"} & set(words) and "--timeout" not in words:
            arguments += ["--timeout", "0.1"]  # Nobody here would answer.
        shown = self.ann.run(*arguments).stderr
        if whole and "no terminal" in shown:
            shown = self._at_a_terminal(arguments)
        error = re.search(r"(?ms)^ax: .*? \[(\w+)\]\r?$", shown)
        if error is None or (error[1] == "usage" and not whole and not PLACEHOLDER.search(line)):
            return None  # With no value in it, a command in backticks may be only a name.
        is_real = not {MADE_UP, "1"} & set(arguments)
        is_wrong = ALWAYS_WRONG.fullmatch(error[1]) or (
            is_real and WRONG_WITH_REAL_VALUES.fullmatch(error[1])
        )
        return f"{arguments}: {error[0]}" if is_wrong else None

    def _at_a_terminal(self, arguments):
        """Agree to what it asks, or quit what it draws."""
        ours, theirs = pty.openpty()
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
        process = self.ann.start(*arguments, **streams)
        shown, keys = b"", {b"[Y/n]": b"y\n", ALTERNATE_SCREEN: b"q"}
        with open(ours, "r+b", buffering=0) as terminal, open(theirs):
            # A daemon that the stand-in for systemd starts keeps the terminal open, so no end of file comes.
            while process.poll() is None or has_output(terminal):
                if has_output(terminal):
                    shown += terminal.read(65536)
                for cue in [cue for cue in keys if cue in shown]:
                    terminal.write(keys.pop(cue))
        assert b"Traceback" not in shown, shown.decode()
        return shown.decode()


def has_output(terminal):
    return bool(select.select([terminal], [], [], 0.05)[0])


def made_up(parameter):
    if isinstance(parameter.type, click.Choice):
        return parameter.type.choices[0]
    return MADE_UP if parameter.type is click.STRING else "1"


@pytest.fixture
def faults(tmp_path_factory, empty_store, forked):
    """Give a function that runs lines in one scene, and makes a new scene whenever one of them fails.

    An earlier line may have removed the mailbox or left the fleet, so a failure counts only in a new scene.
    """

    def run(found):
        wrong, left = {}, sorted(found)
        while left:
            machines = Machines(tmp_path_factory.mktemp("scene"), empty_store, forked)
            with contextlib.closing(machines):
                scene = Scene(machines)
                line, whole = left.pop(0)
                if why := scene.fault(line, whole):
                    wrong[line.replace(HOLE, "{}")] = why
                with contextlib.suppress(AxError):  # The scene may be past giving values.
                    while left and not scene.fault(*left[0]):
                        left.pop(0)
        return wrong

    return run


def is_runnable(line):
    """The quick test covers a bare group, and a line whose command is itself a hole."""
    command, _, words = printed.split(line)
    return command is not None and (not isinstance(command, click.Group) or "--help" in words)


def test_every_command_in_the_source_and_the_guide_runs(faults):
    found = printed.in_the_source() | printed.in_the_guide()
    found = {
        (line, whole) for line, whole in found if is_runnable(line) and (whole or (line, True) not in found)
    }
    assert len(found) > 100
    wrong = faults(found)
    assert not wrong, "\n".join(f"{line}: {why}" for line, why in wrong.items())


def test_a_command_that_parses_and_cannot_work_is_noticed(faults):
    wrong = {"ax fleet invite --script", "ax agent show nobody", f"ax admin send {HOLE} --timeout 5 'TEXT'"}
    assert len(faults((line, True) for line in {*wrong, "ax agent whoami"})) == len(wrong)
