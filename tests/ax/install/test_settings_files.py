import json
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from ax.install.settings_files import load

keys = st.text('ab"\\{}[],: é', max_size=3)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | keys,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=3),
    max_leaves=8,
)
tables = st.dictionaries(keys, values, min_size=1, max_size=4)
layouts = st.sampled_from([{}, {"indent": 2}, {"indent": "\t"}, {"separators": (" ,", " : ")}])


@given(tables, layouts, values)
def test_removing_what_was_added_restores_the_text(data, layout, value):
    text = json.dumps(data, **layout)
    document = load(Path("x.json"), text)
    document.put(("new", "list", 0), value)
    document.put(("new", "list", 1), value)
    assert json.loads(document.text) == data | {"new": {"list": [value, value]}}
    document.remove(("new",))
    assert document.text == text


@given(tables, layouts, values, st.data())
def test_editing_one_member_leaves_the_others(data, layout, value, choices):
    key = choices.draw(st.sampled_from(sorted(data)))
    document = load(Path("x.json"), json.dumps(data, **layout))
    document.put((key,), value)
    assert json.loads(document.text) == data | {key: value}
    document.remove((key,))
    assert json.loads(document.text) == {name: kept for name, kept in data.items() if name != key}


@given(tables, layouts, values, st.data())
def test_no_edit_loses_a_comment_between_members(data, layout, value, choices):
    def gap():
        return choices.draw(
            st.sampled_from(["", "\n  ", ' // NOTE, "}\n', "/* NOTE, // ] */", "\n// NOTE\n"])
        )

    members = (f"{gap()}{json.dumps(key)}: {json.dumps(data[key], **layout)}{gap()}" for key in data)
    last = choices.draw(st.sampled_from(["", f",{gap()}"]))
    text = f"{gap()}{{{','.join(members)}{last}}}{gap()}"
    document = load(Path("x.json"), text)
    document.put(("new", 0), value)
    for key in choices.draw(st.permutations([*data, "new"])):
        document.remove((key,))
    document.put(("last",), value)
    assert (document.get(()), document.text.count("NOTE")) == ({"last": value}, text.count("NOTE"))


def test_of_two_equal_keys_the_one_that_counts_is_edited():
    document = load(Path("x.json"), '{"a": [1], "a": [2]}')
    document.put(("a", 1), 3)
    assert document.text == '{"a": [1], "a": [2, 3]}'
