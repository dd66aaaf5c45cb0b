"""A browser signs in by a link, lets in another, and puts out a lost laptop. No markup runs in it."""

import json
import re

import pytest
from playwright.sync_api import expect

from ax.protocol.requests import access, fleet
from ax.protocol.requests.remote import AllowControl
from tests.support.browser import DESKTOP, PHONE, button, card, confirm, go, inaccessible, row
from tests.support.browser import browser as browser
from tests.support.browser import visit as visit
from tests.support.machines import eventually
from tests.support.prompts import Dialogs
from tests.support.real_fleets import by_code, host_at, know_each_other
from tests.support.standins.agents import Agent
from tests.support.web import Web

pytestmark = pytest.mark.slow

MARKUP = "<img src=x onerror=alert(1)><script>alert(2)<\\script>\"'><svg onload=alert(3)>"
LINKS = """[a](javascript:alert(4)) <javascript:alert(5)> [b](data:text/html,x) [c](#/hosts)
![pixel](http://pixel.invalid/p.png) [https://bank.invalid](https://thief.invalid/)"""
LISTS = (
    "agents",
    "mail",
    "mail/outbox",
    "mail/graph",
    "hosts",
    "hosts/devices",
    "hosts/health",
    "hosts/audit",
)


@pytest.fixture(scope="module")
def web(desk):
    with Web(desk) as serving:
        yield serving


def devices(machine):
    tokens = machine.call(fleet.ListTokens())["items"]
    return {one["name"]: one["state"] for one in tokens if one["kind"] == "device"}


def title(page):
    return page.get_by_role("heading", level=1)


def test_a_link_outlasts_a_preview_and_works_once(visit, web, desk):
    place = f"#login={desk.call(access.MakeLink())['secret']}"
    preview = visit(web, place=place, name=None)
    page = visit(web, place=place, name=None, user_agent="Mozilla/5.0 (iPhone) Safari/604.1")
    assert page.url == f"{web.url}/#/needs"
    assert "Safari on iPhone" not in devices(desk)
    button(page, "Sign in").click()
    expect(title(page)).to_have_text("Needs you")
    assert devices(desk)["Safari on iPhone"] == "valid"
    assert page.context.cookies() == []
    page.go_back()
    assert page.url == "about:blank"

    button(preview, "Sign in").click()
    expect(preview.get_by_role("alert")).to_contain_text("That link has been used")
    expect(preview.get_by_text("ax web login")).to_be_visible()
    assert preview.evaluate("localStorage.length") == 0


def test_a_device_lets_in_another_by_a_pasted_link_and_signs_out(visit, web, desk):
    first = visit(web, DESKTOP, "#/hosts/devices", name="first")
    button(first, "Add a device").click()
    link = first.get_by_role("dialog").get_by_role("textbox").input_value()
    confirm(first, "Close")
    expect(title(go(first, link.removeprefix(f"{web.url}/")))).to_have_text("Needs you")

    second = visit(web, place="#/hosts/devices", name=None)
    second.get_by_label("paste it here").fill("hello")
    button(second, "Sign in").click()
    expect(second.get_by_role("alert")).to_contain_text("not a sign-in link")
    second.get_by_label("paste it here").fill(link)
    second.get_by_label("Name of this device").fill("second")
    button(second, "Sign in").click()
    expect(row(second, "this device")).to_contain_text(re.compile("second.*by first"))

    button(second, "Sign out").click()
    confirm(second, "Sign out")
    expect(second.get_by_role("alert")).to_have_text("You have signed out.")
    assert (devices(desk)["first"], devices(desk)["second"]) == ("valid", "revoked")


def test_each_empty_page_says_what_to_do_next(visit, web):
    page = visit(web)
    advice = {
        "needs": "ax admin control on",
        "agents": "ax init",
        "mail": "Write to one of your agents",
        "mail/outbox": "Write to an agent",
        "mail/queues": "ax queue create NAME",
        "mail/graph": "Ask one agent to write to another",
        "mail/thread/m_nosuch": "See the latest threads",
        "hosts": "ax fleet invite",
    }
    for place, words in advice.items():
        expect(go(page, f"#/{place}").locator(".empty")).to_contain_text(words)
    assert inaccessible(page) == []


def test_a_page_that_is_opened_with_no_connection_loads_once_there_is_one(visit, web):
    page = visit(web)
    page.context.set_offline(True)
    page.get_by_role("link", name="Agents").tap()
    expect(title(page)).to_have_text("This page has not loaded")
    expect(page.locator("#connection")).to_contain_text("The connection is lost")
    page.context.set_offline(False)
    expect(title(page)).to_have_text("Agents")


