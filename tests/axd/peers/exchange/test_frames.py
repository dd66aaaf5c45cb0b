import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from axd.peers.exchange import frames
from axd.peers.exchange.frames import Answer, CaughtUp, Chunk, Deferral, Query, Records, Taken
from crypto.codec import ProtocolError, encode
from crypto.records import Reason

FRAMES = [
    Records(records=(b"one", b"two"), fresh=True),
    Chunk(sha256=bytes(32), offset=5, data=b"data"),
    Taken(deferred=(Deferral(1, Reason(code="files", text="Soon."), True, ((bytes(32), 5),)),)),
    CaughtUp(),
    Query(id=1, topic="mailboxes"),
    Answer(id=1, value=["x"]),
]


def test_frames_survive_a_round_trip():
    assert [frames.parse(encode(frame)) for frame in FRAMES] == FRAMES


def test_a_later_versions_frame_is_ignored_and_an_oversized_one_refused():
    assert frames.parse(encode({"type": "telepathy"})) is None
    with pytest.raises(ProtocolError):
        frames.parse(encode(Records(records=(b"",) * 257)))


@given(st.sampled_from(FRAMES), st.integers(0, 150), st.binary(max_size=4))
def test_a_mangled_frame_parses_or_raises_the_one_error(frame, at, junk):
    payload = encode(frame)
    at %= len(payload)
    with contextlib.suppress(ProtocolError):
        frames.parse(payload[:at] + junk + payload[at + 1 :])
