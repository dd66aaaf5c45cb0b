"""Fuzz targets that need no daemon. Each takes any bytes, and lets out all but its parser's one error."""

import json
import os
import tempfile
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import asdict
from zeroconf import ServiceInfo

from ax.protocol.errors import AxError
from ax_platform import processes
from axd.base import config
from axd.peers.exchange import frames
from crypto import cards, records
from crypto.certificates import check_certificate, make_certificate
from crypto.codec import ProtocolError, decode, encode
from crypto.codes import normalize_code
from crypto.identity import Identity
from crypto.keys import HostKey
from registry import addresses, agent_toml
from registry.harnesses import hooks
from registry.harnesses.claude import adapter
from registry.harnesses.codex import rollouts
from transport.connections.frames import MAX_OPENING_FRAME, Frame, FrameBuffer, Kind, pack
from transport.discovery import mdns
from transport.endpoints import format_endpoint, parse_endpoint
from transport.links.hello import Refusal, read_hello
from transport.pairing import protocol

KEY = HostKey(bytes(32))
CARD = cards.make_card(Identity(KEY, make_certificate(KEY), Path()), "box", ["192.0.2.1:7734"])
FROZEN = Path(__file__).parents[2] / "formats" / "v1" / "wire"
HOOK = json.dumps(
    {"hook_event_name": "Stop", "session_id": "s", "agent_id": None, "permission_mode": "default"}
).encode()

TARGETS = {}

_scratch = tempfile.TemporaryDirectory()
_PROCESS = processes.describe(os.getpid())


def target(*seeds):
    def register(function):
        function.seeds = [seed.encode() if isinstance(seed, str) else seed for seed in seeds]
        TARGETS[function.__name__] = function
        return function

    return register


def _saved(name, data):
    path = Path(_scratch.name, name)
    path.write_bytes(data)
    return path


_HELLO = (FROZEN / "hello").read_bytes()
_REASON = records.Reason(code="files", text="text", choices=("ann",))
EXCHANGE_FRAMES = [
    encode(frame)
    for frame in (
        frames.Records(records=((FROZEN / "receipt").read_bytes(),), fresh=True),
        frames.Chunk(sha256=bytes(32), offset=0, data=b"data"),
        frames.Taken(confirmation=b"x", deferred=(frames.Deferral(0, _REASON, True, ((bytes(32), 1),)),)),
        frames.CaughtUp(),
        frames.Query(id=1, topic="mailboxes"),
        frames.Query(id=1, topic="sessions"),
        frames.Answer(id=0, value=[{}], error="no"),
    )
]


@target(pack(Frame(Kind.HELLO, _HELLO)) + pack(Frame(Kind.PING)), _HELLO, encode(Refusal("crossed")))
def link_frames(data):
    buffer, taken = FrameBuffer(), b""
    with suppress(ProtocolError):
        for start in range(0, len(data), 61):
            buffer.feed(data[start : start + 61])
            while frame := buffer.pop(MAX_OPENING_FRAME):
                taken += pack(frame)
    assert data.startswith(taken)
    with suppress(ProtocolError):
        assert read_hello(Frame(Kind.HELLO, data), "1").software.isprintable()
    with suppress(ProtocolError):
        assert decode(data, Refusal).reason.isprintable()


@target(*EXCHANGE_FRAMES)
def exchange_frames(data):
    with suppress(ProtocolError):
        frames.parse(data)


_RECORDS = [path.read_bytes() for path in sorted(FROZEN.iterdir()) if b"ax-record:" in path.read_bytes()]


@target(*_RECORDS, *(signed[64:].partition(b"\n")[2] for signed in _RECORDS))
def record(data):
    with suppress(ProtocolError, records.TooNew):
        records.authenticate(data, lambda host: KEY.public)
        raise AssertionError("a record passed under a key that did not sign it")
    for kind in records._KINDS:
        with suppress(ProtocolError, records.TooNew):
            records.read(bytes(64) + b"ax-record:" + kind + b"\n" + data)


