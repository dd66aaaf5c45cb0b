"""Fixtures for stand-in sessions on the `desk` host. A test module names this in `pytest_plugins`."""

import contextlib
import itertools

import pytest

from tests.support.standins.agents import Agent, post_on

_numbers = itertools.count()


@pytest.fixture(scope="module")
def post(desk):
    with post_on(desk) as made:
        yield made


@pytest.fixture
def start(desk):
    """Starts a session with no mailbox: on `desk` and in a new folder, unless told otherwise."""
    with contextlib.ExitStack() as stack:

        def start(workspace=None, *, on=desk, **options):
            workspace = workspace or on.cwd / f"project{next(_numbers)}"
            workspace.mkdir(exist_ok=True)
            return stack.enter_context(Agent(on, workspace, **options))

        yield start


@pytest.fixture
def claude(start):
    """An idle session on `desk`, whose mailbox is `claude.name`."""
    session = start()
    session.set_up()
    return session
