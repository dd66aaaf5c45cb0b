import os
import signal

import pytest
from hypothesis import settings

from axd.store.migrations.__main__ import upgrade
from tests.support.cluster import Cluster
from tests.support.lan import Lan
from tests.support.machines import Machines

settings.register_profile("ax", derandomize=True, database=None, deadline=None, max_examples=100)
settings.load_profile("ax")

# A shell starts a background job with these ignored, and every command that a test runs would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGQUIT, signal.SIG_DFL)


@pytest.fixture(autouse=True)
def no_real_agents(tmp_path_factory, monkeypatch):
    """The tests may run inside somebody's coding agent. Code in this process must not find it."""
    for name in list(os.environ):
        if name.startswith(("AX_", "CLAUDE", "CODEX", "XDG_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
    monkeypatch.setenv("AX_MDNS", "0")
    monkeypatch.setenv("AX_LISTEN", "127.0.0.1:0")


@pytest.fixture(scope="session")
def empty_store(tmp_path_factory):
    path = tmp_path_factory.mktemp("store") / "store.db"
    upgrade(str(path))
    return path


@pytest.fixture
async def cluster(nursery, tmp_path, empty_store):
    return Cluster(nursery, tmp_path, empty_store)


@pytest.fixture
def machines(tmp_path, empty_store):
    made = Machines(tmp_path, empty_store)
    yield made
    for machine in made.all:
        machine.close()


@pytest.fixture
def lan():
    with Lan() as made:
        yield made
