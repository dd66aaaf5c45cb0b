"""Fuzz targets that go through a real daemon. `Rig` fails them if it logs a fault or stops serving."""

import functools
from contextlib import suppress

import msgpack

from ax.protocol import VERSION, wire
from ax.protocol.errors import CATALOGUE, AxError
from ax.protocol.requests import (
    Caller,
    Paging,
    access,
    agents,
    alerts,
    archive,
    control,
    fleet,
    hosts,
    mail,
    owner,
    prompts,
    queues,
    remote,
)
from ax.protocol.requests import conversations as talk
from axd.api import server
from axd.api.call import Client
from axd.delivery.reach import Unanswered
from axd.peers.exchange import frames
from crypto.codec import ProtocolError, encode, unpack
from tests.programs.fuzz.parsers import EXCHANGE_FRAMES, HOOK, target
from tests.programs.fuzz.rig import Rig
from transport.errors import LinkClosed

RIG = Rig()
UNREADABLE = (ProtocolError, RecursionError, TypeError, ValueError)
"""An input that gives one of these has not the form that its target needs."""


def in_daemon(function):
    return functools.wraps(function)(lambda data: RIG.run(function, data))


_PAGE = Paging(10, "1")
_TERMS = hosts.Terms("there", ["192.0.2.2:7734"], True, ["ann"])
_SELECTION = owner.Selection("ann", "there/", ("ann", "there/bob"), 1)
_FULL = mail.Draft(
    "$new",
    "text",
    "there/bob",
    None,
    "subject",
    60.0,
    None,
    "guard",
    ["ann"],
    True,
    "fyi",
    "kind",
    "{}",
    ["/a"],
)
REQUESTS = [
    mail.Send([_FULL._replace(files=[("a.txt", b"file")])], awaits=True),
    mail.Send([mail.Draft("$new", "text", reply_to="$theirs", key="key")]),
    mail.Send([mail.Draft("$new", "text", "there/bob", handoff="$theirs")]),
    mail.Send([mail.Draft("$new", "text", "here/shell/srv", cc=["@all", "there/codex:1"])], dry_run=True),
    mail.Send([mail.Draft("$new", "text", "there/shell/srv")], owner=True, label="label"),
    *(mail.Inbox(True, _PAGE), mail.Sent(_PAGE), mail.Fetch(["$theirs"], _PAGE), mail.Shown()),
    *(mail.Wait(1.0, "fyi", True, "$ours"), mail.Wait(1.0, peek=True), mail.Queue(True, _PAGE)),
    *(mail.Fetch(["$theirs"], _PAGE, "mcp", 1), mail.Fetch([], _PAGE, "mcp", None, "/a")),
    *(remote.Approve("p_a"), remote.Deny("p_a", "reason"), remote.AnswerPrompt("p_a", "text")),
    *(
        prompts.AwaitDecision("s", "Bash", "{}", "/", 1),
        prompts.TakeDecision(),
        prompts.ConfirmDecision("gone"),
    ),
    *(remote.AllowControl(["there"], ["/"]), remote.ForbidControl(), remote.ShowControl()),
    *(remote.Audit(True, 1, _PAGE), remote.NoteRefusal("restore", "usage"), owner.WatchFeed()),
    *(remote.TailAgent("ann", 5), remote.AbortAgent("ann")),
    remote.StopAgent("ann"),
    *(access.MakeLink(), access.SignIn("phone"), access.Identify(), fleet.RevokeAllTokens()),
    *(access.CreateToken("ci", False, ["there/bob", "@all"], 60, True), access.ReadMetrics()),
    *(owner.ReadFile("m_a", 0), owner.LogThread("$ours", _PAGE), owner.ReadContents("a", ["$ours"])),
    *(
        queues.CreateQueue("jobs", 60, 2, "default", ["there"]),
        queues.RemoveQueue("old"),
        queues.ListQueues(_PAGE),
    ),
    *(queues.ListTasks("jobs", True, _PAGE), queues.JoinQueue("jobs"), queues.LeaveQueue("there/jobs")),
    *(queues.Take("jobs", "l_" + "a" * 20, 0.01, "text", client="c"), queues.EndClient("c")),
    *(alerts.ListAlertTargets(_PAGE), alerts.RemoveAlertTarget("ntfy"), alerts.TryAlertTargets()),
    mail.OutputRoom("text"),
    mail.AwaitArrival("$ours", "fetched", 0.01),
    *(mail.Status("$ours"), mail.Cancel("$ours"), mail.Retry("$ours"), mail.CheckPaths(["/a"])),
    *(talk.Mark("$theirs", "deferred", "note"), talk.Resolve("$ours"), talk.Pending("in", False, _PAGE)),
    *(talk.Todo(), talk.Thread("$ours", True, _PAGE), talk.Search("text", _PAGE)),
    *(talk.ReadAttachment("$theirs", 0), talk.Post("text"), talk.Board(_PAGE)),
    agents.Setup("amy", "shell", True, "text", ["tag"], "team", 1, False, False),
    agents.ListAgents("there", _PAGE, "bob", ["tag"]),
    *(agents.ShowAgent("there/bob"), agents.MoveAgent("amy", "ann"), agents.RemoveAgent("amy")),
    *(agents.WhoAmI(), agents.Detach(), agents.ListSessions("there", _PAGE), agents.Hook("codex", HOOK)),
    *(hosts.Invite(_TERMS), hosts.AwaitJoin("417"), hosts.Join("417-acorn-zebra-fox-otter-plum", _TERMS)),
    *(hosts.OwnCard(), hosts.AddPeer("$card", _TERMS), hosts.ListPeers(False, _PAGE)),
    *(hosts.SetPeer("there", _TERMS), hosts.RemovePeer("here"), hosts.DaemonStatus(), hosts.CheckHealth()),
    *(fleet.InviteMember(True, "there"), fleet.MakeJoinToken(True, 2, 60), fleet.ListMembers(True, _PAGE)),
    *(
        fleet.SetMember("there", True, ["192.0.2.9"], "name"),
        fleet.RevokeMembers(["there"]),
        fleet.LeaveFleet(),
    ),
    *(fleet.JoinFleet("axjoin1-aaaa", ["192.0.2.9"]), fleet.ListTokens(_PAGE), fleet.RevokeToken("t_a")),
    *(hosts.RequireOwner(), fleet.RequirePerson(), hosts.Renotify("claude")),
    *(hosts.ListHubs(_PAGE), hosts.ShowHub("fleet"), hosts.RemoveHub("fleet"), control.Abandon("amy")),
    *(owner.Log(_SELECTION, _PAGE), owner.Graph(_SELECTION, _PAGE), owner.Tail(_SELECTION, (1, 1))),
    *(owner.Feed(_PAGE), owner.Oversee(10, 1), owner.ReadThread("$ours", _PAGE)),
    *(owner.ReadFeed([]), owner.ClearFeed([("there", "m_a")]), owner.AwaitAnswer("m_a", 1)),
    *(owner.Pause(True, "ann"), owner.Pause(False, "bob", "there")),
    *(archive.Prune(1.0, False, 1), archive.PruneFiles(1.0), archive.Reindex(), archive.Compact(True)),
]
# These stop the daemon, or reach past the rig: to a real server, or to the machine's programs.
WITHHELD = ("Stop", "AddHub", "AddAlertTarget", "Wake", "Launch", "Resume", "StartAgent")
_CALLER = Caller("ann", {}, "ann", "ann", "session", wants_attention=True)


