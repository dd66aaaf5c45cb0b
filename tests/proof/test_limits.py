"""Limits, and connections that misbehave, against a real daemon with capped memory and processor time."""

import contextlib
import socket
import ssl
import sys
import threading
from pathlib import Path

import pytest

from ax.calls.connection import Connection
from ax.daemon.dialing import dial
from ax.protocol import VERSION, limits, wire
from ax.protocol.errors import AxError
from ax.protocol.ids import new_id
from ax.protocol.paths import Home
from ax.protocol.requests import Caller, Paging, mail
from axd.peers.exchange.frames import Query, Records
from crypto.codec import encode
from crypto.identity import load_identity
from tests.support.machines import Machines, eventually
from transport.connections import tls
from transport.connections.frames import MAX_FRAME, MAX_OPENING_FRAME, Frame, Kind, pack
from transport.links.hello import Hello, hello_frame
from transport.listener import MAX_STRANGERS

# Threads' stacks count as data, so the cap is well above what the daemon touches.
CAPPED = """
import resource
resource.setrlimit(resource.RLIMIT_DATA, (400 * 2**20,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
from axd.main import main
main()
"""


@pytest.fixture(scope="module")
def hosts(tmp_path_factory, empty_store, forked):
    """`a` is capped, `b` is an honest peer, and the test speaks for `c`, whose own daemon is stopped."""
    with contextlib.closing(Machines(tmp_path_factory.mktemp("limits"), empty_store, forked)) as machines:
        a, b, c = machines.new("a"), machines.running("b"), machines.running("c")
        daemon = a.serve(sys.executable, "-I", "-c", CAPPED)
        a.trust(c)
        c.ax("daemon", "stop")
        a.trust(b)
        b.trust(a)
        a.agent("ann")
        b.agent("bob")
        yield a, b, c
        assert daemon.poll() is None, "the daemon went over a cap"


def ask(machine, agent, request):
    with contextlib.closing(Connection(Home(machine.home), Caller(None, {}, agent=agent))) as connection:
        assert connection.connect(start=False)
        return connection.call(request, repeatable=False)


def assert_mail_flows(a, b):
    for sender, agent, to in ((a, "ann", "b/bob"), (b, "bob", "a/ann")):
        [sent] = ask(sender, agent, mail.Send([mail.Draft(new_id("m"), "text", to)]))
        status = mail.Status(sent["id"])
        eventually(lambda: ask(sender, agent, status)["state"] == "delivered")  # noqa: B023


