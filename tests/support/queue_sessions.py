"""Stand-in sessions that take tasks on daemons in the test's process, with a clock that jumps.

A test module names this in `pytest_plugins`.
"""

import collections
import contextlib
import math

import pytest
import trio

from ax.protocol.requests import agents, queues
from registry.harnesses import Harnesses
from tests.support.cluster import Agent, until
from tests.support.machines import eventually
from tests.support.queues import take
from tests.support.standins.claude import StandInClaude


class Worker(Agent):
    """A mailbox and its session. `told` has the notices so far, with no wait for the session to read them."""

    def __init__(self, host, name, claude, told):
        super().__init__(host, name, claude.workspace, claude.id)
        self.claude = claude
        self.told = told
        claude.start(["sh", "-c", "echo $$ > pid.new; mv pid.new pid; exec sleep 3600"])
        file = claude.workspace / "pid"
        self._child = int(eventually(lambda: file.exists() and file.read_text()))

    @property
    def offers(self):
        return sum("a task is open" in one for one in self.told)

    @property
    def reminders(self):
        return sum("you still have the task" in one for one in self.told)

    async def call(self, request, **more):
        """Every call comes from a child of the session, as a tool's command does."""
        return await super().call(request, **{**more, "pid": self._child})

    async def join(self, queue="a/jobs"):
        assert (await self.call(queues.JoinQueue(queue)))["warnings"] == []
        return self

    async def begin_turn(self):
        self.claude.set_status("busy")
        await trio.sleep(2)

    async def take(self, queue="a/jobs"):
        await self.begin_turn()
        return (await take(self, queue, 5, client=None))["id"]

    def end_turn(self):
        self.claude.set_status("idle")

    async def is_offered(self, count, seconds=3):
        async def so():
            return self.offers >= count

        await until(so, seconds)
        assert self.offers == count


@pytest.fixture
def worker(monkeypatch):
    """Starts an idle session with a mailbox of this name."""
    told, waking, wake = collections.defaultdict(list), [], Harnesses.wake

    async def tapped(harnesses, session, text, **options):
        # A wake waits for the session's own process, and meanwhile the clock must not jump.
        clock = trio.lowlevel.current_clock()
        waking.append(session)
        clock.autojump_threshold = math.inf
        try:
            await wake(harnesses, session, text, **options)
        finally:
            waking.remove(session)
            clock.autojump_threshold = math.inf if waking else 0
        told[session.id].append(text)

    async def start(host, name, **record):
        (workspace := host.folder / name).mkdir()
        claude = stack.enter_context(StandInClaude(host.folder, workspace, **record))
        made = Worker(host, name, claude, told[claude.id])
        await made.call(agents.Setup(name), workspace=str(workspace), agent=None)
        return made

    monkeypatch.setattr(Harnesses, "wake", tapped)
    with contextlib.ExitStack() as stack:
        yield start
