"""Faults that users report in similar tools, where no test of one part shows the whole case."""

import os
import sys
from pathlib import Path

import psutil
import pytest
import trio
import trio.testing

from ax.daemon.dialing import dial
from ax.protocol import VERSION, wire
from ax.protocol.ids import new_id
from ax.protocol.paths import Home
from ax.protocol.requests import Caller, hosts, mail
from axd.api import server
from tests.support.cluster import NEW_YEAR, refused, until
from tests.support.machines import eventually
from tests.support.small_disk import on_small_disk

YEAR = 365 * 24 * 3600

# The daemon of a later release, which no longer speaks this one's link version.
NEWER = """
from msgspec.structs import replace
from transport.links import hello
hello.VERSION = hello.OLDEST_VERSION = 9
hello.hello_frame = lambda said, plain=hello.hello_frame: plain(
    replace(said, version=9, oldest=9, software="9.0.0")
)
from axd.main import main
main()
"""


@pytest.mark.parametrize("cycles", [300, pytest.param(10_000, marks=pytest.mark.slow)])
async def test_aborted_clients_leak_no_descriptor_task_or_log(cluster, nursery, cycles):
    a = await cluster.host("a")
    await a.agent("ann")
    Path(a.home.lock).touch()
    await nursery.start(server.listener(a.parts, os.stat(a.home.lock)).run)
    caller = Caller(None, {}, agent="ann")

    def cycle(number):
        requests = [mail.Send([mail.Draft(new_id("m"), "text", "ann")]), mail.Wait(), mail.Wait(peek=True)]
        request = [*requests, mail.Fetch([], mail.Paging(1))][number % 4]
        framed = wire.frame([VERSION, type(request).__name__, caller, request])
        with dial(Home(a.home.root)) as sock:
            sock.sendall(framed[:-1] if number % 3 == 0 else framed)
            if number % 3 == 1 and not isinstance(request, mail.Wait):
                sock.recv(1)

    def in_use():
        return psutil.Process().num_fds(), trio.lowlevel.current_statistics().tasks_living

    async def flat():
        return all(now <= then for now, then in zip(in_use(), before, strict=True))

    await trio.to_thread.run_sync(lambda: [cycle(number) for number in range(12)])
    await trio.testing.wait_all_tasks_blocked(0.05)
    before = in_use()
    await trio.to_thread.run_sync(lambda: [cycle(number) for number in range(cycles)])
    await until(flat, 60)
    assert not a.core.waiters.general
    assert (await a.sql("SELECT count(*) FROM messages"))[0][0] >= cycles // 12
    [(pages,)] = await a.sql("PRAGMA wal_autocheckpoint")
    assert os.path.getsize(f"{a.home.store}-wal") < 1.25 * pages * 4096


@pytest.mark.slow
def test_a_really_full_disk_gives_no_receipt_and_needs_no_restart(machines):
    with on_small_disk(machines, "b", "4m") as (b, disk, serve):
        a, daemon = machines.new("a"), serve()
        ann = a.agent("ann")
        b.agent("bob")
        a.trust(b)
        b.trust(a)

        b.sh(f"cat /dev/zero > {disk}/filler")
        sent = ann.ax("send", "b/bob", "x" * 100_000)
        status = eventually(lambda: (now := a.ax("admin", "status", sent["id"]))["reason"] and now)
        assert status["state"] == "waiting"
        assert "is full" in status["reason"]
        error = b.fails("send", "bob", "x" * 100_000, "--agent", "bob")
        assert (error["code"], error["stored"]) == ("disk_full", False)

        b.sh(f"rm {disk}/filler")
        a.reaches(sent["id"], "delivered")
        assert [one["id"] for one in b.ax("messages", "inbox", "--agent", "bob")["items"]] == [sent["id"]]
        assert daemon.poll() is None


@pytest.mark.slow
def test_mail_for_a_host_of_another_version_waits_and_both_versions_are_named(machines):
    a, b = machines.paired("a", "b")
    ann = a.agent("ann")
    b.agent("bob")
    b.ax("daemon", "stop")
    b.serve(sys.executable, "-I", "-c", NEWER)
    sent = ann.ax("send", "b/bob", "text")
    shown = eventually(lambda: "9.0.0" in (out := ann.run("messages", "status", sent["id"]).stdout) and out)
    assert VERSION in shown
    assert "waiting for host" in shown
    b.ax("daemon", "restart")
    a.reaches(sent["id"], "delivered")


async def test_a_reinstalled_host_gets_neither_the_old_name_nor_its_mail(cluster, autojump_clock):
    a, b = await cluster.paired("a", "b")
    ann = await a.agent("ann")
    await b.stop()
    (b.folder / "ax").rename(b.folder / "ax.old")
    again = type(b)(cluster, "b", b.ip, {})
    await again.start()
    bob = await again.agent("bob")
    await again.trust(a)
    sent = await ann.send("b/bob")

    async def reported():
        [peer] = (await a.call(hosts.ListPeers()))["items"]
        return "another key answers" in (peer["last_error"] or "")

    await until(reported)
    assert "ax peer remove b" in (await refused("alias_taken", a.trust(again, alias="b"))).hint
    assert (await a.trust(again))["alias"] == "b-2"
    await a.linked(again)
    assert (await a.status(sent["id"]))["state"] == "waiting"
    assert await bob.inbox() == []


@pytest.mark.parametrize(
    "skew", [-NEW_YEAR / 1000, -20 * YEAR, 80 * YEAR], ids=["1970", "twenty years back", "past 2106"]
)
async def test_a_clock_that_jumps_far_loses_no_mail_in_either_direction(cluster, autojump_clock, skew):
    a, b = await cluster.paired("a", "b")
    ann, bob = await a.agent("ann"), await b.agent("bob")
    earlier = await bob.send("a/ann", request=True)
    a.skew = skew
    await a.restart()
    await a.linked(b)
    assert (await ann.fetch(earlier["id"]))["body"] == "text"
    reply = await ann.reply(earlier["id"])
    assert (await bob.fetch(reply["id"]))["body"] == "answer"
    await a.reaches(reply["id"], "fetched")
    await b.reaches(earlier["id"], "fetched")
