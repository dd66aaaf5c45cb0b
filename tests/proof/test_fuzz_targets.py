"""The fuzzer's targets on a few seeded inputs. `scripts/fuzz` runs them for longer, guided by coverage."""

import random

import msgpack
import msgspec
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from axd.api import order_table, request_table
from axd.base import peer_rights
from axd.fleet.upkeep import Upkeep
from axd.queues.queries import Query
from tests.programs.fuzz import answers, daemon, rights
from tests.programs.fuzz import fleet as fleet_targets
from tests.programs.fuzz import routes as route_targets
from tests.programs.fuzz.main import targets
from tests.programs.fuzz.mutation import mutate
from tests.programs.roster_model import parse

TARGETS = targets()
SLOW = ("presented_secret", "queue_answer", "carrier_answer")


@pytest.fixture(autouse=True)
def rig():
    """Each test has daemons of its own, since a target's inputs may remove what another needs."""
    yield
    daemon.RIG.close()


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] if name in SLOW else []) for name in TARGETS]
)
def test_no_input_gives_more_than_the_one_error(name):
    target = TARGETS[name]
    for seed in target.seeds:
        target(seed)

    # A smaller number is not a smaller input, so there is nothing to shrink.
    @settings(max_examples=max(100, 6 * len(target.seeds)), phases=[Phase.generate])
    @given(st.sampled_from(target.seeds), st.integers(0, 2**64), st.integers(1, 3))
    def mutated(data, number, changes):
        rng = random.Random(number)
        for _ in range(changes):
            data = mutate(data, rng, target.seeds)
        target(data)

    mutated()


def with_prompt_input(text):
    return msgpack.packb(["outlook", {"value": answers.overview_with_prompt(text)}])


def refused_count():
    return msgpack.packb(["queue.counts", {"value": {"refusal": {"code": "may_not_take", "text": "text"}}}])


def fetch_of_part(number):
    return msgpack.packb(["0.4.0", "Fetch", ["ann", {}], [["$theirs"], [], None, number]])


def parcel_that_reuses_an_id():
    letter = daemon.RECORDS[0][1] | {"id": "$ours", "files": []}
    return msgpack.packb({"epoch": "$epoch", "software": "1.0", "records": [["message", letter]]})


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("address", b"[fe80::1%e..h0]:7734"),
        ("local_request", msgpack.packb(["9" * 5000, "Todo", [None, {}], []])),
        ("settings", b"listen = " + b"9" * 5000),
        ("codex_record", b'{"type": "session_meta", "payload": {"cwd": "\\u0000"}}'),
        ("codex_record", b'{"other": ' + b"[" * 5000),
        ("owners_answer", with_prompt_input("{not JSON")),
        ("local_request", msgpack.packb(["0.4.0", "AwaitAnswer", [None, {}], ["m_a", -1]])),
        ("claude_record", b'{"other": ' + b"[" * 5000),
        ("parcel_contents", parcel_that_reuses_an_id()),
        ("queue_answer", refused_count()),
        ("local_request", msgpack.packb(["0.4.0", "Audit", [None, {}], [True, 2**63]])),
        ("local_request", msgpack.packb(["0.4.0", "Log", [None, {}], [[None, None, None, 2**63], [], True]])),
        ("local_request", fetch_of_part(-(2**62))),
    ],
    ids=[
        "an empty label",
        "a long version",
        "a long number",
        "NUL in a folder",
        "deep",
        "a prompt not in JSON",
        "a negative timeout",
        "a deep session file",
        "a reused ID",
        "a refused count",
        "an audit since a time that SQLite cannot hold",
        "all hosts' log since such a time",
        "a part far below the first",
    ],
)
def test_an_input_that_once_failed_fails_no_more(name, data):
    TARGETS[name](data)


def test_no_request_lacks_a_seed():
    assert {type(one).__name__ for one in daemon.REQUESTS} == request_table.TABLE.keys() - set(
        daemon.WITHHELD
    )
    of_carriers = {right for right in peer_rights.TABLE if str(right).startswith("carrier.")}
    assert {topic for topic, _ in route_targets.QUESTIONS} == of_carriers
    assert {topic for topic, _ in daemon.QUEUE_QUESTIONS} == {kind.TOPIC for kind in Query.__subclasses__()}
    assert {type(one).__name__ for one in rights.ORDERS} == order_table.TABLE.keys()
    others = {right for right in peer_rights.TABLE if isinstance(right, str)}
    others = {one for one in others if not one.startswith(("carrier.", "queue.", "control."))}
    assert {topic for topic, _, _ in rights.OWNERS_QUESTIONS} == others


@pytest.mark.parametrize("name", ["owners_answer", "order_answer", "queue_answer", "carrier_answer"])
def test_each_answer_among_the_seeds_is_asked_for_and_understood(name, monkeypatch):
    misshapen, convert = [], msgspec.convert

    def noting(*arguments, **options):
        try:
            return convert(*arguments, **options)
        except msgspec.ValidationError as error:
            misshapen.append(error)
            raise

    monkeypatch.setattr(msgspec, "convert", noting)
    for seed in TARGETS[name].seeds:
        topic, _ = msgpack.unpackb(seed)
        before = answers.TOLD[topic]
        TARGETS[name](seed)
        assert answers.TOLD[topic] > before, topic
        assert not misshapen, topic


def test_the_seeds_of_a_fleet_get_past_the_decoders(monkeypatch):
    answered, answer = [], Upkeep._answer

    async def noting(upkeep, card, hints, request):
        answered.append((card.id, type(request).__name__))
        return await answer(upkeep, card, hints, request)

    async def kinds_stored(world, _):
        raws = await world.here.sql("SELECT record FROM roster ORDER BY seq")
        assert [parse(raw).kind for (raw,) in raws] == ["admit", "admit", "admit", "set", "revoke"]

    monkeypatch.setattr(Upkeep, "_answer", noting)
    for target in (fleet_targets.knock, fleet_targets.roster_news):
        for seed in target.seeds:
            target(seed)
    assert [kind for host, kind in answered if host == fleet_targets.KEY.id] == ["Redemption", "Introduction"]
    daemon.RIG.run(kinds_stored, b"")
