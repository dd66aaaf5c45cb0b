"""Walks the table of requests: each has an entry, and each entry is refused to all whom it does not list."""

import collections
import importlib
import inspect
import json
import pkgutil
from typing import NamedTuple, get_args
from unittest import mock

import pytest

from ax.protocol import requests
from ax.protocol.requests import agents, alerts, control, hosts, mail, remote
from axd.access import checking
from axd.api import request_table
from axd.api.principal import Kind
from axd.store.hosts import credentials
from registry.harnesses import HarnessError, Session
from tests.programs.fuzz.daemon import REQUESTS
from tests.support.cluster import refused

# These are written out, so that a change of rights has to be made in two places.
OWNERS_ONLY = {
    *("Wake", "Launch", "Abandon", "Resume", "Renotify", "ReadThread", "Pause", "Oversee", "RequireOwner"),
    *("Deny", "ForbidControl", "ShowControl", "Audit", "TailAgent", "AbortAgent"),
    *("ReadFeed", "ClearFeed", "AwaitAnswer", "StopAgent"),
    *("ListAlertTargets", "RemoveAlertTarget", "TryAlertTargets"),
    *("Invite", "Join", "AddPeer", "SetPeer", "RemovePeer", "AddHub", "RemoveHub"),
    *("Prune", "PruneFiles", "Compact", "Reindex", "ListTokens"),
    *("CreateQueue", "RemoveQueue"),
}
PERSONS_ONLY = {
    *("Approve", "AnswerPrompt", "AllowControl"),
    "StartAgent",
    "AddAlertTarget",
    "InviteMember",
    "MakeJoinToken",
    "JoinFleet",
    "RequirePerson",
    "SetMember",
    "RevokeMembers",
    "LeaveFleet",
    *("RevokeToken", "RevokeAllTokens", "MakeLink", "CreateToken"),
}
NO_PROCESS = {"SignIn", "Identify", "ReadMetrics", "LogThread", "ReadContents", "ReadFile"}
FOR_SENDERS = {"Send", "Status", "Cancel", "AwaitArrival", "OutputRoom", "Shown", "Identify"}
FOR_MAILBOXES = {
    *FOR_SENDERS,
    *("Inbox", "Sent", "Fetch", "Wait", "Retry", "Mark", "Resolve", "Pending", "Todo", "Thread", "Search"),
    *("ReadAttachment", "WhoAmI", "ListAgents", "ShowAgent"),
}
FOR_DEVICES = {
    *("Send", "Status", "Queue", "Cancel", "Retry", "Log", "Tail", "Graph", "ReadThread", "Oversee", "Pause"),
    *("Feed", "WatchFeed", "ReadFeed", "ClearFeed", "ReadFile", "ShowControl", "Audit"),
    *("LogThread", "ReadContents", "Approve", "AnswerPrompt", "Deny"),
    *("ListQueues", "ListTasks"),
    *("TailAgent", "AbortAgent", "StartAgent", "StopAgent", "ListPeers", "ListHubs", "CheckHealth"),
    *("ListMembers", "RevokeMembers", "ListTokens", "RevokeToken", "MakeLink", "Identify"),
}
OWNERS_WITH_A_FLAG = {"Send", "AwaitArrival", "Cancel", "Retry"}
# These tuples are fields of a request, or are given to `axd job`, so they never reach the socket alone.
NOT_REQUESTS = {"Draft", "Terms", "Selection", "Export", "Verify", "Backup", "Restore"}

SAMPLES = {
    type(one).__name__: one
    for one in (
        *REQUESTS,
        mail.Send([]),
        hosts.Stop(),
        hosts.AddHub("fleet", "host=nowhere", "ax"),
        alerts.AddAlertTarget("desktop", 30, False, {}),
        control.Wake("ann"),
        control.Launch("codex"),
        control.Resume("ann"),
        remote.StartAgent("here/ann"),
    )
}
FLAGGED = {name: request_table.TABLE[name].callers for name in OWNERS_WITH_A_FLAG}
SESSION = Session("claude", "0" * 8, "/project", pid=1, started=0, config="/config")


class Someone(NamedTuple):
    kinds: set
    identify: dict
    as_owner: bool = False


CALLERS = {
    "a person": Someone({Kind.OWNER, Kind.PERSON}, {"return_value": None}),
    "an agent": Someone({Kind.AGENT}, {"return_value": SESSION}),
    "an agent with --as-owner": Someone({Kind.OWNER}, {"return_value": SESSION}, as_owner=True),
    "an unknown process": Someone({Kind.AGENT}, {"side_effect": HarnessError("it hangs")}),
    "an unknown process with --as-owner": Someone(
        {Kind.OWNER}, {"side_effect": HarnessError("it hangs")}, True
    ),
}


@pytest.fixture
def served(monkeypatch):
    """Every handler is replaced by one that only says that it was reached."""
    reached = []

    async def handler(call, request):
        reached.append(request)
        return collections.defaultdict(str)  # The audit log may read a field of the result.

    for name, entry in request_table.TABLE.items():
        monkeypatch.setitem(request_table.TABLE, name, entry._replace(handler=handler))
    return reached


