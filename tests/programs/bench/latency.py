"""How long one message takes to reach an agent on another host."""

import concurrent.futures
import itertools
import json
import multiprocessing
import os
import time

from ax import Client
from tests.programs.bench import bare
from tests.programs.bench.hcom import Hcom
from tests.programs.bench.results import Result, Series
from tests.programs.bench.stage import prose
from tests.programs.bench.timing import await_rest, interleave, since


def latency(stage):
    relay = bare.relay(stage)
    (ours, floors), against = _beside_hcom(stage, sampler(stage, *stage.pair()), lambda: relay(prose()))
    title = "`Client.send` to a remote `Client.wait`"
    yield Result("latency", title, "ms", ours, at_most=0.14, aim=0.08, **against)
    yield Result("latency.floor", "Floor: a bare relay, with two commits and TLS", "ms", floors, **against)


def sampler(stage, a, b):
    ann = stage.client(a, "ann")
    stage.client(b, "bob")
    context = multiprocessing.get_context("spawn")
    arrivals, theirs = context.Pipe(duplex=False)
    stage.keep(context.Process(target=_keep_waiting, args=(b.home, theirs)))
    theirs.close()

    def sample():
        text = prose()
        start = time.monotonic()
        ann.send(f"{b.name}/bob", text)
        end, body = arrivals.recv()
        assert body == text
        return since(start, end)

    return sample


def _keep_waiting(home, arrivals):
    with Client(agent="bob", home=home) as bob:
        while True:
            message = bob.wait()
            arrivals.send((time.monotonic(), message["body"]))


def mcp(stage):
    a, b = stage.pair()
    server, bob = _McpServer(stage, stage.session(a, "ann")), stage.session(b, "bob")
    watcher = stage.enter_context(concurrent.futures.ThreadPoolExecutor(1))
    counts = itertools.count(1)

    def sample():
        noticed = watcher.submit(lambda: (bob.wait_for_notices(next(counts))[-1], time.monotonic()))
        arguments = {"to": "b/bob", "text": prose()}
        await_rest()
        start = time.monotonic()
        answer = server.call("tools/call", name="send", arguments=arguments)
        assert not answer.get("isError"), answer
        notice, end = noticed.result()
        sent = answer["_meta"]["ax"]["data"]["id"]
        assert sent in notice
        bob.ax("messages", "fetch", sent)
        return since(start, end)

    [ours], against = _beside_hcom(stage, sample)
    title = "MCP `send` to the notice at a remote session"
    yield Result("mcp", title, "ms", ours, at_most=0.25, aim=0.15, **against)


def _beside_hcom(stage, *samplers):
    """Return each sampler's results, and the fields of a `Result` that hold them against hcom's."""
    hcom = Hcom(stage)
    *ours, theirs = interleave(stage.size(50, 4), *samplers, lambda: hcom.latency(prose()))
    reference = Series("`hcom send` to a remote `hcom listen`", theirs)
    return ours, {"reference": reference, "api_against_process": True}


class _McpServer:
    """`ax mcp` as a session's child, spoken to in plain JSON-RPC so that no client library is timed."""

    def __init__(self, stage, session):
        requests, answers = stage.folder / "requests", stage.folder / "answers"
        os.mkfifo(requests)
        os.mkfifo(answers)
        session.start(["sh", "-c", 'exec ax mcp <"$0" >"$1"', requests, answers])
        self._requests = stage.enter_context(requests.open("w"))
        self._answers = stage.enter_context(answers.open())
        self._ids = itertools.count()
        client = {"name": "bench", "version": "0"}
        self.call("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=client)
        self._write(method="notifications/initialized")

    def call(self, method, **params):
        self._write(id=next(self._ids), method=method, params=params)
        return json.loads(self._answers.readline())["result"]

    def _write(self, **message):
        print(json.dumps({"jsonrpc": "2.0", **message}), file=self._requests, flush=True)
