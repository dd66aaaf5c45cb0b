import contextlib
import itertools

import pytest

from tests.support.machines import Machines

_numbers = itertools.count()


@pytest.fixture(scope="module")
def shared(tmp_path_factory, empty_store, forked):
    """These machines last for a whole module, which saves starting their daemons for each test."""
    with contextlib.closing(Machines(tmp_path_factory.mktemp("shared"), empty_store, forked)) as made:
        yield made


@pytest.fixture(scope="module")
def desk(shared):
    """A running host. A test leaves it running, and keeps to mailboxes of its own."""
    return shared.running("desk")


@pytest.fixture
def me(desk):
    """A shell in the workspace of a new mailbox on `desk`, called `me.name`."""
    name = f"agent{next(_numbers)}"
    shell = desk.agent(name)
    shell.name = name
    return shell
