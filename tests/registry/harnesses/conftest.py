import contextlib

import pytest

from registry.harnesses import Harnesses
from tests.registry.harnesses.remote import Remote
from tests.support.lab.hosts import Lab
from tests.support.standins.claude import StandInClaude


@pytest.fixture
def lab():
    with Lab() as lab:
        yield lab


@pytest.fixture
def remote(lab):
    return Remote(lab)


@pytest.fixture
def home(tmp_path):
    (tmp_path / "home").mkdir()
    return tmp_path / "home"


@pytest.fixture
def env(home):
    return {"HOME": str(home)}


@pytest.fixture
async def harnesses(env, nursery):
    harnesses = Harnesses(env)
    await nursery.start(harnesses.run)
    return harnesses


@pytest.fixture
def start_claude(home, tmp_path):
    with contextlib.ExitStack() as stack:
        yield lambda workspace=tmp_path, **options: stack.enter_context(
            StandInClaude(home, workspace, **options)
        )
