"""Loads the console in Chromium as a signed-in device with an empty cache, and times it from inside."""

import contextlib
import functools
import json
import shutil

from tests.programs.bench.large_fleet import THREAD_LENGTH
from tests.programs.bench.results import Result
from tests.programs.bench.timing import await_rest
from tests.support.browser import chromium

_AFTERWARDS_MS = 1000

# A moment is taken in the frame that follows the change, and counts from the start of the navigation.
_STOPWATCH = """
window.moments = {};
new MutationObserver(() => {
  const main = document.querySelector("main[data-ready]");
  const note = (name) => requestAnimationFrame(() => (moments[name] ??= performance.now()));
  if (main) note("ready");
  if (main && TEXTS.every((text) => main.textContent.includes(text))) note("whole");
}).observe(document, { subtree: true, childList: true, attributes: true });
"""
# Playwright's own waiting would put a large script into the page while it is being timed.
_MOMENTS = """
new Promise(function look(done, fail) {
  if (moments.whole) done(moments);
  else if (performance.now() > 60000) fail(new Error(`It shows: ${document.body.innerText.slice(0, 500)}`));
  else setTimeout(look, 100, done, fail);
})
"""


def pages(stage, fleet, server):
    program = shutil.which("chromium")
    assert program, "The row `web` needs Chromium. On Debian: apt-get install chromium"
    with chromium(program) as browser:
        tab = functools.partial(_tab, browser, server.url, server.sign_in()["secret"])
        with tab([]) as page:
            page.goto("/healthz")  # The browser's own start is not the console's.
        yield from _first_page(stage, fleet, tab)
        yield from _other_pages(stage, fleet, tab)


def _first_page(stage, fleet, tab):
    first, *loads = _loads(1 + stage.size(20, 1), tab, "/", fleet.cards)
    with tab(fleet.cards) as page:
        sent, unpacked = _weigh(page, "/")
    title = f"The first page with {fleet.title}"
    yield Result("web.page", f"{title}: ready", "ms", [one["ready"] for one in loads], at_most=300)
    whole = [one["whole"] for one in loads]
    yield Result("web.page.whole", f"The same, until all {len(fleet.cards)} cards are drawn", "ms", whole)
    unwatched = "The same, when nobody has watched before"
    yield Result("web.page.first", unwatched, "ms", [first["whole"]], at_most=300)
    yield Result("web.weight", "The first page with its data: as sent", "KB", [sent / 1000], at_most=150)
    yield Result("web.weight.plain", "The same, uncompressed", "KB", [unpacked / 1000], at_most=150)


def _other_pages(stage, fleet, tab):
    """Each has to show a name, which a page that only reports a failure would not."""
    for name, title, place, shown in (
        ("agents", "The list of agents", "agents", "agent1"),
        ("agent", "An agent's page", "agents/host1/agent1", "agent1"),
        ("mail", "The list of threads", "mail", "host1/"),
        ("thread", f"A thread of {THREAD_LENGTH}", f"mail/thread/{fleet.thread}", "agent1"),
        ("graph", "Who talks to whom", "mail/graph", "host1/"),
    ):
        loads = _loads(stage.size(5, 1), tab, f"/#/{place}", [shown])
        yield Result(f"web.{name}", f"{title}: ready", "ms", [one["whole"] for one in loads])


def _loads(count, tab, url, texts):
    for _ in range(count):
        with tab(texts) as page:
            yield _load(page, url)


@contextlib.contextmanager
def _tab(browser, url, secret, texts):
    """Each context has a cache and connections of its own."""
    signed_in = {"origins": [{"origin": url, "localStorage": [{"name": "ax.secret", "value": secret}]}]}
    phone = {"width": 375, "height": 667}
    with browser.new_context(base_url=url, storage_state=signed_in, viewport=phone) as context:
        context.add_init_script(_STOPWATCH.replace("TEXTS", json.dumps(texts)))
        yield context.new_page()


def _load(page, url):
    await_rest()
    page.goto(url, wait_until="commit")
    return page.evaluate(_MOMENTS)


def _weigh(page, url):
    """Return the bytes that came until a second after the page was whole: on the wire, and once unpacked."""
    on_the_wire, unpacked = {}, []

    def note_headers(event):
        on_the_wire[event["requestId"]] = event["response"]["encodedDataLength"]

    def note_data(event):
        on_the_wire[event["requestId"]] += event["encodedDataLength"]
        unpacked.append(event["dataLength"])

    def note_total(event):
        on_the_wire[event["requestId"]] = event["encodedDataLength"]

    network = page.context.new_cdp_session(page)
    network.on("Network.responseReceived", note_headers)
    network.on("Network.dataReceived", note_data)
    network.on("Network.loadingFinished", note_total)
    network.send("Network.enable")
    _load(page, url)
    page.wait_for_timeout(_AFTERWARDS_MS)
    return sum(on_the_wire.values()), sum(unpacked)
