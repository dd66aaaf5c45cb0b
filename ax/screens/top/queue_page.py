"""Shows one queue in `ax top`: its counts, the agents that have joined it, and its tasks."""

from collections.abc import Callable
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.widgets import Label

from ax.protocol import results
from ax.protocol.errors import AxError
from ax.protocol.overview import Overview
from ax.screens import plain_text
from ax.screens.top import queues
from ax.screens.top.pages import BACK, Page
from ax.screens.top.pane import Pane
from ax.screens.top.rows import Row


class QueuePage(Page):
    AUTO_FOCUS = "Pane"
    DEFAULT_CSS = """
    QueuePage {
        #about { width: 1fr; padding: 0 1; max-height: 30vh; }
        Pane, Pane:focus { height: 1fr; }
    }
    """
    BINDINGS: ClassVar[list[BindingType]] = [BACK, Binding("f", "finished", "Finished too")]

    def __init__(self, address: str, look: Callable[[], None]) -> None:
        """`look` asks for the queues now, sooner than the app would."""
        super().__init__()
        self.listing = queues.Listing(address)
        self._look = look
        self._about = Label(plain_text.line(f"Asking for {address}..."), id="about")
        self._pane = Pane("tasks", "")
        self._tasks: results.Page[results.ListedTask] | None = None
        self._title = ""

    def parts(self) -> ComposeResult:
        yield self._about
        yield self._pane

    def take(
        self,
        listing: queues.Listing,
        found: results.Page[results.QueueCounts],
        tasks: results.Page[results.ListedTask] | AxError,
    ) -> None:
        if listing != self.listing:
            return
        about = [listing.queue]
        for one in found["items"]:
            if one["address"] == listing.queue:
                about = [f"{listing.queue}: {queues.counts(one)}", queues.joined(one)]
        if isinstance(tasks, AxError):
            about.append(f"{tasks.message} Showing what was last known.")
        else:
            counted = "the oldest " * tasks["has_more"] + str(len(tasks["items"]))
            self._tasks = tasks
            self._title = f"{'All tasks' if listing.everything else 'Open and taken tasks'} ({counted})"
        self._about.update(plain_text.block(about))

    def fill(self, seen: Overview, agents: list[Row], now: float) -> None:
        if self._tasks is not None:
            self._pane.show(self._title, queues.task_rows(self._tasks, now))

    def action_finished(self) -> None:
        self.listing = self.listing._replace(everything=not self.listing.everything)
        self._look()
