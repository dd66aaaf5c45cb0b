"""What `ax web` costs in a large fleet: its first page, a send, and readers that wait."""

import contextlib
import functools
import json

from ax.protocol.requests.access import CreateToken
from tests.programs.bench import large_fleet, page_loads
from tests.programs.bench.results import Result, Series
from tests.programs.bench.stage import megabytes, prose
from tests.programs.bench.timing import await_rest, interleave, timed
from tests.support.web import Web


def web(stage):
    fleet = large_fleet.build(stage)
    server = stage.enter_context(Web(fleet.hosts[0], "--rate-limit", "100000"))
    yield from _sends(stage, fleet, server)
    yield from page_loads.pages(stage, fleet, server)
    yield from _metrics(stage, fleet, server)
    yield from _readers(stage, fleet, server)


def _sends(stage, fleet, server):
    first, second, *_ = fleet.hosts
    client, token = stage.client(first, "program"), server.token("job")
    connection = stage.enter_context(contextlib.closing(server.connect()))

    def over_http(to, text):
        _request(connection, "POST", "/api/v1/messages", token, {"to": to, "text": text})
        _answer(connection, 201)

    def sample(send, to):
        return timed(send, to, prose())

    # The recipients have no session, whose waking would add the same time to both and flatter the ratio.
    for name, host in (("local", first), ("remote", second)):
        stage.client(host, "sink")
        samplers = (functools.partial(sample, send, f"{host.name}/sink") for send in (over_http, client.send))
        ours, direct = interleave(stage.size(50, 4), *samplers)
        title = f"An HTTP send to a {name} mailbox"
        yield Result(
            f"web.send.{name}", title, "ms", ours, at_most=2, reference=Series("`Client.send`", direct)
        )


def _metrics(stage, fleet, server):
    token = server.token("--metrics")

    def scrape():
        assert b"ax_deliveries" in server.request("GET", "/metrics", token=token).body

    [samples] = interleave(stage.size(5, 1), lambda: timed(scrape))
    yield Result("web.metrics", f"`/metrics` with {fleet.title}", "ms", samples)


def _readers(stage, fleet, server):
    """This comes last, so that the process still holds whatever the console and the sends made it load."""
    count = stage.size(200, 5)
    tokens = [fleet.hosts[0].call(CreateToken(f"reader{number}"))["token"] for number in range(count)]
    connections = [stage.enter_context(contextlib.closing(server.connect())) for _ in tokens]
    for connection, token in zip(connections, tokens, strict=True):
        _request(connection, "GET", "/api/v1/inbox?wait=100", token)
    await_rest()
    memory = megabytes(server.process.pid, "VmRSS")
    listing = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
    accept = {"Accept": "application/json, text/event-stream"}
    assert b'"tools"' in server.request("POST", "/mcp", token=tokens[0], json=listing, headers=accept).body
    with_mcp = megabytes(server.process.pid, "VmRSS")

    # Each gets mail that is sent only now, which shows that it was waiting.
    sent = stage.client(fleet.hosts[0], "waker").send_many((f"reader{n}", prose()) for n in range(count))
    for connection, message in zip(connections, sent, strict=True):
        assert [one["id"] for one in _answer(connection, 200)["items"]] == [message["id"]]
    yield Result("web.memory", f"`ax web` with {count} waiting readers: memory", "MB", [memory], at_most=120)
    yield Result("web.memory.mcp", "The same, once `/mcp` has been used", "MB", [with_mcp], at_most=120)


def _request(connection, method, path, token, fields=None):
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    connection.request(method, path, fields and json.dumps(fields).encode(), headers)


def _answer(connection, status):
    response = connection.getresponse()
    body = response.read()
    assert response.status == status, body
    return json.loads(body)["data"]
