"""A revocation is final and reaches everyone. Leaving and replacing end a key too, but more gently."""

import shutil

import pytest
import trio

from ax.protocol.requests import fleet, hosts
from tests.support.archive import backed_up, restored
from tests.support.cluster import refused, until
from tests.support.fleets import agreed, founded, join, join_by_token, members


async def cut_off(host, other):
    async def gone():
        return other.id not in host.core.reach.links and other.id not in host.core.reach.paired

    await until(gone, 5)


async def test_the_founder_is_revoked_and_the_rest_go_on(cluster, autojump_clock):
    a, b, c = await cluster.paired("a", "b", "c")
    for host in (b, c):
        await join_by_token(a, host)
    await agreed(a, b, c)
    ann, bob, cid = await a.agent("ann"), await b.agent("bob"), await c.agent("cid")
    unread = (await ann.send("c/cid"))["id"]
    card = (await a.call(hosts.OwnCard()))["card"]
    cluster.net.partition(a.ip, c.ip)
    waiting = (await cid.send("a/ann", settle=False))["id"]

    result = await b.call(fleet.RevokeMembers(["a"]))
    assert (result["revoked"], result["admitted"], result["unconfirmed"]) == (["a"], ["b", "c"], [])
    for host in (b, c):
        await cut_off(host, a)
        assert list(await members(host)) == ["b", "c"]
        await refused("revoked_key", host.call(hosts.AddPeer(card, hosts.Terms())))
    assert (await bob.send("c/cid"))["state"] == "delivered"
    assert (await c.status(waiting))["state"] == "failed"
    assert [one["revoked"] for one in await cid.inbox() if one["id"] == unread] == [True]
    assert await c.sql(
        "SELECT notice FROM deliveries JOIN messages ON seq = message WHERE id = ?", unread
    ) == [(None,)]

    await trio.sleep(10)
    assert "--replace a" in (await a.call(fleet.ListMembers()))["warnings"][0]
    assert "is out" in (await refused("unknown_host", ann.send("b/bob"))).hint
    await refused("revoked_key", join(b, a))


async def test_a_revoked_host_can_put_nobody_out_afterwards(cluster, autojump_clock):
    thief, b, c = await founded(cluster, "thief", "b", "c")
    for host in (b, c):
        cluster.net.partition(thief.ip, host.ip)
    await b.call(fleet.RevokeMembers(["thief"]))
    await thief.call(fleet.RevokeMembers(["b"]))
    for host in (b, c):
        cluster.net.heal(thief.ip, host.ip)
    await trio.sleep(600)
    assert list(await members(b)) == list(await members(c)) == ["b", "c"]


async def test_a_member_that_was_off_drops_whom_the_thief_brought_first(cluster, autojump_clock):
    thief, b, c = await founded(cluster, "thief", "b", "c")
    await c.stop()
    cluster.net.partition(thief.ip, b.ip)
    assert (await b.call(fleet.RevokeMembers(["thief"])))["unconfirmed"] == ["c"]
    await b.stop()
    friend = await cluster.host("friend")
    await join_by_token(thief, friend)
    await c.start()
    await c.linked(friend)
    cid = await c.agent("cid")
    await (await friend.agent("fay")).send("c/cid")

    await b.start()
    await agreed(b, c)
    await cut_off(c, thief)
    await cut_off(c, friend)
    states = {name: one["state"] for name, one in (await members(b, everyone=True)).items()}
    assert states == {"thief": "revoked", "friend": "void", "b": "member", "c": "member"}
    assert [one["revoked"] for one in await cid.inbox()] == [True]


async def test_hosts_that_revoke_each_other_are_both_out_and_survivors_found_anew(cluster, autojump_clock):
    thief, b, c, d = await founded(cluster, "thief", "b", "c", "d")
    sides = [(one, other) for one in (thief, c) for other in (b, d)]
    for one, other in sides:
        cluster.net.partition(one.ip, other.ip)
    await b.call(fleet.RevokeMembers(["thief"]))
    await thief.call(fleet.RevokeMembers(["b"]))
    for one, other in sides:
        cluster.net.heal(one.ip, other.ip)
    await agreed(c, d)
    assert list(await members(c)) == ["c", "d"]
    await trio.sleep(600)
    for host in (b, c):
        await host.call(fleet.LeaveFleet())
    assert (await join(b, c))["members"] == 2
    await c.agent("cid")
    assert (await (await b.agent("bob")).send("c/cid"))["state"] == "delivered"


