"""A quick set of seeds, and proof that the checker can fail: each planted bug must be caught."""

import types

import pytest

from axd import admission, pickup, reports, states
from axd.exchange.intake import Intake
from axd.exchange.outbox import Outbox, _Batch
from axd.states import Event, Stage
from axd.store import history, outbox
from crypto import records
from tests.proof import world
from tests.proof.simulation import simulate
from tests.proof.world import Templates


@pytest.fixture(scope="module")
def templates(tmp_path_factory):
    return Templates(tmp_path_factory.mktemp("simulation"))


@pytest.mark.parametrize(
    "seed", [*range(6), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(6, 40))]
)
def test_the_promises_hold(templates, seed):
    result = simulate(seed, templates)
    assert result.violations == [], f"replay it with: scripts/simulate --replay {seed}"
    assert result.tally["messages"] > 0


def test_a_seed_repeats_exactly(templates):
    assert simulate(3, templates).digest == simulate(3, templates).digest != simulate(4, templates).digest


def receipt_before_its_commit(patch):
    take = Intake.take

    async def hasty(intake, frame):
        node, peer = intake._node, intake._peer
        for message in (one.record for one in frame.offered):
            if isinstance(message, records.Message) and peer.id in node.links:
                ours = [at for at, to in enumerate(message.to) if to.host == node.id]
                said = tuple(records.Standing(id=message.id, position=at, state="delivered") for at in ours)
                receipt = records.sign(
                    records.Receipt(by=node.id, audience=peer.id, deliveries=said), node.key
                )
                await node.links[peer.id].outbox._offer(_Batch(0, (receipt,)), bulk=False)
        return await take(intake, frame)

    patch.setattr(Intake, "take", hasty)


def leaving_is_not_recorded(patch):
    patch.setitem(states.TABLE[Stage.QUEUED], Event.LEFT, Stage.QUEUED)


def cancel_asks_nobody(patch):
    patch.setitem(states.TABLE[Stage.DELIVERED], Event.CANCEL, Stage.CANCELLED)


def no_tombstone(patch):
    patch.setattr(history, "add_tombstone", lambda *_: None)


def late_receipt_is_ignored(patch):
    patch.setitem(states.TABLE, Stage.EXPIRED_UNSURE, {})


def deferral_stalls_nothing(patch):
    made = admission.Admission.__init__

    class Forgetful(dict):
        def __contains__(self, pair):
            return False

    def forgetful(self, *arguments):
        made(self, *arguments)
        self.stalled = Forgetful()

    patch.setattr(admission.Admission, "__init__", forgetful)
    patch.setattr("axd.exchange.outbox._pair", lambda rows: None)


def receipt_is_sent_only_once(patch):
    offer = Outbox._control

    def once(self, tx):
        batch = offer(self, tx)
        outbox.confirm(tx, self._host, map(records.digest, batch.records))
        return batch

    patch.setattr(Outbox, "_control", once)


def repeat_is_stored_again(patch):
    start = world.Host.start

    async def unguarded(host):
        await start(host)
        await host.sql("DROP INDEX IF EXISTS messages_by_id")

    patch.setattr(world.Host, "start", unguarded)
    patch.setattr(admission, "messages", types.SimpleNamespace(by_ids=lambda *_: {}))


def unshown_mail_stays_hidden(patch):
    patch.setattr(pickup, "abandon", lambda *_: None)


def sender_is_not_told(patch):
    patch.setattr(reports, "send", lambda *_: None)


PLANTED = [
    (receipt_before_its_commit, {"false state", "lost"}),
    (leaving_is_not_recorded, {"false state"}),
    (cancel_asks_nobody, {"false state"}),
    (no_tombstone, {"false state"}),
    (late_receipt_is_ignored, {"unsettled"}),
    (deferral_stalls_nothing, {"out of order"}),
    (receipt_is_sent_only_once, {"unsettled"}),
    (repeat_is_stored_again, {"duplicated"}),
    (unshown_mail_stays_hidden, {"lost"}),
    (sender_is_not_told, {"untold"}),
]


@pytest.mark.slow
@pytest.mark.parametrize(("plant", "expected"), PLANTED, ids=[plant.__name__ for plant, _ in PLANTED])
def test_a_planted_bug_is_caught(templates, monkeypatch, plant, expected):
    for count in (3, 4, 5):
        templates.make(count)
    plant(monkeypatch)
    for seed in range(150):
        if expected & {kind for kind, *_ in simulate(seed, templates).violations}:
            print("caught at", seed)
            return
    pytest.fail("no seed showed it")