PAST_A_LIMIT = {
    "1 MiB": lambda: {"text": "é" * (limits.BODY_BYTES // 2) + "x"},
    "16 MiB": lambda: {"files": [("a", bytes(limits.FILES_BYTES)), ("b", b"x")]},
    "200 characters": lambda: {"subject": "x" * 201},
    "256 KiB": lambda: {"data": '"' + "x" * (limits.DATA_BYTES - 1) + '"'},
    "32 levels": lambda: {"data": "[" * 100_000 + "]" * 100_000},
    "256": lambda: {"cc": [f"b/name{number}" for number in range(limits.RECIPIENTS)]},
}


@pytest.mark.parametrize("limit", PAST_A_LIMIT)
def test_a_send_past_a_limit_names_it_and_stores_nothing(hosts, limit):
    a = hosts[0]
    before = ask(a, "ann", mail.Sent(Paging()))["items"]
    draft = mail.Draft(new_id("m"), "text", "b/bob")._replace(**PAST_A_LIMIT[limit]())
    with pytest.raises(AxError) as caught:
        ask(a, "ann", mail.Send([draft]))
    assert (caught.value.code, caught.value.stored) == ("too_large", False)
    assert f"limit of {limit}" in caught.value.message
    assert len(ask(a, "ann", mail.Sent(Paging()))["items"]) == len(before)
    assert not list(a.home.glob("files/*/*"))


def test_a_request_that_would_decode_to_a_gigabyte_is_refused(hosts):
    payload = b"\xdc\x10\x00" + (b"\xdc\x10\x00" + b"\x90" * 4096) * 4096
    for framed, code in ((len(payload).to_bytes(4) + payload, "protocol_error"), (b"\xff" * 4, "too_large")):
        with dial(Home(hosts[0].home)) as sock:
            sock.sendall(framed)
            assert wire.receive(sock)["error"]["code"] == code


def plain(a, c):
    host, port = a.address.split(":")
    return socket.create_connection((host, int(port)), timeout=60)


def stranger(a, c):
    return tls.joiner_context().wrap_socket(plain(a, c))


def paired(a, c):
    context = tls.client_context(load_identity(Path(c.home)), load_identity(Path(a.home)).certificate)
    sock = context.wrap_socket(plain(a, c))
    sock.sendall(
        pack(hello_frame(Hello(software=VERSION, name="c", epoch="e", instance=new_id("i"), serial=1)))
    )
    assert sock.recv(5)[4] == Kind.HELLO
    return sock


def local(a, c):
    return dial(Home(a.home))


def await_close(sock):
    with contextlib.suppress(ConnectionError, ssl.SSLError):
        while sock.recv(65536):
            pass


def header(length, kind):
    return length.to_bytes(4) + bytes([kind])


def test_a_stranger_is_cut_off_at_a_large_frame_or_in_a_crowd(hosts):
    a, b, c = hosts
    with contextlib.ExitStack() as held:
        # Connected first, so it would be the first to time out.
        witness = held.enter_context(stranger(a, c))
        large = held.enter_context(stranger(a, c))
        large.sendall(header(MAX_OPENING_FRAME + 1, Kind.PAIRING))
        await_close(large)
        witness.setblocking(False)
        with pytest.raises(ssl.SSLWantReadError):
            witness.recv(1)

        crowd = [held.enter_context(plain(a, c)) for _ in range(MAX_STRANGERS + 1)]
        await_close(crowd[0])
        crowd[1].setblocking(False)
        with pytest.raises(BlockingIOError):
            crowd[1].recv(1)
        assert_mail_flows(a, b)


@pytest.mark.parametrize(
    ("connect", "start"),
    [
        (plain, b"\x16\x03"),
        (stranger, header(100, Kind.PAIRING)),
        (paired, header(MAX_FRAME, Kind.DATA) + b"x"),
        (local, limits.REQUEST_BYTES.to_bytes(4) + b"x"),
    ],
    ids=["before TLS", "unpaired", "paired", "local"],
)
def test_a_connection_that_stalls_in_a_frame_holds_up_nobody(hosts, connect, start):
    a, b, c = hosts
    with connect(a, c) as sock:
        assert_mail_flows(a, b)
        sock.sendall(start)
        assert_mail_flows(a, b)


@pytest.mark.parametrize(
    ("connect", "unit"),
    [
        (stranger, pack(Frame(Kind.PING))),
        (paired, pack(Frame(Kind.PING))),
        (paired, pack(Frame(Kind.DATA, encode(Query(id=1, topic="mailboxes"))))),
        (paired, pack(Frame(Kind.DATA, encode(Records(records=(b"junk",) * 256))))),
        (local, wire.frame([VERSION, "Inbox", Caller(None, {}, agent="ann"), mail.Inbox(True, Paging())])),
    ],
    ids=["unpaired", "pings", "questions", "records", "local"],
)
def test_a_flood_whose_answers_are_never_read_holds_up_nobody(hosts, connect, unit):
    a, b, c = hosts
    begun, done = threading.Event(), threading.Event()
    burst = unit * (65536 // len(unit))

    def flood():
        while not done.is_set():
            with contextlib.suppress(OSError), connect(a, c) as sock:
                sock.settimeout(1)
                while not done.is_set():
                    sock.sendall(burst)
                    begun.set()

    thread = threading.Thread(target=flood)
    thread.start()
    try:
        assert begun.wait(60)
        assert_mail_flows(a, b)
    finally:
        done.set()
        thread.join()
