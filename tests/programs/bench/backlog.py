"""A large backlog on its way to a host that has come back, and what it does to the agents of both hosts."""

import concurrent.futures
import itertools
import sys
import time
from dataclasses import dataclass, field

from tests.programs.bench import floor
from tests.programs.bench.commands import CLIENT_IMPORTS
from tests.programs.bench.results import Result, Series
from tests.programs.bench.stage import KIB, catch_up_index, megabytes, prose
from tests.programs.bench.throughput import await_delivery, check_arrival
from tests.programs.bench.timing import await_rest, run, since, timed

# Back to back, the samples would take one of the cores from the daemons that they are to observe.
_PAUSE_SECONDS = 0.04
_IDLE = "the p95 of the same when idle"


@dataclass
class _Times:
    commands: list = field(default_factory=list)
    imports: list = field(default_factory=list)
    calls: list = field(default_factory=list)


def backlog(stage):
    count, enough = stage.size(100_000, 2000), stage.size(100, 2)
    idle, busy, rates, floors, peaks = _Times(), _Times(), [], [], []
    # One backlog is gone too soon for a p95, so there are as many as it takes, each between new hosts.
    while len(busy.commands) < enough:
        a, b = hosts = stage.pair([f"{name}{len(rates)}" for name in "ab"])
        ann, bob, agents = stage.client(a, "ann"), stage.client(b, "bob"), _Agents(stage, hosts)
        await_rest()
        while len(idle.commands) < min(enough, len(busy.commands) + enough // 2):
            agents.take_turn(idle)

        b.ax("daemon", "stop")
        for _ in range(10):  # in parts, so that no one search has to index it all
            last = ann.send_many((f"{b.name}/bob", prose(KIB)) for _ in range(count // 10))[-1]
            catch_up_index(ann)
        floors += _floors(stage)
        rates.append(count / _drain(b, ann, last, lambda agents=agents: agents.take_turn(busy)))
        check_arrival(a, bob, count)
        peaks.append([megabytes(host.pid, "VmHWM") for host in hosts])
        for host in hosts:  # or the receiver would index its mail during the floor's samples
            host.ax("daemon", "stop")
        floors += _floors(stage)

    for name, title, must, aim in (
        ("calls", "`Client` calls", 8, 4),
        ("commands", "Whole commands", 1.8, 1.4),
    ):
        title, reference = f"{title} during a backlog of {count:,}", Series(_IDLE, getattr(idle, name))
        target = {"at_most": must, "aim": aim, "by_p95": True}
        yield Result(f"backlog.{name}", title, "ms", getattr(busy, name), reference=reference, **target)
    title = f"Floor: Python and a command's imports during a backlog of {count:,}"
    yield Result(
        "backlog.imports", title, "ms", busy.imports, reference=Series(_IDLE, idle.imports), by_p95=True
    )
    title, reference = f"A backlog of {count:,} drains", Series(floor.LABEL, floors)
    yield Result("backlog.rate", title, "msg/s", rates, at_least=0.5, reference=reference)
    for role, each in zip(("sender", "receiver"), zip(*peaks, strict=True), strict=True):
        yield Result(f"backlog.{role}", f"Backlog: the {role}'s peak memory", "MB", [max(each)], at_most=150)


def _floors(stage):
    await_rest()
    return [floor.rate(stage.size(5120, 512), KIB) for _ in range(2)]


def _drain(receiver, sender, last, meanwhile):
    """Start the receiver, and return the seconds until it has all the mail."""

    def await_end():
        await_delivery(sender, last)
        return time.monotonic()

    start = time.monotonic()
    receiver.ax("daemon", "start")
    with concurrent.futures.ThreadPoolExecutor(1) as executor:
        end = executor.submit(await_end)
        meanwhile()
        while not end.done():
            meanwhile()
    return end.result() - start


class _Agents:
    """Each host has two, which write to themselves, list and fetch: one by commands, and one by `Client`."""

    def __init__(self, stage, hosts):
        self._clients = [stage.client(host, "caller") for host in hosts]
        shells = [host.agent("local") for host in hosts]
        self._commands = itertools.cycle(itertools.product(("send", "inbox", "fetch"), shells))

    def take_turn(self, times):
        """Time one command, each call on each host, and then a bare start of Python. No two overlap."""
        verb, shell = next(self._commands)
        arguments = {"send": ["send", "local", prose()], "fetch": ["messages", "fetch", "--all"]}
        argv = ["ax", *arguments.get(verb, ["messages", verb])]
        times.commands.append(timed(run, argv, shell.machine.env, shell.cwd))
        for client in self._clients:
            sent = _call(times, client.send, "caller", prose())
            _call(times, client.inbox)
            _call(times, client.fetch, sent["id"])
        argv = [sys.executable, "-c", CLIENT_IMPORTS]
        times.imports.append(timed(run, argv, shell.machine.env, shell.cwd))


def _call(times, method, *arguments):
    time.sleep(_PAUSE_SECONDS)
    start = time.monotonic()
    answer = method(*arguments)
    times.calls.append(since(start))
    return answer
