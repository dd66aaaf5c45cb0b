"""Mail through a real PostgreSQL, beside a direct link: between two hosts, and with a fleet connected."""

import contextlib
import functools
import multiprocessing
import resource
import statistics
import subprocess
import time

import psutil
import trio

from ax.calls.connection import Connection, this_caller
from ax.protocol.paths import Home
from ax.protocol.requests.hosts import AddHub, AddPeer, OwnCard, Terms
from tests.programs.bench import latency, throughput
from tests.programs.bench.results import Result, Series
from tests.programs.bench.stage import KIB, megabytes, prose
from tests.programs.bench.timing import await_rest, cpu_seconds, interleave
from tests.released.installations import Installation, Sources
from tests.support.cluster import Cluster
from tests.support.machines import eventually
from tests.support.postgres import PASSWORD, Postgres

_DIRECT = "over a direct link"
_TO_EACH = 10
_WARM_UP = 20  # A connection plans its statements anew until it has run each about ten times.
# A host that is not told of a confirmation collects it after a little more than three seconds.
_LONE_SECONDS = 4.5

# These run in each host's own installation, since a client of the checkout would replace an older daemon.
_SENDER = """
import sys, ax
client = ax.Client(agent="eve")
for line in sys.stdin:
    client.send(sys.argv[1], line)
"""
_WAITER = """
import ax
client = ax.Client(agent="eve")
while True:
    print(client.wait()["body"].strip(), flush=True)
"""


def hub(stage):
    pairs = _pair_at(stage, _server(stage)), stage.pair()
    yield _latency(stage, "hub.latency", "Hub", [latency.sampler(stage, *pair) for pair in pairs])
    samplers = [throughput.sampler(stage, *pair, "cam", "dan") for pair in pairs]
    ours, direct = interleave(stage.size(5, 1), *samplers)
    title = "Hub: `send_many` of 1 KiB until all are delivered"
    yield Result("hub.rate", title, "msg/s", ours, at_least=1 / 3, reference=Series(_DIRECT, direct))
    _check_no_link(pairs[0][0])


def fleet(stage):
    size = stage.size(200, 6)
    server = _server(stage, max_connections=size + 10)
    centre, other = _pair_at(stage, server)
    samplers = [latency.sampler(stage, *pair) for pair in ((centre, other), stage.pair())]
    await_rest()
    before = _server_megabytes(server)
    names = [f"h{number}" for number in range(size - 2)]
    _gather(stage, server, centre, names)
    title = f"Hub with {size} hosts"

    sender = stage.client(centre, "cam")
    await_rest()
    start = time.monotonic()
    sent = sender.send_many((f"{name}/agent", prose(KIB)) for name in names * _TO_EACH)
    for last in sent[-len(names) :]:
        eventually(lambda last=last: sender.status(last["id"])["state"] == "delivered", 300)
    elapsed = time.monotonic() - start
    assert not any(peer["queued"] for peer in _peers(centre))
    yield Result("fleet.sending", f"{title}: one host delivers {len(sent):,} to the others", "s", [elapsed])
    eventually(lambda: _is_empty(server))  # The others are still collecting their confirmations.
    yield _latency(stage, "fleet.latency", title, samplers)

    [(connections,)] = server.sql("SELECT count(*) FROM pg_stat_activity WHERE application_name = 'ax'")
    yield Result("fleet.connections", f"{title}: connections", "", [connections], exactly=size)
    each = (_server_megabytes(server) - before) / len(names)
    yield Result("fleet.memory", f"{title}: the server's memory for each", "MB", [each])
    eventually(lambda: _is_empty(server))
    used, window = _cpu_meter(server), stage.size(30, 1)
    time.sleep(window)
    yield Result("fleet.cpu", f"{title}, idle: the server's share of a core", "%", [100 * used() / window])
    peak = megabytes(centre.pid, "VmHWM")
    yield Result("fleet.daemon", f"{title}: peak memory of a daemon paired with all", "MB", [peak])
    yield _lone_message(stage, server, (centre, other), title)
    _check_no_link(centre)


