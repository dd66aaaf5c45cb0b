"""Two hosts on different networks, which are never up together. Only a third machine is on both."""

import contextlib

import pytest

from tests.support import needs
from tests.support.machines import eventually
from tests.support.postgres import PASSWORD, Postgres

pytestmark = pytest.mark.slow

MIDDLE = "10.7.0.3"
SECRETS = ("marmalade", "quince", "persimmon", "tamarind")


@pytest.fixture
def apart(lan, machines):
    """Paired by card, and stopped."""
    places = [lan.host(f"10.7.0.{number}", isolated=True) for number in (1, 2)]
    a, b = hosts = [
        machines.new(name, prefix=place.prefix, AX_LISTEN="", AX_MDNS="", HUB_PASSWORD=PASSWORD)
        for name, place in zip("ab", places, strict=True)
    ]
    a.trust(b)
    b.trust(a)
    reach = f"{needs.program('socat')} /dev/null TCP:{{}}:7734,connect-timeout=1"
    assert (a.sh(reach.format(places[0].ip)).returncode, a.sh(reach.format(places[1].ip)).returncode) == (
        0,
        1,
    )
    for host in hosts:
        host.ax("daemon", "stop")
    return hosts


@contextlib.contextmanager
def alone(host, other):
    assert other.pid is None
    host.ax("daemon", "start")
    yield
    host.ax("daemon", "stop")
    assert other.pid is None


def converse(a, b, holder, stored, waiting_for):
    """`stored` gives all that the middle keeps, and `waiting_for` how many parcels it has for a host."""

    def held(host, message):
        return eventually(lambda: host.ax("admin", "status", message)["recipients"][0]["holders"] == [holder])

    with alone(a, b):
        ann = a.agent("marmalade")
        asked = ann.ax("send", "b/quince", "persimmon?", "--subject", "tamarind", "--request")["id"]
        regretted = ann.ax("send", "b/quince", "persimmon!")["id"]
        held(a, asked)
        held(a, regretted)
        status = ann.ax("messages", "status", asked)
        assert (status["state"], status["reason"]) == ("waiting", f"held for b by {holder}")
        before = waiting_for(b)
        assert ann.ax("messages", "cancel", regretted)["state"] == "cancel_pending"
        eventually(lambda: waiting_for(b) > before)
    for word in SECRETS:
        assert word.encode() not in stored()

    with alone(b, a):
        bob = b.agent("quince")
        # Until its parcel is collected, this host does not know the message, and asking for it is an error.
        eventually(lambda: regretted in [one["id"] for one in b.ax("admin", "status", "--all")["items"]])
        b.reaches(regretted, "cancelled")
        assert bob.ax("messages", "wait", "--timeout", "30")["body"] == "persimmon?"
        assert bob.ax("messages", "inbox")["items"] == []
        answer = bob.ax("reply", asked, "persimmon.")["id"]
        held(b, answer)
    for word in SECRETS:
        assert word.encode() not in stored()

    with alone(a, b):
        assert ann.ax("messages", "wait", "--timeout", "30")["parent"] == asked
        eventually(lambda: (a.reaches(asked, "fetched")["outcome"] or {}).get("state") == "handled")
        a.reaches(regretted, "cancelled")
        assert [one["name"] for one in ann.ax("agent", "list", "b")["items"]] == ["quince"]
        held(a, ann.ax("send", "b/quince", "the last")["id"])  # and so are the receipts before it

    with alone(b, a):
        assert b.reaches(answer, "fetched")["recipients"][0]["holders"] == []


def test_a_carrier_takes_a_message_its_receipts_a_reply_and_a_cancellation(lan, machines, apart):
    a, b = apart
    c = machines.new("c", prefix=lan.host(MIDDLE).prefix, AX_LISTEN="", AX_MDNS="")
    ids = {}
    for host, other in ((b, a), (a, b)):
        with alone(host, other):
            # Its own hosts would tell it their mailboxes' names.
            host.trust(c, "--guest")
            ids[host] = c.trust(host, "--guest")["id"]
            c.ax("peer", "set", host.name, "--carry")
            host.ax("peer", "set", other.name, "--via", "c")
            if host is b:
                b.agent("quince")

    def stored():
        return b"".join(path.read_bytes() for path in c.home.rglob("*") if path.is_file())

    def waiting_for(host):
        return next(one["carried"] for one in c.ax("peer", "list")["items"] if one["id"] == ids[host])

    converse(a, b, "carrier c", stored, waiting_for)


def test_a_hub_takes_a_message_its_receipts_a_reply_and_a_cancellation(lan, apart):
    a, b = apart
    with contextlib.closing(Postgres(lan.host(MIDDLE).prefix, MIDDLE)) as postgres:
        ids = {}
        for host, other in ((b, a), (a, b)):
            with alone(host, other):
                host.ax("hub", "add", "fleet", "--postgres", postgres.dsn, "--password-env", "HUB_PASSWORD")
                ids[host] = host.ax("daemon", "status")["host"]["id"]
                if host is b:
                    b.agent("quince")

        def stored():
            """Every row that was ever written is in the write-ahead log."""
            return b"".join(path.read_bytes() for path in postgres.data.glob("pg_wal/0*"))

        def waiting_for(host):
            return len(postgres.sql("SELECT 1 FROM ax.ax_parcels WHERE recipient = %s", ids[host]))

        converse(a, b, "hub fleet", stored, waiting_for)
        assert ids[a].encode() in stored()
