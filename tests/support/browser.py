"""Drives the console in Debian's Chromium. A test module imports the fixtures that it uses.

page = visit(web, PHONE)
card(page, "make test").get_by_role("button", name="Approve").click()
"""

import contextlib
import json

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support import needs
from tests.support.lab.hosts import TOOLS

PHONE = {"viewport": {"width": 375, "height": 667}, "has_touch": True, "is_mobile": True}
DESKTOP = {"viewport": {"width": 1280, "height": 800}}
both_sizes = pytest.mark.parametrize("size", [PHONE, DESKTOP], ids=["phone", "desktop"])

_PATIENCE_MS = 60_000
# Chromium logs these for every refusal and lost connection, which the page handles.
_FAILED_REQUEST = "Failed to load resource"


@contextlib.contextmanager
def chromium(program=None):
    """Playwright occupies this thread with an event loop until the block ends, so none may span modules."""
    program = program or needs.program("chromium")
    expect.set_options(timeout=_PATIENCE_MS)
    with (
        sync_playwright() as playwright,
        contextlib.closing(playwright.chromium.launch(executable_path=program)) as launched,
    ):
        yield launched


@contextlib.contextmanager
def tab(browser, url, secret=None, **options):
    """Yield the blank tab of a new device. A script's error, a breach of the CSP, a pop-up dialog or a
    request to another site fails the test at the end of the block."""
    stored = [{"origin": url, "localStorage": [{"name": "ax.secret", "value": secret}]}] if secret else []
    context = browser.new_context(base_url=url, storage_state={"origins": stored}, **options)
    context.set_default_timeout(_PATIENCE_MS)
    faults = []

    def logged(message):
        if message.type == "error" and not message.text.startswith(_FAILED_REQUEST):
            faults.append(message.text)

    def requested(request):
        if not request.url.startswith((f"{url}/", f"blob:{url}/", "data:")):
            faults.append(f"It requested {request.url}")

    def popped_up(dialog):
        faults.append(f"A script said {dialog.message}")
        dialog.dismiss()

    context.on("weberror", lambda raised: faults.append(raised.error.stack or raised.error.message))
    context.on("console", logged)
    context.on("request", requested)
    context.on("dialog", popped_up)
    with contextlib.closing(context):
        yield context.new_page()
    assert faults == []


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def visit(browser):
    """Opens a page of a `Web` on a new device, which is signed in unless it has no `name`."""
    with contextlib.ExitStack() as stack:

        def visit(web, size=PHONE, place="#/needs", *, name="browser", **options):
            secret = name and web.sign_in(name)["secret"]
            page = stack.enter_context(tab(browser, web.url, secret, **size, **options))
            return go(page, place)

        yield visit


def go(page, place):
    """Load the console anew at this place, and wait until its first data is drawn."""
    page.goto("about:blank")
    page.goto(f"/{place}")
    page.locator("main[data-ready]").wait_for()
    return page


def card(page, text):
    return page.get_by_role("article").filter(has_text=text)


def row(page, text):
    return page.get_by_role("listitem").filter(has_text=text)


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def confirm(page, action):
    button(page.get_by_role("dialog"), action).click()


def toasts(page):
    return page.locator("#toasts")


def inaccessible(page):
    """Return what axe-core finds on the page as it is now, at the level of "serious" or worse."""
    checker = TOOLS / "node_modules/axe-core/axe.min.js"
    if not checker.exists():
        needs.missing("axe-core is not installed: run scripts/harnesses")
    if not page.evaluate("'axe' in window"):
        page.evaluate(checker.read_text())
    # Its preloading of style sheets is itself against the CSP.
    found = page.evaluate("axe.run({preload: false, resultTypes: ['violations']})")["violations"]
    return [
        f"{one['id']}: {json.dumps([node['html'] for node in one['nodes']])}"
        for one in found
        if one["impact"] in ("serious", "critical")
    ]
