"""Codex. A thread is running while some process holds its writer lock.

That process is either the shared daemon, which can be asked, or a Codex with the thread embedded in it, which
can only be watched. The queue accepts entries for any thread that ever existed, so it proves nothing.
"""

import contextlib
import functools
import itertools
import os
import subprocess
import uuid
from collections.abc import Mapping
from dataclasses import replace
from typing import ClassVar, NamedTuple

import msgspec
import trio

from registry import processes
from registry.harnesses import codex_rollout, codex_rpc
from registry.harnesses.interface import (
    Background,
    Caller,
    Fate,
    HarnessError,
    Report,
    Session,
    Status,
    Unreachable,
    config_folder,
)
from registry.harnesses.watching import wait_for_change
from registry.processes import Process

STALLED = "Codex paused its queue when the last turn was interrupted with Esc; send that session any prompt"
_NO_TURN = "a Codex outside the shared daemon takes no notice before its first turn; send it any prompt"
_ONE_SHOT = "`codex exec` ends without reading its queue; it hears of mail only by `ax install codex`'s hooks"
_NOT_MID_TURN = (
    "a Codex outside the shared daemon takes no notice during a turn, except by `ax install codex`'s hooks"
)

_WAITING_FOR = {"waitingOnApproval": "permission prompt", "waitingOnUserInput": "question"}
# After an error a thread sits at its prompt, and takes input as usual.
_STATUSES: dict[str, Status] = {"idle": "idle", "systemError": "idle", "active": "busy"}

_ONE_SHOT_COMMANDS = {"exec", "e", "review"}
_OPTIONS_WITH_VALUES = {"-c", "--config", "-m", "--model", "-p", "--profile", "-C", "--cd", "--add-dir"}


class _Thread(NamedTuple):
    session: Session
    parent: str | None = None
    helper: bool = False
    """A subagent or a title writer: nobody's conversation."""


class Codex:
    name: ClassVar[str] = "codex"
    title: ClassVar[str] = "Codex"
    aliases: ClassVar[tuple[str, ...]] = ("codexcli", "openaicodex")

    def __init__(self, env: Mapping[str, str], background: Background) -> None:
        self._env = {name: env[name] for name in ("HOME", "PATH") if name in env}
        self._background = background

    def config(self, env: Mapping[str, str]) -> str | None:
        return config_folder(env, "CODEX_HOME", ".codex")

    async def discover(self, config: str) -> list[Session]:
        threads = [await _read(config, *held) for held in (await _holders(config)).items()]
        return [thread.session for thread in threads if thread and not thread.helper]

    async def identify(self, ancestor: Process, caller: Caller) -> Session | None:
        # A hook's variables are those of whichever terminal started the daemon, so its own word comes alone.
        variables = (caller.env.get("CODEX_THREAD_ID"), caller.env.get("CODEX_SESSION_ID"))
        claims = [caller.session] if caller.session else list(filter(None, variables))
        named = ancestor.name.startswith("codex")
        if not (named or claims):
            return None
        for config in self._configs(ancestor, caller, named=named):
            loaded = _loaded(config, ancestor)
            if loaded or (named and codex_rpc.daemon_pid(config) == ancestor.pid):
                return await _root(config, ancestor, claims, loaded)
        if ancestor.name == "codex" and any(variables):
            raise HarnessError("this Codex keeps no record of its thread, as with --ephemeral")
        return None

    async def follow(self, session: Session) -> Session | None:
        holder = processes.describe(session.pid)
        if holder is None or session.id not in _loaded(session.config, holder):
            # The daemon restarts to update itself, and its threads carry on in the new process.
            holder = (await _holders(session.config)).get(session.id)
        thread = await _read(session.config, session.id, holder) if holder else None
        return thread.session if thread else None

    async def wake(self, session: Session, text: str, *, interrupt: bool, report: Report) -> None:
        if codex_rpc.daemon_pid(session.config) == session.pid:
            await _tell_daemon(session, text, interrupt=interrupt)
            if interrupt:
                return
        elif interrupt and session.status == "busy":
            # Left owed, the notice can still go in by a hook. Queued, it would wait for the turn to end.
            raise Unreachable(_NOT_MID_TURN)
        else:
            await self._run_queue_command(session, text)
        if session.reason == STALLED:
            self._background.start(functools.partial(self._report_stall, session, report))

    def faults(self) -> list[tuple[str, str]]:
        return []

    def _configs(self, ancestor: Process, caller: Caller, *, named: bool) -> list[str]:
        """Codex hides CODEX_HOME from MCP servers. Its own is borrowed, but never across different HOMEs."""
        configs = [self.config(caller.env)]
        if named and "HOME" in caller.env:
            theirs = processes.variables(ancestor.pid, "HOME", "CODEX_HOME")
            if theirs.get("HOME") == caller.env["HOME"]:
                configs.append(self.config(theirs))
        return list(filter(None, dict.fromkeys(configs)))

    async def _run_queue_command(self, session: Session, text: str) -> None:
        # The session's own program is sure to match its queue's format, and need not be on the daemon's PATH.
        launch = processes.launch(session.pid)
        if launch is None:
            raise Unreachable("the session has just ended; resume it or start another")
        done = await trio.run_process(
            [launch.executable, "queue", f"--thread={session.id}", f"--message={text}"],
            env={**self._env, "CODEX_HOME": session.config},
            cwd="/",
            stdout=subprocess.DEVNULL,
            capture_stderr=True,
            check=False,
            deliver_cancel=_kill,
        )
        if done.returncode:
            cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise Unreachable(f"`codex queue` failed ({cause or done.returncode}); update Codex and ax")

    async def _report_stall(self, stalled: Session, report: Report) -> None:
        report(Fate("held", STALLED))
        session: Session | None = stalled
        while session and session.reason == STALLED:
            await wait_for_change(session, self._follow_briefly)
            with contextlib.suppress(HarnessError):
                session = await self._follow_briefly(session)
        # A closed thread keeps its queue for the next resume, so that notice is not dropped either.
        if session:
            report(Fate("released", "Codex took up its queue again"))

    async def _follow_briefly(self, session: Session) -> Session | None:
        with trio.move_on_after(5), contextlib.suppress(OSError):
            return await self.follow(session)
        raise HarnessError("Codex did not answer")


