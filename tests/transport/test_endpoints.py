"""Endpoints parse as people write them, and a bad one is refused."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from transport.endpoints import format_endpoint, parse_endpoint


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
