"""Real daemons with their default settings, on a LAN of network namespaces."""

import time

import pytest

from tests.support import needs
from tests.support.machines import eventually

pytestmark = pytest.mark.slow


def machine_on(machines, host, name):
    return machines.new(name, prefix=host.prefix, AX_LISTEN="", AX_MDNS="")


def sockets(machine):
    return machine.sh(f"{needs.program('ss')} --no-header --all --tcp --udp --numeric").stdout


def datagrams_sent(machine):
    names, values = machine.sh("grep ^Udp: /proc/net/snmp").stdout.splitlines()
    return int(values.split()[names.split().index("OutDatagrams")])


def test_mail_finds_a_receiver_that_returns_at_another_address(lan, machines):
    moving = lan.host("10.7.0.2")
    a, b = machine_on(machines, lan.host("10.7.0.1"), "a"), machine_on(machines, moving, "b")
    ann, bob = a.agent("ann"), b.agent("bob")
    assert b.ax("peer", "join", a.ax("peer", "invite")["code"])["alias"] == "a"
    first = ann.ax("send", "b/bob", "before")
    assert bob.ax("messages", "wait", "--timeout", "30")["id"] == first["id"]

    b.ax("daemon", "stop")
    second = ann.ax("send", "b/bob", "after")
    assert second["state"] == "waiting"
    moving.set_address("10.7.0.77")
    # It still knows the sender's address. With its own dials barred, only mDNS can bring the two together.
    for family in ("-4", "-6"):
        barred = b.sh(f"{needs.program('ip')} {family} rule add ipproto tcp dport 7734 prohibit")
        assert barred.returncode == 0, barred.stderr
    b.ax("daemon", "start")
    started = time.monotonic()
    assert bob.ax("messages", "wait", "--timeout", "30")["id"] == second["id"]
    assert time.monotonic() - started < 10
    a.reaches(second["id"], "fetched")


def test_a_host_is_silent_until_it_pairs_and_after_its_last_peer_goes(lan, machines):
    a, b = machine_on(machines, lan.host("10.7.0.1"), "a"), machine_on(machines, lan.host("10.7.0.2"), "b")
    ann = a.agent("ann")
    ann.ax("messages", "fetch", ann.ax("send", "ann", "a note")["id"])
    a.ax("peer", "card")
    a.ax("peer", "list")
    assert b.ax("peer", "list", "--nearby")["items"] == []
    assert (sockets(a), datagrams_sent(a), a.ax("daemon", "status")["listen"]) == ("", 0, None)

    code = a.ax("peer", "invite")["code"]
    eventually(lambda: [one["alias"] for one in b.ax("peer", "list", "--nearby")["items"]] == ["a"])
    assert ":7734" in sockets(a)
    assert datagrams_sent(a)

    b.ax("peer", "join", code)
    a.ax("peer", "remove", "b")
    eventually(lambda: "LISTEN" not in (left := sockets(a)) and ":5353" not in left)
