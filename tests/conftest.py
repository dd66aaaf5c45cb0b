import collections
import contextlib
import gc
import os
import re
import signal
import sys

import pytest
import trio
from hypothesis import settings

from axd.store.migrations.__main__ import upgrade
from tests.support.cluster import Cluster, inline
from tests.support.forks import DAEMON_MODULES, Forks
from tests.support.lan import Lan
from tests.support.machines import Forked, Machines

settings.register_profile("ax", derandomize=True, database=None, deadline=None, max_examples=100)
settings.load_profile("ax")


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """Many tests wait for other processes, so it takes more workers than cores to keep the cores busy."""
    return len(os.sched_getaffinity(0)) + 1 if sys.platform == "linux" else None


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """Put the files that take longest first, so that no worker is left alone with one at the end."""

    def weight(tests):
        marks = {mark.name for test in tests for mark in test.iter_markers()}
        fixtures = {name for test in tests for name in test.fixturenames}
        # Only a long test has a time limit of its own, and only one with real processes needs forks.
        return "timeout" in marks, "slow" in marks, "forked" in fixtures, len(tests)

    files = collections.defaultdict(list)
    for item in items:
        files[item.path].append(item)
    items[:] = [item for tests in sorted(files.values(), key=weight, reverse=True) for item in tests]


def pytest_collection_finish():
    """Collect garbage as the daemon does. Walking all that was imported would take a tenth of the time."""
    gc.freeze()
    gc.set_threshold(20_000)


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


@pytest.fixture
def tmp_path(request, tmp_path_factory):
    """Give each test a path that no other has had, since a daemon that tests share remembers its folders.

    pytest's own fixture deletes the folder of a test that passed, and some versions then use its name again.
    """
    return tmp_path_factory.mktemp(re.sub(r"\W", "_", request.node.name)[:30])


@pytest.fixture(scope="session")
def empty_store(tmp_path_factory):
    path = tmp_path_factory.mktemp("store") / "store.db"
    upgrade(str(path))
    return path


@pytest.fixture
def cluster_folder(tmp_path_factory, tmp_path):
    """Every cluster has the same path in turn, because ax keeps a store's compiled statements by path."""
    folder = tmp_path_factory.getbasetemp() / "cluster"
    folder.mkdir()
    yield folder
    folder.rename(tmp_path / "cluster")


@pytest.fixture
async def cluster(nursery, cluster_folder, empty_store, request, monkeypatch):
    if "autojump_clock" in request.fixturenames:
        # While a thread worked, the clock would jump past every deadline, by as much as the load allowed.
        monkeypatch.setattr(
            trio.to_thread, "run_sync", lambda work, *given, **_: inline(lambda: work(*given))
        )
    return Cluster(nursery, cluster_folder, empty_store)


@pytest.fixture(scope="session")
def forked():
    """It is None except on Linux, since macOS does not promise that a fork works without an exec."""
    if sys.platform != "linux":
        yield None
        return
    with (
        contextlib.closing(Forks("ax.cli.main")) as commands,
        contextlib.closing(Forks("axd.main", *DAEMON_MODULES)) as daemons,
    ):
        yield Forked(commands, daemons)


@pytest.fixture
def machines(tmp_path, empty_store, forked):
    with contextlib.closing(Machines(tmp_path, empty_store, forked)) as made:
        yield made


@pytest.fixture
def lan():
    with Lan() as made:
        yield made