def _confined(request, folder):
    """The request with every folder that could be written to moved inside `folder`."""

    def move(fields, index):
        if isinstance(fields, list) and len(fields) > index and isinstance(fields[index], str):
            fields[index] = f"{folder}/{fields[index].replace('..', '_')}"

    match request:
        case [_, name, caller, fields]:
            move(caller, Caller._fields.index("cwd"))
            move(caller, Caller._fields.index("workspace"))
            if name == "MoveAgent":
                move(fields, agents.MoveAgent._fields.index("workspace"))
            if name in WITHHELD:
                return None
    return request


async def answer_to(world, data):
    """Make any request, with its folders confined. The answer must be a result or a catalogued error."""
    with suppress(ProtocolError, RecursionError):
        request = unpack(data)
        data = b""  # never passed on unconfined
        data = msgpack.packb(_confined(world.filled(request), world.here.folder))
    client = Client(0)
    with client.until_next_request:
        answer = await server.answer(world.here.parts, client, data)
    wire.frame(answer, unicode_errors="backslashreplace")
    assert "data" in answer or answer["error"]["code"] in CATALOGUE
    return answer


@target(*(msgpack.packb([VERSION, type(one).__name__, _CALLER, one]) for one in REQUESTS))
@in_daemon
async def local_request(world, data):
    await answer_to(world, data)