async def _kill(process: trio.Process) -> None:
    process.kill()


def _locks_folder(config: str) -> str:
    return os.path.realpath(os.path.join(config, "thread-writer-locks"))


def _loaded(config: str, process: Process) -> set[str]:
    return {name.removesuffix(".lock") for name in processes.locked_files(process.pid, _locks_folder(config))}


async def _holders(config: str) -> dict[str, Process]:
    # Listing the system's locks makes the kernel wait for every processor, for some milliseconds.
    holders = await trio.to_thread.run_sync(
        processes.lock_holders, _locks_folder(config), "codex", abandon_on_cancel=True
    )
    return {name.removesuffix(".lock"): holder for name, holder in holders.items() if name[0] != "."}


async def _root(config: str, holder: Process, claims: list[str], loaded: set[str]) -> Session:
    """The conversation that the first true claim belongs to. A subagent acts for the thread above it."""
    for claim in claims:
        thread_id: str | None = claim
        unvisited = set(loaded)
        while thread_id in unvisited:
            unvisited.remove(thread_id)
            thread = await _read(config, thread_id, holder)
            if thread and not thread.helper:
                return thread.session
            thread_id = thread.parent if thread else None
    if claims:
        raise HarnessError(f"Codex (pid {holder.pid}) is not running a conversation {claims[0]}")
    raise HarnessError("this runs inside Codex, but CODEX_THREAD_ID is not set to say in which thread")


async def _read(config: str, thread_id: str, holder: Process) -> _Thread | None:
    session = Session(Codex.name, thread_id, "", holder.pid, holder.started, config)
    if codex_rpc.daemon_pid(config) != holder.pid:
        return await trio.to_thread.run_sync(_read_files, session, abandon_on_cancel=True)
    try:
        answer = await codex_rpc.ask(config, lambda connection: connection.thread(thread_id))
    except (codex_rpc.Refused, codex_rpc.UnknownShape) as error:
        thread = await trio.to_thread.run_sync(_read_files, session, abandon_on_cancel=True)
        return thread and thread._replace(session=replace(thread.session, reachable=False, reason=str(error)))
    return await trio.to_thread.run_sync(_read_answer, session, answer, abandon_on_cancel=True)


def _read_answer(session: Session, thread: codex_rpc.Thread) -> _Thread | None:
    if thread.status.type == "notLoaded":
        return None
    waiting_for = next(
        (_WAITING_FOR[flag] for flag in thread.status.active_flags if flag in _WAITING_FOR), None
    )
    status = "waiting" if waiting_for else _STATUSES.get(thread.status.type, "unknown")
    reason = None
    if status == "unknown":
        reason = f"ax does not know Codex's thread status {thread.status.type!r}; update ax"
    elif status == "idle" and thread.path:
        with contextlib.suppress(OSError, msgspec.DecodeError):
            rollout = codex_rollout.read(thread.path)
            reason = STALLED if rollout and rollout.turn == "interrupted" else None
    session = replace(
        session,
        workspace=os.path.realpath(thread.cwd),
        status=status,
        reachable=status != "unknown",
        reason=reason,
        waiting_for=waiting_for,
    )
    return _Thread(session, thread.parent_thread_id, thread.ephemeral or bool(thread.parent_thread_id))


def _read_files(session: Session) -> _Thread | None:
    launch = processes.launch(session.pid)
    if launch is None:
        return None
    pane = processes.variables(session.pid, "TMUX_PANE").get("TMUX_PANE")
    session = replace(session, workspace=launch.folder, pane=pane)
    one_shot = _is_one_shot(launch.arguments)
    path = codex_rollout.find(session.config, session.id)
    try:
        rollout = codex_rollout.read(path) if path else None
    except msgspec.DecodeError as error:
        return _Thread(replace(session, reason=f"ax does not know the shape of {path} ({error}); update ax"))
    if rollout is None:
        if one_shot:
            return _Thread(replace(session, status="busy", reason=_ONE_SHOT))
        return _Thread(replace(session, status="idle", reason=_NO_TURN))
    # A turn that began before this process did was cut short by a crash, and has no end on record.
    busy = rollout.turn == "running" and rollout.turn_time >= launch.time
    session = replace(
        session,
        workspace=os.path.realpath(rollout.workspace),
        status="busy" if busy else "idle",
        reachable=not one_shot,
        reason=_ONE_SHOT if one_shot else STALLED if rollout.turn == "interrupted" else None,
    )
    return _Thread(session, rollout.parent, rollout.subagent)


def _is_one_shot(arguments: list[str]) -> bool:
    """The rollout names only the program that began the thread, not the one that has resumed it."""
    return any(
        argument in _ONE_SHOT_COMMANDS and before not in _OPTIONS_WITH_VALUES
        for before, argument in itertools.pairwise(arguments)
    )


async def _tell_daemon(session: Session, text: str, *, interrupt: bool) -> None:
    params: dict[str, object] = {"threadId": session.id, "input": [{"type": "text", "text": text}]}
    if interrupt:
        method = "turn/start"  # During a turn it joins that turn, after the running tool call.
    else:
        method, params["clientUserMessageId"] = "thread/queue/add", str(uuid.uuid4())
    await codex_rpc.ask(session.config, lambda connection: connection.call(method, **params))
