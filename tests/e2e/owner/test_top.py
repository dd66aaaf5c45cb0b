"""`ax top` under Textual's pilot, at 80 by 24, over two real daemons."""

import asyncio
import contextlib
import functools
import itertools
import time

import pytest
from textual import events

from ax.calls.connection import Connection
from ax.protocol.paths import Home
from ax.protocol.requests import Caller
from ax.screens.top.app import Top

pytestmark = pytest.mark.slow

pytest_plugins = ["tests.support.standins.fixtures"]

_numbers = itertools.count()

HOSTILE = "[b]x[/][@click=app.quit]\x1b[31m\x9b\u202e\u200f漢字[/no]"
AS_SHOWN = r"[b]x[/][@click=app.quit]\x1b[31m\x9b\u202e\u200f漢字[/no]"


@pytest.fixture(scope="module")
def hosts(shared):
    return shared.paired("a", "b")


@pytest.fixture
def mailbox():
    """Makes a new mailbox on a host, and gives its client, whose `address` is set."""
    with contextlib.ExitStack() as stack:

        def make(host):
            name = f"box{next(_numbers)}"
            (workspace := host.cwd / name).mkdir()
            client = stack.enter_context(host.client(name))
            host.ax("agent", "setup", "--name", name, "--workspace", workspace)
            client.address = f"{host.name}/{name}"
            return client

        yield make


def connection(host):
    return Connection(Home(str(host.home)), Caller(None, {}, as_owner=True))


class Viewer:
    def __init__(self, pilot):
        self.app, self.press, self.pilot = pilot.app, pilot.press, pilot

    def text(self):
        """As it is drawn, toasts and dialogs included."""
        strips = self.app.screen._compositor.render_strips()
        if not strips:  # A screen that has just been opened is not laid out yet.
            return ""
        assert {strip.cell_length for strip in strips} == {self.app.size.width}
        shown = [strip.text for strip in strips]
        assert all(line.isprintable() for line in shown), shown
        return "\n".join(shown)

    async def until(self, condition):
        deadline = time.monotonic() + 30
        while not condition():
            assert time.monotonic() < deadline, self.text()
            await asyncio.sleep(0.03)

    async def showing(self, *texts, without="\0"):
        """Wait for all of the texts at once. New text is cut to its old size until it has been laid out."""

        def is_shown():
            shown = self.text()
            return all(text in shown for text in texts) and without not in shown

        await self.until(is_shown)

    async def select(self, number, part):
        """Go to a pane, and down to the row whose key has this part."""
        await self.press(number, "home")
        pane = self.app.focused
        await self.until(lambda: any(part in row.key for row in pane.rows))
        while not (pane.selected and part in pane.selected.key):
            await self.press("down")
        return pane


@contextlib.asynccontextmanager
async def top(host, size=(80, 24), length=50):
    async with Top(connection(host), length).run_test(size=size, notifications=True) as pilot:
        viewer = Viewer(pilot)
        await viewer.until(lambda: pilot.app.seen)
        yield viewer


def piloted(test):
    """Textual runs on asyncio, and the suite's own async tests on trio."""
    return functools.wraps(test)(lambda *given, **fixtures: asyncio.run(test(*given, **fixtures)))


@piloted
async def test_a_question_from_another_host_is_read_and_answered(hosts, mailbox):
    a, b = hosts
    asker = mailbox(b)
    async with top(a) as viewer:
        question = asker.ask("May I?\nSecond line", subject="Table")["id"]
        await viewer.select("3", question)
        await viewer.press("enter")
        await viewer.showing("| Second line")
        await viewer.press("enter")
        await viewer.showing("Its thread is on b")
        await viewer.press("a")
        await viewer.showing(f"To {asker.address}", "| May I?")
        await viewer.press("n", "o", "escape", "escape", "a")  # leaving keeps the text
        await viewer.showing(f"To {asker.address}")
        await viewer.press("!", "ctrl+s")
        await viewer.showing("Nothing waits for you.")
    got = asker.wait(reply_to=question, timeout=30)
    assert (got["body"], got["owner"], got["subject"]) == ("no!", True, "Re: Table")


