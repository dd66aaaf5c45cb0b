"""Seeds that draw tasks, and proof that their checker can fail: each planted bug must be caught."""

import functools

import pytest

from axd.delivery import failure_reports
from axd.delivery.settling import tasks
from axd.mail.composing import Composer
from axd.peers import after_restore
from axd.peers.exchange import merging
from axd.queues.serving import forwarding, granting
from axd.store.mail import deliveries
from axd.store.queues import grants, queues
from tests.programs.simulation.routes import kind_of
from tests.programs.simulation.run import simulate
from tests.programs.simulation.world import Templates
from tests.proof.planting import assert_caught

QUICK = (0, 1)  # one with no route, and one with a carrier


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return functools.partial(simulate, templates=Templates(tmp_path_factory.mktemp("tasks")), tasks=True)


@pytest.mark.parametrize(
    "seed", [seed if seed in QUICK else pytest.param(seed, marks=pytest.mark.slow) for seed in range(6)]
)
def test_the_promises_hold(run, seed):
    result = run(seed)
    assert result.violations == [], f"replay it with: scripts/simulate --tasks --replay {seed}"
    assert result.tally["takes"] > 0


@pytest.mark.slow
def test_a_seed_repeats_exactly(run):
    assert run(3).digest == run(3).digest


def result_leaves_the_lease_running(patch):
    def leased(tx, token, host):
        found = grants.get(tx, token)
        return found and (found, *deliveries.with_keys(tx, [(found.message, found.position)]))

    patch.setattr(tasks, "leased", leased)


def taken_task_is_granted_again(patch):
    def oldest(core, tx, queue):
        return next(iter(queues.tasks(tx, queue.id, tasks.UNFINISHED, 0, 1)), None)

    patch.setattr(granting, "_oldest_fit_task", oldest)


def lost_lease_uses_no_try(patch):
    patch.setattr(tasks, "reopen", functools.partial(tasks.reopen, was_seen=False))


def lease_never_runs_out(patch):
    patch.setattr(granting.Grants, "_has_run_out", lambda *_: False)


def result_is_not_passed_on(patch):
    patch.setattr(forwarding, "_reply", lambda core, survey, grant, _, __, tx: grants.drop(tx, grant.token))


def failure_is_not_reported(patch):
    patch.setattr(failure_reports, "send", lambda *_: None)


def first_receipt_stands(patch):
    patch.setattr(merging, "_is_later", lambda row, *_: row.task is None)


def stored_result_is_called_accepted(patch):
    sent = Composer._sent
    patch.setattr(Composer, "_sent", lambda *given, **more: sent(*given, **more) | {"accepted": True})


def taken_task_is_not_sent_again(patch):
    patch.setattr(after_restore, "_is_left_with_the_peer", lambda row: row.state == "delivered")


# Each bug comes with what the checker must find, and with steps that bring it out in many seeds.
PLANTED = [
    (result_leaves_the_lease_running, {"two results"}, "send_task answer_twice " * 3),
    (taken_task_is_granted_again, {"two takers"}, "send_task vanish vanish"),
    (lost_lease_uses_no_try, {"wrong tries"}, "send_task " + "mark_task " * 4),
    (lease_never_runs_out, {"unsettled"}, "send_task vanish " * 3),
    (result_is_not_passed_on, {"unanswered"}, "send_task do_task"),
    (failure_is_not_reported, {"unanswered"}, "send_task mark_task " * 5),
    (first_receipt_stands, {"unsettled"}, "send_task do_task " * 3),
    (stored_result_is_called_accepted, {"false state"}, "send_task regret_result " * 3),
    (taken_task_is_not_sent_again, {"unanswered"}, "roll_back send_task vanish " * 4),
]


@pytest.mark.slow
@pytest.mark.parametrize(("plant", "expected", "steps"), PLANTED, ids=[row[0].__name__ for row in PLANTED])
def test_a_planted_bug_is_caught(run, plant, expected, steps):
    seeds = (seed for seed in range(200) if kind_of(seed) == "direct")
    assert_caught(plant, expected, seeds, lambda seed: run(seed, only=steps.split()))
