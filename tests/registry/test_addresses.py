import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from registry import addresses
from registry.addresses import Group, InSession, InvalidAddress, InWorkspace, Named


@pytest.mark.parametrize(
    ("text", "address"),
    [
        ("Bob", Named(None, "bob")),
        ("Desk/Bob", Named("desk", "bob")),
        ("desk/Claude/Users/Me/a b:c", InWorkspace("desk", "claude", "/Users/Me/a b:c")),
        ("desk/claude//srv", InWorkspace("desk", "claude", "/srv")),
        ("desk/codex:Ab:1", InSession("desk", "codex", "Ab:1")),
        ("@ALL", Group(None)),
        ("@ci", Group("ci")),
    ],
)
def test_each_form_means_what_it_says(text, address):
    assert addresses.parse(text) == address


@pytest.mark.parametrize(
    "text",
    [
        "",
        "/",
        "a/",
        "/a",
        "@",
        "@a/b",
        "a b",
        "a/b:",
        "a/:s",
        "a/b/\0",
        "a/b/" + "p" * 4096,
        "a/b:" + "s" * 201,
    ],
    ids=lambda text: repr(text[:8]),
)
def test_a_malformed_address_is_refused(text):
    with pytest.raises(InvalidAddress):
        addresses.parse(text)


@given(st.text("aB/:@. \0\né") | st.text())
def test_any_text_parses_or_raises_the_one_error(text):
    with contextlib.suppress(InvalidAddress):
        addresses.parse(text)


@given(st.lists(st.text("aB:@. é", min_size=1, max_size=20), max_size=4))
def test_a_printed_place_works_as_printed(parts):
    path, session = "/" + "/".join(parts), "s" + "".join(parts)
    assert addresses.parse(f"h/{addresses.workspace_place('x', path)}") == InWorkspace("h", "x", path)
    assert addresses.parse(f"h/{addresses.session_place('x', session)}") == InSession("h", "x", session)
