"""A picture of the demo's console, on a desktop and a phone. `scripts/screenshot --web` runs this.

Only the homes' temporary paths are changed in what is drawn.
"""

import base64
import re
import shutil
import sys
from typing import Any

from playwright.sync_api import Browser, Page

from scripts.demo_web.__main__ import serving
from tests.support.browser import chromium
from tests.support.machines import eventually
from tests.support.real_fleets import linked

_SCALE = 1.5
_DESKTOP = {"viewport": {"width": 1000, "height": 720}, "color_scheme": "light"}
_PHONE = {"viewport": {"width": 375, "height": 720}, "color_scheme": "dark", "is_mobile": True}

_SHORTEN_HOMES = """(pattern) => {
  const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  while (texts.nextNode()) texts.currentNode.data = texts.currentNode.data.replace(RegExp(pattern, "g"), "~");
}"""
_SIDE_BY_SIDE = """
<body style="margin: 0">
<div style="display: inline-flex; align-items: center; gap: 28px; padding: 4px">
  <img src="data:image/png;base64,{}" height="720" style="border: 1px solid #b9bcc4; border-radius: 12px">
  <img src="data:image/png;base64,{}" height="720" style="border: 9px solid #3a3d45; border-radius: 36px">
</div>
"""


def main(path: str = "docs/console.png") -> None:
    if not (program := shutil.which("chromium")):
        sys.exit("The screenshot needs Chromium. On Debian: apt-get install chromium")
    with serving() as demo, chromium(program) as browser:
        demo.hosts["nas"].ensure_running()  # Otherwise each page would begin with a warning.
        eventually(lambda: "nas" in linked(demo.hosts["desk"]))
        phone = _tab(browser, **_PHONE)
        phone.goto(demo.link)
        phone.get_by_role("button", name="Sign in").click()
        phone.get_by_role("button", name="Approve").first.wait_for()

        desktop = _tab(browser, **_DESKTOP, storage_state=phone.context.storage_state())
        desktop.goto(f"{demo.link.partition('#')[0]}#/agents")
        desktop.get_by_text("reviewer").first.wait_for()

        homes = re.escape(str(demo.hosts["desk"].cwd.parent)) + r"/\w+"
        both = _tab(browser, viewport={"width": 1600, "height": 800})
        both.set_content(_SIDE_BY_SIDE.format(*(_picture(page, homes) for page in (desktop, phone))))
        both.locator("div").screenshot(path=path, omit_background=True)
    print(f"Wrote {path}.")


def _tab(browser: Browser, **options: Any) -> Page:
    return browser.new_context(device_scale_factor=_SCALE, **options).new_page()


def _picture(page: Page, homes: str) -> str:
    page.evaluate(_SHORTEN_HOMES, homes)
    return base64.b64encode(page.screenshot(animations="disabled")).decode()


if __name__ == "__main__":
    main(*sys.argv[1:])
