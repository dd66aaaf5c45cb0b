"""Notices when two running sessions edit one file of a repository, and words what each is told.

Nothing here is stored or wakes a session. Each is told by a hook that runs anyway, and a restart forgets all.
"""

import contextlib
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ax import text
from ax.protocol.terminal import one_line
from axd.delivery.core import Core
from axd.delivery.naming import Names
from axd.sessions import placement
from axd.sessions.attaching import SessionTracker
from axd.store.hosts import mailboxes
from axd.store.writer import Transaction
from registry import addresses, repositories
from registry.harnesses import HarnessError, Session

_WINDOW_MS = 30 * 60 * 1000
_UNTOLD_MS = 24 * 3600 * 1000  # An idle session is told at its next prompt, which may be the next morning.
_MOST_FILES = 10_000
_MOST_UNTOLD = 100
_TOLD_AT_ONCE = 5
_PATH_CHARACTERS = 300

_Agent = tuple[str, int]
"""This is a session's ID and its pid."""


class _File(NamedTuple):
    """This is the same in every worktree of a repository."""

    repository: Path
    path: str


class _Edit(NamedTuple):
    session: Session
    worktree: Path
    at: int


class _Described(NamedTuple):
    address: str
    team: str


class _Untold(NamedTuple):
    line: str
    at: int


@dataclass
class _History:
    """A file has one until nobody has edited it for a whole window."""

    edits: dict[_Agent, _Edit] = field(default_factory=dict)
    told: set[frozenset[_Agent]] = field(default_factory=set)
    at: int = 0


class Collisions:
    def __init__(self, core: Core, tracker: SessionTracker) -> None:
        self._core = core
        self._tracker = tracker
        self._files: dict[_File, _History] = {}
        """The file that was edited longest ago comes first."""
        self._untold: dict[_Agent, list[_Untold]] = {}

    async def note(self, session: Session, paths: Sequence[str]) -> None:
        """Record that the session has edited these files."""
        if not (paths and self._core.local.config.collisions):
            return
        absolute = (os.path.join(session.workspace, path) for path in paths)
        located = await self._core.local.offload(lambda: list(filter(None, map(_locate, absolute))))
        now = self._core.local.now()
        self._forget_old(now)
        for file, worktree in located:
            await self._record(file, _Edit(session, worktree, now))

    def take_untold(self, session: Session) -> list[str]:
        """Return what to tell the session now. The rest of a long list waits for its next hook."""
        untold = self._untold.pop(_agent(session), [])
        if rest := untold[_TOLD_AT_ONCE:]:
            self._untold[_agent(session)] = rest
        return [one.line for one in untold[:_TOLD_AT_ONCE]]

    async def _record(self, file: _File, edit: _Edit) -> None:
        history = self._files[file] = self._files.pop(file, _History())
        editor = _agent(edit.session)
        history.edits[editor], history.at = edit, edit.at
        for earlier in list(history.edits.values()):
            if _agent(earlier.session) == editor:
                continue
            other = await self._follow(earlier.session) if edit.at - earlier.at <= _WINDOW_MS else None
            if other is None:
                history.edits.pop(_agent(earlier.session), None)
            # A session that has been cleared has another ID by now, and is no other agent for that.
            elif _agent(other) != editor and (pair := frozenset((editor, _agent(other)))) not in history.told:
                history.told.add(pair)
                await self._tell_both(file, earlier._replace(session=other), edit)

    async def _follow(self, session: Session) -> Session | None:
        try:
            return await self._tracker.harnesses.follow(session)
        except HarnessError:  # A session whose harness cannot be asked still counts as running.
            return session

    async def _tell_both(self, file: _File, earlier: _Edit, edit: _Edit) -> None:
        first, second = [await self._describe(one.session) for one in (earlier, edit)]
        for own, theirs, address in ((earlier, edit, second.address), (edit, earlier, first.address)):
            who = address if first.team == second.team else "An agent of another team"
            where = "this worktree" if own.worktree == theirs.worktree else _shown(str(theirs.worktree))
            line = f"ax: {who} has also edited {_shown(file.path)}, in {where}. Your changes may conflict."
            untold = self._untold.setdefault(_agent(own.session), [])
            if len(untold) < _MOST_UNTOLD:
                untold.append(_Untold(line, edit.at))

    async def _describe(self, session: Session) -> _Described:
        rows = await self._tracker.of_session(session)

        def job(tx: Transaction) -> _Described:
            host = Names(self._core.local, tx).host(self._core.local.id)
            attached = placement.preferred(
                list(filter(None, (mailboxes.get(tx, one.mailbox) for one in rows)))
            )
            if attached:
                return _Described(f"{host}/{attached[0].name}", attached[0].team)
            place = one_line(addresses.session_place(session.harness, session.id))
            return _Described(f"{host}/{place}", mailboxes.DEFAULT_TEAM)

        return await self._core.store.run(job)

    def _forget_old(self, now: int) -> None:
        while self._files:
            oldest = next(iter(self._files))
            if now - self._files[oldest].at <= _WINDOW_MS and len(self._files) < _MOST_FILES:
                break
            del self._files[oldest]
        self._untold = {agent: some for agent, some in self._untold.items() if now - some[-1].at < _UNTOLD_MS}


def _agent(session: Session) -> _Agent:
    return session.id, session.pid


def _locate(path: str) -> tuple[_File, Path] | None:
    """Return which file of which repository this is, and its worktree, unless it is in none."""
    with contextlib.suppress(OSError, ValueError):
        real = Path(os.path.realpath(path))
        if (worktree := repositories.root(real.parent)) and (shared := repositories.common_folder(worktree)):
            return _File(shared, str(real.relative_to(worktree))), worktree
    return None


def _shown(path: str) -> str | None:
    """Another agent chose the name, so it must not be able to pass for words of ax's."""
    ending = path if len(path) <= _PATH_CHARACTERS else f"...{path[-_PATH_CHARACTERS:]}"
    return text.quoted(one_line(os.fsencode(ending).decode(errors="backslashreplace")))
