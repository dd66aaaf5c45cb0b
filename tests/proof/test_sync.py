"""`kill -9` leaves the page cache whole, so it cannot show a missing sync. strace on a real daemon can.

Each sync is slowed, so that an answer which does not wait for it would overtake it.
"""

import contextlib
import re
import sqlite3
import sys
from typing import NamedTuple

import pytest

from ax.daemon import service
from tests.support import needs
from tests.support.machines import eventually

SYNCS = ("fsync", "fdatasync")
WRITES = ("write", "pwrite64", "sendto", "sendmsg")
BODY = "a-body-to-look-for"
CONTENT = "an-attachment-to-look-for"

# The link is encrypted, so a receipt is known by its size: a ping or bare answer is shorter than a signature.
SIGNATURE_BYTES = 64

CARELESS = """
import os
from axd.main import main
from axd.store.writer import Store

plain = Store.__init__

def careless(store, *arguments, **more):
    plain(store, *arguments, **more)
    store._driver.execute("PRAGMA synchronous = OFF")

Store.__init__ = careless
os.fsync = lambda descriptor: None
main()
"""


class Call(NamedTuple):
    name: str
    target: str
    text: str
    result: int
    began: int  # both are lines of the trace
    ended: int


def parse(trace):
    """The calls that succeeded, as they began. strace splits one in two if another thread's comes between."""
    calls, unfinished = [], {}
    for number, line in enumerate(trace.split("\n")[:-1]):
        thread, _, text = line.partition(" ")
        began = number
        if text.endswith("<unfinished ...>"):
            unfinished[thread] = number, text
            continue
        if text.lstrip().startswith("<...") and thread in unfinished:
            began, start = unfinished.pop(thread)
            text = start + text
        if found := re.fullmatch(r" *(\w+)\(\d+<(.+?)>[,) ](.*)= (\d+)(?: \(DELAYED\))?", text):
            calls.append(Call(found[1], found[2], found[3], int(found[4]), began, number))
    return sorted(calls, key=lambda call: call.began)


def writes(place, needle):
    return lambda call: call.name in WRITES and place in call.target and needle in call.text


def is_receipt(call):
    return call.name in WRITES and call.target.startswith("TCP") and call.result > SIGNATURE_BYTES


class Traced:
    """Bob's daemon runs under strace, linked to Ann's."""

    def __init__(self, machines, folder, command):
        strace = needs.program("strace")
        self.a, self.b = machines.paired("a", "b")
        self.ann, self.bob = self.a.agent("ann"), self.b.agent("bob")
        self._trace = folder / "trace"
        self.b.kill()
        self.b.serve(
            *(strace, "--daemonize", "--follow-forks", "--seccomp-bpf", "--decode-fds=all", "-s8192"),
            f"--output={self._trace}",
            f"--trace={','.join(SYNCS + WRITES)}",
            f"--inject={','.join(SYNCS)}:delay_enter=50ms",
            *command,
        )
        # Once a receipt has come back, the link's opening frames are behind it.
        self.deliver("warming up")
        self.begin()

    def deliver(self, *arguments):
        message_id = self.ann.ax("send", "b/bob", *arguments)["id"]
        self.a.reaches(message_id, "delivered")
        return message_id

    def begin(self):
        """Wait until neither host owes the other anything, and forget the calls so far."""
        eventually(lambda: not _owed(self.a) and not _owed(self.b))
        self._start = self._trace.read_text().count("\n")

    def calls(self):
        return [call for call in parse(self._trace.read_text()) if call.began >= self._start]

    def first(self, wanted, after=None):
        start = after.ended if after else -1
        return eventually(lambda: next((c for c in self.calls() if c.began > start and wanted(c)), None))

    def synced(self, path, after, before):
        return any(
            call.name in SYNCS
            and call.target == path
            and after.ended < call.began
            and call.ended < before.began
            for call in self.calls()
        )

    def logged_before(self, needle, answer):
        """Whether the WAL was synced between taking this text and the answer."""
        written = self.first(writes("store.db-wal", needle))
        return self.synced(written.target, written, self.first(answer))


def _owed(machine):
    with contextlib.closing(sqlite3.connect(f"file:{machine.home}/store.db?mode=ro", uri=True)) as store:
        return store.execute("SELECT count(*) FROM outbox").fetchone()[0]


def synced_in_time(traced):
    """For each promise, whether its sync came before its answer."""
    found = {}
    message_id = traced.deliver(BODY)
    found["message before receipt"] = traced.logged_before(BODY, is_receipt)

    traced.begin()
    traced.bob.ax("messages", "fetch", message_id)
    found["fetch before body"] = traced.logged_before("fetched", writes("UNIX", BODY))

    traced.begin()
    (traced.ann.cwd / "file").write_text(CONTENT)
    traced.deliver("see the file", "--attach", "file")
    written = traced.first(writes("/files/", CONTENT))
    receipt = traced.first(is_receipt, after=written)  # an earlier long frame asks for the file
    found["attachment before receipt"] = traced.synced(written.target, written, receipt)
    folder = written.target.rpartition("/")[0]
    found["attachment's name before receipt"] = traced.synced(folder, written, receipt)

    traced.begin()
    with traced.b.client("bob") as client:
        [sent] = client.send_many([("a/ann", "a batch does not wait for its receipt")])
    found["message before result"] = traced.logged_before(sent["id"], writes("UNIX", sent["id"]))
    return found


def test_nothing_is_confirmed_before_it_is_synced(machines, tmp_path):
    found = synced_in_time(Traced(machines, tmp_path, service.COMMAND))
    assert found == dict.fromkeys(found, True)


@pytest.mark.slow
def test_a_daemon_that_does_not_sync_fails_every_check(machines, tmp_path):
    found = synced_in_time(Traced(machines, tmp_path, [sys.executable, "-I", "-c", CARELESS]))
    assert found == dict.fromkeys(found, False)
