"""Defines the screens of `ax top`. They show and select, and the app acts on the selection."""

import time
from collections.abc import Callable, Sequence
from typing import ClassVar, cast

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical, VerticalScroll
from textual.content import Content
from textual.message import Message
from textual.screen import Screen
from textual.widgets import Footer, Label

from ax.protocol.overview import Logged, Opened, Overview
from ax.screens import plain_text
from ax.screens.top import rows, threads
from ax.screens.top.pane import Pane
from ax.screens.top.rows import Cell, Row
from ax.screens.top.threads import Thread

BACK = Binding("escape,q", "app.pop_screen", "Back", key_display="esc")


class Page(Screen[None]):
    DEFAULT_CSS = """
    Page {
        #headline { dock: top; width: 1fr; padding: 0 1; background: $panel; max-height: 3; }
        #headline.stale { background: $error; color: $text; text-style: bold; }
        VerticalScroll { height: 1fr; padding: 0 1; scrollbar-size-vertical: 1; }
        VerticalScroll > Label { width: 1fr; }
    }
    """
    ALLOW_IN_MAXIMIZED_VIEW = "#headline, Footer"

    class Uncovered(Message):
        """Says that a page has come to the front. Only the page in front is kept up to date."""

    def __init__(self) -> None:
        super().__init__()
        self._headline = Label(id="headline")
        self._said: list[Cell] = []

    @property
    def selected(self) -> Row | None:
        return self.focused.selected if isinstance(self.focused, Pane) else None

    def compose(self) -> ComposeResult:
        yield self._headline
        yield from self.parts()
        yield Footer()

    def parts(self) -> ComposeResult:
        raise NotImplementedError

    def on_screen_resume(self) -> None:
        self.post_message(self.Uncovered())

    def draw(self, seen: Overview | None, trouble: str | None) -> None:
        said = [("ax top", "bold")]
        if seen is not None:
            now = time.time()
            agents = rows.agents(seen, now)
            said += [(seen["host"], ""), *rows.summary(seen, sum(one.stalled for one in agents))]
            self.fill(seen, agents, now)
        if trouble:
            said = [(f"{trouble} Showing what was last known, until it is back.", "")]
        if said != self._said:
            self._said = said
            self._headline.update(Content(" · ").join(plain_text.line(*cell) for cell in said))
            self._headline.set_class(bool(trouble), "stale")

    def fill(self, seen: Overview, agents: list[Row], now: float) -> None:
        """Bring the parts up to date."""


