"""The frames that `ax-hook` writes and reads without msgpack mean the same to the library."""

import socket

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from ax.protocol import wire
from crypto.codec import unpack

PLAIN = st.recursive(
    st.none() | st.text() | st.binary(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=10,
)


@given(PLAIN)
@example(["é" * 70_000, b"\xff" * 70_000])
def test_the_daemon_reads_a_plain_frame_as_the_value_that_was_written(value):
    framed = wire.plain_frame(value)
    header, payload = framed[: wire.HEADER_BYTES], framed[wire.HEADER_BYTES :]
    assert int.from_bytes(header, "big") == len(payload)
    assert unpack(payload) == value


def test_a_plain_frame_refuses_any_other_type():
    with pytest.raises(TypeError, match="int"):
        wire.plain_frame([1])


@pytest.mark.parametrize("answer", [{"data": ""}, {"data": None}, {"data": "", "attention": "1 unread"}])
def test_an_answer_is_read_as_it_was_sent(answer):
    daemon, client = socket.socketpair()
    with daemon, client:
        daemon.sendall(wire.frame(answer))
        assert wire.receive(client) == answer
