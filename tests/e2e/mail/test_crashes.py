"""`kill -9` around each commit in a message's life. Nothing but ordinary commands repairs the damage."""

import contextlib
import itertools
import sqlite3
import sys
import uuid

import pytest

from tests.support import crashing
from tests.support.forks import DAEMON_MODULES, Forks
from tests.support.machines import eventually

pytestmark = pytest.mark.slow


class Pair:
    def __init__(self, machines, crashing_daemons):
        self._crashing_daemons = crashing_daemons
        self.sender, self.receiver = machines.paired("sender", "receiver")
        self.ann, self.bob = self.sender.agent("ann"), self.receiver.agent("bob")
        self.ids = []

    def send(self):
        text = str(uuid.uuid4())
        sent = self.ann.ax("send", "receiver/bob", text)
        assert not sent["duplicate"]
        self.ids.append(sent["id"])
        return sent["id"], text

    def agree(self, message, state):
        """Asking a host also starts its daemon again."""

        def states():
            items = [one.ax("admin", "status", "--all")["items"] for one in (self.sender, self.receiver)]
            return [found["state"] for some in items for found in some if found["id"] == message]

        eventually(lambda: states() == [state, state])

    def settle(self):
        """Until the hosts are linked, and every receipt and cancellation is confirmed."""

        def settled(machine):
            connected = machine.peers()[0]["connected"]
            with contextlib.closing(sqlite3.connect(f"file:{machine.home}/store.db?mode=ro", uri=True)) as db:
                return connected and not db.execute("SELECT 1 FROM outbox").fetchone()

        eventually(lambda: [settled(self.sender), settled(self.receiver)] == [True, True])

    def crashes(self, story, victim, moment, nth):
        """Play a story and check its outcome. False if it had fewer commits than `nth`."""
        machine = getattr(self, victim)
        armed = machine.cwd / "armed"
        machine.ax("daemon", "stop")
        arguments = [crashing.__file__, moment, str(nth), armed]
        if self._crashing_daemons:
            self._crashing_daemons.run([*arguments, "--detach"], machine.env, "/")
        else:
            machine.serve(sys.executable, "-I", *arguments)
        pid = eventually(lambda: machine.pid)
        self.settle()
        try:
            story(self, armed.touch)
            self.settle()
        finally:
            crashed = not crashing.disarm(armed)
        for host in (self.sender, self.receiver):
            stored = host.ax("admin", "status", "--all", "--limit", "1000")["items"]
            assert [one["id"] for one in stored] == self.ids[::-1]
        assert (machine.pid != pid) == crashed
        return crashed


@pytest.fixture(scope="module")
def pair(shared, forked):
    if not forked:
        yield Pair(shared, None)
        return
    with contextlib.closing(Forks(crashing.__name__, *DAEMON_MODULES)) as crashing_daemons:
        yield Pair(shared, crashing_daemons)


def fetched(pair, arm):
    """Send, intake, receipt, fetch, the client's word that it was shown, and the confirmations."""
    arm()
    message, text = pair.send()
    pair.agree(message, "delivered")
    assert [one["id"] for one in pair.bob.ax("messages", "inbox")["items"]] == [message]
    got = pair.bob.ax("messages", "fetch", message)
    assert (got["body"], got["repeat"]) == (text, False)
    pair.agree(message, "fetched")
    # A fetch that was shown but not recorded as such is offered again, under the same ID.
    assert [one["id"] for one in pair.bob.ax("messages", "fetch", "--all")["items"]] in ([], [message])


def queued(pair, arm):
    """With the link down, "may have left" is a commit of its own."""
    pair.receiver.ax("daemon", "stop")
    arm()
    message, text = pair.send()
    pair.agree(message, "delivered")
    assert [one["body"] for one in pair.bob.ax("messages", "fetch", "--all")["items"]] == [text]


def cancelled(pair, arm):
    message, _ = pair.send()
    pair.agree(message, "delivered")
    pair.settle()
    arm()
    pair.sender.ax("admin", "cancel", message)
    pair.agree(message, "cancelled")
    assert pair.bob.fails("messages", "fetch", message)["code"] == "cancelled"


@pytest.mark.parametrize(
    ("victim", "moment"), [("sender", "after"), ("receiver", "before"), ("receiver", "after")]
)
def test_a_crash_at_the_first_commit_loses_and_repeats_nothing(pair, victim, moment):
    assert pair.crashes(fetched, victim, moment, 1)


@pytest.mark.timeout(900)
@pytest.mark.parametrize("moment", ["before", "after"])
@pytest.mark.parametrize(
    ("story", "victim", "fewest"),
    [
        (fetched, "sender", 3),
        (fetched, "receiver", 4),
        (queued, "sender", 3),
        (cancelled, "sender", 2),
        (cancelled, "receiver", 2),
    ],
)
def test_a_crash_at_any_commit_loses_and_repeats_nothing(pair, story, victim, fewest, moment):
    survived = next(nth for nth in itertools.count(1) if not pair.crashes(story, victim, moment, nth))
    assert survived > fewest