class Dashboard(Page):
    AUTO_FOCUS = "#agents"
    # Beside the hosts, a narrow screen would cut the agents' names, which often differ only at the end.
    HORIZONTAL_BREAKPOINTS = [(0, "-narrow"), (100, "-wide")]  # noqa: RUF012
    DEFAULT_CSS = """
    Dashboard {
        #upper { height: auto; }
        #agents { width: 2fr; max-height: 46vh; }
        #hosts { width: 1fr; max-height: 46vh; }
        #feed { max-height: 20vh; }
        #outbox { max-height: 16vh; }
        #traffic { height: 1fr; }
        #queues { display: none; max-height: 16vh; }
        &.-narrow {
            #upper { layout: vertical; }
            #agents { width: 1fr; max-height: 36vh; }
            #hosts { max-height: 17vh; }
        }
        &.-with-queues {
            #queues { display: block; }
            #agents, #hosts { max-height: 36vh; }
        }
        &.-narrow.-with-queues {
            #agents { max-height: 25vh; }
            #hosts { max-height: 13vh; }
        }
        .-maximized { width: 1fr !important; height: 1fr !important; max-height: 100% !important; }
    }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("z", "zoom", show=False),
        *(
            Binding(str(number), f"turn_to('{name}')", show=False)
            for number, name in enumerate(("agents", "hosts", "feed", "outbox", "traffic", "queues"), 1)
        ),
    ]

    def __init__(self) -> None:
        super().__init__()
        self.queues: list[Row] = []

    def parts(self) -> ComposeResult:
        with Vertical():
            with Horizontal(id="upper"):
                yield Pane("agents", "No mailbox, and no running session.", spare_last=True)
                yield Pane("hosts", "")
            yield Pane("feed", "Nothing waits for you.")
            yield Pane("outbox", "Nothing is under way.")
            yield Pane("traffic", "No messages.", sliding=True)
            yield Pane("queues", "No queues. To make one: ax queue create NAME")

    def fill(self, seen: Overview, agents: list[Row], now: float) -> None:
        queued = len(seen["queue"])
        counted = f"the oldest {queued}" if seen["queue_has_more"] else queued
        partly = ", as far as is known" if seen["errors"] or seen["awaited"] else ""
        for name, title, shown in (
            ("agents", "1 Agents", agents),
            ("hosts", "2 Hosts", rows.hosts(seen, now)),
            ("feed", f"3 Feed ({len(seen['feed'])}{partly})", rows.feed(seen, now)),
            ("outbox", f"4 Outbox ({counted})", rows.outbox(seen, now)),
            ("traffic", "5 Traffic", rows.traffic(seen, now)),
            ("queues", "6 Queues", self.queues),
        ):
            self.get_widget_by_id(name, Pane).show(title, shown)
        if self.queues:
            self.add_class("-with-queues")

    def action_turn_to(self, name: str) -> None:
        zoomed, pane = self.maximized is not None, self.get_widget_by_id(name, Pane)
        if name == "queues":
            self.add_class("-with-queues")
        self.minimize()
        self.set_focus(pane)
        pane.enter()
        if zoomed:
            self.maximize(pane, container=False)

    def action_zoom(self) -> None:
        if self.maximized is not None:
            self.minimize()
        elif self.focused is not None:
            self.maximize(self.focused, container=False)


class Details(Page):
    """Shows lines of text. If they are about a row, the keys go on acting on that row."""

    BINDINGS: ClassVar[list[BindingType]] = [BACK, Binding("enter", "app.thread", show=False)]

    def __init__(self, lines: Sequence[str], chosen: Row | None = None) -> None:
        super().__init__()
        self._lines = lines
        self._chosen = chosen

    @property
    def selected(self) -> Row | None:
        return self._chosen

    def parts(self) -> ComposeResult:
        yield VerticalScroll(Label(plain_text.block(self._lines)))

    def replace(self, lines: Sequence[str], *, from_end: bool = False) -> None:
        text = self.query_one(VerticalScroll)
        text.query_one(Label).update(plain_text.block(lines))
        if from_end:
            text.scroll_end(animate=False)


class ThreadPage(Page):
    """Lists a thread's messages, and shows below them the whole of the selected one."""

    AUTO_FOCUS = "Pane"
    DEFAULT_CSS = """
    ThreadPage {
        Pane { max-height: 34vh; }
        VerticalScroll { border-top: solid $foreground 25%; }
    }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        BACK,
        Binding("pagedown,space", "page(1)", show=False, priority=True),
        Binding("pageup", "page(-1)", show=False, priority=True),
    ]

    def __init__(self, thread: Thread, first: str, reread: Callable[["ThreadPage"], None]) -> None:
        """`reread` is called when mail joins the thread, and must call `take` once it has read it."""
        super().__init__()
        self.thread = thread
        self._first: str | None = first
        self._reread = reread
        self._asked: set[str] = set()
        self._busy = False
        self._pane = Pane("thread", "")
        self._text = Label()
        self._open: Logged | None = None

    @property
    def selected(self) -> Row | None:
        return self._pane.selected

    def parts(self) -> ComposeResult:
        yield self._pane
        yield VerticalScroll(self._text, can_focus=False)

    def take(self, thread: Thread) -> None:
        self.thread, self._busy = thread, False

    def fill(self, seen: Overview, agents: list[Row], now: float) -> None:
        items = self.thread.items
        for news in (*seen["queue"], *seen["traffic"]):
            if (key := rows.message_key(news)) in items:
                items[key] = {**news, "content": items[key]["content"]}
            elif news["thread"] == self.thread.root and key not in self._asked and not self._busy:
                self._asked = {rows.message_key(one) for one in (*seen["queue"], *seen["traffic"])}
                self._busy = True
                self._reread(self)
        left_out = f", without {self.thread.left_out} earlier ones" if self.thread.left_out else ""
        title = f"Thread ({len(items)}{left_out})"
        self._pane.show(title, rows.messages(list(items.values()), now), self._first)
        self._first = None
        self._show_text()

    def on_option_list_option_highlighted(self) -> None:
        self._show_text()

    def action_page(self, step: int) -> None:
        text = self.query_one(VerticalScroll)
        (text.scroll_page_down if step > 0 else text.scroll_page_up)(animate=False)

    def _show_text(self) -> None:
        item = self.selected and self.selected.message
        if item and item != self._open:
            if not self._open or self._open["id"] != item["id"]:
                self.query_one(VerticalScroll).scroll_home(animate=False)
            self._open = item
            self._text.update(plain_text.block(threads.whole(cast(Opened, item))))
