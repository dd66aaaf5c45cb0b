"""A few seeds of a fleet's life, and proof that its checker can fail: each planted bug must be caught."""

import subprocess
import sys
import types

import pytest

from axd.archive.restoring import fleet_carryover
from axd.delivery.settling import removals
from axd.peers.exchange import intake
from axd.peers.roster import news, reconciling
from axd.peers.roster.membership import Roster
from axd.store.hosts import peers
from tests.programs.simulation.fleet_run import simulate_fleet
from tests.programs.simulation.world import Templates
from tests.proof.planting import assert_caught


@pytest.fixture(scope="module")
def templates(tmp_path_factory):
    return Templates(tmp_path_factory.mktemp("simulation"))


# In seed 21, a host whose admission is void joins again. In 22, a store fails for good during a join.
@pytest.mark.parametrize("seed", [0, *(pytest.param(one, marks=pytest.mark.slow) for one in (1, 2, 21, 22))])
def test_the_rules_hold(templates, seed):
    result = simulate_fleet(seed, templates)
    assert result.violations == [], f"replay it with: scripts/simulate --fleet --replay {seed}"
    assert result.tally["commits checked"] > 0


@pytest.mark.slow
def test_a_seed_repeats_exactly(templates):
    first, again = (simulate_fleet(2, templates, only=["restore", "steal", "join"]) for _ in range(2))
    assert first == again


def test_the_checkers_import_nothing_of_ax(pytestconfig):
    program = "import sys, tests.programs.checker, tests.programs.fleet_checker; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], cwd=pytestconfig.rootpath, text=True)
    packages = {name.partition(".")[0] for name in loaded.split()}
    assert packages.isdisjoint({"ax", "axd", "ax_platform", "crypto", "registry", "transport"})


def a_revocation_keeps_everything(patch):
    patch.setattr(Roster, "_is_kept", lambda *_: True)


def a_revoked_host_stays_a_peer(patch):
    patch.setattr(reconciling, "terms", types.SimpleNamespace(remove=lambda *_: None))


def a_worker_is_taken_for_an_own_host(patch):
    as_member = reconciling._as_member
    patch.setattr(reconciling, "_as_member", lambda *given: as_member(*given)._replace(member_role="own"))


def a_closing_link_is_still_heard(patch):
    def get(tx, host):
        return peers.get(tx, host)._replace(removed=False)

    patch.setattr(intake, "peers", types.SimpleNamespace(**{**vars(peers), "get": get}))


def a_restore_drops_the_newer_roster(patch):
    patch.setattr(fleet_carryover, "carry", lambda *_: None)


def rosters_are_never_compared(patch):
    patch.setattr(news, "compare", lambda *_: None)
    patch.setattr(news, "recheck", lambda *_: None)


def mail_waits_for_a_revoked_host(patch):
    patch.setattr(removals, "of_peer", lambda *_: types.SimpleNamespace(begin=lambda tx: 0))


# Each bug comes with what the checker must find, and with steps that bring it out in many seeds.
PLANTED = [
    (a_revocation_keeps_everything, {"intruder"}, "steal steal"),
    (a_revoked_host_stays_a_peer, {"intruder"}, "revoke revoke"),
    (a_worker_is_taken_for_an_own_host, {"intruder"}, "join"),
    (a_closing_link_is_still_heard, {"heeded"}, "steal steal " + "repeat_frame " * 12),
    (a_restore_drops_the_newer_roster, {"forgotten"}, "restore restore restore revoke revoke"),
    (rosters_are_never_compared, {"divided"}, "crash " * 4 + "rename " * 4),
    (mail_waits_for_a_revoked_host, {"unsettled"}, "steal " + "send " * 12),
]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("plant", "expected", "steps"), [pytest.param(*row, id=row[0].__name__) for row in PLANTED]
)
def test_a_planted_bug_is_caught(templates, plant, expected, steps):
    seeds = range(0, 120, 3)  # These have no route, and so take the least time.
    assert_caught(plant, expected, seeds, lambda seed: simulate_fleet(seed, templates, only=steps.split()))
