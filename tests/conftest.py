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


@pytest.fixture(scope="session", autouse=True)
def ordinary_inheritance():
    """Keep the way that the tests were started from reaching the commands that they run.

    `nohup` and a shell's `&` ignore some signals, and every child would inherit that. A handler is not
    inherited, so one that does nothing protects this process alone.
    """
    # Python ignores these two itself, and `subprocess` restores them.
    for number in signal.valid_signals() - {signal.SIGPIPE, signal.SIGXFSZ}:
        if signal.getsignal(number) is signal.SIG_IGN:
            signal.signal(number, lambda *_: None)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    os.umask(0o022)


@pytest.fixture(autouse=True)
def no_real_agents(tmp_path_factory, monkeypatch):
    """The tests may run inside somebody's coding agent. Code in this process must not find it."""
    for name in list(os.environ):
        if name.startswith(("AX_", "CLAUDE", "CODEX", "XDG_", "TMUX")):
            monkeypatch.delenv(name)
    # These describe the terminal or the Git hook that the tests were started from.
    for name in ("COLUMNS", "LINES", "NO_COLOR", "FORCE_COLOR", "GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE"):
        monkeypatch.delenv(name, raising=False)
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
