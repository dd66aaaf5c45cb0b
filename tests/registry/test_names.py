import pytest
from hypothesis import given
from hypothesis import strategies as st

from registry import names


@pytest.mark.parametrize("text", ["", "-a", ".a", "a b", "a/b", "a\n", "a" * 65, "é", "\N{KELVIN SIGN}"])
def test_what_is_outside_the_grammar_is_refused(text):
    with pytest.raises(names.InvalidName):
        names.parse(text)


def test_letter_case_does_not_make_a_second_name():
    assert names.parse("API_v2.Tests-1") == "api_v2.tests-1"


@given(st.text(max_size=100))
def test_any_folder_gives_a_valid_name(text):
    name = names.derive(text, "fallback")
    assert names.parse(name) == name


def test_a_derived_name_stays_recognisable():
    assert [names.derive(text, "x") for text in ("Café Noir", ".dotfiles", "日本")] == [
        "cafe-noir",
        "dotfiles",
        "x",
    ]


def test_a_suffix_does_not_overflow_the_longest_name():
    taken = {"a" * 64}
    for _ in range(12):
        taken.add(names.parse(names.unused("a" * 64, taken)))
    assert len(taken) == 13
    assert names.unused("free", taken) == "free"


def test_near_matches_cover_typos_and_parts_and_nothing_else():
    known = ["backend-claude", "reviewer", "docs"]
    assert [names.near(text, known) for text in ("reveiwer", "back", "zzz")] == [["reviewer"], known[:1], []]
