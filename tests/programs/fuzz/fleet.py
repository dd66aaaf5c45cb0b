"""Fuzz targets for what a fleet reads: records of its roster, tokens, knocks and news."""

import base64
import hashlib
from contextlib import suppress

import msgpack
import trio

from ax.protocol.errors import AxError
from ax.protocol.requests import fleet
from axd.peers.roster.membership import Roster
from crypto import roster, tokens
from crypto.codec import ProtocolError, encode, unpack
from crypto.roster import Admit, Revoke, Set
from tests.programs.fuzz.daemon import UNREADABLE, in_daemon, signed_by
from tests.programs.fuzz.parsers import CARD, KEY, target
from tests.programs.roster_model import Model
from tests.support.fleets import join_by_token
from transport.errors import NetworkError

_OWN = {"by": KEY.public, "host": KEY.id}
_FOUNDING = roster.sign(Admit(**_OWN, fleet=None, card=CARD.signed, role="own", name="box", nonce=b"1"), KEY)
_CHANGES = [
    _FOUNDING.change,
    Set(**_OWN, fleet=_FOUNDING.fleet, counter=1, carrier=True, addresses=CARD.addresses, name="desk"),
    Revoke(**_OWN, fleet=_FOUNDING.fleet, keep=frozenset([bytes(32)]), replaced=True),
]


@target(*map(encode, _CHANGES), *(roster.sign(change, KEY).raw for change in _CHANGES))
def roster_record(data):
    with suppress(ProtocolError):
        assert roster.authenticate(data).change in _CHANGES, "a record passed that its key did not sign"
    for change in _CHANGES:
        with suppress(ProtocolError):
            signed = roster.authenticate(KEY.sign(b"ax-roster:" + change.KIND + b"\n" + data))
            if signed.fleet == _FOUNDING.fleet:
                assert Roster([_FOUNDING, signed]).members.keys() <= {KEY.id}


_TOKEN = tokens.JoinToken(bytes(20), CARD.key, CARD.sealing_key, CARD.addresses)


@target(_TOKEN.text, encode(_TOKEN))
def join_token(data):
    checked = base64.b32encode(data + hashlib.sha256(data).digest()[:4]).decode().rstrip("=")
    for text in (data.decode(errors="replace"), tokens.PREFIX + checked):
        try:
            token = tokens.parse_token(text)
        except ProtocolError:
            continue
        assert tokens.parse_token(token.text) == token


async def _filled(world, data):
    """Return the input with its names filled in. `there` is first made an own host in the fleet of `here`."""
    if "$fleet" not in world.names:
        joined = await join_by_token(world.here, world.there)
        [(founding,), (admission,)] = await world.here.sql("SELECT record FROM roster ORDER BY seq LIMIT 2")
        world.names |= {
            "$fleet": joined["fleet"],
            "$founding": founding,
            "$admission": admission,
            "$key": world.there.key.public,
            "$stranger": KEY.id,
            "$strangers_card": CARD.signed,
        }
    return world.filled(unpack(data))


async def _check_members(world):
    """What is stored can be listed, and means to ax what it means to the model."""
    listed = (await world.here.call(fleet.ListMembers(True)))["items"]
    model = Model(raw for (raw,) in await world.here.sql("SELECT record FROM roster"))
    assert {one["id"]: one["role"] for one in listed if one["state"] == "member"} == model.members
    return model


_CHANGE = {"by": "$key", "fleet": "$fleet", "host": "$stranger"}
_NEWS = {"by": "$there", "audience": "$here", "fleet": "$fleet", "records": ["$founding", "$admission"]}


@target(
    *(
        msgpack.packb(
            [_NEWS | {"digest": digest, "answers": False, "told": ["abcdefgh"]}, kind, _CHANGE | more]
        )
        for digest, kind, more in (
            (b"", "admit", {"card": "$strangers_card", "role": "worker", "name": "box"}),
            (
                bytes(32),
                "set",
                {"counter": 1, "carrier": True, "name": "there", "addresses": ["192.0.2.9:1"]},
            ),
            (None, "revoke", {"keep": [bytes(32)], "replaced": True}),
        )
    )
)
@in_daemon
async def roster_news(world, data):
    """An own host sends any news, with one more record in it that says anything."""
    try:
        news, kind, change = await _filled(world, data)
        record = world.there.key.sign(f"ax-roster:{kind}\n".encode() + msgpack.packb(change))
        news["records"] += [record]
    except (AxError, LookupError, *UNREADABLE):
        return
    with suppress(ProtocolError):  # An earlier input may have put it out.
        await world.there.offer(world.here, signed_by(world.there, "roster", news))
    await trio.sleep(0.2)
    await _check_members(world)


_ENVELOPE = {"card": "$strangers_card", "audience": "$here", "nonce": bytes(16), "port": 7734}


@target(
    *(
        msgpack.packb(_ENVELOPE | {"body": body})
        for body in (
            {"type": "redemption", "secret": bytes(20), "fleet": "$fleet", "worker": True},
            {
                "type": "introduction",
                "fleet": "$fleet",
                "records": ["$founding", "$admission", _FOUNDING.raw],
            },
            {"type": "reply", "fleet": "$fleet", "code": "usage", "message": "text", "records": [b""]},
        )
    )
)
@in_daemon
async def knock(world, data):
    """A stranger that has no token signs anything, and sends it in a knock. It gets nothing stored."""
    try:
        signed = KEY.sign(b"ax-knock:" + msgpack.packb(await _filled(world, data)))
    except AxError:  # An earlier input has kept the two from founding a fleet.
        return
    except UNREADABLE:
        signed = data
    before = await _check_members(world)
    with suppress(NetworkError):
        await world.there.parts.linker.network.knock(world.here.key.public, [f"{world.here.ip}:7734"], signed)
    assert (await _check_members(world)).digests == before.digests
