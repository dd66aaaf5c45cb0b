import contextlib

import msgpack
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import Struct

from crypto.codec import MAX_ARRAY, MAX_MAP, ProtocolError, decode, encode, unpack


class Sample(Struct):
    number: int
    blob: bytes = b""


@given(st.integers(-(2**63), 2**64 - 1), st.binary())
def test_values_survive_a_round_trip(number, blob):
    assert decode(encode(Sample(number, blob)), Sample) == Sample(number, blob)


@given(st.binary(max_size=60))
def test_any_bytes_decode_or_raise_protocol_error(data):
    with contextlib.suppress(ProtocolError):
        assert isinstance(decode(b"\x82\xa6number\x01" + data, Sample), Sample)


def test_unknown_fields_are_ignored():
    assert decode(encode({"number": 1, "novelty": [{}]}), Sample) == Sample(1)


@pytest.mark.parametrize("value", [{"number": "1"}, {"number": 1, "blob": "AAAA"}, {}, [1]])
def test_nothing_is_coerced(value):
    with pytest.raises(ProtocolError):
        decode(encode(value), Sample)


BAD = {
    "nothing": b"",
    "trailing bytes": b"\x01\x01",
    "bad UTF-8": b"\xa1\xff",
    "a list as a key": b"\x81\x90\x01",
    "an extension": b"\xd4\x01\x00",
    "deep nesting": b"\x91" * 100_000 + b"\x01",
    "a claimed length": b"\xdd\xff\xff\xff\xff",
    "a long array": msgpack.packb([0] * (MAX_ARRAY + 1)),
    "a large map": msgpack.packb({str(n): 0 for n in range(MAX_MAP + 1)}),
    "many small lists": msgpack.packb([[[]] * MAX_ARRAY] * 20),
}


@pytest.mark.parametrize("kind", BAD)
def test_malformed_or_oversized_input_is_refused(kind):
    with pytest.raises(ProtocolError):
        unpack(BAD[kind])
