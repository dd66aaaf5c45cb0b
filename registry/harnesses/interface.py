"""What ax needs from a harness, and the words that every adapter answers in."""

import os
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple, Protocol

import trio

from platforms import processes
from platforms.processes import Process

Status = Literal["idle", "busy", "waiting", "unknown"]


@dataclass(frozen=True)
class Session:
    """One running conversation. The fields up to `config` are enough to find it again."""

    harness: str
    id: str
    workspace: str
    """The launch folder, with links resolved."""
    pid: int
    started: float
    config: str
    """The harness's config folder."""
    status: Status = "unknown"
    reachable: bool = False
    reason: str | None = None
    """Why it is not reachable, or a caveat if it is, with the fix."""
    waiting_for: str | None = None
    pane: str | None = None
    holding: bool = False
    """Not reachable only because it is expected to hold a notice for a person's approval."""

    def process(self) -> Process | None:
        """Return the session's process, or None if it has ended, even if its pid is in use again."""
        process = processes.describe(self.pid)
        return process if process and process.started == self.started else None

    @property
    def in_turn(self) -> bool:
        return self.status == "busy" or (self.status == "waiting" and self.waiting_for != "dialog open")

    @property
    def takes_notices(self) -> bool:
        """A held notice may be approved. But during a turn a hook can give it, and needs no approval."""
        return self.reachable or (self.holding and not self.in_turn)


class HarnessError(Exception):
    """A harness could not be asked, or its answer does not settle the question."""


class Unreachable(Exception):
    """The notice was not handed over. The text is the reason, with the fix."""


class NoticeUpdate(NamedTuple):
    """What a harness later did with a notice that it had accepted."""

    kind: Literal["held", "released", "dropped"]
    reason: str


Report = Callable[[NoticeUpdate], None]


class Caller(NamedTuple):
    """What a client says of itself. None of it is believed unless an ancestor bears it out."""

    env: Mapping[str, str]
    session: str | None


class Background:
    """Where adapters run what outlasts a call. With no nursery, notices go out but no fate comes back."""

    def __init__(self) -> None:
        self.nursery: trio.Nursery | None = None

    def start(self, task: Callable[[], Awaitable[None]]) -> None:
        if self.nursery:
            self.nursery.start_soon(task)


class Harness(Protocol):
    """These are other people's unstable interfaces: an unknown shape is unreachable, and is never guessed at.

    `Harnesses` puts a time limit on every call, and turns an `OSError` into the call's own error.
    """

    name: ClassVar[str]
    title: ClassVar[str]
    aliases: ClassVar[tuple[str, ...]] = ()
    signs: ClassVar[tuple[str, ...]] = ()
    """Variables of which whatever it runs has at least one. For other callers, `identify` is skipped."""
    settings: ClassVar[tuple[str, ...]]
    """The files and folders, in a workspace or a home, through which it can be made to run code."""

    def __init__(self, env: Mapping[str, str], background: Background) -> None: ...

    def config(self, env: Mapping[str, str]) -> str | None:
        """The config folder that the harness would use in this environment."""

    def config_of(self, caller: Caller) -> str:
        if config := self.config(caller.env):
            return config
        raise HarnessError(
            f"neither HOME nor another absolute path says where {self.title} keeps its settings"
        )

    async def discover(self, config: str, found: Callable[[Session], None]) -> None:
        """Pass on each running session, so that an error about one does not hide the others."""

    async def identify(self, ancestor: Process, caller: Caller) -> Session | None:
        """The caller's session if this ancestor is the harness, else None."""

    async def follow(self, session: Session) -> Session | None:
        """The session as it is now, or None if it has ended."""

    async def wake(self, session: Session, text: str, *, interrupt: bool, report: Report) -> None:
        """Hand a notice to a session that `follow` has just found to take one."""

    def note_mode(self, session: Session, mode: str) -> None:
        """Learn the permission mode that a hook of this session was told."""

    def faults(self) -> list[tuple[str, str]]:
        """What is known to be wrong, each with its fix."""
        return []


def config_folder(env: Mapping[str, str], variable: str, default: str) -> str | None:
    """The folder that `variable` names, else `default` in HOME. Never the daemon's own home by accident."""
    folder = env.get(variable) or os.path.join(env.get("HOME", ""), default)
    return os.path.realpath(folder) if os.path.isabs(folder) else None