FILE = {"name": "a.txt", "size": 0, "sha256": bytes(32)}
_STANDING = {"id": "$ours", "position": 0, "revision": 5, "notice": "held", "noticed_at": 1}
_REASON = {"code": "unknown_recipient", "text": "text", "choices": ["bob"]}
ENTRY = {"id": "b_" + "a" * 20, "name": "bob", "harness": "shell", "team": "default", "workspace": "/srv"}
LETTER = {"id": "$new", "sent_at": 1, "body": "text", "label": "label", "subject": "subject", "kind": "kind"}
LETTER |= {
    "thread": "$ours",
    "parent": "$ours",
    "request": True,
    "attention": "interrupt",
    "team": "default",
}
LETTER |= {"data": "{}", "refs": ["/a"], "files": [FILE]}
_TARGETS = [{"name": "ann"}, {"harness": "codex", "workspace": "/"}, {"harness": "claude", "session": "1"}]
TASK = {
    "state": "done",
    "tries": 1,
    "taken_by": {"host": "$there", "alias": "x", "role": "own", "name": "bob"},
}
_RESULT = {"token": "l_" + "a" * 20, "outcome": "deferred"}
_FIELDS = [
    *(("message", LETTER | {"to": [{"host": "$here", "target": one, "role": "to"}]}) for one in _TARGETS),
    *(
        ("receipt", {"deliveries": [_STANDING | {"state": state, "reason": _REASON}]})
        for state in ("delivered", "fetched", "failed")
    ),
    ("receipt", {"deliveries": [_STANDING | {"state": "fetched", "task": TASK}]}),
    ("message", LETTER | {"to": [{"host": "$here", "target": {"name": "ann"}}], "done": TASK}),
    ("message", LETTER | {"to": [{"host": "$here", "target": {"name": "jobs"}}], "result": _RESULT}),
    ("cancellation", {"id": "$theirs", "positions": [0, 1]}),
    ("withdrawal", {"id": "$theirs"}),
    (
        "outcome",
        {
            "id": "$ours",
            "position": 0,
            "counter": 1,
            "state": "handled",
            "at": 1,
            "note": "",
            "reply": "$new",
        },
    ),
    ("listing", {"counter": 2**50, "mailboxes": [ENTRY | {"description": "text", "tags": ["tag"]}]}),
    ("bookmark", {"bookmark": {"epoch": "e", "stretch": 1, "count": 1, "tag": bytes(16)}}),
    ("confirmation", {"digests": [bytes(32)]}),
]
RECORDS = [[kind, {"by": "$there", "audience": "$here"} | fields] for kind, fields in _FIELDS]


def signed_by(host, kind, fields):
    return host.key.sign(f"ax-record:{kind}\n".encode() + msgpack.packb(fields))


@target(*map(msgpack.packb, RECORDS))
@in_daemon
async def signed_record(world, data):
    """A peer signs anything at all. What is stored of it must then be readable in every way."""
    try:
        kind, fields = world.filled(unpack(data))
    except UNREADABLE:
        return
    if await world.there.offer(world.here, signed_by(world.there, kind, fields)):
        return
    ours = world.filled("$ours")
    for request in (
        *(talk.Todo(), mail.Fetch([]), mail.Status(ours), talk.Thread(ours, True, Paging())),
        *(talk.Pending(None, False, Paging()), talk.Search("text", Paging(3)), mail.Queue(True, Paging(3))),
        mail.Send([mail.Draft(world.filled("$new"), "text", "@all")], dry_run=True),
    ):
        with suppress(AxError):
            await world.ann.call(request)


TOKEN = "l_" + "a" * 20
_TAKING = {"queue": "jobs", "taker": {"mailbox": "b_" + "a" * 20, "name": "bob", "team": "default"}}
QUEUE_QUESTIONS = [
    ("queue.take", _TAKING | {"token": TOKEN, "returned": ["l_" + "b" * 20]}),
    ("queue.file", {"token": TOKEN, "number": 0, "offset": 1}),
    ("queue.renew", {"renewed": [TOKEN], "checked": [TOKEN], "returned": []}),
    ("queue.renew", {"returned": [TOKEN]}),
    ("queue.attend", _TAKING | {"is_ready": True, "declined": 1, "leaves": False}),
    ("queue.counts", {"teams": ["default"]}),
    ("queue.tasks", {"queue": "jobs", "teams": None, "everything": True, "after": 0, "limit": 10}),
    ("queue.stir", {"queue": "jobs"}),
]


@target(*map(msgpack.packb, QUEUE_QUESTIONS))
@in_daemon
async def queue_question(world, data):
    """A peer asks anything of a queue that has a task with a file. The queue can then still be listed."""
    try:
        topic, value = unpack(data)
        question = frames.parse(encode(frames.Query(id=1, topic=topic, value=value)))
    except UNREADABLE:
        return
    if not question.topic.startswith("queue."):
        return
    with suppress(AxError):  # An earlier input may have removed the queue.
        await world.ann.send("jobs", files=[("a.txt", b"file")])
    with suppress(Unanswered):
        await world.there.core.reach.ask(world.here.id, question.topic, object, value=question.value)
    await world.here.call(queues.ListQueues())


@target(*EXCHANGE_FRAMES)
@in_daemon
async def live_link(world, data):
    """A bad frame may cost the link, which then comes back."""
    await world.there.linked(world.here)
    with suppress(LinkClosed):
        await world.there.core.reach.links[world.here.id]._link.send(data)
