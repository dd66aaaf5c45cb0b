"""The picker: filter, choose, write, send."""

from typing import ClassVar, NamedTuple

from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.content import Content
from textual.widgets import Footer, Input, Label, OptionList, TextArea
from textual.widgets.option_list import Option

from ax.connection import Connection
from ax.protocol import limits
from ax.protocol.errors import AxError
from ax.protocol.requests import Paging
from ax.protocol.requests.agents import ListAgents, ListSessions, WhoAmI
from ax.protocol.requests.hosts import RequireOwner
from ax.protocol.results import Session
from ax.protocol.terminal import one_line
from ax.text import agents, row


class Destination(NamedTuple):
    address: str
    detail: str


def choose(connection: Connection, *, owner: bool, write: bool) -> tuple[str, str]:
    """An address and, if `write`, a text."""
    me = connection.call(RequireOwner() if owner else WhoAmI())  # first, so that nothing is written in vain
    if owner:  # who reaches every team, whichever workspace this is run in
        connection.caller = connection.caller._replace(cwd=None, agent=None)
    everything = Paging(limits.LARGEST_PAGE)
    mailboxes = connection.call(ListAgents(paging=everything, all_hosts=True))
    sessions = connection.call(ListSessions(paging=everything))
    team = me and me["team"]
    others = [
        one for one in mailboxes["items"] if not me or (one["id"] != me["id"] and one["team"] in (None, team))
    ]
    destinations = [Destination(one["address"], agents.summary(one)) for one in others]
    destinations += [
        Destination(one["address"], _about(one)) for one in sessions["items"] if not one["mailbox"]
    ]
    # A host that could not be asked is in both lists.
    errors = [*mailboxes["errors"], *(one for one in sessions["errors"] if one["harness"])]
    problems = " ".join(problem["message"] for problem in errors)
    if not destinations:
        raise AxError(
            "unknown_recipient",
            f"There is nobody to send to. {problems}".strip(),
            "Start an agent, or pair a host.",
            next="ax agent sessions",
        )
    chosen = Picker(destinations, problems, write=write).run()
    if chosen is None:
        raise AxError("interrupted", "Nothing was sent.")
    return chosen


def _about(session: Session) -> str:
    folder = session["workspace"]
    return row("no mailbox yet", session["status"], folder not in session["address"] and folder)


def _plain(text: str) -> Content:
    """Others wrote much of what is shown, so neither markup nor control codes may take effect."""
    return Content(one_line(text))


class Picker(App[tuple[str, str]]):
    ENABLE_COMMAND_PALETTE = False
    CSS = """
    OptionList, TextArea { height: 1fr; }
    OptionList { text-wrap: nowrap; text-overflow: ellipsis; }
    Label { width: 1fr; padding: 0 1; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("ctrl+s", "send", "Send", priority=True),
        Binding("escape", "back", "Back", priority=True),
        Binding("ctrl+c", "quit", "Quit", priority=True),
        Binding("down", "move(1)", show=False),
        Binding("up", "move(-1)", show=False),
    ]

    def __init__(self, destinations: list[Destination], problems: str, *, write: bool) -> None:
        super().__init__()
        self._destinations = destinations
        self._shown = destinations
        self._problems = problems
        self._write = write
        self._address: str | None = None

    def compose(self) -> ComposeResult:
        yield Label()
        yield Input(placeholder="Type to filter; Enter chooses")
        yield OptionList()
        yield TextArea()
        yield Footer()

    def on_mount(self) -> None:
        self.query_one(OptionList).can_focus = False
        self._filter("")
        self._turn_to(None)

    def on_input_changed(self, event: Input.Changed) -> None:
        self._filter(event.value)

    def on_input_submitted(self) -> None:
        self.query_one(OptionList).action_select()

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        address = self._shown[event.option_index].address
        if self._write:
            self._turn_to(address)
        else:
            self.exit((address, ""))

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != "send" or self._address is not None

    def action_move(self, step: int) -> None:
        options = self.query_one(OptionList)
        (options.action_cursor_down if step > 0 else options.action_cursor_up)()

    def action_send(self) -> None:
        text = self.query_one(TextArea).text
        if self._address is not None and text.strip():
            self.exit((self._address, text))

    async def action_back(self) -> None:
        if self._address is None:
            self.exit()
        else:
            self._turn_to(None)

    def _filter(self, typed: str) -> None:
        words = typed.casefold().split()
        self._shown = [
            one for one in self._destinations if all(word in " ".join(one).casefold() for word in words)
        ]
        options = self.query_one(OptionList).set_options(Option(_plain(row(*one))) for one in self._shown)
        options.highlighted = 0 if self._shown else None

    def _turn_to(self, address: str | None) -> None:
        """The list, or with an address the editor. Going back keeps what was written."""
        self._address = address
        self.query_one(Label).update(
            _plain(f"To {address}" if address else row("Send to whom?", self._problems))
        )
        self.query_one(Input).display = self.query_one(OptionList).display = address is None
        self.query_one(TextArea).display = address is not None
        self.query_one(Input if address is None else TextArea).focus()
        self.refresh_bindings()
