"""Walks the table of peers' rights, with real daemons: what a role is not listed for is refused to it."""

from typing import Any

import pytest

from ax.protocol.ids import new_id
from ax.protocol.requests import hosts
from axd.api import peer_queries
from axd.base.peer_rights import TABLE, Privilege, Role
from axd.delivery.reach import Unanswered
from axd.peers.exchange.frames import Query
from axd.store.hosts.peers import Peer
from crypto import records
from tests.support.cluster import until
from tests.support.fleets import join_by_token

# These are written out, so that a change of rights has to be made in two places.
NOT_FOR_GUESTS = {"sessions", "outlook", "feed.read", "feed.clear", "pause", "resume", "log", "audit"}
NOT_FOR_GUESTS |= {"contents", "file"}
NOT_FOR_WORKERS = NOT_FOR_GUESTS | {
    *(Privilege.SPEAK_AS_OWNER, Privilege.SEND_WITHOUT_MAILBOX, Privilege.ADDRESS_PLACES),
    *(Privilege.SEE_MAILBOX_DETAILS, Privilege.RESTORE_UNMETERED, Privilege.CONTROL_AGENTS),
}
NOT_FOR_GUESTS |= {records.RosterNews, "addresses", *Privilege} - {Privilege.SEND_WITHOUT_MAILBOX}
TOPICS = [right for right in TABLE if isinstance(right, str)]
RECORDS = [right for right in TABLE if isinstance(right, type)]


@pytest.fixture(params=Role, ids=lambda role: role.name)
async def role(request, two):
    """This is the role that `b` gives to `a`."""
    if request.param is Role.WORKER:
        await join_by_token(two.b, two.a, worker=True)
        return request.param
    guest = request.param is Role.GUEST
    await two.b.call(hosts.SetPeer("a", hosts.Terms(guest=guest, allow=["bob"] if guest else None)))
    return request.param


def record_of(kind, sender, receiver):
    if kind is records.Message:
        return sender.letter(receiver, records.Target(name="bob"))
    fields = {
        records.Receipt: {"deliveries": ()},
        records.Cancellation: {"id": new_id("m"), "positions": (0,)},
        records.Withdrawal: {"id": new_id("m")},
        records.Outcome: {"id": new_id("m"), "position": 0, "counter": 1, "state": "handled", "at": 1},
        records.Listing: {"counter": 1, "mailboxes": ()},
        records.RosterNews: {"fleet": "f_" + "a" * 32},
        records.Confirmation: {"digests": ()},
        records.BookmarkCheck: {"bookmark": records.Bookmark(epoch="e", stretch=1, count=1, tag=b"")},
    }
    return sender.signed(kind, audience=receiver.id, **fields[kind])


async def test_every_record_query_and_privilege_has_a_row(cluster):
    parts = (await cluster.host("a")).parts
    handled = peer_queries.handlers(parts.core, parts.tracker, parts.watcher, parts.orders, parts.queues)
    assert TABLE.keys() == {*records._KINDS.values(), *handled, *Privilege}


def test_the_rights_of_guests_and_workers_are_the_intended_ones():
    assert {right for right, roles in TABLE.items() if Role.WORKER not in roles} == NOT_FOR_WORKERS
    assert {right for right, roles in TABLE.items() if Role.GUEST not in roles} == NOT_FOR_GUESTS
    assert all(Role.OWN in roles for roles in TABLE.values())


def test_a_removed_peer_has_no_right():
    peer = Peer("id", "alias", b"key", "card")
    assert all(map(peer.may, TABLE))
    assert not any(map(peer._replace(removed=True).may, TABLE))


async def test_a_record_is_taken_only_from_a_listed_role(two, role, monkeypatch):
    for kind in RECORDS:
        record = record_of(kind, two.a, two.b)
        with monkeypatch.context() as patch:
            patch.setitem(TABLE, kind, set(Role) - {role})
            assert await two.a.offer(two.b, record) == ["set_aside"]
            patch.delitem(TABLE, kind)
            assert await two.a.offer(two.b, record) == ["set_aside"]
        assert await two.a.offer(two.b, record) == ([] if role in TABLE[kind] else ["set_aside"])
    # The message is from no mailbox, as the owner's are.
    assert len(await two.bob.unread()) == (role is not Role.WORKER)


async def test_a_refused_record_holds_up_no_other_in_its_frame(two, monkeypatch):
    monkeypatch.setitem(TABLE, records.Withdrawal, set())
    frame = [record_of(kind, two.a, two.b) for kind in (records.Withdrawal, records.Message)]
    assert await two.a.offer(two.b, *frame) == ["set_aside"]
    assert len(await two.bob.unread()) == 1


async def test_a_confirmation_in_an_answer_needs_the_right_too(two, monkeypatch):
    monkeypatch.setitem(TABLE, records.Confirmation, set())
    await two.a.agent("amy")
    await until(lambda: two.b.sql("SELECT 1 FROM listings WHERE mailboxes LIKE '%amy%'"))
    # A link is in order, so `a` has read the confirmation of its listing by the time of this receipt.
    await two.a.reaches((await two.ann.send("b/bob"))["id"], "delivered")
    assert await two.a.sql("SELECT kind FROM outbox") == [("listing",)]


async def test_a_query_is_answered_only_for_a_listed_role(two, role, monkeypatch):
    reached = []

    async def handler(peer, query):
        reached.append(query.topic)
        return "answer"

    responder = two.b.parts.linker.reception.responder
    monkeypatch.setattr(responder, "_handlers", dict.fromkeys(responder._handlers, handler))

    async def is_refused(topic):
        reached.clear()
        try:
            assert await two.a.core.reach.ask(two.b.id, topic, Any) == "answer"
        except Unanswered as error:
            assert str(error).startswith(f"this host is a {role} there")
            assert reached == []
            return True
        return False

    for topic in TOPICS:
        assert await is_refused(topic) == (role not in TABLE[topic])
        with monkeypatch.context() as patch:
            patch.setitem(TABLE, topic, set(Role) - {role})
            assert await is_refused(topic)
            patch.delitem(TABLE, topic)
            assert await is_refused(topic)


async def test_an_unknown_query_is_refused(two):
    with pytest.raises(Unanswered, match="does not know the question"):
        await two.a.core.reach.ask(two.b.id, "telepathy", Any)


async def test_a_carrier_is_asked_only_over_its_link(two):
    responder, query = (
        two.b.parts.linker.reception.responder,
        Query(id=1, topic="carrier.look", value=two.b.id),
    )
    assert (await responder.answer(two.a.id, query)).error is None
    assert "does not know the question" in (await responder.answer(two.a.id, query, routed=True)).error
