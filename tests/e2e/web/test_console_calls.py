"""The server's side of the console, with no browser."""

import json
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ax.protocol.requests import remote
from ax.web import console
from ax.web.console import calls, markdown, prompt_fields
from tests.support.web import Web

STATIC = Path(console.__file__).with_name("static")


@pytest.fixture(scope="module")
def web(desk):
    with Web(desk) as serving:
        serving.secret = serving.sign_in()["secret"]
        yield serving


def call(web, name, fields, **headers):
    return web.request("POST", f"/console/{name}", token=web.secret, json=fields, headers=headers)


def fields_of(given):
    prompt = {"kind": "permission", "tool": "", "folder": "", "answerable": True, "input": json.dumps(given)}
    return [tuple(one.values()) for one in prompt_fields.shown(prompt)["fields"]]


@pytest.mark.slow
def test_no_call_is_served_to_a_stranger_or_to_a_programs_token(web):
    token = web.token("ci")
    audited = web.machine.call(remote.Audit())["items"]
    asked = {"Watch": {}, "MakeLink": {}, "Log": {"selection": {}, "paging": {}}, "Pause": {"paused": True}}
    asked |= {
        "Write": {"id": "m_" + "a" * 20, "to": "ci", "text": "hi"},
        "ReadFile": {"id": "m_a", "number": 0},
    }
    for name, fields in asked.items():
        sent = {"json": fields, "headers": {"Ax-Order": name}}
        assert web.request("POST", f"/console/{name}", **sent).status == 401
        assert web.request("POST", f"/console/{name}", token=token, **sent).status == 403
    assert web.machine.call(remote.Audit())["items"] == audited


@pytest.mark.slow
def test_an_unlisted_call_and_unfit_fields_are_refused_in_words(web):
    assert "no such call" in call(web, "AllowControl", {}).error["message"]
    assert "cannot take id" in call(web, "LogThread", {"id": 7, "paging": {}}).error["message"]
    assert "cannot take parts" in call(web, "Watch", {"parts": ["traffic"]}).error["message"]
    assert call(web, "Log", {"selection": {}, "paging": {"limit": 2**70}}).status == 400


@pytest.mark.slow
def test_an_order_that_the_browser_sends_again_is_not_carried_out_again(web, desk):
    assert call(web, "Pause", {"paused": False}).status == 400
    assert call(web, "Pause", {"paused": False}, **{"Ax-Order": "o_1"}).data["paused"] is False
    assert call(web, "Pause", {"paused": False}, **{"Ax-Order": "o_1"}).error["code"] == "outcome_unknown"
    assert [one["action"] for one in desk.call(remote.Audit())["items"]].count("resume") == 1


@pytest.mark.slow
def test_files_are_revalidated_and_none_is_served_from_outside_their_folder(web):
    icons = json.loads(web.request("GET", "/static/manifest.json").body)["icons"]
    for path in ("/", "/static/main.js", *(f"/static/{icon['src']}" for icon in icons)):
        headers = web.request("GET", path).headers
        assert headers["Cache-Control"] == "no-cache"
        assert web.request("GET", path, headers={"If-None-Match": headers["ETag"]}).status == 304
    for path in ("/static/../calls.py", "/static/%2e%2e/calls.py", "/static/%00"):
        assert web.request("GET", path).status == 404


def test_the_first_page_preloads_exactly_the_modules_that_it_needs():
    def imported(module):
        names = re.findall(r'^import [^;]* from "(.*)";', module.read_text(), re.MULTILINE)
        return {module}.union(*(imported((module.parent / name).resolve()) for name in names))

    named = re.findall(r'"static/(.*\.js)"', (STATIC / "index.html").read_text())
    assert {STATIC / name for name in named} == imported(STATIC / "main.js") | imported(
        STATIC / "pages/needs.js"
    )


def test_a_shared_link_has_its_secret_in_the_fragment_and_a_picture_that_needs_no_request():
    shared = calls.shareable({"secret": "ax_1", "expires_at": ""}, "https://desk.example")
    assert shared["url"] == "https://desk.example/#login=ax_1"
    assert shared["picture"].startswith("data:image/svg+xml")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("# Title", [["p", ["strong", "Title"]]]),
        ("3. a\n4. `b`", [["ol", 3, ["li", "a"], ["li", ["code", "b"]]]]),
        ("<b>x</b><!-- y -->", [["p", "<b>x</b><!-- y -->"]]),
        ("[x](JavaScript:go)", [["p", "[x](JavaScript:go)"]]),
        ("[x](//other.example) [y]()", [["p", "[x](//other.example) ", "y"]]),
        ("a|\n-|\n`b | c`|", [["pre", "a|\n-|\n`b | c`|"]]),
        ("![x](https://a.example/p)", [["p", ["a", "https://a.example/p", "Image: x"]]]),
        ("[unseen]: https://a.example", [["p", "[unseen]: https://a.example"]]),
    ],
)
def test_markdown_becomes_a_tree_with_no_html_and_only_web_links(text, expected):
    assert markdown.tree(text) == expected


@pytest.mark.parametrize("depth", [9, 10, 17, 20, 400, 5000])
@pytest.mark.parametrize("mark", ["**", "> ", "- "])
def test_markdown_of_any_depth_can_be_sent_and_keeps_its_words(mark, depth):
    assert "word" in json.dumps(markdown.tree(f"{mark * depth}word{mark * depth}"))


def test_no_field_of_a_prompt_is_left_out_or_can_pass_for_another():
    assert fields_of({"a": {"b": ["x", 1.5, ""]}, "a.b": {}, "old_string": "y"}) == [
        ("a.b[1]", "text", "x"),
        ("a.b[2]", "json", "1.5"),
        ("a.b[3]", "json", '""'),
        ('"a.b"', "json", "{}"),
        ("old_string", "text", "y"),
    ]


@given(st.text("ab+- \n"), st.text("ab+- \n"))
def test_an_edit_can_be_read_back_from_its_diff(before, after):
    [(_, kind, diff)] = fields_of({"old_string": before, "new_string": after})

    def side(sign):
        return "\n".join(line[1:] for line in diff.split("\n") if line.startswith((" ", sign)))

    assert (kind, side("-"), side("+")) == ("diff", before, after)
