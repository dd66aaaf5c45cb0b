"""Fuzz targets for what arrives by a route, and for what a carrier is asked."""

import functools
import hashlib
import itertools
from contextlib import suppress
from pathlib import Path

import msgpack
import trio

from ax.protocol.requests import hosts
from axd.peers.exchange import frames
from axd.peers.routes import carrier_server
from axd.peers.routes.carrier_client import Report
from axd.peers.routes.interface import LONGEST_LIFETIME, StoredParcel
from axd.peers.routes.parcel_contents import Contents
from crypto import cards, records
from crypto.certificates import make_certificate
from crypto.codec import encode, shape, unpack
from crypto.identity import Identity
from tests.programs.fuzz.daemon import RECORDS, UNREADABLE, in_daemon, signed_by
from tests.programs.fuzz.parsers import KEY, target


class _Route:
    """Holds some parcels, and throws away what it is given."""

    key = "hub fuzz"

    def __init__(self, parcels):
        self.held = [StoredParcel(number, *parcel) for number, parcel in enumerate(parcels)]
        self.emptied = trio.Event()

    async def serves(self, peers):
        return set()

    async def put(self, parcel):
        await trio.lowlevel.checkpoint()

    async def collect(self, senders, done):
        await trio.lowlevel.checkpoint()
        self.held = [one for one in self.held if one.number not in done]
        if not self.held:
            self.emptied.set()
        return self.held


async def _arrive(world, *parcels):
    """Each is a sender and sealed bytes. One that is never released would hold up all behind it."""
    route = _Route(parcels)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(world.here.parts.linker.use_route, route)
        with trio.move_on_after(20):
            await route.emptied.wait()
        await trio.sleep(0.01)  # for the answers
        nursery.cancel_scope.cancel()
    assert not route.held


def _sealed(world, plain):
    return world.there.core.reach.routes.seal(world.here.id).close(plain)


_FILE = {"name": "a.txt", "size": 8, "sha256": hashlib.sha256(b"contents").digest()}
_WITH_FILE = ["message", RECORDS[0][1] | {"files": [_FILE]}]
_CONTENTS = [
    *({"records": [record], "ids": ["$new"]} for record in RECORDS),
    {"records": [b"unsigned", *RECORDS[:4]], "ids": ["$new", "$theirs"]},
    {"piece": {"file": _FILE, "offset": 0, "data": b"cont"}},
    {"piece": {"file": _FILE, "offset": 4, "data": b"ents"}, "records": [_WITH_FILE], "ids": ["$new"]},
    {"deferred": [["$ours", {"code": "mailbox_full", "text": "text", "choices": ["bob"]}]]},
    {"answer": {"type": "answer", "id": 1, "value": [{}], "error": "no"}},
    {"epoch": "r_1798761600000_x", "records": [RECORDS[3]]},
    *(
        {"question": {"type": "question", "id": 1, "topic": topic, "subject": subject}}
        for topic, subject in (("mailboxes", None), ("pause", "ann"), ("resume", None), ("carrier.put", None))
    ),
]


@target(*(msgpack.packb({"epoch": "$epoch", "software": "1.0"} | one) for one in _CONTENTS))
@in_daemon
async def parcel_contents(world, data):
    """A peer seals anything at all, and signs whatever in it has the form of a record."""
    world.names["$epoch"] = world.there.core.local.epoch
    with suppress(*UNREADABLE, KeyError):
        contents = world.filled(unpack(data))
        data = msgpack.packb(contents)
        contents["records"] = [
            signed_by(world.there, *one) if isinstance(one, list) else one for one in contents["records"]
        ]
        data = msgpack.packb(contents)
    await _arrive(world, (world.there.id, _sealed(world, data)))
    # What travels beside the records is shown here. `signed_record` reads back the records themselves.
    await world.here.status(f"here/{world.filled('$ours')}")  # The peer may have used that ID too.
    await world.here.call(hosts.ListPeers())


@target(
    *(msgpack.packb([sender, 0, b"", 9999]) for sender in ("$there", "$here", "a" * 32)),
    *(msgpack.packb(["$there", at, b"\1", 9999]) for at in (0, 24, 40, 200)),
    *(msgpack.packb(["$there", 0, b"", size]) for size in (0, 23, 40)),
)
@in_daemon
async def parcel_seal(world, data):
    """A route makes up a parcel, or changes a true one's sender, bytes or length. No such one counts."""
    here, there = world.here, world.there
    letter = there.letter(here, records.Target(name="ann"))
    true = _sealed(world, encode(Contents(epoch=there.core.local.epoch, software="1.0", records=(letter,))))
    parcels = [(there.id, data)]
    with suppress(*UNREADABLE):
        sender, at, mask, size = shape(world.filled(unpack(data)), tuple[str, int, bytes, int])
        changed = (one ^ other for one, other in itertools.zip_longest(true[at:], mask, fillvalue=0))
        parcels.append((sender, (true[:at] + bytes(changed))[:size]))
    await _arrive(world, *parcels)
    stored = await here.sql("SELECT 1 FROM messages WHERE id = ?", records.read(letter).id)
    assert bool(stored) == ((there.id, true) in parcels)


@functools.cache
def _absent_card():
    return cards.make_card(Identity(KEY, make_certificate(KEY), Path()), "absent", []).text


_PARCEL = {"recipient": KEY.id, "sealed": b"sealed", "lifetime": 60.0, "serial": 1}
QUESTIONS = [
    ("carrier.put", _PARCEL),
    ("carrier.put", _PARCEL | {"lifetime": 0.001, "serial": None}),
    ("carrier.put", _PARCEL | {"recipient": "$here"}),
    ("carrier.collect", {"senders": [KEY.id, "$there"], "done": [1, 2]}),
    ("carrier.look", KEY.id),
]


@target(*map(msgpack.packb, QUESTIONS))
@in_daemon
async def carrier_question(world, data):
    """`here` carries between `there` and an absent host. `there` can touch only its own parcels."""
    here, there = world.here, world.there
    try:
        topic, value = world.filled(unpack(data))
        question = frames.parse(encode(frames.Query(id=1, topic=topic, value=value)))
    except UNREADABLE:
        return
    if not question.topic.startswith("carrier."):
        return
    if KEY.id not in here.core.reach.paired:
        await here.call(hosts.AddPeer(_absent_card(), hosts.Terms(carry=True)))
        await here.call(hosts.SetPeer(there.id, hosts.Terms(carry=True)))
    for sender, recipient in itertools.permutations((there.id, KEY.id)):
        parcel = _PARCEL | {"recipient": recipient, "sealed": recipient.encode(), "lifetime": 3600}
        await carrier_server.answer(here.core, sender, frames.Query(id=1, topic="carrier.put", value=parcel))
    theirs = "SELECT number FROM parcels WHERE recipient != ? AND sealed = CAST(recipient AS BLOB)"
    before = await here.sql(theirs, there.id)
    answer = await here.parts.linker.reception.responder.answer(there.id, question)
    answer = frames.parse(encode(answer))
    if answer.error is None:
        assert all(one.sealed == there.id.encode() for one in shape(answer.value, Report).held)
    assert before
    assert set(before) <= set(await here.sql(theirs, there.id))
    [(latest,)] = await here.sql("SELECT max(expires_at) FROM parcels")
    assert latest <= here.now() + 1000 * LONGEST_LIFETIME