@piloted
async def test_a_thread_is_followed_and_answered_without_a_fetch(hosts, mailbox):
    a, b = hosts
    ann, bob = mailbox(a), mailbox(b)
    first = bob.send(ann.address, "opening\n" + "line\n" * 50 + "the end")["id"]
    async with top(a) as viewer:
        await viewer.select("5", first)
        await viewer.press("enter")
        await viewer.showing("| opening", without="| the end")
        await viewer.press(*["pagedown"] * 3)
        await viewer.showing("| the end")
        await viewer.press("a")
        await viewer.showing(f"To {bob.address}")
        await viewer.press("o", "k", "ctrl+s")
        await viewer.showing("Thread (2)")
        await viewer.press("down")
        await viewer.showing("| ok")
    assert ann.status(first)["state"] == "delivered"
    assert bob.wait(timeout=30)["thread"] == first


@piloted
async def test_nothing_is_cancelled_without_a_yes_and_a_refusal_is_said(hosts, mailbox):
    a, b = hosts
    ann, bob = mailbox(a), mailbox(b)
    kept, mistake = (ann.send(bob.address, text)["id"] for text in ("kept", "mistake"))
    async with top(a) as viewer:
        await viewer.select("4", kept)
        await viewer.press("c")
        await viewer.showing(f"Cancel {kept}?")
        await viewer.press("enter", "n")
        await viewer.select("4", mistake)
        await viewer.press("c", "y")
        await viewer.showing(f"To {bob.address}: cancelled")
        assert bob.fetch(kept)["body"] == "kept"
        await viewer.select("5", kept)
        await viewer.press("c", "y")
        await viewer.showing("was already")
    assert ann.status(mistake)["state"] == "cancelled"


@piloted
async def test_the_selection_stays_on_a_message_that_newer_ones_push_out(hosts, mailbox):
    ann = mailbox(hosts[0])
    chosen = ann.send(ann.address, "chosen")["id"]
    async with top(hosts[0], length=3) as viewer:
        pane = await viewer.select("5", chosen)
        last = ann.send_many((ann.address, f"newer {number}") for number in range(5))[-1]["id"]
        await viewer.until(lambda: last in pane.rows[0].key)
        assert chosen in pane.selected.key
        await viewer.showing("chosen")
        await viewer.press("1")  # and a pane that is left goes back to the newest
        await viewer.showing("newer 4")


@piloted
async def test_a_pause_reaches_whom_it_was_meant_for_as_rows_move(hosts, start):
    a, b = hosts
    calm, stuck, nameless = start(on=b), start(on=b), start(on=b)
    calm.set_up("calm")
    stuck.set_up("stuck")

    def paused():
        return {one["address"] for one in viewer.app.seen["agents"] if one["paused"]}

    async with top(a) as viewer:
        await viewer.select("1", nameless.id)
        await viewer.press("p")  # which must not be taken for the whole host
        await viewer.showing("First select")
        pane = await viewer.select("1", "b/calm")
        stuck.set_status("waiting", "permission")
        await viewer.until(lambda: pane.rows[0].key == "b/stuck")
        await viewer.press("p")
        await viewer.until(paused)
        assert paused() == {"b/calm"}
        await viewer.select("2", "b")
        await viewer.press("p")
        await viewer.until(lambda: viewer.app.seen["paused"] == ["b"])
        await viewer.showing("paused  linked")
        await viewer.press("r")
        await viewer.until(lambda: not paused())


@piloted
async def test_an_expired_message_is_retried_and_an_agent_woken(machines, start):
    a, b = machines.paired("a", "b")
    ann = start(on=a)
    ann.set_up("ann")
    b.ax("daemon", "stop")
    late = a.ax("admin", "send", "b/bob", "late", "--ttl", "1")["id"]
    a.ax("admin", "pause")
    unread = a.ax("admin", "send", "ann", "hello")["id"]
    a.reaches(late, "expired")
    async with top(a) as viewer:
        await viewer.select("5", late)
        await viewer.press("t")
        await viewer.showing("retry in")
        await viewer.select("1", "a/ann")
        await viewer.press("w")
        await viewer.until(lambda: any(unread in notice for notice in ann.notices))


@piloted
async def test_a_refused_send_keeps_its_text(hosts, mailbox):
    a, b = hosts
    gone, other = mailbox(b), mailbox(b)
    async with top(a) as viewer:
        await viewer.press("S", *gone.address)
        await viewer.showing(f"{gone.address}  shell", without=other.address)
        await viewer.press("enter", *"words")
        b.ax("agent", "remove", gone.address.removeprefix("b/"))
        await viewer.press("ctrl+s")
        await viewer.showing("Next: ", "words")
        await viewer.press("escape", "ctrl+u", *other.address, "enter", "ctrl+s")
        await viewer.showing("Agents")
    assert other.wait(timeout=30)["body"] == "words"


