"""Many messages between two hosts: sent while they are linked, and queued while they are not."""

import concurrent.futures
import itertools
import threading
import time

from tests.programs.bench import floor
from tests.programs.bench.results import Result, Series
from tests.programs.bench.stage import KIB, catch_up_index, megabytes, prose
from tests.programs.bench.timing import await_rest, interleave, run, timed
from tests.support.machines import eventually

_FLOOR = "one thread that signs, verifies and inserts"
# Back to back, the commands would take one of the cores from the daemons that they are to observe.
_COMMAND_PAUSE_SECONDS = 0.25


def sampler(stage, a, b, sender, recipient):
    ann, bob, count = stage.client(a, sender), stage.client(b, recipient), stage.size(5120, 512)

    def sample():
        messages = [(f"{b.name}/{recipient}", prose(KIB)) for _ in range(count)]
        before = bob.whoami()["unfetched"]
        start = time.monotonic()
        _await_delivery(ann, ann.send_many(messages)[-1])
        elapsed = time.monotonic() - start
        _check_arrival(a, bob, before + count)
        catch_up_index(ann)
        catch_up_index(bob)
        return count / elapsed

    return sample


def rate(stage):
    sample, hcom = sampler(stage, *stage.pair(), "ann", "bob"), stage.hcom()
    count, rounds = stage.size(5120, 512), stage.size(5, 1)

    def peer_sample():
        return hcom.rate([prose(KIB) for _ in range(stage.size(100, 10))])

    ours, floors, theirs = interleave(rounds, sample, lambda: floor.rate(count, KIB), peer_sample)
    yield Result(
        "rate",
        "`send_many` of 1 KiB until all are delivered",
        "msg/s",
        ours,
        at_least=0.5,
        reference=Series(_FLOOR, floors),
        hcom=Series("`hcom send` in a loop", theirs),
        api_against_process=True,
    )


def backlog(stage):
    a, b = hosts = stage.pair()
    ann, bob = stage.client(a, "ann"), stage.client(b, "bob")
    shells = [host.agent("local") for host in hosts]
    count = stage.size(100_000, 2000)
    b.ax("daemon", "stop")
    for _ in range(10):  # in parts, so that no one search has to index it all
        last = ann.send_many(("b/bob", prose(KIB)) for _ in range(count // 10))[-1]
        catch_up_index(ann)

    def floors():
        await_rest()
        return [floor.rate(stage.size(5120, 512), KIB) for _ in range(3)]

    before, drained = floors(), threading.Event()
    with concurrent.futures.ThreadPoolExecutor(1) as executor:
        start = time.monotonic()
        b.ax("daemon", "start")
        commands = executor.submit(_time_commands, shells, drained)
        try:
            _await_delivery(ann, last)
            elapsed = time.monotonic() - start
        finally:
            drained.set()
    _check_arrival(a, bob, count)
    peaks = {"sender": megabytes(a.pid, "VmHWM"), "receiver": megabytes(b.pid, "VmHWM")}
    for host in hosts:  # or the receiver would index its mail during the floor's samples
        host.ax("daemon", "stop")

    title, reference = f"A backlog of {count:,} drains", Series(_FLOOR, before + floors())
    yield Result("backlog.rate", title, "msg/s", [count / elapsed], at_least=0.5, reference=reference)
    for role, peak in peaks.items():
        yield Result(f"backlog.{role}", f"Backlog: the {role}'s peak memory", "MB", [peak], at_most=150)
    processes, calls = commands.result()
    title = "Backlog: local commands meanwhile, whole process"
    yield Result("backlog.commands", title, "ms", processes, at_most=100, by_p95=True)
    title = "Backlog: local calls meanwhile, through `Client`"
    yield Result("backlog.calls", title, "ms", calls, at_most=100, by_p95=True)


def _time_commands(shells, drained):
    samples, calls = [], []
    for verb, shell in itertools.cycle(itertools.product(("send", "inbox", "fetch"), shells)):
        arguments = {"send": ["send", "local", prose()], "fetch": ["messages", "fetch", "--all"]}
        argv = ["ax", *arguments.get(verb, ["messages", verb])]
        samples.append(timed(run, argv, shell.machine.env, shell.cwd))
        with shell.machine.client("local") as client:
            calls.append(timed(client.inbox) if verb != "send" else timed(client.send, "local", prose()))
        if drained.wait(_COMMAND_PAUSE_SECONDS):
            break
    return samples, calls


def _await_delivery(sender, last):
    """Mail goes in order, so the last stands for all, and asking about one costs the daemon little."""
    eventually(lambda: sender.status(last["id"])["state"] == "delivered", 400)


def _check_arrival(origin, recipient, count):
    assert recipient.whoami()["unfetched"] == count
    assert [peer["queued"] for peer in origin.ax("peer", "list")["items"]] == [0]
