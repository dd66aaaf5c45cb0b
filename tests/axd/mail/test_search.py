"""Full-text search."""

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from ax.protocol.requests import Paging
from ax.protocol.requests.conversations import Search
from axd.store.mail import search_index
from axd.store.mail.messages import Scope
from axd.store.opening import connect
from tests.support.cluster import until

SYNTAX = [
    '"',
    "'",
    "*",
    "^",
    ":",
    "(",
    ")",
    "{",
    "}",
    "-",
    "+",
    ",",
    " ",
    "\0",
    "AND",
    "OR",
    "NOT",
    "NEAR",
    "body",
]


async def found(agent, text):
    return [one["id"] for one in (await agent.call(Search(text, Paging())))["items"]]


@pytest.fixture(scope="module")
def db(empty_store, tmp_path_factory):
    """One fetched message, so that a query is run against something."""
    path = tmp_path_factory.mktemp("search") / "store.db"
    path.write_bytes(empty_store.read_bytes())
    with connect(str(path)) as connection:
        connection.exec_driver_sql(
            "INSERT INTO messages (seq, id, origin, source, sender, sender_name, attention, request, size,"
            " sent_at, stored_at, digest, guarded)"
            " VALUES (1, 'm', 'host', 'mailbox', 'ann', 'ann', 'fyi', 0, 0, 0, 0, x'', 0)"
        )
        connection.exec_driver_sql(
            "INSERT INTO search (rowid, subject, body) VALUES (1, 'and or', 'not near body')"
        )
        yield connection


@given(st.text() | st.lists(st.sampled_from(SYNTAX) | st.text(max_size=2)).map("".join))
@example('" OR "body')
@example("x " * 5000)
def test_any_text_is_a_query_and_none_is_an_operator(db, text):
    scope = Scope("host", ["ann"])
    search_index.find(db, text, scope, None, 10)
    assert search_index.find(db, f"absent {text}", scope, None, 10) == []
    assert search_index.find(db, "AND NOT (body", scope, None, 10)


async def test_a_body_matches_only_after_its_readers_own_fetch(two):
    _, b, ann, bob = two
    eve, outsider = await b.agent("eve"), await b.agent("outsider")
    sent = await ann.send(
        "b/bob", "walrus", subject="Plan", cc=["b/eve"], data='"otter"', files=[("seal", b"x")]
    )
    await eve.fetch(sent["id"])
    for text in ("walrus", "otter", "seal", "plan walrus", "body : walrus", '") OR ("walrus'):
        assert await found(bob, text) == [], text
    for text in ("walrus", "otter", "seal", "plan walrus"):
        assert await found(eve, text) == await found(ann, text) == [sent["id"]]
    [entry] = (await bob.call(Search("plan", Paging())))["items"]
    assert entry["preview"] is None
    assert await bob.unread() == [sent["id"]]
    assert await found(outsider, "plan") == []


async def test_text_is_found_as_people_type_it(two):
    body = "Café: see src/parse_tree.py, -Werror and C++. 解析器が壊れた"
    sent = await two.ann.send("b/bob", body)
    await two.ann.send("b/bob", "tree parse")
    for text in ("CAFE", "src/parse_tree.py", "parse_tree", "-Werror", "c++", "解析器", "see -> café", body):
        assert await found(two.ann, text) == [sent["id"]], text


async def test_pages_of_results_go_newest_first(two):
    ids = [(await two.ann.send("b/bob", f"{'x ' * 200}walrus {n}"))["id"] for n in range(3)]
    first = await two.ann.call(Search("walrus", Paging(2)))
    rest = await two.ann.call(Search("walrus", Paging(2, first["next_after"])))
    assert [one["id"] for one in first["items"] + rest["items"]] == ids[::-1]
    assert rest["items"][0]["preview"].endswith("walrus 0")


async def test_the_index_catches_up_unasked_and_past_a_damaged_message(two, autojump_clock):
    a, _, ann, _ = two
    damaged, sound = await ann.send("b/bob", subject="walrus"), await ann.send("b/bob", "walrus")
    await a.sql("UPDATE messages SET record = x'00' WHERE id = ?", damaged["id"])
    await a.restart()
    await until(lambda: a.sql("SELECT 1 FROM facts WHERE name = 'indexed' AND value = '2'"))
    assert await found(ann, "walrus") == [sound["id"], damaged["id"]]
