"""A hello from any version is either read safely or refused."""

import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import asdict

from crypto.codec import ProtocolError, encode
from transport.connections.frames import Frame, Kind
from transport.links.hello import Hello, Incompatible, read_hello

HELLO = Hello(software="ax 1", name="a", epoch="e", instance="i", serial=0)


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
