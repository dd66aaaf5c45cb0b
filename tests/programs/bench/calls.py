"""One write and one read through `Client`, each from a machine at rest and also back to back."""

from ax.calls.connection import this_caller
from ax.protocol import VERSION, wire
from ax.protocol.requests import mail
from tests.programs.bench import bare, bare_send
from tests.programs.bench.jetstream import JetStream
from tests.programs.bench.results import Result, Series
from tests.programs.bench.stage import catch_up_index, prose
from tests.programs.bench.timing import interleave, interleave_bursts, timed

_PUBLISH = "a NATS JetStream publish (unsigned, one host)"
_ECHO = "an echo from a trio server"


def send(stage):
    a, _ = stage.pair()
    ann, jetstream, commit = stage.client(a, "ann"), JetStream(stage), bare.commit(stage)
    stage.client(a, "bob")
    store = bare_send.sampler(stage, a.home / "store.db", ann.send("bob", prose()))
    samplers = (
        lambda: timed(ann.send, "bob", prose()),
        lambda: jetstream.publish(prose()),
        lambda: commit(prose()),
        lambda: store(prose()),
    )
    rested, hurried = _at_each_pace(stage, samplers)
    for name, pace, (ours, theirs, commits, stores), target in (
        ("send", "", rested, {"at_most": 1.5, "aim": 1}),
        ("send.burst", ", back to back", hurried, {}),
    ):
        reference = Series(_PUBLISH, theirs)
        yield Result(name, f"One local `Client.send`{pace}", "ms", ours, reference=reference, **target)
        title = f"Floor: one synced commit of a small row{pace}"
        yield Result(f"{name}.floor", title, "ms", commits, reference=reference)
        title = f"Floor: {bare_send.LABEL}{pace}"
        yield Result(f"{name}.rows", title, "ms", stores, reference=reference)


def status(stage):
    a, b = stage.pair()
    ann, echo = stage.client(a, "ann"), bare.echo(stage)
    stage.client(b, "bob")
    sent = ann.send("b/bob", prose())["id"]
    a.reaches(sent, "delivered")
    catch_up_index(ann)
    frame = wire.frame([VERSION, "Status", this_caller(agent="ann"), mail.Status(sent)])
    samplers = (lambda: timed(ann.status, sent), lambda: echo(frame))
    rested, hurried = _at_each_pace(stage, samplers)
    for name, pace, (ours, theirs), target in (
        ("status", "", rested, {"at_most": 5, "aim": 3}),
        ("status.burst", ", back to back", hurried, {}),
    ):
        yield Result(name, f"`Client.status`{pace}", "ms", ours, reference=Series(_ECHO, theirs), **target)


def _at_each_pace(stage, samplers):
    """Waking a process takes much of so short a call, so the two ratios can be far apart."""
    rested = interleave(stage.size(200, 5), *samplers)
    return rested, interleave_bursts(stage.size(20, 2), stage.size(50, 5), *samplers)
