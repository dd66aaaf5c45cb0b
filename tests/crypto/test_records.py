import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from crypto import records
from crypto.codec import ProtocolError, encode, unpack
from crypto.keys import HostKey
from crypto.records import Message, Recipient, Target, TooNew

HOST, OTHER = HostKey(bytes(32)), HostKey(bytes([1]) * 32)
KEY_OF = {HOST.id: HOST.public, OTHER.id: OTHER.public}.get
ID, MAILBOX = "m_" + "a" * 20, "b_" + "b" * 20
MAILBOX_KEY, CERTIFICATE = records.certify(HOST, MAILBOX, "ann")

MESSAGE = Message(
    by=HOST.id, id=ID, to=(Recipient(host=OTHER.id, target=Target(name="bob")),), sent_at=1, body="hi"
)
FOR_OTHER = {"by": HOST.id, "audience": OTHER.id}
RECORDS = [
    MESSAGE,
    replace(MESSAGE, subject="é", data="{}", files=(records.File(name="f", size=1, sha256=bytes(32)),)),
    records.Receipt(**FOR_OTHER, deliveries=(records.Standing(id=ID, position=0, state="fetched"),)),
    records.Cancellation(**FOR_OTHER, id=ID, positions=(0,)),
    records.Withdrawal(**FOR_OTHER, id=ID),
    records.Outcome(**FOR_OTHER, id=ID, position=0, counter=1, state="handled", at=1),
    records.Listing(**FOR_OTHER, counter=1, mailboxes=(records.Entry(id=MAILBOX, name="ann", harness="x"),)),
    records.Confirmation(**FOR_OTHER, digests=(bytes(32),)),
]

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**64 - 1) | st.floats() | st.text() | st.binary(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=6), inner, max_size=3),
    max_leaves=5,
)


def signed_with(record, **fields):
    return HOST.sign(b"ax-record:" + record.KIND + b"\n" + encode(unpack(encode(record)) | fields))


@pytest.mark.parametrize("record", RECORDS, ids=lambda record: record.KIND.decode())
def test_a_record_survives_a_round_trip_and_no_altered_byte(record):
    signed = records.sign(record, HOST)
    assert records.authenticate(signed, KEY_OF) == (record, None)
    for at in range(len(signed)):
        with pytest.raises((ProtocolError, TooNew)):
            records.authenticate(signed[:at] + bytes([signed[at] ^ 1]) + signed[at + 1 :], KEY_OF)


def test_the_format_is_the_documented_one():
    to = [{"host": OTHER.id, "target": {"name": "bob"}}]
    fields = {"by": HOST.id, "id": ID, "to": to, "sent_at": 1, "body": "hi"}
    assert records.authenticate(HOST.sign(b"ax-record:message\n" + encode(fields)), KEY_OF) == (MESSAGE, None)
    sender = {"id": MAILBOX, "name": "ann", "key": MAILBOX_KEY.public}
    assert records.certified(HOST.public, HOST.sign(b"ax-mailbox\n" + encode(sender))).name == "ann"


def test_a_signature_does_not_carry_over_to_another_kind():
    signed = records.sign(records.Cancellation(**FOR_OTHER, id=ID, positions=()), HOST)
    with pytest.raises(ProtocolError, match="signature"):
        records.authenticate(signed.replace(b":cancellation", b":withdrawal"), KEY_OF)


def test_a_mailbox_speaks_only_as_itself():
    message = replace(MESSAGE, certificate=CERTIFICATE)
    assert records.authenticate(records.sign(message, MAILBOX_KEY), KEY_OF)[1].id == MAILBOX
    neighbours = records.certify(HOST, "b_" + "c" * 20, "amy")[1]
    for forged in (
        MESSAGE,
        RECORDS[2],
        replace(message, certificate=neighbours),
        replace(message, by=OTHER.id),
    ):
        with pytest.raises(ProtocolError):
            records.authenticate(records.sign(forged, MAILBOX_KEY), KEY_OF)


def test_an_unpaired_hosts_record_is_refused():
    with pytest.raises(ProtocolError, match="paired"):
        records.authenticate(records.sign(MESSAGE, HOST), {}.get)


def test_unknown_fields_are_ignored_unless_required():
    assert records.read(signed_with(MESSAGE, colour="red")) == MESSAGE
    for newer in (
        signed_with(MESSAGE, requires=["colour"], body=7),
        signed_with(MESSAGE, version=2, to="reshaped"),
        HOST.sign(b"ax-record:poem\n" + encode({})),
    ):
        with pytest.raises(TooNew):
            records.read(newer)


@pytest.mark.parametrize(
    "fields", [{"id": ID + "\n"}, {"to": []}, {"sent_at": 2**62}, {"body": b"hi"}, {"subject": "s" * 201}]
)
def test_a_signed_field_out_of_range_is_refused(fields):
    with pytest.raises(ProtocolError):
        records.read(signed_with(MESSAGE, **fields))


@given(st.sampled_from(RECORDS), st.data())
def test_any_value_in_any_field_parses_or_raises_the_one_error(record, data):
    field = data.draw(st.sampled_from(record.__struct_fields__))
    with contextlib.suppress(ProtocolError, TooNew):
        records.authenticate(signed_with(record, **{field: data.draw(VALUES)}), KEY_OF)


@given(st.sampled_from([b"", bytes(64) + b"ax-record:message\n"]), st.binary())
def test_noise_is_never_a_record(start, noise):
    with pytest.raises(ProtocolError):
        records.authenticate(start + noise, KEY_OF)