@piloted
async def test_a_long_thread_and_a_huge_body_open_at_the_chosen_message(hosts, mailbox):
    ann = mailbox(hosts[0])
    last = ann.send(ann.address, "first")["id"]
    for number in range(310):
        ann.fetch(last)
        last = ann.reply(last, f"turn {number}" + " word" * 200_000 * (number == 309))["id"]
    async with top(hosts[0]) as viewer:
        await viewer.select("5", last)
        await viewer.press("enter")
        await viewer.showing("| turn 309 word", "without 11 earlier")
        await viewer.press(*["pagedown"] * 25)
        await viewer.showing(f"To read it all: ax admin thread {last}")


@piloted
async def test_escape_codes_and_markup_are_text_on_every_screen(machines, start):
    a, b = machines.paired("a", "b")
    ann, bob = start(on=a), start(b.cwd / f"w{HOSTILE.replace('/', '')}", on=b)
    ann.set_up("ann")
    bob.set_up("bob")
    workspace = f"w{AS_SHOWN.replace('/', '')}"
    sent = ann.ax("send", "b/bob", f"body{HOSTILE}", "--subject", f"subject{HOSTILE}", "--request")["id"]
    bob.ax("messages", "fetch", sent)
    bob.ax("messages", "mark", sent, "escalated", "--note", f"note{HOSTILE}")
    bob.set_status("waiting", f"prompt{HOSTILE}")
    subject = f"subject{AS_SHOWN}"

    async with top(a, size=(300 + 2 * len(str(b.cwd)), 30)) as viewer:
        await viewer.showing(f"body{AS_SHOWN}", f"note{AS_SHOWN}", workspace, subject, f"prompt{AS_SHOWN}")
        await viewer.select("1", "b/bob")
        await viewer.press("enter")
        await viewer.showing("Session ", workspace)
        await viewer.press("escape")
        await viewer.select("3", "prompt")
        await viewer.press("a")
        await viewer.showing("A message does not settle this.", r"\x1b[31m")
        [toast] = viewer.app.screen.query("Toast")
        assert workspace in toast.render().plain
        await viewer.select("3", sent)
        await viewer.press("enter")
        await viewer.showing("Escalation on b", f"| note{AS_SHOWN}", subject)
        await viewer.press("a")
        await viewer.showing("To b/bob", f"| note{AS_SHOWN}", f"Subject: {subject}")
        viewer.app.post_message(events.Paste(f"pasted{HOSTILE}"))
        await viewer.showing("pasted[b]x[/][@click=app.quit]\ufffd[31m\ufffd\ufffd\ufffd漢字")
        await viewer.press("escape", "enter")
        await viewer.showing("Thread (1)", f"| body{AS_SHOWN}", r'escalated  "note[b]x[/]', subject)
        await viewer.press("c")
        await viewer.showing(f"Cancel {sent}?", f"| body{AS_SHOWN}", subject)  # on a line of its own
        await viewer.press("n", "S")
        await viewer.showing("Send to whom?", workspace)
        viewer.app.post_message(events.Paste(HOSTILE))
        await viewer.showing(AS_SHOWN)
        await viewer.press("escape", "escape")
        for width in (81, 80, 41, 12):  # so that a cut falls inside a wide character
            await viewer.pilot.resize_terminal(width, 24)
            await viewer.showing("ax top")


def test_json_has_the_agents_of_a_peer_that_was_not_being_watched(machines):
    a, b = machines.paired("a", "b")
    b.agent("bob")
    assert [one["address"] for one in a.ax("top")["agents"]] == ["b/bob"]


def test_with_no_terminal_it_names_the_commands_that_need_none(hosts):
    done = hosts[0].run("top")
    assert done.returncode == 2
    assert "`ax admin feed` and `ax admin log`" in done.stderr


def test_an_agent_may_not_watch_unless_told_to_and_json_loads_no_textual(hosts, start):
    agent = start(on=hosts[0])
    assert agent.refusal("top") == "owner_only"
    done = agent.run(["ax", "top", "--as-owner", "--format", "json"], env={"PYTHONPROFILEIMPORTTIME": 1})
    assert '"host": "a"' in done.stdout
    assert "ax.cli.command" in done.stderr
    assert "textual" not in done.stderr
