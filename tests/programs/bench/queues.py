"""What a queue costs: beside plain requests, and when it is full."""

import concurrent.futures
import functools
import multiprocessing
import time

from ax import Client
from tests.programs.bench.results import Result, Series
from tests.programs.bench.stage import catch_up_index, prose
from tests.programs.bench.timing import await_rest, interleave, timed
from tests.support.machines import eventually

_TAKERS = [f"taker{number}" for number in range(4)]
_SMALL = 100


def queues(stage):
    a, b = stage.pair()
    yield _rate(stage, a, b)
    yield _depth(stage, a, b)


def _rate(stage, a, b):
    sender, each = stage.client(a, "ann"), stage.size(100, 5)
    sender.create_queue("jobs")
    takers = [stage.client(b, name) for name in _TAKERS]
    orders = [_start_taker(stage, b, name) for name in _TAKERS]

    def sample(queue):
        """Plain requests are delivered before the clock starts, while a task has yet to cross the link."""
        addresses = [queue or f"b/{name}" for name in _TAKERS] * each
        with concurrent.futures.ThreadPoolExecutor(8) as executor:
            list(executor.map(lambda address: sender.send(address, prose(), request=True), addresses))
        assert sum(one.whoami()["unfetched"] for one in takers) == (0 if queue else len(addresses))
        for client in (sender, takers[0]):
            catch_up_index(client)
        answers = sender.whoami()["unfetched"] + len(addresses)
        await_rest()
        start = time.monotonic()
        for order in orders:
            order.send((queue, each))
        for order in orders:
            order.recv()
        eventually(lambda: sender.whoami()["unfetched"] == answers)
        return len(addresses) / (time.monotonic() - start)

    rounds = stage.size(5, 1)
    tasks, plain = interleave(rounds, lambda: sample("a/jobs"), lambda: sample(None))
    [counts] = sender.queues()["items"]
    assert counts["done"] == (rounds + 1) * each * len(_TAKERS), counts
    title, reference = "Four remote takers finish tasks", Series("fetching and answering requests", plain)
    return Result("queues.rate", title, "msg/s", tasks, at_least=0.5, reference=reference)


def _start_taker(stage, host, name):
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    stage.enter_context(ours)  # This is closed only once the taker has been ended.
    stage.keep(context.Process(target=_answer, args=(host.home, name, theirs)))
    theirs.close()
    return ours


def _answer(home, name, orders):
    with Client(agent=name, home=home) as client:
        while True:
            queue, count = orders.recv()
            for _ in range(count):
                asked = client.take(queue) if queue else client.wait()
                client.reply(asked["id"], prose())
            orders.send(None)


def _depth(stage, a, b):
    total = stage.size(100_000, 2000)
    full, small = interleave(stage.size(60, 5), _filled(stage, a, total), _filled(stage, b, _SMALL))
    title, reference = f"`Client.take` with {total:,} open", Series(f"with {_SMALL} open", small)
    return Result("queues.take", title, "ms", full, at_most=1.3, reference=reference)


def _filled(stage, host, count):
    """Return a sampler of takes on the queue's own host, where no link's delay hides what the queue costs."""
    sender, taker = stage.client(host, "filler"), stage.client(host, "worker")
    address = sender.create_queue("deep")["address"]
    for _ in range(10):  # in parts, so that no one search has to index it all
        sender.send_many((address, prose()) for _ in range(count // 10))
        catch_up_index(sender)
    assert [one["open"] for one in sender.queues()["items"] if one["address"] == address] == [count]
    return functools.partial(_take_and_refill, sender, taker, address)


def _take_and_refill(sender, taker, address):
    taken = []
    elapsed = timed(lambda: taken.append(taker.take(address)))
    assert taker.reply(taken[0]["id"], prose())["accepted"]
    sender.send(address, prose())
    catch_up_index(sender)
    return elapsed
