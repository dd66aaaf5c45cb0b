"""Pairing codes are hard to guess and easy to type."""

import contextlib
import math
import string

import pytest
from hypothesis import given
from hypothesis import strategies as st

from crypto.codec import ProtocolError
from crypto.codes import SECRET_WORDS, WORDS, new_code, normalize_code

CODE = "417-acorn-zebra-fox-otter-plum"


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