@target(CARD.text, CARD.signed[64:], CARD.certificate)
def card(data):
    with suppress(ProtocolError):
        assert cards.parse_card(data.decode(errors="replace")).id == CARD.id
    with suppress(ProtocolError):
        opened = cards.open_card(KEY.sign(b"ax card 1\0" + data)[:64] + data)
        assert opened.id == CARD.id
    with suppress(ProtocolError):
        check_certificate(data, KEY.public)


@target(
    "417-acorn-zebra-fox-otter-plum",
    encode(protocol.Step(1, "1.0", b"A" + bytes(32), "closed")),
    encode(protocol.Sealed(CARD.signed, 7734, "no")),
)
def pairing_step(data):
    with suppress(ProtocolError):
        normalize_code(data.decode(errors="replace")[:300])
    with suppress(ProtocolError):
        decode(data, protocol.Step)
    with suppress(ProtocolError):
        sealed = protocol.read_sealed(data)
        assert (sealed.refusal or "").isprintable()
        cards.open_card(sealed.card)


def _announcement(properties):
    return ServiceInfo(
        mdns.SERVICE, f"a.{mdns.SERVICE}", 7734, properties=properties, addresses=[b"\xc0\0\2\1"]
    )


@target(_announcement({"id": KEY.id, "name": "box", "instance": "i", "invite": "417"}).text)
def announcement(data):
    with suppress(ProtocolError):
        mdns.read_sighting(_announcement(data))


@target("ann", "b/bob", "b/codex/srv/app", "b/claude:0af3", "@all", "box.example:1", "[fe80::1%eth0]:7734")
def address(data):
    text = data.decode(errors="replace")
    with suppress(addresses.InvalidAddress):
        addresses.parse(text)
    try:
        endpoint = parse_endpoint(text)
    except ValueError:
        return
    assert parse_endpoint(format_endpoint(*endpoint)) == endpoint
    endpoint[0].encode("idna")  # as the resolver will


@target(
    'name = "box"\nlisten = "127.0.0.1:7734"\nmdns = false\nwake_interval = 1.5\nquota_bytes = 9\n',
    "listen = 7734",
    '[[mailbox]]\nname = "ann"\nid = "b_a"\nharness = "shell"\nhost = "h"\n',
)
def settings(data):
    path = _saved(agent_toml.NAME, data)
    with suppress(AxError):
        config.load(str(path), {})
    added = agent_toml.Pointer("bob", "b_b", "shell", "h")
    try:
        agent_toml.add(path.parent, added)
    except agent_toml.DamagedPointer:
        assert path.read_bytes() == data
    else:
        assert added in agent_toml.read(path.parent)


_SESSION = adapter._Identity("s", "/srv", 4e12, str(int(_PROCESS.started)))
_STATE = adapter._State("2.1", 1, "/srv/inbox", "waiting", "permission", "%1")


@target(json.dumps(msgspec.to_builtins(_SESSION) | msgspec.to_builtins(_STATE)))
def claude_record(data):
    # Its caller turns these into a `HarnessError`.
    with suppress(msgspec.DecodeError, ValueError, RecursionError):
        adapter._parse(str(_saved("record", data)), "", _PROCESS)


_META = json.dumps({"type": "session_meta", "payload": asdict(rollouts._Meta("/srv", "t", {}))}).encode()


@target(
    _META, '{"timestamp": "2026-01-01T00:00:00Z", "type": "event_msg", "payload": {"type": "task_started"}}'
)
def codex_record(data):
    for content in (data + b"\n", _META + b"\n" + data):
        with suppress(msgspec.DecodeError):
            rollouts.read(str(_saved("rollout", content)))


@target(HOOK)
def hook_input(data):
    if event := hooks.parse(data):
        json.loads(hooks.output(event, "text"))
