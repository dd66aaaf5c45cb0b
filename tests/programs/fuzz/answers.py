"""Fuzz targets for a peer's answers: to the owner's view, to an order, to a taker and to a carrier's client.

An input is a topic and the fields of an answer. `there` gives that answer to the next few queries on the
topic, over its real link, while `here` does all that puts such queries.
"""

import collections
import contextlib
import hashlib

import msgpack
import trio
from msgspec.structs import replace

from ax.protocol import wire
from ax.protocol.errors import CATALOGUE, AxError
from ax.protocol.ids import new_id
from ax.protocol.requests import Paging, access, agents, hosts, mail, owner, queues, remote
from ax.protocol.requests import conversations as talk
from axd.peers.exchange import frames
from crypto.codec import shape, unpack
from tests.programs.fuzz.daemon import ENTRY, LETTER, TASK, TOKEN, UNREADABLE, in_daemon
from tests.programs.fuzz.parsers import target

# An answer that says "there is more" would, given for ever, keep the clock from moving.
_LIES = 3
TOLD = collections.Counter()
"""This counts the lies by topic, so that a test can tell that a seed is asked for at all."""


def _seeds(*answers):
    """Each topic also gets a seed that refuses."""
    refusal = {"error": "no", "overtaken_by": 2**52}
    seeds = [[topic, {"value": value}] for topic, value in answers]
    return map(msgpack.packb, seeds + [[topic, refusal] for topic in dict(answers)])


def _read(world, data, topics):
    """Return the input's topic and answer, or two Nones if it has not that form."""
    with contextlib.suppress(*UNREADABLE):
        topic, fields = world.filled(unpack(data))
        if topic in topics:
            return topic, shape(fields | {"type": "answer", "id": 0}, frames.Answer)
    return None, None


@contextlib.contextmanager
def _lying(host, topic, lie):
    responder, enough = host.parts.linker.reception.responder, TOLD[topic] + _LIES
    truthful = responder.answer

    async def answer(peer, query, **how):
        if query.topic != topic or TOLD[topic] == enough:
            return await truthful(peer, query, **how)
        TOLD[topic] += 1
        return replace(lie, id=query.id)

    responder.answer = answer
    try:
        yield
    finally:
        del responder.answer


async def _attempt(call):
    """Return the result, which a client must be able to get, or None for a catalogued error."""
    try:
        result = await call
    except AxError as error:
        assert error.code in CATALOGUE
        wire.frame(error.as_dict())
        return None
    wire.frame(result)
    return result


async def _each_with_the_lie(world, data, requests, **caller):
    topic, lie = _read(world, data, requests)
    for request in requests.get(topic, ()):
        with _lying(world.there, topic, lie):
            filled = type(request)(*world.filled(list(request)))
            await _attempt(world.here.call(filled, **caller))


async def _sign_in(world):
    for host in (world.here, world.there):
        host.without_harnesses()
    link = await world.here.call(access.MakeLink())
    world.names["$browser"] = (await world.here.call(access.SignIn("phone"), secret=link["secret"]))["secret"]
    world.names["$prompt"] = f"p_{world.there.id[:6]}{'a' * 14}"
    world.names["$record"] = await world.there.record(world.names["$theirs"])