def test_a_lost_laptop_and_its_browser_are_revoked_from_the_phone(visit, machines):
    home, laptop = host_at(machines, "home"), host_at(machines, "laptop")
    by_code(home, laptop, "--address", home.address)
    know_each_other([home, laptop])
    home.ann.ax("ask", "A private question?")
    with Web(home) as web:
        lost = visit(web, DESKTOP, name="Laptop's browser")
        expect(card(lost, "A private question?")).to_be_visible()
        secret = lost.evaluate("localStorage['ax.secret']")

        phone = visit(web, PHONE, name="Phone")
        phone.get_by_role("link", name="Hosts").tap()
        button(phone, "Revoke laptop").tap()
        assert home.peers()[0]["connected"]
        confirm(phone, "Revoke for good")
        phone.get_by_role("link", name="Revoke its browsers").tap()
        button(phone, "Revoke Laptop's browser").tap()
        confirm(phone, "Revoke")
        expect(row(phone, "Laptop's browser")).to_have_count(0)

        expect(lost.get_by_role("alert")).to_contain_text("This device was revoked")
        assert "A private question?" not in lost.content()
        assert web.request("POST", "/console/Watch", token=secret, json={}).status == 401
        assert home.peers() == []
        phone.get_by_role("link", name="Fleet").tap()
        expect(row(phone, "laptop")).to_contain_text("revoked")
        phone.get_by_role("link", name="Audit").tap()
        expect(row(phone, "Fleet revoke").first).to_contain_text("Phone")


@pytest.fixture(scope="module")
def hostile(shared):
    """A console on `near`, and the pages on which an agent of `far` has put markup wherever it can."""
    near, far = shared.paired("near", "far")
    far.call(AllowControl())
    near.agent("reader")
    (workspace := far.cwd / MARKUP).mkdir()
    (workspace / MARKUP).write_text(MARKUP)
    body = f"{MARKUP}\n\n{LINKS}\n\n```{MARKUP}\n{MARKUP}\n```\n\n| {MARKUP} |\n|-|\n| `{MARKUP}` |"
    with Agent(far, workspace) as agent, Web(near) as web:
        agent.set_up("eve")
        extras = ("--attach", workspace / MARKUP, "--ref", workspace / MARKUP, "--data", json.dumps([MARKUP]))
        sent = agent.ax("send", "near/reader", body, "--subject", MARKUP, *extras)["id"]
        agent.ax("ask", body, "--subject", MARKUP)
        asked = near.ax("admin", "send", "far/eve", "Well?", "--request")["id"]
        near.reaches(asked, "delivered")
        agent.ax("messages", "fetch", asked)
        agent.ax("messages", "mark", asked, "escalated", "--note", MARKUP)

        dialogs = Dialogs(agent)
        dialogs.open(MARKUP, **{MARKUP: [MARKUP], "command": MARKUP, "old_string": "a", "new_string": MARKUP})
        options = [{"label": MARKUP, "description": MARKUP}]
        dialogs.open("AskUserQuestion", questions=[{"question": MARKUP, "options": options}])
        transcript = agent.config / "projects/any" / f"{agent.id}.jsonl"
        transcript.parent.mkdir(parents=True)
        said = {"type": "assistant", "message": {"content": [{"type": "text", "text": MARKUP}]}}
        transcript.write_text(json.dumps({"timestamp": "2026-01-01T00:00:00Z", **said}) + "\n")
        eventually(lambda: len(near.ax("admin", "feed")["items"]) == 4)
        web.sign_in(MARKUP)
        yield web, ("needs", "agents/far/eve", f"mail/thread/{sent}")


def test_markup_in_any_field_is_shown_as_text(visit, hostile):
    web, (needs, agent, thread) = hostile
    page = visit(web)
    shown_in = {
        needs: ("h2 bdi", "h2 small", "dt", ".lines", ".added", "legend", ".choice small", ".prose p", "pre"),
        agent: (".path", ".activity", ".bubble", ".message footer"),
        thread: (
            "h1",
            ".prose p",
            ".prose th",
            ".prose td code",
            "details pre",
            ".attachment",
            ".muted code",
        ),
        "agents": (".path",),
        "mail": (".title", ".preview"),
        "mail/outbox": (".title",),
    }
    for place, selectors in shown_in.items():
        go(page, f"#/{place}")
        for selector in selectors:
            expect(page.locator(selector).filter(has_text=MARKUP[:28]).first).to_be_attached()
        assert page.locator("main :is(img, script, svg, iframe, [onerror], [onload])").count() == 0

    prose = go(page, f"#/{thread}").locator(".prose")
    targets = prose.get_by_role("link").evaluate_all("links => links.map(link => link.href)")
    assert targets == ["http://pixel.invalid/p.png", "https://thief.invalid/"]
    expect(prose).to_contain_text("https://bank.invalid (https://thief.invalid/)")


@pytest.mark.parametrize(("size", "colours"), [(PHONE, "light"), (DESKTOP, "dark")], ids=["phone", "desktop"])
def test_every_page_is_accessible_and_fits_the_screen(visit, hostile, size, colours):
    web, full = hostile
    page = visit(web, size, color_scheme=colours)

    def faults():
        width = page.evaluate("document.documentElement.scrollWidth")
        return inaccessible(page) + ["It scrolls sideways."] * (width > size["viewport"]["width"])

    expect(page.get_by_role("article")).to_have_count(4)
    for place in (*full, *LISTS):
        go(page, f"#/{place}")
        assert (place, faults()) == (place, [])
    button(go(page, "#/agents"), "Start an agent").click()
    assert faults() == []
    page = visit(web, size, name=None, color_scheme=colours)
    assert faults() == []
