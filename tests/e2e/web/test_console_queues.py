"""The console on `laptop` shows a queue of `desk`, whose tasks `laptop` mostly does not store."""

import pytest
from playwright.sync_api import expect

from tests.support.browser import DESKTOP, PHONE, button, go, inaccessible, row
from tests.support.browser import browser as browser
from tests.support.browser import visit as visit
from tests.support.web import Web

pytestmark = pytest.mark.slow
pytest_plugins = ["tests.support.standins.fixtures"]

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def hosts(shared):
    return shared.paired("laptop", "desk")


@pytest.fixture(scope="module")
def desk(hosts):
    return hosts[1]


@pytest.fixture(scope="module")
def web(hosts):
    with Web(hosts[0]) as serving:
        yield serving


def test_a_queue_shows_its_counts_agents_and_tasks_as_they_change(visit, web, desk, claude):
    desk.ax("queue", "create", "jobs")
    desk.agent("ann")
    desk.agent("bob")
    page = visit(web, PHONE, "#/mail")
    page.get_by_role("link", name="Queues").click()
    expect(row(page, "desk/jobs")).to_contain_text("No agent is joined now")
    with desk.client("ann") as ann, desk.client("bob") as bob:
        task = ann.send("jobs", "Lint the tree.", subject=MARKUP)["id"]
        expect(row(page, "desk/jobs")).to_contain_text("1 open · 0 taken · 0 done · 0 failed")
        assert inaccessible(page) == []
        row(page, "desk/jobs").click()
        expect(row(page, MARKUP)).to_contain_text("task open")
        bob.take("jobs", 30)
        expect(row(page, MARKUP)).to_contain_text("by desk/bob · 1 try")
        assert inaccessible(page) == []
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["viewport"]["width"]

        page.get_by_role("textbox").fill("Then format it.")
        button(page, "Send").click()
        expect(row(page, "Then format it.")).to_contain_text("task openfrom you")
        bob.reply(task, "Clean.")
        expect(row(page, MARKUP)).to_have_count(0)
        result = ann.wait(30)["id"]
    button(page, "Show finished").click()
    row(page, MARKUP).click()
    footer = page.locator(".message").filter(has_text="Lint the tree.").locator("footer")
    expect(footer).to_contain_text("task doneby desk/bob")

    page.goto(f"/#/mail/thread/{result}")
    expect(page).to_have_url(f"{web.url}/#/mail/thread/{task}")

    claude.ax("queue", "join", "jobs")
    go(page, "#/mail/queues")
    expect(row(page, "desk/jobs")).to_contain_text(f"Joined by desk/{claude.name}")


def test_a_silent_host_is_not_said_to_have_no_queue(visit, web, desk):
    desk.ax("queue", "create", "chores")
    page = visit(web, DESKTOP, "#/mail/queues")
    expect(row(page, "desk/chores")).to_be_visible()
    desk.kill()
    expect(page.get_by_role("heading", name="No queues, as far as is known")).to_be_visible()
    expect(page.get_by_role("main")).to_contain_text("Cannot ask desk")
    desk.ensure_running()