_PLACE = {"harness": "claude", "workspace": "/srv", "mailbox": "bob", "pane": "%1"}
_SESSION = {"id": "s", "status": "waiting", "reachable": True, "reason": "text"}
_AGENT = _PLACE | {"session": _SESSION, "waiting_for": "text", "paused": True, "unfetched": 1, "owes": 1}
_AGENT |= {"unfetched_since": 1, "due_since": 1, "route": "tmux", "route_error": "text", "awaits": "text"}
_ITEM = _PLACE | {"session": "s", "id": "$theirs", "thread": "$ours", "since": 1, "subject": "a", "text": "b"}
_QUESTION = _ITEM | {"cause": "question", "cut": True}
_PROMPT = {"id": "$prompt", "kind": "permission", "tool": "Bash", "folder": "/srv", "answerable": True}
_OVERVIEW = {"paused": True, "agents": [_AGENT], "feed": [], "errors": {}, "digest": "a"}
_FEED = [
    *(_QUESTION, _QUESTION | {"told": "note"}, _ITEM | {"cause": "held", "dropped": True}),
    *(_ITEM | {"cause": cause, "tmux_socket": "/s"} for cause in ("prompt", "escalation", "braked")),
]
_RUNNING = {"harness": "codex", "workspace": "/", "session": _SESSION, "mailboxes": [ENTRY]}
_AUDITED = {"seq": 1, "at": 1, "origin": "$there", "caller": "a", "action": "b", "target": "c", "result": "d"}
_CONTENT = b"file"
_FILE = {"name": "a.txt", "size": len(_CONTENT), "sha256": hashlib.sha256(_CONTENT).digest()}
_ATTACHMENTS = [_FILE | {"sha256": _FILE["sha256"].hex()}]
_TIME = "2027-01-01T00:00:00.000Z"
_STANDING = {"to": "here/ann", "state": "waiting", "label": "text", "uncertain": False, "reason": "text"}
_STANDING |= {"outcome": {"state": "handled", "note": "text", "at": _TIME, "reply": "$ours"}}
_STANDING |= {"notice": {"state": "held", "at": _TIME, "age": 1.5}}
_LOGGED = _STANDING | {"id": "$theirs", "thread": "$ours", "parent": "$ours", "from": "there/bob"}
_LOGGED |= {"subject": "a", "preview": "b", "sent_at": _TIME, "revoked": False, "direction": "out"}
_LOGGED |= {"attempts": 1, "next_attempt_at": _TIME, "expires_at": _TIME, "request": True}
_LOGGED |= {"recipients": [_STANDING | {"role": "to", "choices": [], "holders": ["hub a"], "open": True}]}
_LOGGED |= {"events": [{"at": _TIME, "event": "stored", "to": "here/ann", "note": "text"}]}
_PAGE = Paging(10)
_OF_THE_OWNER = {
    "outlook": [owner.Feed(_PAGE), owner.ReadFeed([]), owner.ReadFeed(["$prompt", "$theirs"])],
    "feed.read": [owner.ReadFeed(["$theirs"])],
    "pause": [owner.Pause(True, "there/bob"), owner.Pause(True, all_hosts=True)],
    "audit": [remote.Audit(True, None, _PAGE)],
    "log": [owner.Log(owner.Selection(), _PAGE, True), owner.LogThread("$ours", _PAGE)],
    "contents": [owner.ReadContents("there", ["$theirs"]), owner.ReadFile("$theirs", 0, "there")],
    "file": [owner.ReadFile("$theirs", 0, "there")],
}
_OF_AN_AGENT = {
    "mailboxes": [agents.ListAgents("there", _PAGE), agents.ShowAgent("there/bob")],
    "sessions": [agents.ListSessions("there", _PAGE)],
}


def overview_with_prompt(given):
    return _OVERVIEW | {"prompts": [_ITEM | {"cause": "prompt", "prompt": _PROMPT | {"input": given}}]}


@target(
    *_seeds(
        ("outlook", _OVERVIEW | {"feed": _FEED}),
        ("outlook", overview_with_prompt('{"command": "make"}')),
        ("outlook", _OVERVIEW | {"more": True, "left_out_from": "codex", "errors": {"codex": "text"}}),
        ("feed.read", {"items": [_QUESTION], "record": "$record"}),
        ("pause", {"done": True, "choices": ["bob"]}),
        ("audit", [_AUDITED]),
        ("log", [[1, _LOGGED]]),
        ("contents", [{"body": "text", "data": "{}", "refs": ["/a"], "attachments": _ATTACHMENTS}]),
        ("file", _CONTENT),
        ("mailboxes", [{"entry": ENTRY, "unfetched": 1, "oldest_age": 1.5, "session": _SESSION}]),
        ("sessions", {"running": [_RUNNING | {"sole_in_workspace": True}], "errors": {}}),
    )
)
@in_daemon
async def owners_answer(world, data):
    """An own host says anything of its agents, prompts, feed, mail or audit log."""
    await world.prepare(_sign_in)
    await _each_with_the_lie(world, data, _OF_THE_OWNER, secret=world.names["$browser"])
    await _each_with_the_lie(world, data, _OF_AN_AGENT, agent="ann")
    topic, lie = _read(world, data, ["outlook"])
    if topic:  # The watcher, which `ax top` and the console read, asks in the background.
        with _lying(world.there, topic, lie):
            world.here.parts.watcher.watch([world.there.id])
            await world.here.parts.watcher.refresh([world.there.id])
            await _attempt(world.here.call(owner.Oversee(10)))


_ENTRIES = [{"at": _TIME, "kind": "tool", "text": "text", "cut": False}]
_OF_ANY_ORDER = {"address": "bob", "warnings": ["text"], "id": "$prompt", "decision": "approve"}
_OF_ANY_ORDER |= {"status": "idle", "entries": _ENTRIES, "note": "text", "aborted": True, "state": "ended"}
_OF_ANY_ORDER |= {"session": "s", "socket": "/s", "was_running": False}
_ORDERS = [
    *(remote.Approve("$prompt"), remote.TailAgent("there/bob"), remote.AbortAgent("there/bob")),
    *(remote.StartAgent("there/bob"), remote.StopAgent("there/bob")),
]


@target(
    *_seeds(
        ("control.nonce", bytes(16)),
        ("control.order", {"result": _OF_ANY_ORDER}),
        (
            "control.order",
            {"refusal": {"code": "control_off", "message": "a", "hint": "b", "is_certain": True}},
        ),
    )
)
@in_daemon
async def order_answer(world, data):
    """A host says anything of an order. It has allowed no control, so it obeys none that it does read."""
    await world.prepare(_sign_in)
    await _each_with_the_lie(world, data, {"control.nonce": _ORDERS[:1], "control.order": _ORDERS})
    await world.here.call(remote.Audit(paging=Paging(3)))


