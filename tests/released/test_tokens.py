"""To a released host, a program's token is an ordinary mailbox, and a device is the owner."""

import contextlib

import pytest

from ax.calls.connection import Connection
from ax.protocol.paths import Home
from ax.protocol.requests import Caller, owner
from tests.released.installations import COMMITS
from tests.released.test_peers import pairs  # noqa: F401
from tests.support.machines import eventually
from tests.support.web import Web

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("release", COMMITS)
def test_a_released_agent_finds_a_program_and_answers_it(pairs, release):  # noqa: F811
    old, new = pairs(release)
    with Web(new, "--no-console") as web:
        token, letter = web.token("ci"), {"to": f"{old.name}/ann", "text": "Green?", "request": True}
        asked = web.request("POST", "/api/v1/messages", token=token, json=letter).data["id"]
        assert old.ann.ax("messages", "wait", "--timeout", "60")["from"] == f"{new.name}/ci"
        eventually(lambda: f"{new.name}/ci" in old.ann.run("agent", "list", new.name).stdout)
        answer = old.ann.ax("reply", asked, "Yes.")["id"]
        page = web.request("GET", f"/api/v1/inbox?reply_to={asked}&wait=60", token=token).data
        assert [one["id"] for one in page["items"]] == [answer]


def test_a_device_pauses_an_agent_of_0_2(pairs):  # noqa: F811
    old, new = pairs("0.2")
    device = Caller(None, {}, secret=Web(new).sign_in()["secret"])
    with contextlib.closing(Connection(Home(new.home), device)) as connection:
        connection.call(owner.Pause(True, f"{old.name}/ann"))
    assert old.ann.ax("agent", "whoami")["paused"]
