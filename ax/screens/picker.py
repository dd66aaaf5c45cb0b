"""The picker: filter, choose, write, send."""

from textual.app import App

from ax.calls.connection import Connection
from ax.protocol.errors import AxError
from ax.screens import destinations
from ax.screens.compose import Writing
from ax.screens.destinations import Choices


def choose(connection: Connection, *, owner: bool, write: bool) -> tuple[str, str]:
    """An address and, if `write`, a text."""
    chosen = Picker(destinations.find(connection, owner=owner), write=write).run()
    if chosen is None:
        raise AxError("interrupted", "Nothing was sent.")
    return chosen


class Picker(App[tuple[str, str]]):
    ENABLE_COMMAND_PALETTE = False

    def __init__(self, choices: Choices, *, write: bool) -> None:
        super().__init__()
        self._choices = choices
        self._write = write

    async def on_mount(self) -> None:
        writing = Writing(lambda address, text: self.exit((address, text)), write=self._write)
        await self.push_screen(writing, lambda _: self.exit())
        writing.offer(self._choices)