async def _open_a_queue(world):
    world.here.without_harnesses()
    await world.there.call(queues.CreateQueue("work", lease=2))


_PARTY = {"host": "$there", "alias": "there", "role": "own", "name": "bob"}
_TO_QUEUE = {"by": "$there", "to": [{"host": "$there", "target": {"name": "work"}}], "files": [_FILE]}
_LEASED = {"queue": {"name": "work"}, "message": LETTER | _TO_QUEUE, "sender": _PARTY, "from_owner": False}
_LEASED |= {"taker": "ann", "tries": 1, "is_last_try": False, "lease_ms": 2000}
_COUNTED = {"name": "work", "open": 1, "taken": 1, "done": 1, "failed": 1, "agents": 1, "joined": [_PARTY]}
_LISTED = {"seq": 1, "id": "$theirs", "sender": _PARTY, "subject": "a", "sent_at": 1, "task": TASK}
_TO_A_TAKER = [
    ("queue.take", {"value": _LEASED}),
    ("queue.file", {"value": _CONTENT}),
    ("queue.renew", {"value": [["$lease", "lost"], [TOKEN, "withdrawn"]]}),
    ("queue.attend", {"value": {"seconds": 1.5, "opened": 1}}),
    ("queue.counts", {"value": [_COUNTED]}),
    ("queue.tasks", {"value": [_LISTED]}),
    ("queue.take", {"refusal": {"code": "may_not_take", "text": "text"}}),
]


@target(*_seeds(*_TO_A_TAKER))
@in_daemon
async def queue_answer(world, data):
    """A queue's host says anything to a taker, who lists, joins, takes, reads, works a while and answers."""
    await world.prepare(_open_a_queue)
    lease = world.names["$lease"] = new_id("l")
    topic, lie = _read(world, data, dict(_TO_A_TAKER))
    if topic is None:
        return

    async def attempt(request):
        return await _attempt(world.ann.call(request))

    await world.bob.send("work", files=[("a.txt", _CONTENT)])
    with _lying(world.there, topic, lie):
        for request in (queues.ListQueues(), queues.ListTasks("there/work"), queues.JoinQueue("there/work")):
            await attempt(request)
        if task := await attempt(queues.Take("there/work", lease, 0.01, client="client")):
            await attempt(talk.ReadAttachment(task["id"], 0))
            await trio.sleep(1)
            for request in (talk.Todo(), mail.Fetch([task["id"]]), talk.Thread(task["id"], True, _PAGE)):
                await attempt(request)
            await attempt(mail.Send([mail.Draft(new_id("m"), "result", reply_to=task["id"])]))
        await attempt(queues.LeaveQueue("there/work"))
    await world.ann.inbox()


async def _add_a_far_host(world):
    """`far` and `here` have no direct path, and `there` carries between them."""
    here, there = world.here, world.there
    far = world.far = await here.cluster.host("far")
    here.cluster.net.partition(here.ip, far.ip)
    await far.trust(there)
    await there.trust(far, carry=True)
    await there.call(hosts.SetPeer(here.id, hosts.Terms(carry=True)))
    await here.trust(far, via="there")
    await far.trust(here, via="there")
    world.fay = await far.agent("fay")
    world.names["$far"] = far.id
    await far.linked(there)


_HELD = [
    {"number": 1, "sender": "$far", "sealed": b"ax<<" + bytes(48)},
    {"number": 2, "sender": "$there", "sealed": b"ax!!" + bytes(99)},
]
_OF_A_CARRIER = [
    ("carrier.put", {}),
    ("carrier.collect", {"held": _HELD}),
    ("carrier.collect", {"held": []}),
    ("carrier.look", {"oldest": 1, "present": True}),
    ("carrier.look", {"oldest": 2**40}),
]


@target(*_seeds(*_OF_A_CARRIER))
@in_daemon
async def carrier_answer(world, data):
    """A carrier says anything and does nothing. Mail in both directions still arrives, and only once."""
    topic, lie = _read(world, data, dict(_OF_A_CARRIER))
    if topic is None:
        return
    await world.prepare(_add_a_far_host)
    here, far = world.here, world.far
    # The shield keeps the rig from taking a delivery that never comes for a request that waits.
    with trio.move_on_after(1200, shield=True) as patience:
        with _lying(world.there, topic, lie):
            ours, theirs = await world.ann.send("far/fay"), await world.fay.send("here/ann")
            await _attempt(world.ann.call(agents.ShowAgent("far/fay")))
            await trio.sleep(5)
        # A client that was told that nothing is stored asks again only when the carrier says otherwise.
        world.there.core.signals.fire([("carried", here.id)])
        for origin, sent, destination in ((here, ours, far), (far, theirs, here)):
            while (state := (await origin.status(sent["id"]))["state"]) != "delivered":
                assert state in ("waiting", "uncertain")
                await trio.sleep(2)
            assert await destination.sql("SELECT count(*) FROM messages WHERE id = ?", sent["id"]) == [(1,)]
    assert not patience.cancelled_caught
