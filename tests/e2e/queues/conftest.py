"""Queues are on `desk`. Their tasks are sent from there, and taken on `laptop`."""

import itertools

import pytest

from ax.protocol.requests.queues import CreateQueue
from tests.support.standins.agents import post_on

_numbers = itertools.count()


@pytest.fixture(scope="module")
def hosts(shared):
    return shared.paired("desk", "laptop")


@pytest.fixture(scope="module")
def desk(hosts):
    return hosts[0]


@pytest.fixture(scope="module")
def laptop(hosts):
    return hosts[1]


@pytest.fixture(scope="module")
def sender(desk):
    """A `Client` of a mailbox on `desk`."""
    with post_on(desk) as made:
        yield made.client


@pytest.fixture
def new_queue(desk):
    return lambda **settings: desk.call(CreateQueue(f"jobs{next(_numbers)}", **settings))["address"]


@pytest.fixture
def queue(new_queue):
    """The address of a new queue, whose lease outlasts any test."""
    return new_queue()


@pytest.fixture
def taker(laptop):
    """A shell in the workspace of a new mailbox on `laptop`, with that one's `name` and `address`."""
    name = f"taker{next(_numbers)}"
    shell = laptop.agent(name)
    shell.name, shell.address = name, f"laptop/{name}"
    return shell
