"""`ax top` at 80 by 24 shows whole names, and drops no draft unasked."""

import pytest

from tests.e2e.agents.test_picker import window as window

pytestmark = pytest.mark.slow


def test_it_shows_whole_names_and_asks_before_it_drops_a_draft(window, desk):
    desk.agent("storefront-claude")
    desk.agent("storefront-claude-2")
    desk.ax("admin", "send", "storefront-claude-2", "hello")
    window.open(desk, "top", size=(80, 24))
    titles = ("2 Hosts", "3 Feed", "4 Outbox", "5 Traffic", "q Quit")
    window.showing("desk/storefront-claude-2  cannot be woken  1 unfetched", *titles)

    window.press("Down", "s")
    window.showing("To desk/storefront")
    window.press("half a thought")
    window.showing("half a thought")
    window.press("C-c")
    window.showing("Quit, and lose it?")
    window.press("n")
    window.showing("half a thought", without="Quit, and lose it?")
    window.press("Escape")
    window.showing("1 Agents")
    window.press("q")
    window.showing("Quit, and lose it?")
    window.press("y")
    window.showing("exit 0")
