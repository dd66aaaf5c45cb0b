import contextlib
import math
import string

import pytest
from hypothesis import given
from hypothesis import strategies as st

from crypto.codec import ProtocolError
from crypto.codes import SECRET_WORDS, WORDS, new_code, normalize_code
from crypto.pairing import Exchange, WrongCode

CODE = "417-acorn-zebra-fox-otter-plum"


def agreed(code=CODE, certificate=b"certificate"):
    joiner, inviter = Exchange("joiner", code, certificate), Exchange("inviter", CODE, b"certificate")
    joiner.agree(inviter.opening)
    inviter.agree(joiner.opening)
    return joiner, inviter


def test_a_code_holds_forty_secret_bits():
    assert SECRET_WORDS * math.log2(len(set(WORDS))) >= 40
    codes = {new_code() for _ in range(50)}
    assert len(codes) == 50
    assert all(normalize_code(code) == code for code in codes)


def test_no_typing_slip_turns_one_word_into_another():
    confusable = []
    for word in WORDS:
        for at in range(len(word)):
            head, tail = word[:at], word[at + 1 :]
            slips = {head + letter + tail for letter in ["", *string.ascii_lowercase]}
            slips.add(head + tail[:1] + word[at] + tail[1:])
            confusable += [(word, slip) for slip in slips.intersection(WORDS) - {word}]
    assert confusable == []


@pytest.mark.parametrize(
    "text", [" 417 Acorn ZEBRA fox  otter plum\n", "'417acorn\u2013zebra_fox, otter.plum'"]
)
def test_case_and_separators_do_not_matter(text):
    assert normalize_code(text) == CODE


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "5 words"),
        (CODE[4:], "three-digit number"),
        (CODE + "-plum", "5 words"),
        (CODE.replace("zebra", "zebar"), "'zebar'; did you mean 'zebra'"),
    ],
)
def test_a_malformed_code_is_refused_with_its_cause(text, cause):
    with pytest.raises(ProtocolError, match=cause):
        normalize_code(text)


@given(st.text(max_size=8))
def test_any_text_is_refused_or_gives_a_code(text):
    with contextlib.suppress(ProtocolError):
        assert normalize_code(text + CODE + text)[3:] == CODE[3:]


def test_the_same_code_opens_each_others_messages():
    joiner, inviter = agreed()
    for sender, receiver in (joiner, inviter), (inviter, joiner), (joiner, inviter):
        assert receiver.unseal(sender.seal(b"card")) == b"card"


@pytest.mark.parametrize("difference", [{"code": CODE.replace("fox", "frog")}, {"certificate": b"a relay's"}])
def test_another_code_or_certificate_opens_nothing(difference):
    joiner, inviter = agreed(**difference)
    with pytest.raises(WrongCode):
        inviter.unseal(joiner.seal(b"card"))


def test_a_message_cannot_be_reflected_replayed_or_emptied():
    joiner, inviter = agreed()
    box = joiner.seal(b"card")
    inviter.unseal(box)
    for side, message in (joiner, box), (inviter, box), (inviter, b""):
        with pytest.raises(WrongCode):
            side.unseal(message)


def test_a_malformed_opening_is_a_protocol_error():
    inviter = Exchange("inviter", CODE, b"")
    low_order = [b"A\x01" + bytes(31), b"A" + bytes(32)]
    for opening in b"", b"A", b"A" + b"\xff" * 32, inviter.opening, b"A" + inviter.opening[1:], *low_order:
        with pytest.raises(ProtocolError):
            inviter.agree(opening)
