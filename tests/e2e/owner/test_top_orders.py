"""`ax top` on `laptop` answers the prompts of stand-ins on `desk`, and steers them."""

import os
import signal
import sys

import pytest

from ax.calls.connection import Connection
from ax.protocol.requests import remote
from ax.screens import overview
from ax.screens.top import prompt_page
from tests.e2e.owner.test_starting import desk as desk
from tests.e2e.owner.test_starting import folder, notice, running
from tests.e2e.owner.test_starting import laptop as laptop
from tests.e2e.owner.test_starting import pair as pair
from tests.e2e.owner.test_top import AS_SHOWN, HOSTILE, piloted, top
from tests.support.lab.hosts import PROJECT
from tests.support.prompts import Dialogs, await_id, listed

pytestmark = pytest.mark.slow

pytest_plugins = ["tests.support.standins.fixtures"]

APPROVE = "y Approve it, once"


@pytest.fixture
def dialogs(start, desk):
    return Dialogs(start(on=desk))


async def opened(viewer, host, besides=()):
    prompt = await_id(host, besides=besides)
    await viewer.select("3", prompt)
    await viewer.press("enter")
    await viewer.showing(prompt)
    return prompt


@piloted
async def test_a_prompt_is_approved_only_once_all_of_it_was_shown(laptop, dialogs):
    middle = "".join(f"line {number}\n" for number in range(60))
    dialog = dialogs.open("Bash", command=f"{HOSTILE}\n{middle}echo{' ' * 73}description:", hidden=True)
    async with top(laptop) as viewer:
        await viewer.showing("Bash: [b]x")
        shown = overview.lines(viewer.app.seen, 24, initialised=True)
        prompt = await opened(viewer, laptop)
        assert shown[-1] == f"Next: ax admin read {prompt}"
        await viewer.showing("read all of it", f"| {AS_SHOWN}")

        viewer.app.focused.scroll_end(animate=False)
        await viewer.showing("hidden: true", "↪     description:")
        await viewer.press("y")
        assert "read all of it" in viewer.text()
        for part in ("| line 30", "| line 45"):
            await viewer.press("space")
            await viewer.showing(part)
        await viewer.showing(APPROVE)
        assert [one["id"] for one in listed(laptop)] == [prompt]
        await viewer.press("y", "y")
        await viewer.showing(f"Approved {prompt}")
    assert dialog.decision() == {"behavior": "allow"}


@piloted
async def test_a_decision_reaches_only_the_prompt_that_was_shown(laptop, desk, dialogs, monkeypatch):
    first = dialogs.open("Bash", command="make")
    async with top(laptop) as viewer:
        gone = await opened(viewer, laptop)
        await viewer.showing(APPROVE)
        await viewer.press("n", *"late")
        first.answer_at_the_terminal()
        assert first.decision() is None
        second = dialogs.open("Bash", command="make")
        await_id(laptop, besides=[gone])
        await viewer.press("ctrl+s")
        await viewer.showing("It was answered already")
        await viewer.showing("it was settled elsewhere", without=APPROVE)
        await viewer.press("y", "escape")

        monkeypatch.setattr(prompt_page, "GLANCE_SECONDS", 3600)
        await opened(viewer, laptop, besides=[gone])
        await viewer.showing("n Deny it", without="read all of it")
        await viewer.press("y", "n", *"no", "escape", "n", "!", "ctrl+s")
        await viewer.showing("Denied")
    assert second.decision()["behavior"] == "deny"
    assert "no!" in second.decision()["message"]


@piloted
async def test_a_question_takes_an_answer_and_no_approval(laptop, dialogs):
    options = [{"label": "Red"}, {"label": "Blue"}]
    dialog = dialogs.open("AskUserQuestion", questions=[{"question": "Which?", "options": options}])
    async with top(laptop) as viewer:
        await opened(viewer, laptop)
        await viewer.showing("a Answer it", without=APPROVE)
        await viewer.press("y", "a", "7", "ctrl+s")
        await viewer.showing("2 'Blue'")
        await viewer.showing("a Answer it")
        await viewer.press("a", "backspace", "2", "ctrl+s")
        await viewer.showing("Answered")
    assert dialog.decision()["updatedInput"]["answers"] == {"Which?": "Blue"}


