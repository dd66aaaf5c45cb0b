import contextlib
import os

import pytest

from tests.released.installations import Installation, Sources
from tests.support.machines import Machines


@pytest.fixture(scope="session")
def install(tmp_path_factory):
    """A function that makes a new installation of a release, such as "0.1"."""
    base = tmp_path_factory.getbasetemp()
    # Under xdist, each worker's folder is inside one that belongs to the whole run.
    sources = Sources((base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "releases")
    return lambda release: Installation(tmp_path_factory.mktemp("venv"), sources, release)


@pytest.fixture(scope="module")
def new_machines(tmp_path_factory, empty_store, forked):
    """A function that opens a set of machines, for a fixture that outlives one test."""
    return lambda: contextlib.closing(Machines(tmp_path_factory.mktemp("released"), empty_store, forked))
