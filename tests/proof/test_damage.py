"""Damage to a host's files after a crash or in mid-run: it is named with the way back, and never mended over.

Damage to a stopped host's store and key is in tests/e2e/daemon/test_process.py.
"""

import os
import shutil

import pytest

from ax.protocol.errors import AxError
from ax.protocol.requests import Paging, agents, hosts
from axd.agents import local_agents
from axd.store import wal
from axd.store.writer import RECOVERY, StoreError
from crypto.identity import create_identity
from tests.support.cluster import Host, refused

STORE_FILES = ("store.db", "store.db-wal", "store.db-shm")


def flip(path, offset):
    content = bytearray(path.read_bytes())
    content[offset] ^= 0xFF
    path.write_bytes(content)


def contents(folder):
    return {name: (folder / name).read_bytes() for name in STORE_FILES if (folder / name).exists()}


def leaves(error):
    return (
        [leaf for one in error.exceptions for leaf in leaves(one)]
        if hasattr(error, "exceptions")
        else [error]
    )


@pytest.fixture
async def crashed(cluster, autojump_clock):
    """A host's files as a crash leaves them, with the IDs of mail that is only in the log."""
    a = await cluster.host("a")
    ann = await a.agent("ann")
    ids = [(await ann.send("ann", f"text {number}"))["id"] for number in range(5)]
    copy = Host(cluster, "copy", "192.0.2.9", {})
    shutil.copytree(a.home.root, copy.home.root, dirs_exist_ok=True)
    await a.stop()
    return copy, ids


async def test_a_torn_end_of_the_log_is_not_called_damage(crashed):
    host, ids = crashed
    with open(f"{host.home.store}-wal", "ab") as log:
        log.write(b"half a frame" * 100)
    await host.start()
    assert [(await host.status(one))["state"] for one in ids] == ["delivered"] * 5


@pytest.mark.parametrize(
    "damage",
    [
        pytest.param(lambda store, log: flip(log, log.stat().st_size // 2), id="a flipped byte"),
        pytest.param(lambda store, log: flip(log, 17), id="a flipped header"),
        pytest.param(lambda store, log: os.truncate(log, log.stat().st_size // 2), id="cut short"),
        pytest.param(lambda store, log: log.unlink(), id="deleted"),
        pytest.param(lambda store, log: os.truncate(store, 0), id="its store emptied"),
    ],
)
async def test_a_damaged_log_does_not_lose_mail_in_silence(crashed, damage):
    host, _ = crashed
    folder = host.folder / "ax"
    damage(folder / "store.db", folder / "store.db-wal")
    before = contents(folder)
    for _ in range(2):
        with pytest.raises((AxError, ExceptionGroup)) as caught:
            await host.start()
        [error] = leaves(caught.value)
        assert error.code == "damaged_store"
        assert RECOVERY in error.hint
        assert contents(folder) == before


async def test_a_log_that_is_cut_short_is_called_damage_after_a_reboot_too(crashed):
    host, _ = crashed
    os.truncate(f"{host.home.store}-wal", 5000)
    os.utime(f"{host.home.store}-shm", (0, 0))
    assert wal.has_lost_commits(host.home.store)


@pytest.mark.parametrize("replaced", [False, True])
async def test_a_store_that_is_taken_away_in_mid_run_accepts_no_more_mail(cluster, autojump_clock, replaced):
    a = await cluster.host("a")
    ann = await a.agent("ann")
    os.unlink(a.home.store)
    if replaced:
        shutil.copy(cluster.empty_store, a.home.store)
    assert RECOVERY in (await refused("damaged_store", ann.send("ann"))).hint


async def test_a_listing_of_all_hosts_names_the_damage_of_this_one(cluster, autojump_clock, monkeypatch):
    async def damaged(*arguments, **options):
        raise StoreError("damaged_store", "The store in AX_HOME is damaged.", RECOVERY)

    a, _ = await cluster.paired("a", "b")
    monkeypatch.setattr(local_agents, "listed", damaged)
    listing = a.call(agents.ListAgents(paging=Paging(), all_hosts=True))
    assert RECOVERY in (await refused("damaged_store", listing)).hint


@pytest.mark.parametrize("damage", ["cut short", "deleted", "swapped"])
async def test_a_key_damaged_in_mid_run_is_reported_and_stops_no_mail(cluster, autojump_clock, damage):
    a, b = await cluster.host("a"), await cluster.host("b")
    ann, bob = await a.agent("ann"), await b.agent("bob")
    key = a.folder / "ax" / "host.key"
    if damage == "cut short":
        os.truncate(key, 60)
    else:
        key.unlink()
    if damage == "swapped":
        create_identity(key.parent)
    left = key.exists() and key.read_bytes()

    await a.trust(b)
    await b.trust(a)
    await a.linked(b)
    sent = await ann.send("b/bob")
    assert await bob.unread() == [sent["id"]]
    [check] = [one for one in await a.call(hosts.CheckHealth()) if one["name"] == "keys"]
    assert (check["state"], check["fix"]) == ("fault", RECOVERY)
    assert (key.exists() and key.read_bytes()) == left


def test_a_bad_page_met_in_mid_run_is_named_and_left_as_it_is(machines):
    a = machines.running("a")
    ann = a.agent("ann")
    sent = ann.ax("send", "ann", "text")
    a.ax("daemon", "stop")
    store = a.home / "store.db"
    whole = store.read_bytes()
    page = whole.index(b"ax-record:message") // 4096 * 4096
    damaged = whole[:page] + b"\xff" * 4096 + whole[page + 4096 :]
    store.write_bytes(damaged)

    for command in (("messages", "fetch", sent["id"]), ("send", "ann", "more")):
        error = ann.fails(*command)
        assert (error["code"], error["hint"]) == ("damaged_store", RECOVERY)
    assert "is damaged" in a.run("doctor").stdout
    a.ax("daemon", "stop")
    assert store.read_bytes()[page : page + 4096] == b"\xff" * 4096

    store.write_bytes(whole)
    assert ann.ax("messages", "fetch", sent["id"])["body"] == "text"


def test_another_hosts_store_is_refused_and_left_as_it_is(machines):
    a, other = machines.new("a"), machines.new("other")
    for machine in (a, other):
        machine.ensure_running()
        machine.ax("daemon", "stop")
    shutil.copy(other.home / "store.db", a.home)
    error = a.fails("agent", "list")
    assert "not the one that its store was made with" in error["message"]
    assert error["hint"] == RECOVERY
    assert contents(a.home) == contents(other.home)