@piloted
async def test_an_agent_is_started_watched_stopped_and_reopened(laptop, desk):
    workspace = folder(desk, "api")
    async with top(laptop) as viewer:
        await viewer.select("2", "desk")
        await viewer.press("O", "enter", *"claude", "enter", *"~/work/ap", "enter", *"ann", "enter", *"Go")
        await viewer.press("ctrl+s")
        await viewer.showing("On desk:")
        await viewer.press("O", "enter", "enter", "end", "i", "ctrl+s")
        await viewer.showing("Started desk/ann.", "To attach, on desk")
        [run] = running(desk).values()
        assert run["cwd"] == str(workspace)
        assert "ax messages fetch" in notice(run)
        assert not any(viewer.app._unsent.values())

        await viewer.press("escape")
        await viewer.select("1", "desk/ann")
        for keys, words in (
            ("l", "desk/ann: "),
            ("xy", "desk/ann is idle"),
            ("XnXy", "Closed the session of desk/ann."),
            (["o", "ctrl+s"], "Started desk/ann."),
            ("P", "Paused every agent on laptop, desk"),
            ("R", "Resumed every agent on laptop, desk"),
            ("A", "on desk  by laptop  stop  ann  done"),
        ):
            await viewer.press(*keys)
            await viewer.showing(words, without="refused: not_started")

        desk.call(remote.ForbidControl())
        await viewer.press("l")
        await viewer.showing("On desk, run `ax admin control on`, which allows all its own hosts.")


@piloted
async def test_a_slow_order_holds_up_no_key_and_a_lost_one_is_not_repeated(desk, dialogs, monkeypatch):
    tries, exchange = [], Connection._exchange

    def counted(connection, payload, patience):
        tries.append(b"AbortAgent" in payload)
        return exchange(connection, payload, patience)

    monkeypatch.setattr(Connection, "_exchange", counted)
    async with top(desk) as viewer:
        await viewer.select("1", dialogs.claude.id[:8])
        os.kill(pid := desk.pid, signal.SIGSTOP)
        try:
            await viewer.press("x", "y")
            await viewer.showing("Sending...")
            await viewer.press("question_mark")
            await viewer.showing("Go to a pane")
            await viewer.press("escape")
            await viewer.until(lambda: any(tries))
        finally:
            os.kill(pid, signal.SIGKILL)
        await viewer.showing("ax does not know whether it was done")
        await viewer.until(lambda: desk.pid not in (None, pid))
        await viewer.showing("agent", without="Showing what was last known")
    desk.kill()  # `ax top` restarted it with this process's environment, in which it finds no stand-in.
    assert sum(tries) == 1


INSIDE = """
import asyncio, sys, types
from tests.e2e.owner.test_top import top

async def main(home, prompt):
    async with top(types.SimpleNamespace(home=home)) as viewer:
        await viewer.press("question_mark")
        await viewer.showing("deny it", without="approve it")
        await viewer.press("escape", "O")
        await viewer.showing("Only the person can start")
        await viewer.select("3", prompt)
        await viewer.press("a")
        await viewer.showing("Only the person can consent", without="y Approve")

        viewer.app._overviews.is_person = viewer.app.is_person = True
        await viewer.press("escape", "a")
        await viewer.showing("y Approve")
        await viewer.press("y")
        await viewer.showing("whatever the flags")
        await viewer.press("escape", "O", "ctrl+s")
        await viewer.showing("whatever the flags")

asyncio.run(main(*sys.argv[1:]))
"""


def test_inside_a_harness_consent_is_not_offered_and_the_daemon_refuses_it_anyway(desk, dialogs):
    dialog = dialogs.open("Bash", command="make")
    prompt = await_id(desk)
    done = dialogs.claude.run([sys.executable, "-c", INSIDE, desk.home, prompt], env={"PYTHONPATH": PROJECT})
    assert done.returncode == 0, done.stderr
    audited = [(one["action"], one["result"]) for one in desk.ax("admin", "audit")["items"][:2]]
    assert audited == [("start", "owner_only"), ("approve", "owner_only")]
    dialog.answer_at_the_terminal()
    assert dialog.decision() is None
