"""One request, and who is making it. ax fails rather than guesses."""

import contextlib
import hashlib
import os
import shlex
from dataclasses import dataclass, field
from pathlib import Path

from ax.protocol.errors import AxError, file_error
from ax.protocol.requests import Caller
from axd.delivery.core import Node
from axd.delivery.naming import did_you_mean
from axd.sessions import attaching
from axd.store import facts
from axd.store.hosts import mailboxes, waking
from axd.store.hosts.mailboxes import Mailbox
from axd.store.mail.deliveries import Key
from axd.store.mail.messages import Scope
from axd.store.writer import Transaction
from platforms import processes
from registry import agent_toml, file_access, launches, names
from registry.harnesses import HarnessError, Session


@dataclass
class Client:
    """One connection."""

    pid: int
    fetched: list[Key] = field(default_factory=list)  # and not yet confirmed
    noticed: list[Key] = field(default_factory=list)  # through a hook, and not yet confirmed
    carried: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)  # into its next request


def handle_hash(handle: str) -> bytes:
    return hashlib.sha256(handle.encode()).digest()


class Call:
    def __init__(self, node: Node, client: Client, caller: Caller) -> None:
        self.node = node
        self.client = client
        self.caller = caller
        self.acting: Mailbox | None = None
        self.why = ""
        self._sessions: list[Session | None] = []

    async def session(self) -> Session | None:
        """The calling session: a harness's, else the one that the caller names."""
        if not self._sessions:
            caller = self.caller
            try:
                found = await self.node.harnesses.identify(
                    self.client.pid, caller.env, caller.harness_session
                )
            except HarnessError as error:
                message = f"ax cannot tell which session is calling: {error}"
                raise AxError(
                    "unknown_caller", message, "Run the command from the session's own shell tool."
                ) from error
            if found and caller.agent and await self._is_inherited(found, caller.agent):
                self.caller = caller._replace(agent=None)
            self._sessions.append(
                found or (attaching.named_session(caller.session[:200]) if caller.session else None)
            )
        return self._sessions[0]

    def as_person(self) -> "Call":
        """The same call, with no session or mailbox of its own."""
        call = Call(self.node, self.client, self.caller._replace(agent=None, session=None))
        call._sessions.append(None)
        return call

    async def harness_session(self) -> Session | None:
        session = await self.session()
        return session if session and session.pid else None

    async def is_owner(self) -> bool:
        try:
            return self.caller.as_owner or await self.harness_session() is None
        except AxError:
            return False

    async def require_owner(self) -> None:
        if not await self.is_owner():
            raise AxError(
                "owner_only",
                "This is an owner's command, and it was run inside a coding agent.",
                "It is for the person to run. Add --as-owner only if they told you to.",
            )

    async def workspace(self) -> str | None:
        """The folder that `--workspace` names."""
        path = self.caller.workspace
        return None if path is None else await self.node.offload(lambda: real_path(path))

    async def attached(self, *, anywhere: bool = False) -> list[Mailbox]:
        """The mailboxes of the calling session, within `--workspace` unless `anywhere`."""
        session = await self.session()
        rows = await attaching.of_session(self.node, session) if session else []
        if not rows:
            return []
        workspace = None if anywhere else await self.workspace()
        found = await self.node.store.run(lambda tx: [mailboxes.get(tx, row.mailbox) for row in rows])
        return [one for one in found if one and workspace in (None, one.workspace)]

    async def mailbox(self) -> Mailbox:
        if self.acting is None:
            self.acting = await self._resolve()
        return self.acting

    async def scope(self) -> Scope:
        return Scope(self.node.id, [(await self.mailbox()).id])

    async def viewers(self) -> list[Mailbox] | None:
        """For commands that need no mailbox: those that limit what the caller sees, or None for a person."""
        await self.session()
        if self.caller.agent is not None:
            return [await self.mailbox()]
        attached = await self.attached()
        if len(attached) == 1:
            self.acting = attached[0]
        return attached if attached or await self.harness_session() else None

    async def check_paths(self, paths: list[str]) -> list[str]:
        """Resolve links, and keep a caller inside a harness to its own folder."""
        session = await self.harness_session()

        def check(path: str) -> str:
            real = real_path(path)
            if session is not None:
                private = [Path(self.node.home.root), Path(session.config)]
                try:
                    file_access.check(Path(real), Path(session.workspace), private)
                except file_access.OutOfBounds as error:
                    raise AxError(
                        "file_not_allowed", str(error), "Use a path in this session's folder."
                    ) from error
            return real

        return await self.node.offload(lambda: [check(path) for path in paths])

    async def _is_inherited(self, session: Session, agent: str) -> bool:
        """Whether this is an AX_AGENT that ax gave to some program, and a session has merely inherited.

        Codex's daemon passes it to everybody's threads. The session that it was meant for is attached.
        """

        def given_out(tx: Transaction) -> str | None:
            mailbox = mailboxes.by_name(tx, agent)
            return mailbox.id if mailbox and waking.was_given_out(tx, mailbox.id) else None

        mailbox = await self.node.store.run(given_out)
        if mailbox is None or processes.variables(session.pid, "AX_AGENT") != {"AX_AGENT": agent}:
            return False
        if any(row.mailbox == mailbox for row in await attaching.of_session(self.node, session)):
            return False
        # A session that the owner's command has started may read a mailbox that nobody holds.
        row = await self.node.store.run(lambda tx: mailboxes.attachment(tx, mailbox))
        return launches.is_shared(session) or await attaching.live(self.node, row) is not None

    async def _resolve(self) -> Mailbox:
        if self.caller.agent is not None:
            await self.session()  # which may find that it was only inherited
        if self.caller.agent is not None:
            return await self._named(self.caller.agent)
        attached = await self.attached()
        if len(attached) > 1:
            raise ambiguous_agent("This session has several mailboxes.", attached)
        if attached:
            self.why = "it is attached to this session"
            return attached[0]
        if (session := await self.harness_session()) and not await self._goes_by_folder(session):
            raise self._no_agent("This session has no mailbox.")
        mailbox = await self._only_one_here()
        await self.refuse_anothers(mailbox)
        self.why = f"it is the only mailbox of {mailbox.workspace}"
        return mailbox

    async def _goes_by_folder(self, session: Session) -> bool:
        """ax 0.1 took every other harness for a shell. The mailboxes made then are still found that way."""
        if session.harness not in ("claude", "codex"):
            with contextlib.suppress(AxError):
                mailbox = await self._only_one_here()
                return bool(
                    await self.node.store.run(lambda tx: facts.FOUND_BY_FOLDER.of(mailbox.id).get(tx))
                )
        return False

    async def _named(self, agent: str) -> Mailbox:
        store, workspace = self.node.store, await self.workspace()
        named, by_handle = await store.run(
            lambda tx: (
                m := mailboxes.by_name(tx, agent.lower()),
                None if m else mailboxes.by_handle(tx, handle_hash(agent)),
            )
        )
        mailbox = named or by_handle
        if mailbox is None:
            teams = {one.team for one in await self.attached(anywhere=True)} or {mailboxes.DEFAULT_TEAM}
            known = [one.name for one in await store.run(mailboxes.active) if one.team in teams]
            choices = names.near(agent.lower(), known)
            shown = "that handle" if agent.startswith("h_") else f"the name {agent[:80]!r}"
            raise self._no_agent(f"No mailbox has {shown}.", did_you_mean(choices), choices)
        if workspace not in (None, mailbox.workspace):
            message = f"{mailbox.name} is not a mailbox of {workspace}."
            raise AxError("no_agent", message, "Leave out --workspace, or give that mailbox's own.")
        own = await self.refuse_anothers(mailbox)
        if mailbox.handle and not by_handle and not own:
            raise handle_required(mailbox)
        self.why = "--agent names it"
        return mailbox

    async def refuse_anothers(self, mailbox: Mailbox) -> bool:
        """True if it is attached to the calling session."""
        session = await self.session()
        if session is None:
            return False
        if any(row.mailbox == mailbox.id for row in await attaching.of_session(self.node, session)):
            return True
        row = await self.node.store.run(lambda tx: mailboxes.attachment(tx, mailbox.id))
        if await attaching.live(self.node, row):
            raise AxError(
                "not_your_mailbox",
                f"{mailbox.name} belongs to another running session.",
                "Use this session's own mailbox, or set one up with `ax agent setup --name NAME`.",
                next="ax agent list",
            )
        return False

    async def _only_one_here(self) -> Mailbox:
        chosen, cwd = await self.workspace(), self.caller.cwd
        if chosen is None and cwd is None:
            message = "The current folder is gone, or its path is not UTF-8."
            raise AxError("no_agent", message, "Select a mailbox with --agent or --workspace.")
        folder = (
            Path(chosen)
            if chosen
            else await self.node.offload(lambda: agent_toml.nearest(Path(cwd)) if cwd else None)
        )
        listed = await self.node.offload(lambda: read_pointers(folder)) if folder else None
        workspace = str(folder or cwd)
        here = await self.node.store.run(lambda tx: mailboxes.in_workspace(tx, workspace))
        if listed is None:
            hint = "Its mail is safe. Setup writes the file again." if here else None
            raise self._no_agent(
                f"There is no {agent_toml.NAME} in {workspace}{'' if chosen else ' or above it'}.", hint
            )
        if not here:
            ours = [pointer.name for pointer in listed if pointer.host == self.node.id]
            move = shlex.join(["ax", "agent", "move", ours[0], "--workspace", workspace]) if ours else None
            raise self._no_agent(
                f"{workspace} has no mailbox on this host.", move and f"If this folder was moved: {move}"
            )
        public = [one for one in here if not one.handle]
        if not public:
            raise handle_required(here[0])
        if len(public) > 1:
            raise ambiguous_agent(f"{workspace} has several mailboxes.", public)
        return public[0]

    def _no_agent(self, message: str, hint: str | None = None, choices: list[str] | None = None) -> AxError:
        workspace = ["--workspace", self.caller.workspace] if self.caller.workspace else []
        return AxError(
            "no_agent",
            message,
            hint or "Set up a mailbox, or select one with --agent.",
            next="ax agent list" if choices else shlex.join(["ax", "agent", "setup", *workspace]),
            choices=choices or [],
        )


def real_path(path: str) -> str:
    try:
        real = os.path.realpath(path)
        real.encode()
    except ValueError as error:
        raise AxError(
            "invalid_text", f"{path!r} is not a usable path.", "ax needs paths to be UTF-8."
        ) from error
    return real


def read_pointers(workspace: Path) -> list[agent_toml.Pointer] | None:
    try:
        return agent_toml.read(workspace)
    except agent_toml.DamagedPointer as error:
        setup = shlex.join(["ax", "agent", "setup", "--workspace", str(workspace)])
        hint = f"It holds no mail. Correct it, or delete it and run: {setup}"
        raise AxError("invalid_workspace_file", str(error), hint) from error
    except OSError as error:
        raise file_error("read", workspace / agent_toml.NAME, error) from error


def ambiguous_agent(message: str, candidates: list[Mailbox], flag: str = "--agent") -> AxError:
    choices = [one.name for one in candidates]
    return AxError(
        "ambiguous_agent", message, f"Choose one with {flag}: {', '.join(choices)}.", choices=choices
    )


def handle_required(mailbox: Mailbox) -> AxError:
    return AxError(
        "handle_required", f"{mailbox.name} is private.", "Give --agent the handle that its setup printed."
    )
