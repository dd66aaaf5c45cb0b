"""Defines the types in which a harness's module says what ax needs, and the needs that harnesses share."""

import shlex
from dataclasses import dataclass, field
from importlib import resources
from pathlib import Path
from typing import Any, Literal, NamedTuple

Part = Literal["skill", "mcp", "hooks", "rules", "inbound", "plugin", "controller", "token"]

# These commands run without a prompt and outside the sandbox. A rule matches by prefix, so each names a
# whole subcommand: `ax` or `ax agent` would let the owner's commands through as well.
_MESSAGES = "inbox sent fetch wait status retry mark pending resolve cancel thread search"
AGENT_COMMANDS = (
    *("send", "reply", "handoff", "ask", "todo", "skill"),
    *(f"messages {name}" for name in _MESSAGES.split()),
    *("board post", "board list"),
    *(f"queue {name}" for name in ("take", "join", "leave", "list")),
    *(f"agent {name}" for name in ("setup", "list", "whoami", "sessions", "show", "detach")),
)

HOOK_EVENTS = ("SessionStart", "UserPromptSubmit", "PostToolUse", "Stop")
# The hook gives up sooner by itself, so this limit matters only on a machine too loaded to start it.
HOOK_SECONDS = 10
# This is longer than any wait of ax's MCP tools.
TOOL_SECONDS = 600

_BARE_SERVER = {"command": "ax", "args": ["mcp"]}

LOST_WITHOUT_HOOKS = "a session is not reminded of its mailbox, or told of mail that could not be pushed"


class Programs(NamedTuple):
    """These paths are absolute, since a harness that is started from a desktop has no PATH to speak of.

    One in `home` is written with `~`, so that settings can be shared by machines whose homes differ.
    """

    ax: str
    hook: str
    home: Path | None = None

    def hook_command(self, harness: str) -> str:
        return f"{self._for_shell(self.hook)} {harness}"

    @property
    def server(self) -> dict[str, Any]:
        """A harness starts an MCP server with no shell, so it would not expand `~` itself."""
        if (word := self._for_shell(self.ax)).startswith("~"):
            return {"command": "/bin/sh", "args": ["-c", f"exec {word} mcp"]}
        return {"command": self.ax, "args": ["mcp"]}

    def _for_shell(self, program: str) -> str:
        if self.home and Path(program).is_relative_to(self.home):
            return f"~/{shlex.quote(str(Path(program).relative_to(self.home)))}"
        return shlex.quote(program)


@dataclass(frozen=True)
class Entry:
    """An entry is one thing that ax adds to a settings file.

    A `value` is at `keys`, and an `item` is in the list there; the user may have chosen either too.
    A `server` is a table at `keys`, and a `hook` is a group in the list there; these are ax's own.
    """

    part: Part
    kind: Literal["value", "item", "server", "hook"]
    keys: tuple[str, ...]
    value: Any

    @property
    def listed(self) -> bool:
        return self.kind in ("item", "hook")

    @property
    def own(self) -> bool:
        return self.kind in ("server", "hook")

    def over(self, current: Any) -> Any:
        """Return what should replace `current`. A server keeps the settings that the user gave it.

        Among those is a bare `ax`, which suits machines that share the file and keep ax in unlike places.
        """
        if self.kind != "server" or not isinstance(current, dict):
            return self.value
        return current | self.value | (_BARE_SERVER if is_bare(current) else {})


def is_bare(server: Any) -> bool:
    return isinstance(server, dict) and all(server.get(key) == _BARE_SERVER[key] for key in _BARE_SERVER)


class Switch(NamedTuple):
    """A switch is a setting with which the user can turn ax's hooks off. ax warns of it, and leaves it."""

    path: Path
    keys: tuple[str, ...]
    off: bool | str
    """This value turns the hooks off. Text does so as an item of the list at `keys`."""
    loss: str
    """This clause tells the user what no longer works."""


@dataclass
class Wanted:
    """Says all that ax needs in one harness's settings."""

    config: Path
    settings: dict[Path, list[Entry]]
    """ax shares these files with the user, and edits only its own entries."""
    files: dict[Path, tuple[Part, str]] = field(default_factory=dict)
    """ax writes the whole of these files. A `token` is a secret."""
    commented: list[Path] = field(default_factory=list)
    """The harness allows comments in these JSON files."""
    trailing_commas: list[Path] = field(default_factory=list)
    """The harness allows a comma after the last member in these JSON files."""
    switches: list[Switch] = field(default_factory=list)
    blanks: dict[Path, str] = field(default_factory=dict)
    """A new settings file starts from this text, where `{}` would not do."""
    inbound: dict[Path, Entry] = field(default_factory=dict)
    """`--accept-inbound` adds these entries."""
    notes: list[str] = field(default_factory=list)
    removal_notes: list[str] = field(default_factory=list)


def hooks(
    harness: str, programs: Programs, events: tuple[str, ...] = HOOK_EVENTS, *, timeout: int = HOOK_SECONDS
) -> list[Entry]:
    hook = {"type": "command", "command": programs.hook_command(harness), "timeout": timeout}
    return [Entry("hooks", "hook", ("hooks", event), {"hooks": [hook]}) for event in events]


def plugin(harness: str) -> str:
    """Return the harness's script from `plugins/`, after the part that all scripts share."""
    folder = resources.files("ax.install") / "plugins"
    return "\n".join((folder / f"{name}.mjs").read_text(encoding="utf-8") for name in ("inbox", harness))