def _lone_message(stage, server, pair, title):
    """Means are compared, because ax 0.2 takes three parcels or five about equally often."""
    release = Installation(stage.folder / "release", Sources(stage.folder / "sources"), "0.2")
    old_pair = _pair_at(stage, server, "vw", bin=release.bin, fresh=True)
    senders = [_sender(stage, *pair), _sender(stage, *old_pair)]
    for send in senders * stage.size(_WARM_UP, 1):
        send()
    eventually(lambda: _is_empty(server))

    def cost(send):
        used = _cpu_meter(server)
        send()
        while True:
            time.sleep(stage.size(_LONE_SECONDS, 0.5))
            seconds = used()
            if _is_empty(server):
                return 1000 * seconds

    costs = interleave(stage.size(16, 1), *(functools.partial(cost, send) for send in senders))
    _check_no_link(old_pair[0])
    ours, theirs = ([statistics.mean(samples)] for samples in costs)
    title = f"{title}: the server's CPU for a lone message and its receipts"
    return Result("fleet.message", title, "ms", ours, at_most=0.5, reference=Series("with ax 0.2", theirs))


def _sender(stage, a, b):
    """Return a function that sends one message, and returns once a waiter on the other host has it."""

    def start(host, program, *arguments):
        host.agent("eve")
        command = [host.bin / "python", "-I", "-c", program, *arguments]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        host.started.append(process := subprocess.Popen(command, env=host.env, cwd=host.cwd, **pipes))
        return process

    waiter, sender = start(b, _WAITER), start(a, _SENDER, f"{b.name}/eve")

    def send():
        print(text := prose(), file=sender.stdin, flush=True)
        assert waiter.stdout.readline() == f"{text}\n"

    return send


def _latency(stage, name, title, samplers):
    ours, direct = interleave(stage.size(50, 4), *samplers)
    title = f"{title}: `Client.send` to a remote `Client.wait`"
    return Result(name, title, "ms", ours, at_most=3, reference=Series(_DIRECT, direct))


def _server(stage, **settings):
    return stage.enter_context(contextlib.closing(Postgres(**settings)))


def _pair_at(stage, server, names="xy", **more):
    """Hosts that listen on another port than their cards name, so that they meet only at the hub."""
    pair = [stage.host(name, AX_LISTEN="127.0.0.1:0", HUB_PASSWORD=PASSWORD, **more) for name in names]
    cards = [host.ax("peer", "card")["card"] for host in pair]
    for host, card in zip(pair, reversed(cards), strict=True):
        host.ax("hub", "add", "fleet", "--postgres", server.dsn, "--password-env", "HUB_PASSWORD")
        host.ax("peer", "add", card)
    eventually(lambda: all(peer["routes"] for host in pair for peer in _peers(host)))
    return pair


def _gather(stage, server, centre, names):
    """More hosts at the hub, each paired with `centre`."""
    context = multiprocessing.get_context("spawn")
    cards, theirs = context.Pipe(duplex=False)
    card = centre.ax("peer", "card")["card"]
    arguments = (_crowd, stage.folder / "crowd", stage.empty_store, server.dsn, card, names, theirs)
    stage.keep(context.Process(target=trio.run, args=arguments))
    theirs.close()
    with contextlib.closing(Connection(Home(centre.home), this_caller())) as connection:
        for card in cards.recv():
            connection.call(AddPeer(card, Terms()))
    eventually(lambda: all(peer["routes"] for peer in _peers(centre)), 120)


async def _crowd(folder, empty_store, dsn, centre, names, pipe):
    """Whole daemons, each with its own store and connection, in one process: apart they would take 15 GB."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    async with trio.open_nursery() as nursery:
        cluster, cards = Cluster(nursery, folder, empty_store), []
        for name in names:
            host = await cluster.host(name)
            await host.agent("agent")
            await host.call(AddHub("fleet", dsn, "ax", "HUB_PASSWORD", PASSWORD, None))
            await host.call(AddPeer(centre, Terms()))
            cards.append((await host.call(OwnCard()))["card"])
        pipe.send(cards)


def _peers(host):
    return host.ax("peer", "list", "--limit", "1000")["items"]


def _is_empty(server):
    return not server.sql("SELECT 1 FROM ax.ax_parcels LIMIT 1")


def _check_no_link(host):
    assert not any(peer["connected"] for peer in _peers(host)), "mail went by a direct link"


def _processes(server):
    first = psutil.Process(server.pid)
    return [first, *first.children()]


def _server_megabytes(server):
    """Proportional, since its processes share most of their pages."""
    total = 0
    for process in _processes(server):
        with contextlib.suppress(psutil.NoSuchProcess):
            total += process.memory_full_info().pss
    return total / 1e6


def _cpu_meter(server):
    """Gives a function for the seconds that the server's processes have used since."""

    def read():
        seconds = {}
        for process in _processes(server):
            with contextlib.suppress(OSError):
                seconds[process.pid] = cpu_seconds(process.pid)
        return seconds

    before = read()
    return lambda: sum(seconds - before.get(pid, 0) for pid, seconds in read().items())
