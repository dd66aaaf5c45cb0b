"""Whole processes, from start to exit, against the interpreter doing only the imports that they need."""

import json
import sys

from tests.programs.bench.hcom import Hcom
from tests.programs.bench.results import Result, Series
from tests.programs.bench.stage import await_links, prose
from tests.programs.bench.timing import await_rest, interleave, run, timed, timed_in

CLIENT_IMPORTS = "import click, msgpack, socket, json"
# Only those that it loads in order to serve, since each one more would flatter the ratio.
_DAEMON_IMPORTS = "import msgpack, msgspec, nacl.bindings, psutil, sqlalchemy, trio"
_UNREAD = 10


def commands(stage):
    a, b = stage.pair()
    ann, bob, hcom = stage.session(a, "ann"), stage.client(b, "bob"), Hcom(stage)
    for _ in range(_UNREAD):
        listed = bob.send("a/ann", prose())["id"]

    def send():
        text = prose()
        elapsed, _ = timed_in(ann, "ax", "send", "b/bob", text)
        assert bob.wait(30)["body"] == text
        return elapsed

    def fetch():
        text = prose()
        sent = bob.send("a/ann", text)
        await_rest()
        elapsed, output = timed_in(ann, "ax", "messages", "fetch", sent["id"])
        assert text in output
        return elapsed

    def inbox():
        elapsed, output = timed_in(ann, "ax", "messages", "inbox")
        assert listed in output
        return elapsed

    def floor():
        return timed_in(ann, sys.executable, "-c", CLIENT_IMPORTS)[0]

    for sample, title, peer_label, peer_sample in (
        (send, "`ax send` to another host", "`hcom send`", lambda: hcom.send(prose())),
        (fetch, "`ax messages fetch`", "`hcom listen`", lambda: hcom.fetch(prose())),
        (inbox, "`ax messages inbox`", "`hcom events`", hcom.inbox),
    ):
        ours, floors, theirs = interleave(stage.size(30, 3), sample, floor, peer_sample)
        beside = {"reference": Series("Python and its imports", floors), "hcom": Series(peer_label, theirs)}
        yield Result(f"commands.{sample.__name__}", title, "ms", ours, at_most=1.35, **beside)


def hook(stage):
    a, _ = stage.pair()
    ann = stage.session(a, "ann")

    def call(event):
        given = json.dumps({"hook_event_name": event, "session_id": ann.id})
        return timed_in(ann, "ax-hook", "claude", input=given)

    def sample():
        elapsed, output = call("PostToolUse")
        assert not output
        return elapsed

    # A hook is also silent when it fails, so first see that it reaches the daemon and is recognised.
    assert "mailbox is ann" in call("SessionStart")[1]
    ours, floors = interleave(
        stage.size(50, 5), sample, lambda: timed_in(ann, sys.executable, "-c", "pass")[0]
    )
    reference = Series("`python -c pass`", floors)
    title = "`ax-hook` with nothing to do"
    yield Result("hook", title, "ms", ours, at_most=1.5, aim=1.2, reference=reference)


def first(stage):
    a, b = hosts = stage.lan(2)
    a.trust(b)
    b.trust(a)
    workspace = a.agent("ann").cwd
    await_links(hosts)
    a.ax("daemon", "stop")

    def time_of(*argv):
        return timed(run, [*a.prefix, *argv], a.env, workspace)

    def sample():
        assert a.pid is None
        elapsed = time_of("ax", "messages", "inbox")
        a.ax("daemon", "stop")
        return elapsed

    ours, floors = interleave(
        stage.size(12, 2), sample, lambda: time_of(sys.executable, "-c", _DAEMON_IMPORTS)
    )
    reference = Series("importing the daemon's dependencies", floors)
    yield Result("first", "First command, daemon not running", "ms", ours, at_most=1.6, reference=reference)
