import logging

import pytest

from tests.support.sockets import MemoryNet
from tests.transport.hosts import Hosts


@pytest.fixture
def clock(autojump_clock):
    """pytest-trio installs a clock only when the test itself names it."""
    return autojump_clock


@pytest.fixture
def net():
    return MemoryNet()


@pytest.fixture
async def hosts(net, nursery, tmp_path):
    return Hosts(net, nursery, tmp_path)


@pytest.fixture(autouse=True)
def no_hidden_bugs(caplog):
    """An error boundary logs what it did not expect, where a test would otherwise miss it."""
    yield
    errors = [record for record in caplog.get_records("call") if record.levelno >= logging.ERROR]
    assert not errors
