"""The parts with no I/O: endpoints, frames, hellos, announcements and backoff."""

import contextlib
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import asdict
from zeroconf import ServiceInfo

from crypto.codec import ProtocolError, encode
from transport.backoff import Backoff
from transport.connections.frames import Frame, FrameBuffer, Kind, pack
from transport.discovery.mdns import SERVICE, read_sighting
from transport.endpoints import format_endpoint, parse_endpoint
from transport.links.hello import Hello, Incompatible, read_hello

HELLO = Hello(software="ax 1", name="a", epoch="e", instance="i", serial=0)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("box", ("box", 7734)),
        (" box.example.:1\n", ("box.example.", 1)),
        ("10.0.0.1:65535", ("10.0.0.1", 65535)),
        ("[::1]:80", ("::1", 80)),
        ("[::1]", ("::1", 7734)),
        ("fe80::1%eth0", ("fe80::1%eth0", 7734)),
    ],
)
def test_endpoints_parse_as_people_write_them(text, expected):
    assert parse_endpoint(text) == expected


@pytest.mark.parametrize(
    "text",
    ["", ":80", "a:", "a:0", "a:65536", "a:-1", "a:\u0663", "a b", "a..b",
     "7734", "10.0.0.256", "[a]:1", "a:b:c", "tcp://a", "x" * 64],
)  # fmt: skip
def test_a_bad_endpoint_is_named_in_the_error(text):
    with pytest.raises(ValueError) as caught:
        parse_endpoint(text)
    assert repr(text) in str(caught.value)


def test_only_a_listener_may_leave_host_and_port_open():
    assert parse_endpoint("127.0.0.1:0", listening=True) == ("127.0.0.1", 0)
    assert parse_endpoint(":7000", listening=True) == ("", 7000)


@given(st.text("a1f:.[]%- "))
def test_any_endpoint_is_refused_or_survives_formatting(text):
    try:
        endpoint = parse_endpoint(text)
    except ValueError:
        return
    assert parse_endpoint(format_endpoint(*endpoint)) == endpoint


@given(st.lists(st.builds(Frame, st.integers(0, 255), st.binary(max_size=40))), st.integers(1, 50))
def test_frames_survive_any_split(frames, step):
    stream, buffer, received = b"".join(map(pack, frames)), FrameBuffer(), []
    for start in range(0, len(stream), step):
        buffer.feed(stream[start : start + step])
        received += iter(lambda: buffer.pop(40), None)
    assert (received, len(buffer)) == (frames, 0)


def test_an_oversized_frame_is_refused_before_its_body():
    buffer = FrameBuffer()
    buffer.feed(b"\xff\xff\xff\xff\x03")
    with pytest.raises(ProtocolError, match="over the limit"):
        buffer.pop(4096)


def hello_with(**fields):
    return read_hello(Frame(Kind.HELLO, encode(asdict(HELLO) | fields)), "ax 1")


@given(
    st.sampled_from(Hello.__struct_fields__),
    st.none() | st.integers(-9, 99999) | st.text() | st.lists(st.text()),
)
def test_any_hello_is_refused_or_safe_to_print(field, value):
    with contextlib.suppress(ProtocolError):
        hello = hello_with(**{field: value})
        assert "".join([hello.software, hello.name, hello.epoch, *hello.addresses]).isprintable()


def test_a_newer_hello_is_read_while_it_still_speaks_our_version():
    assert hello_with(version=2, novelty=[1]).version == 2
    with pytest.raises(Incompatible, match=r"too old.*ax 0.*ax 1.*upgrade the peer"):
        hello_with(version=0, oldest=0, software="ax 0")


def sighting(properties, port=7734):
    addresses = ["10.0.0.1", "fe80::1", "fd00::1"]
    return read_sighting(
        ServiceInfo(SERVICE, f"x.{SERVICE}", port=port, properties=properties, parsed_addresses=addresses)
    )


def test_an_announcement_gives_only_addresses_that_can_be_dialled():
    text = {"id": "a" * 32, "name": "box", "instance": "i", "invite": "", "novelty": b"\xff"}
    assert sighting(text).addresses == ("10.0.0.1:7734", "[fd00::1]:7734")
    assert not sighting(text).invitation
    assert sighting(text, port=0).addresses == ()


@pytest.mark.parametrize("text", [b"", b"\xff\xff", {"id": "a" * 32, "name": "\x1b[2J", "instance": "i"}])
def test_a_malformed_announcement_is_refused(text):
    with pytest.raises(ProtocolError):
        sighting(text)


@given(st.integers())
def test_backoff_starts_at_a_second_and_reaches_but_never_passes_five_minutes(seed):
    backoff = Backoff(random.Random(seed))
    delays = [backoff.next() for _ in range(40)]
    assert delays == sorted(delays)
    assert 1 <= delays[0] <= 1.25 and 2 <= delays[1] <= 2.5 and delays[-1] == 300
    backoff.reset()
    assert backoff.next() <= 1.25
