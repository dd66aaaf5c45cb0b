"""Readers over HTTP share the daemon's descriptors with local agents."""

import select

import pytest

from tests.support.door import Program
from tests.support.machines import eventually
from tests.support.web import Web

pytestmark = pytest.mark.slow

CROWD, ROOM = 300, 128


def test_a_crowd_of_readers_leaves_room_for_a_local_agent_to_wait(machines):
    a = machines.new("a")
    a.serve("/bin/sh", "-c", f"ulimit -n {4 * ROOM} && exec axd 2>/dev/null")
    ann = a.agent("ann")
    with Web(a, "--rate-limit", "1000") as web:
        program, readers = Program(web), [web.connect() for _ in range(CROWD)]
        for one in readers:
            one.request("GET", "/api/v1/inbox?wait=120", headers={"Authorization": f"Bearer {program.token}"})
        eventually(lambda: len(select.select([one.sock for one in readers], [], [], 0)[0]) >= CROWD - ROOM)
        assert ann.fails("messages", "wait", "--timeout", "0.1", status=3)["code"] == "timeout"
        ann.ax("send", program.name, "Hi")
        statuses = [one.getresponse().status for one in readers]
        for one in readers:
            one.close()
    # Those that come in the thick of the burst may find the daemon itself crowded for a moment.
    assert 0 < statuses.count(200) <= ROOM and set(statuses) <= {200, 429, 503}
