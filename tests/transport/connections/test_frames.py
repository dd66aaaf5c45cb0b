"""Frames are parsed whole, however their bytes arrive."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from crypto.codec import ProtocolError
from transport.connections.frames import Frame, FrameBuffer, pack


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
