"""Many messages between two hosts that are linked."""

import time

from ax.protocol.requests.mail import AwaitArrival
from tests.programs.bench import bare_pair, floor
from tests.programs.bench.hcom import Hcom
from tests.programs.bench.jetstream import JetStream
from tests.programs.bench.results import Result, Series
from tests.programs.bench.stage import KIB, catch_up_index, prose
from tests.programs.bench.timing import interleave


def sampler(stage, a, b, sender, recipient):
    ann, bob, count = stage.client(a, sender), stage.client(b, recipient), stage.size(5120, 512)

    def sample():
        messages = [(f"{b.name}/{recipient}", prose(KIB)) for _ in range(count)]
        before = bob.whoami()["unfetched"]
        start = time.monotonic()
        await_delivery(ann, ann.send_many(messages)[-1])
        elapsed = time.monotonic() - start
        check_arrival(a, bob, before + count)
        catch_up_index(ann)
        catch_up_index(bob)
        return count / elapsed

    return sample


def rate(stage):
    sample, hcom, jetstream = sampler(stage, *stage.pair(), "ann", "bob"), Hcom(stage), JetStream(stage)
    count = stage.size(5120, 512)
    pair = bare_pair.sampler(stage)
    ours, floors, published, sent, bare = interleave(
        stage.size(15, 1),  # Samples differ by about 5%, and more than 18 would fill the mailbox.
        sample,
        lambda: floor.rate(count, KIB),
        lambda: jetstream.rate([prose(KIB) for _ in range(count)]),
        lambda: hcom.rate([prose(KIB) for _ in range(stage.size(100, 10))]),
        lambda: pair([prose(KIB) for _ in range(count)]),
    )
    title, reference = "`send_many` of 1 KiB, delivered to another host", Series(floor.LABEL, floors)
    yield Result("rate", title, "msg/s", ours, at_least=0.75, aim=0.9, reference=reference)
    reference = Series("pipelined JetStream publishes (unsigned, one host)", published)
    yield Result("rate.nats", "The same, beside NATS", "msg/s", ours, at_least=1.4, reference=reference)
    yield Result("rate.pair", f"Floor: {bare_pair.LABEL}", "msg/s", bare, reference=reference)
    reference = Series("`hcom send` in a loop", sent)
    yield Result("rate.hcom", title, "msg/s", ours, reference=reference, api_against_process=True)


def await_delivery(sender, last):
    """Mail goes in order, so the last stands for all. Polling would add its pause to the time."""
    with sender._lent() as connection:
        connection.call(AwaitArrival(last["id"], "delivered", timeout=400), patience=None)


def check_arrival(origin, recipient, count):
    assert recipient.whoami()["unfetched"] == count
    assert [peer["queued"] for peer in origin.ax("peer", "list")["items"]] == [0]
