"""Keeps the queues in `ax top` up to date, at a steady pace and apart from the overview."""

from ax.calls.connection import Connection
from ax.protocol.errors import AxError
from ax.protocol.results import ListedTask, Page, QueueCounts
from ax.screens.top import pages, queues, rows
from ax.screens.top.background import Requester
from ax.screens.top.queue_page import QueuePage

_Found = tuple[Page[QueueCounts], Page[ListedTask] | AxError | None]


class QueueWatcher(Requester):
    def __init__(self, like: Connection) -> None:
        super().__init__(like)
        self.dashboard = pages.Dashboard()
        self._is_looking = False

    def on_mount(self) -> None:
        self._look_at_queues()
        self.set_interval(queues.LOOK_SECONDS, self._look_at_queues)

    def open_queue(self, address: str) -> None:
        self.push_screen(QueuePage(address, self._look_at_queues))
        self._look_at_queues()

    def _look_at_queues(self) -> None:
        if self._is_looking or not self.is_running:
            return
        page = self.screen if isinstance(self.screen, QueuePage) else None
        listing = page.listing if page else None

        def read(connection: Connection) -> _Found:
            # In a mailbox's folder, the daemon would list only the queues of that mailbox's team.
            connection.caller = connection.caller._replace(cwd=None)
            return queues.read(connection), queues.read_tasks(connection, listing) if listing else None

        def take(found: _Found) -> None:
            self._is_looking = False
            every, tasks = found
            self.dashboard.queues = queues.queue_rows(every)
            if page and listing and tasks is not None:
                page.take(listing, every, tasks)
            self.post_message(pages.Page.Uncovered())
            if self.is_running and isinstance(self.screen, QueuePage) and self.screen.listing != listing:
                self._look_at_queues()

        def failed(error: AxError) -> None:
            self._is_looking = False
            if known := [one for one in self.dashboard.queues if one.queue]:
                said = f"{error.message} Showing what was last known."
                self.dashboard.queues = [rows.unasked({"host": "", "harness": None, "message": said}), *known]

        self._is_looking = True
        self._in_background(read, take, failed)
