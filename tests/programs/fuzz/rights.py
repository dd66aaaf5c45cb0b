"""Fuzz targets for what gives a right: a secret, an order, and the role of an own host."""

from contextlib import suppress

import msgpack
from starlette.requests import HTTPConnection

from ax.protocol import VERSION
from ax.protocol.errors import CATALOGUE, AxError
from ax.protocol.requests import Caller, Paging, access, fleet, remote
from ax.web.gateway import Gateway
from axd.api import request_table
from axd.api.principal import Kind
from axd.delivery.reach import Unanswered
from axd.peers.exchange import frames
from crypto.codec import encode, unpack
from tests.programs.fuzz.daemon import REQUESTS, UNREADABLE, answer_to, in_daemon
from tests.programs.fuzz.parsers import target

_SECRETS = {kind: f"${kind.name.lower()}" for kind in Kind if kind in request_table.PRESENTING}


async def _make_secrets(world):
    """Make a secret of each kind, and two that are good no longer."""
    here = world.here
    here.without_harnesses()
    used, link = [(await here.call(access.MakeLink()))["secret"] for _ in range(2)]
    device = await here.call(access.SignIn("phone"), secret=used)
    world.names |= {"$used": used, "$link": link, "$device": device["secret"]}
    for name, request in (
        ("$mailbox", access.CreateToken("reader")),
        ("$sender", access.CreateToken("writer", True, ["there/bob"])),
        ("$metrics", access.CreateToken(None, metrics=True)),
        ("$revoked", access.CreateToken("former")),
    ):
        made = await here.call(request)
        world.names[name] = made["token"]
    await here.call(fleet.RevokeToken(made["id"]))


def _presenting(secret, request):
    return msgpack.packb([VERSION, type(request).__name__, Caller(None, {}, secret=secret), request])


@target(
    *(
        _presenting(secret, one)
        for one in REQUESTS
        for kind, secret in _SECRETS.items()
        if kind in request_table.TABLE[type(one).__name__].callers
    ),
    *(_presenting(secret, access.Identify()) for secret in ("$used", "$revoked", "", "ax_" + "a" * 43)),
    _presenting("$sender", access.CreateToken("more")),
)
@in_daemon
async def presented_secret(world, data):
    """Any request comes with any secret. It gets a result only if that secret's kind has the right."""
    await world.prepare(_make_secrets)
    try:
        _, name, caller, _ = unpack(data)
        secret = Caller(*caller).secret
    except UNREADABLE:
        return
    if secret is not None and "data" in await answer_to(world, data):
        assert secret in map(_SECRETS.get, request_table.TABLE[name].callers & _SECRETS.keys())


class _Pool:
    """Takes the gateway's question to the daemon in memory, in place of a thread and a socket."""

    def __init__(self, host):
        self._host = host

    async def run(self, _, caller):
        return await self._host.call(access.Identify(), secret=caller.secret)


@target(
    *(f"Bearer {name}" for name in (*_SECRETS.values(), "$used", "$revoked")), "bearer  $device ", "Basic a"
)
@in_daemon
async def bearer_header(world, data):
    """`ax web` admits a caller only for a whole secret that is good, and then as what that secret is."""
    await world.prepare(_make_secrets)
    for name in (*_SECRETS.values(), "$used", "$revoked"):
        data = data.replace(name.encode(), world.names[name].encode())
    gateway = Gateway(world.here.home, "http://localhost", 1)
    gateway._pool = _Pool(world.here)
    try:
        visitor = await gateway.admit(HTTPConnection({"type": "http", "headers": [(b"authorization", data)]}))
    except AxError as error:
        assert error.code == "unauthorized"
    else:
        scheme, secret = data.decode("latin-1").split()
        assert (scheme.lower(), secret) == ("bearer", world.names[f"${visitor.identity['kind']}"])


async def _allow_control(world):
    """No folder is allowed and no session is found, so an order can start nothing and stop nothing."""
    world.here.without_harnesses()
    await world.here.call(remote.AllowControl())


async def _ask(world, topic, **query):
    return await world.there.core.reach.ask(world.here.id, topic, object, **query)


ORDERS = [
    *(remote.Approve("p_a"), remote.Deny("p_a", "reason"), remote.AnswerPrompt("p_a", "text")),
    *(remote.TailAgent(address, 5) for address in ("local/ann", "local/codex/srv", "local/claude:0af3")),
    *(remote.AbortAgent("local/ann"), remote.StopAgent("local/ann"), remote.StartAgent("local/ann")),
    remote.StartAgent("local", "codex", "~/srv", "amy"),
]
_ORDER = {"to": "$here", "nonce": "$nonce", "caller": "person"}


@target(*(msgpack.packb(_ORDER | {"request": type(one).__name__, "fields": one}) for one in ORDERS))
@in_daemon
async def control_order(world, data):
    """A host that has control signs any order. Only one for this host with a new nonce is obeyed, once."""
    await world.prepare(_allow_control)
    world.names["$nonce"] = await _ask(world, "control.nonce")
    order = None
    with suppress(*UNREADABLE):
        order = unpack(data)
        data = msgpack.packb(world.filled(order))
    signed = world.there.key.sign(b"ax-order\n" + data)
    unsigned, first, repeated = [
        await _ask(world, "control.order", value=one) for one in (bytes(64) + signed[64:], signed, signed)
    ]
    assert unsigned["refusal"]["code"] == "protocol_error"
    assert repeated["refusal"]["code"] in ("protocol_error", "stale_order")
    if "refusal" in first:
        assert first["refusal"]["code"] in CATALOGUE
    else:
        assert (order["to"], order["nonce"]) == ("$here", "$nonce")
    await world.here.call(remote.Audit(paging=Paging(3)))


_WINDOW = [0, None, 10]
OWNERS_QUESTIONS = [
    *(("mailboxes", "a", None), ("sessions", None, None), ("addresses", "$there", None)),
    *(("outlook", None, "calm"), ("feed.read", "$theirs", None), ("feed.clear", "$theirs", None)),
    *(("pause", "ann", "person"), ("resume", None, "agent"), ("audit", None, _WINDOW)),
    *(("log", root, [[], _WINDOW]) for root in (None, "$ours")),
    *(("contents", None, [["$ours", "$theirs"]]), ("file", None, ["$theirs", 0, 0])),
]


@target(*map(msgpack.packb, OWNERS_QUESTIONS))
@in_daemon
async def owners_question(world, data):
    """An own host asks anything about the agents, the feed, the mail or the audit log."""
    await world.prepare(_allow_control)
    try:
        topic, subject, value = world.filled(unpack(data))
        frames.parse(encode(frames.Query(id=1, topic=topic, subject=subject, value=value)))
    except UNREADABLE:
        return
    with suppress(Unanswered):
        await _ask(world, topic, subject=subject, value=value)
    await world.here.call(remote.Audit(paging=Paging(3)))
