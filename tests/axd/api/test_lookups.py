"""What a connection remembers of its caller, and when it forgets."""

import pytest
import trio

from ax.protocol.requests import Caller, agents
from axd.agents.acting import MailboxLookup
from axd.api.principal import SessionLookup
from axd.sessions.attaching import named_session

SESSION = named_session("late")
PLAIN = Caller("/", {"HOME": "/"})


class Registering:
    """A harness whose session can be found from the second look on."""

    def __init__(self):
        self.looks = 0

    async def identify(self, pid, env, session):
        self.looks += 1
        return SESSION if self.looks > 1 else None


async def test_the_lack_of_a_session_is_remembered_for_a_second_and_a_session_never(autojump_clock):
    lookup, harnesses = SessionLookup(1), Registering()
    assert [await lookup.session(harnesses, PLAIN) for _ in range(3)] == [None] * 3
    await trio.sleep(1)
    assert [await lookup.session(harnesses, PLAIN) for _ in range(3)] == [SESSION] * 3
    assert harnesses.looks == 4


@pytest.mark.parametrize("marked", [Caller("/", {"CLAUDECODE": "1"}), PLAIN._replace(harness_session="late")])
@pytest.mark.parametrize("turn", [0, 1])
async def test_nothing_is_remembered_of_or_for_a_caller_with_a_harnesss_sign(marked, turn, autojump_clock):
    lookup, harnesses, callers = SessionLookup(1), Registering(), [PLAIN, PLAIN]
    callers[turn] = marked
    assert [await lookup.session(harnesses, one) for one in callers] == [None, SESSION]


async def test_a_remembered_mailbox_follows_its_changes_and_its_removal(cluster, autojump_clock):
    a, lookup = await cluster.host("a"), MailboxLookup()
    assert lookup.find(a.core, "ann")[0] is None
    await a.agent("ann")
    assert lookup.find(a.core, "ann")[0].team == "default"
    await a.agent("ann", team="other")
    assert lookup.find(a.core, "ann")[0].team == "other"
    await a.call(agents.RemoveAgent("ann"))
    assert lookup.find(a.core, "ann")[0] is None


async def test_a_remembered_handle_ends_when_it_is_reissued(cluster, autojump_clock):
    a, lookup = await cluster.host("a"), MailboxLookup()
    setup = agents.Setup("ann", private=True)
    handle = (await a.call(setup, workspace=str(a.folder)))["handle"]
    assert lookup.find(a.core, handle)[0].name == "ann"
    await a.call(setup._replace(reissue=True), workspace=str(a.folder))
    assert lookup.find(a.core, handle)[0] is None