def test_every_request_has_one_entry():
    defined = {
        name
        for found in pkgutil.iter_modules(requests.__path__, f"{requests.__name__}.")
        for name, kind in inspect.getmembers(importlib.import_module(found.name), inspect.isclass)
        if kind.__module__ == found.name and issubclass(kind, tuple)
    }
    assert sorted(entry.request.__name__ for entry in request_table._ENTRIES) == sorted(
        defined - NOT_REQUESTS
    )


def test_the_owners_requests_are_the_intended_ones():
    assert {
        name for name, entry in request_table.TABLE.items() if Kind.AGENT not in entry.callers
    } == OWNERS_ONLY | PERSONS_ONLY | NO_PROCESS
    assert {
        name for name, entry in request_table.TABLE.items() if Kind.OWNER not in entry.callers
    } == PERSONS_ONLY | NO_PROCESS


@pytest.mark.parametrize(
    ("kind", "intended"),
    [
        (Kind.LINK, {"SignIn", "Identify"}),
        (Kind.DEVICE, FOR_DEVICES),
        (Kind.MAILBOX, FOR_MAILBOXES),
        (Kind.SENDER, FOR_SENDERS),
        (Kind.METRICS, {"ReadMetrics", "Identify"}),
    ],
)
def test_the_requests_of_each_kind_of_secret_are_the_intended_ones(kind, intended):
    assert {name for name, entry in request_table.TABLE.items() if kind in entry.callers} == intended


@pytest.mark.parametrize("who", CALLERS)
async def test_each_entry_serves_only_the_callers_that_it_lists(cluster, served, who):
    host, caller = await cluster.host("a"), CALLERS[who]
    host.parts.tracker.harnesses.identify = mock.AsyncMock(**caller.identify)
    cases = [(SAMPLES[name], entry.callers) for name, entry in request_table.TABLE.items()]
    cases += [(SAMPLES[name]._replace(owner=True), {Kind.OWNER}) for name in OWNERS_WITH_A_FLAG]
    for request, callers in cases:
        served.clear()
        if caller.kinds & callers:
            await host.call(request, as_owner=caller.as_owner)
            assert [type(one) for one in served] == [type(request)]
        else:
            await refused("owner_only", host.call(request, as_owner=caller.as_owner))
            assert served == []


@pytest.mark.parametrize("kind", get_args(credentials.CredentialKind))
async def test_a_secret_has_only_the_rights_of_its_kind_whatever_process_presents_it(cluster, served, kind):
    host = await cluster.host("a")

    def job(tx):
        made, secret = checking.new_credential(tx, kind, "name", None)
        credentials.save(tx, made)
        return secret

    secret = await host.core.store.run(job)
    cases = [(SAMPLES[name], entry.callers) for name, entry in request_table.TABLE.items()]
    cases += [
        (SAMPLES[name]._replace(owner=True), callers & {Kind.DEVICE}) for name, callers in FLAGGED.items()
    ]
    for request, callers in cases:
        served.clear()
        await refused("unauthorized", host.call(request, secret="", as_owner=True))
        if Kind[kind.upper()] in callers:
            await host.call(request, secret=secret)
            assert [type(one) for one in served] == [type(request)]
        else:
            await refused("forbidden", host.call(request, secret=secret, as_owner=True))
            assert served == []


async def test_an_entry_that_leaves_out_the_owner_refuses_the_owner(cluster, served, monkeypatch):
    host = await cluster.host("a")
    monkeypatch.setitem(
        request_table.TABLE, "OwnCard", request_table.TABLE["OwnCard"]._replace(callers=frozenset())
    )
    await refused("owner_only", host.call(hosts.OwnCard(), as_owner=True))
    assert served == []


async def test_a_request_with_no_entry_is_refused(cluster, monkeypatch):
    host = await cluster.host("a")
    assert await host.call(hosts.OwnCard())
    monkeypatch.delitem(request_table.TABLE, "OwnCard")
    await refused("version_mismatch", host.call(hosts.OwnCard(), as_owner=True))


async def test_no_harness_is_asked_about_a_request_that_anyone_may_make(cluster):
    host = await cluster.host("a")
    identify = host.parts.tracker.harnesses.identify = mock.AsyncMock(side_effect=HarnessError("it hangs"))
    assert (await host.call(hosts.DaemonStatus()))["running"]
    identify.assert_not_called()


async def test_a_hook_is_identified_by_the_session_that_its_input_names(cluster):
    host = await cluster.host("a")
    identify = host.parts.tracker.harnesses.identify = mock.AsyncMock(return_value=None)
    given = json.dumps({"hook_event_name": "Stop", "session_id": SESSION.id}).encode()
    await host.call(agents.Hook("claude", given))
    identify.assert_awaited_once_with(mock.ANY, mock.ANY, SESSION.id)
