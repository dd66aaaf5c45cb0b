"""Cuts the power at each sync of real commands and daemons, and starts a daemon on what the disk could keep.

`POWER_CUT_DRAWS=20 POWER_CUT_SEED=1` tries more of the outcomes of each cut, and other ones.
"""

import contextlib
import os

import pytest

from tests.programs.power import cutting, scenes
from tests.support.machines import Machines

pytestmark = pytest.mark.slow

DRAWS = int(os.environ.get("POWER_CUT_DRAWS", 1))
SEED = int(os.environ.get("POWER_CUT_SEED", 0))
SCENES = (
    scenes.first_start,
    scenes.mail_and_prune,
    scenes.backups,
    scenes.restore_over_a_host,
    scenes.restore_onto_nothing,
    scenes.migration,
)


@pytest.fixture(scope="module", params=SCENES, ids=lambda scene: scene.__name__)
def recording(request, tmp_path_factory, empty_store, forked):
    with contextlib.closing(Machines(tmp_path_factory.mktemp("power"), empty_store, forked)) as machines:
        return request.param(machines)


def test_no_cut_loses_what_was_acknowledged(recording):
    if failure := next(cutting.failures(recording, DRAWS, SEED), None):
        pytest.fail(f"Broken: {failure.promise}. {failure.report}", pytrace=False)


def test_each_promise_is_broken_once_the_syncs_that_it_needs_are_off(recording):
    needed = [(promise, kind) for promise in recording.promises for kind in promise.needs]
    assert needed
    assert not [(one.name, kind) for one, kind in needed if not cutting.breaks_without(recording, one, kind)]
