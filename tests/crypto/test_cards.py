import contextlib
import shlex
import textwrap
from datetime import UTC, datetime
from pathlib import Path

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding
from hypothesis import given
from hypothesis import strategies as st

from crypto.cards import MAX_ADDRESSES, make_card, open_card, parse_card
from crypto.certificates import check_certificate, make_certificate
from crypto.codec import ProtocolError, encode, unpack
from crypto.identity import Identity
from crypto.keys import HostKey

KEY, OTHER = HostKey(bytes(32)), HostKey(b"\x01" * 32)
IDENTITY = Identity(KEY, make_certificate(KEY), Path())
CARD = make_card(IDENTITY, "box", ["10.0.0.1:7734", "[fd00::1]:7734"])

# As the first release wrote it.
FROZEN = """
axcard1-ahxutmu4j7nxgbzpnpqe4gr7tv62fdbfy6shllxwg5xrubktymyxp75v5qtjtvv3kllpbrmgwki2agzwyojp6pksz7oloded
ksb5h66da6c2i3tbnvs2gytppcrwwzlzyqqdw2rhxthlnjbnmkr2rubkn4gxgzjscv3r3ysduy5masfbrnm5uknlonswc3djnztv623f
phccb4ugdyyt2sru45kqjhuoup3fwxdzyizdd4xm7bphqnbiue2bxeq7vnrwk4tunftgsy3bors4kai2gcbacfrqqhe2aaycaebaeaib
gacqmazlmvydakzrfeycobqdkucagdbamnxxazdtofugo2tonnvggndsmfzgi3jsmj3deytnnnudi4lkpbqtaiaxbu3tambrgaytambq
gaydawqyb44tsojzgezdgmjsgm2tsnjzliycwmjjgatqma2vaqbqyiddn5ygi43rnbtwu3tlnjrti4tbojsg2mtcoyzge3llna2hc2ty
meycumafaybswzlqamqqao3ke66m5nvefvrkhkgqfjxq243fgikxohpciotdvqciugfvtwrjumidadrqbqdagvi5cmaqd7yeaiyaamaf
aybswzlqanaqbs2rdeomubzjoj373s3fmsucslntdblo3dq7klzbrzoipmdk6ezkeqso7w6kufwadzrlr7wpk4ohhacnd7klqw7q5wci
azrdpwj6iec2sylemrzgk43tmvzzfljrgaxdalrqfyytunzxgm2k4w3gmqydaor2gfotunzxgm2a
"""


def signed_with(**fields):
    body = encode(unpack(CARD.signed[64:]) | fields)
    return KEY.sign(b"ax card 1\0" + body)[:64] + body


def certificate(subject=KEY.id, until=datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC), signer=KEY):
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, subject)])
    public = Ed25519PrivateKey.from_private_bytes(KEY.seed).public_key()
    builder = x509.CertificateBuilder(name, name, public, 1, datetime(1970, 1, 1, tzinfo=UTC), until)
    builder = builder.add_extension(x509.BasicConstraints(False, None), True)
    return builder.sign(Ed25519PrivateKey.from_private_bytes(signer.seed), None).public_bytes(Encoding.DER)


def test_a_card_of_the_first_release_is_still_read():
    card = parse_card(FROZEN)
    assert (card.id, card.name, card.key, card.sealing_key) == (KEY.id, "box", KEY.public, KEY.sealing_public)
    assert (card.certificate, card.addresses) == (IDENTITY.certificate, CARD.addresses)


def test_a_card_needs_no_quoting_in_a_shell():
    assert shlex.quote(CARD.text) == CARD.text


@pytest.mark.parametrize(
    "paste",
    [
        lambda text: f"  '{text}'\n",
        lambda text: f"\ufeff\u201c{text}\u201d\r\n",
        lambda text: "\r\n  ".join(textwrap.wrap(text, 7)),
        lambda text: "\\\n".join(textwrap.wrap(text, 80)),
        lambda text: f"```\n{text.upper()}\n```",
    ],
)
def test_a_card_survives_a_paste(paste):
    assert parse_card(paste(CARD.text)) == CARD


def test_a_card_cut_anywhere_is_said_to_be_cut_short():
    for length in range(len("axcard1-"), len(CARD.text)):
        with pytest.raises(ProtocolError, match="cut short"):
            parse_card(CARD.text[:length])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "not a card"),
        ("417-acorn-zebra-fox-owl-plum", "not a card"),
        ("axcard2-?", "newer ax"),
        (CARD.text + " thanks", "other text follows"),
        (CARD.text[:50] + "\u2026", "characters"),
        (CARD.text[:20] + "aaaaaaaa" + CARD.text[28:], "signature does not match"),
    ],
    ids=range(6),
)
def test_a_bad_card_is_refused_with_its_cause(text, cause):
    with pytest.raises(ProtocolError, match=cause):
        parse_card(text)


@given(st.integers(0, len(CARD.text) - 1), st.text(max_size=3))
def test_no_edit_gives_another_card(at, text):
    with contextlib.suppress(ProtocolError):
        assert parse_card(CARD.text[:at] + text + CARD.text[at + 1 :]) == CARD


@given(st.integers(0, len(IDENTITY.certificate) - 1), st.integers(1, 255))
def test_no_edit_gives_another_certificate(at, flip):
    edited = bytearray(IDENTITY.certificate)
    edited[at] ^= flip
    with pytest.raises(ProtocolError):
        check_certificate(bytes(edited), KEY.public)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"key": b"\x01" + bytes(31)}, "signing key is weak"),
        ({"sealing_key": bytes(32)}, "sealing key is weak"),
        ({"key": OTHER.public}, "signature"),
        ({"certificate": make_certificate(OTHER)}, "another key"),
        ({"certificate": certificate(subject=OTHER.id)}, "does not name its host"),
        ({"certificate": certificate(until=datetime(2001, 1, 1, tzinfo=UTC))}, "not valid from"),
        ({"certificate": certificate(signer=OTHER)}, "signature"),
        ({"certificate": IDENTITY.certificate + make_certificate(OTHER)}, "malformed"),
        ({"certificate": b""}, "cut short"),
        ({"name": "a/b"}, "name"),
        ({"addresses": ["\x1b[2J"]}, "addresses"),
    ],
)
def test_a_well_signed_card_with_bad_contents_is_refused(fields, cause):
    with pytest.raises(ProtocolError, match=cause):
        open_card(signed_with(**fields))


def test_unknown_fields_are_ignored_and_kept():
    card = open_card(signed_with(novelty=1))
    assert parse_card(card.text) == card != CARD


def test_the_largest_card_fits_a_pairing_frame():
    card = make_card(IDENTITY, "n" * 64, [f"{n:x<253}:65535" for n in range(20)])
    assert len(card.addresses) == MAX_ADDRESSES
    assert len(card.signed) < 3500