async def test_leaving_keeps_the_mail_and_those_whom_it_admitted(cluster, autojump_clock):
    a, b, c = await founded(cluster, "a", "b", "c")
    ann, bob = await a.agent("ann"), await b.agent("bob")
    there, here = (await ann.send("b/bob"))["id"], (await bob.send("a/ann"))["id"]
    assert (await a.call(fleet.LeaveFleet()))["told"]
    await agreed(b, c)
    assert (await members(c, everyone=True))["a"]["state"] == "left"
    assert list(await members(c)) == ["b", "c"]
    kept = await bob.inbox() + await ann.inbox()
    assert [(one["id"], one["revoked"]) for one in kept] == [(there, False), (here, False)]
    assert (await a.call(hosts.ListPeers()))["items"] == []
    await refused("no_fleet", a.call(fleet.LeaveFleet()))
    await refused("revoked_key", join(b, a))


async def test_a_host_leaves_with_nobody_to_tell(cluster, autojump_clock):
    a, b = await founded(cluster, "a", "b")
    await a.stop()
    assert not (await b.call(fleet.LeaveFleet()))["told"]
    assert await members(b) == {}


@pytest.mark.parametrize("revoked_first", [False, True])
async def test_a_reinstall_takes_the_name_and_role_of_its_old_key(cluster, autojump_clock, revoked_first):
    a, b, old = await founded(cluster, "a", "b", "desk", workers=["desk"])
    bob = await b.agent("bob")
    delivered = (await (await old.agent("dan")).send("b/bob"))["id"]
    await old.stop()
    waiting = (await bob.send("desk/dan"))["id"]
    if revoked_first:
        await a.call(fleet.RevokeMembers(["desk"]))
    new = await cluster.host("fresh")
    result = await join(a, new, replace="desk")
    assert (result["name"], result["role"], result["members"]) == ("desk", "worker", 3)
    await b.reaches(waiting, "failed")
    assert [one["revoked"] for one in await bob.inbox() if one["id"] == delivered] == [revoked_first]
    assert len(await bob.reports()) == 1
    await trio.sleep(1)
    dan = await new.agent("dan")
    assert (await bob.send("desk/dan", "again"))["state"] == "delivered"
    assert (await dan.inbox())[0]["to"] == "desk/dan"


async def test_the_roster_alone_decides_about_a_member(cluster, autojump_clock):
    a, b = await founded(cluster, "a", "b", workers=["b"])
    await refused("fleet_member", a.call(hosts.RemovePeer("b")))
    await refused("fleet_member", a.call(hosts.SetPeer("b", hosts.Terms(guest=False))))
    assert (await a.trust(b))["role"] == "worker"


async def test_a_restore_forgets_no_revocation_and_voids_tokens(cluster, autojump_clock):
    a, thief = await founded(cluster, "a", "thief")
    token = (await a.call(fleet.MakeJoinToken(False)))["token"]
    backup = backed_up(a)
    await a.call(fleet.RevokeMembers(["thief"]))
    await join_by_token(a, await cluster.host("c"))
    result = await restored(a, backup)
    assert (result["peers"], result["lost_peers"]) == ([], [])
    await trio.sleep(1)
    assert list(await members(a)) == ["a", "c"]
    assert thief.id not in a.core.reach.paired
    await refused("token_revoked", (await cluster.host("d")).call(fleet.JoinFleet(token)))


@pytest.mark.parametrize("changes_again", [False, True])
async def test_a_snapshot_from_before_a_hosts_own_revocation_learns_of_it(
    cluster, autojump_clock, tmp_path, changes_again
):
    a, b, thief, lost = await founded(cluster, "a", "b", "thief", "lost")
    await thief.stop()
    await lost.stop()
    await trio.sleep(200)  # After this, `a` takes no record from `b` that would show what it has lost.
    shutil.copytree(a.home.root, tmp_path / "snapshot")
    await a.call(fleet.RevokeMembers(["thief"]))
    await agreed(a, b)
    await a.stop()
    shutil.rmtree(a.home.root)
    shutil.copytree(tmp_path / "snapshot", a.home.root)
    cluster.net.partition(a.ip, b.ip)
    await a.start()
    assert "thief" in await members(a)
    if changes_again:  # Its count for `b` then reaches the number that it had lost.
        await a.call(fleet.RevokeMembers(["lost"]))
    cluster.net.heal(a.ip, b.ip)
    await agreed(a, b)
    assert "thief" not in await members(a)


async def test_a_revoked_key_that_is_restored_learns_so_at_once(cluster, autojump_clock):
    a, b = await founded(cluster, "a", "b")
    backup = backed_up(b)
    await b.stop()
    await a.call(fleet.RevokeMembers(["b"]))
    await b.start()
    assert (await b.call(fleet.ListMembers()))["state"] == "revoked"
    assert (await restored(b, backup))["out_of_fleet"] == "revoked"
