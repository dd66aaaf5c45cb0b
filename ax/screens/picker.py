"""Runs the picker, which `ax send` opens when it is given no address."""

from textual.app import App

from ax.calls.connection import Connection
from ax.protocol.errors import AxError
from ax.screens import destinations
from ax.screens.compose import Composer
from ax.screens.destinations import Choices


def choose(connection: Connection, *, owner: bool, write: bool) -> tuple[str, str]:
    """Return the chosen address, and the text, which is empty unless `write` is set."""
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
        composer = Composer(lambda address, text: self.exit((address, text)), write=self._write)
        await self.push_screen(composer, lambda _: self.exit())
        composer.offer(self._choices)
