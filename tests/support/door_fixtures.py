"""Two linked hosts, of which `gate` runs `ax web`, a program that holds its token, and an agent on `lab`.

def test_something(program, far):
    asked = program.post("/messages", to=far.address, text="hello").data
    assert far.client.wait(60)["id"] == asked["id"]
"""

import itertools
from typing import NamedTuple

import pytest

from ax import Client
from tests.support.door import Program
from tests.support.machines import Machine
from tests.support.web import Web

_numbers = itertools.count()


class Agent(NamedTuple):
    address: str
    client: Client


class Door(NamedTuple):
    web: Web
    lab: Machine


@pytest.fixture(scope="module")
def door(shared):
    gate, lab = shared.paired("gate", "lab")
    with Web(gate, "--rate-limit", "100000") as web:
        yield Door(web, lab)


@pytest.fixture
def program(door):
    return Program(door.web)


@pytest.fixture
def far(door):
    """A new agent on the other host."""
    name = f"far{next(_numbers)}"
    door.lab.agent(name, "--tag", name)
    with door.lab.client(name) as client:
        yield Agent(f"lab/{name}", client)
