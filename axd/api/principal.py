"""Works out who is calling. No other code turns a process or a credential into a kind of caller."""

import enum
import math
import os
from collections.abc import Set

import trio

from ax.protocol.errors import AxError
from ax.protocol.harnesses import SESSION_VARIABLES
from ax.protocol.requests import Caller
from ax_platform import processes
from axd.sessions.attaching import SessionTracker
from axd.store.hosts import waking
from axd.store.hosts.credentials import Credential
from axd.store.writer import Store
from registry.harnesses import HarnessError, Harnesses, Session

_OUTSIDE_SECONDS = 1


class Kind(enum.IntEnum):
    OWNER = enum.auto()
    """A process outside every harness, or one that passes `--as-owner`, acts for the person."""
    PERSON = enum.auto()
    """Only a process that no agent started, and nor did the daemon, is this. It is an `OWNER` too."""
    AGENT = enum.auto()
    """Every other process counts as an agent, including one whose harness could not be asked."""
    # A caller that presents a secret is only what follows, whatever process passes that secret on.
    LINK = enum.auto()
    DEVICE = enum.auto()
    MAILBOX = enum.auto()
    SENDER = enum.auto()
    METRICS = enum.auto()


class SessionLookup:
    """Finds the session that one connection's process runs in, and remembers for a moment if there is none.

    A session is never remembered, since its ID and its state change. Nor is the lack of one if the caller
    shows any sign of a harness, which may be about to register its session.
    """

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self._outside_until = -math.inf

    async def session(self, harnesses: Harnesses, caller: Caller) -> Session | None:
        is_unmarked = caller.harness_session is None and caller.env.keys().isdisjoint(SESSION_VARIABLES)
        if is_unmarked and trio.current_time() < self._outside_until:
            return None
        found = await harnesses.identify(self.pid, caller.env, caller.harness_session)
        if is_unmarked and found is None:
            self._outside_until = trio.current_time() + _OUTSIDE_SECONDS
        return found


class Principal:
    """Says who is calling.

    Harnesses are asked only when the answer matters, so that `Stop` works even if one of them hangs.
    """

    def __init__(
        self,
        store: Store,
        tracker: SessionTracker,
        lookup: SessionLookup,
        caller: Caller,
        credential: Credential | None,
    ) -> None:
        self._store = store
        self._tracker = tracker
        self._lookup = lookup
        self._pid = lookup.pid
        self._caller = caller
        self._credential = credential
        self._found: list[Session | None] = [None] if credential else []
        self._is_person = credential.kind in ("link", "device") if credential else None

    async def session(self) -> Session | None:
        """Return the harness session that the caller runs in, or None if it runs in none."""
        if not self._found:
            try:
                self._found.append(await self._lookup.session(self._tracker.harnesses, self._caller))
            except HarnessError as error:
                message = f"ax cannot tell which session is calling: {error}"
                hint = "Run the command from the session's own shell tool."
                raise AxError("unknown_caller", message, hint) from error
        return self._found[0]

    async def is_one_of(self, kinds: Set[Kind]) -> bool:
        if credential := self._credential:
            return Kind[credential.kind.upper()] in kinds or (credential.metrics and Kind.METRICS in kinds)
        if kinds >= {Kind.OWNER, Kind.AGENT}:  # A local process is always one of these two.
            return True
        if Kind.PERSON in kinds:
            return await self.is_person()
        is_owner = self._caller.as_owner or await self._is_outside_harnesses()
        return (Kind.OWNER if is_owner else Kind.AGENT) in kinds

    async def is_person(self) -> bool:
        """Say whether nothing shows that an agent runs the command. This also finds what `session` misses."""
        if self._is_person is None:
            is_unmarked = not agent_variables(self._caller) and await self._is_outside_harnesses()
            self._is_person = is_unmarked and not await self._descends_from_an_agent()
        return self._is_person

    async def _is_outside_harnesses(self) -> bool:
        try:
            return await self.session() is None
        except AxError:
            return False

    async def _descends_from_an_agent(self) -> bool:
        """Find a command that dropped its variables, a wake command, and any program that ax launched."""
        if not (ancestors := {one.pid for one in processes.ancestors(self._pid)}):
            return False
        launches = await self._store.run(waking.current_launches)
        launched = {one.pid for one in launches if processes.started(one.pid) == one.started}
        if os.getpid() in ancestors or launched & {self._pid, *ancestors}:
            return True
        sessions, _ = await self._tracker.discover()
        return any(one.pid in ancestors for one in sessions)


def agent_variables(caller: Caller) -> list[str]:
    """Name the caller's variables that only a harness sets. A command that has lost its parent keeps them."""
    # Claude Code's extensions for editors set CLAUDECODE in the person's own terminals too.
    return [name for name in SESSION_VARIABLES if caller.env.get(name) and name != "CLAUDECODE"]
