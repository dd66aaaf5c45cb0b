"""Chooses the mailbox and the folder that a request acts as, and limits the teams and files that it sees."""

import contextlib
import hashlib
import os
import shlex
from pathlib import Path

from ax.protocol.errors import AxError, file_error
from ax.protocol.requests import Caller
from ax_platform import processes
from axd.delivery.core import Core
from axd.delivery.naming import did_you_mean, local_name
from axd.sessions import attaching, automatic, placement
from axd.sessions.attaching import SessionTracker
from axd.store import facts
from axd.store.hosts import automatic_mailboxes, mailboxes, waking
from axd.store.hosts.mailboxes import Mailbox
from axd.store.writer import Transaction
from axd.waking import setup_notices
from registry import agent_toml, file_access, launches, names
from registry.harnesses import Session


def handle_hash(handle: str) -> bytes:
    """Return what the store keeps of the handle, which is the secret that selects a private mailbox."""
    return hashlib.sha256(handle.encode()).digest()


class MailboxLookup:
    """Finds the mailbox that `--agent` names, and remembers it for a connection until any mailbox changes."""

    def __init__(self) -> None:
        self._asked: tuple[str, int] | None = None
        self._found: tuple[Mailbox | None, bool] = (None, False)

    def find(self, core: Core, agent: str) -> tuple[Mailbox | None, bool]:
        """Return the mailbox, if there is one, and whether `agent` is its handle."""

        def find(tx: Transaction) -> tuple[Mailbox | None, bool]:
            name = local_name(core.local, tx, agent, "no_agent") if "/" in agent else agent.lower()
            named = mailboxes.by_name(tx, name)
            return named or mailboxes.by_handle(tx, handle_hash(agent)), named is None

        asked = (agent, core.signals.fired["mailboxes"])
        if asked != self._asked or "/" in agent:  # What an address means depends on the peers too.
            self._found, self._asked = core.reader.look(find), asked
        return self._found


class Actor:
    """This stands for the caller of one request. In doubt, it fails rather than guesses."""

    def __init__(
        self,
        core: Core,
        tracker: SessionTracker,
        caller: Caller,
        pid: int,
        session: Session | None,
        lookup: MailboxLookup | None = None,
    ) -> None:
        """`session` is the harness session that the calling process runs in, if there is one."""
        self.caller = caller
        self.pid = pid
        self.harness_session = session
        self.session = session or (attaching.named_session(caller.session[:200]) if caller.session else None)
        """Outside a harness, this is the session that the caller names with `--session`."""
        self.acting: Mailbox | None = None
        self.why = ""
        """This says why `acting` was chosen, for `ax agent whoami`."""
        self.sets_itself_up = True
        """While this is true, a session that needs a mailbox and has none may get an automatic one."""
        self._core = core
        self._tracker = tracker
        self._lookup = lookup or MailboxLookup()

    async def drop_inherited_agent(self) -> None:
        """Forget the caller's AX_AGENT if ax meant it for another program."""
        session, agent = self.harness_session, self.caller.agent
        if session and agent and await self._is_inherited(session, agent):
            self.caller = self.caller._replace(agent=None)

    async def workspace(self) -> str | None:
        """Return the real path of the folder that `--workspace` names, if it was given."""
        path = self.caller.workspace
        return None if path is None else await self._core.local.offload(lambda: real_path(path))

    async def attached(self, *, anywhere: bool = False) -> list[Mailbox]:
        """Return the mailboxes of the calling session, within `--workspace` unless `anywhere`."""
        rows = await self._tracker.of_session(self.session) if self.session else []
        if not rows:
            return []
        found = self._core.reader.look(lambda tx: [mailboxes.get(tx, row.mailbox) for row in rows])
        return [one for one in found if one and (anywhere or await self._is_in_workspace(one))]

    async def own(self) -> list[Mailbox]:
        """Return the mailboxes that the session acts as if it names none, setting one up if need be."""
        session, attached = self.harness_session, await self.attached()
        may_be_given = self.sets_itself_up and self._core.local.config.auto_setup
        if session and may_be_given and not (attached or await self.attached(anywhere=True)):
            if given := await automatic.set_up(self._core, self._tracker, session):
                self._tracker.untold.add(given.id)
            attached = await self.attached()
        return placement.preferred(attached)

    async def mailbox(self) -> Mailbox:
        """Return the mailbox to act as: the one that `--agent` names, the session's, or the folder's."""
        if self.acting is None:
            self.acting = await self._resolve()
        return self.acting

    async def viewers(self) -> list[Mailbox] | None:
        """Return the mailboxes that limit what a command shows if it needs none, or None for a person."""
        if self.caller.agent is not None:
            return [await self.mailbox()]
        attached = await self.own()
        if len(attached) == 1:
            self.acting = attached[0]
        return attached if attached or self.harness_session else None

    async def teams(self) -> set[str] | None:
        """Return the teams that the caller could send as, and so may see. None means all, for a person."""
        if viewers := await self.viewers() or await self.attached(anywhere=True):
            return {one.team for one in viewers}
        if self.harness_session:
            return {mailboxes.DEFAULT_TEAM}
        if (folder := await self._folder()) is None:
            return None
        here = self._core.reader.look(lambda tx: mailboxes.in_workspace(tx, str(folder)))
        return {one.team for one in here} or None

    async def welcome(self) -> str | None:
        """Return a sentence that tells the session its address, if it has not been told yet."""
        if not (self.harness_session and (mailbox := self.acting) and mailbox.id in self._tracker.untold):
            return None
        self._tracker.untold.remove(mailbox.id)
        address = self._core.reader.look(lambda tx: automatic.address(self._core.local, tx, mailbox))
        return f"This session's mailbox is {address}."

    async def check_paths(self, paths: list[str], *, as_text: bool = True) -> list[str]:
        """Resolve links, and keep a caller inside a harness to its own folder. Text must be UTF-8."""
        session = self.harness_session

        def check(path: str) -> str:
            real = real_path(path) if as_text else _resolved(path)
            if session is not None:
                private = [Path(self._core.local.home.root), Path(session.config)]
                try:
                    file_access.check(Path(real), Path(session.workspace), private)
                except file_access.OutOfBounds as error:
                    hint = "Use a path in this session's folder."
                    raise AxError("file_not_allowed", str(error), hint) from error
            return real

        return await self._core.local.offload(lambda: [check(path) for path in paths])

    async def _is_in_workspace(self, mailbox: Mailbox) -> bool:
        """Say whether `--workspace` admits the mailbox. Its own real path is spared a hop to a thread."""
        return (
            self.caller.workspace in (None, mailbox.workspace) or await self.workspace() == mailbox.workspace
        )

    async def _is_inherited(self, session: Session, agent: str) -> bool:
        """Say whether ax gave this AX_AGENT to some program, and the session only inherited it.

        Codex's daemon passes it to everybody's threads. The session that it was meant for is attached.
        """

        def given_out(tx: Transaction) -> str | None:
            mailbox = mailboxes.by_name(tx, agent)
            return mailbox.id if mailbox and waking.was_given_out(tx, mailbox.id) else None

        mailbox = self._core.reader.look(given_out)
        if mailbox is None or processes.variables(session.pid, "AX_AGENT") != {"AX_AGENT": agent}:
            return False
        if any(row.mailbox == mailbox for row in await self._tracker.of_session(session)):
            return False
        # A session that the owner's command has started may read a mailbox that no running session has.
        row = self._core.reader.look(lambda tx: mailboxes.attachment(tx, mailbox))
        return launches.is_shared(session) or await self._tracker.live(row) is not None

    async def _resolve(self) -> Mailbox:
        if self.caller.agent is not None:
            return await self._named(self.caller.agent)
        attached = await self.own()
        if len(attached) > 1:
            raise ambiguous_agent("This session has several mailboxes.", attached)
        if attached:
            self.why = "it is attached to this session"
            return attached[0]
        if (session := self.harness_session) and not await self._goes_by_folder(session):
            name = await setup_notices.free_name(self._core.store, self._tracker, session)
            raise self._no_agent("This session has no mailbox.", name=name)
        mailbox = await self._only_one_here()
        await self.refuse_anothers(mailbox)
        self.why = f"it is the only mailbox of {mailbox.workspace}"
        return mailbox

    async def _goes_by_folder(self, session: Session) -> bool:
        """Say whether the session may act as its folder's mailbox without being attached to it.

        ax 0.1 took every harness but two for a shell, and the mailboxes made then are still found that way.
        """
        if session.harness not in ("claude", "codex"):
            with contextlib.suppress(AxError):
                mailbox = await self._only_one_here()
                return bool(self._core.reader.look(facts.FOUND_BY_FOLDER.of(mailbox.id).get))
        return False

    async def _named(self, agent: str) -> Mailbox:
        mailbox, by_handle = self._lookup.find(self._core, agent)
        if mailbox is None:
            teams = {one.team for one in await self.attached(anywhere=True)} or {mailboxes.DEFAULT_TEAM}
            listed = self._core.reader.look(automatic_mailboxes.listed)
            known = [one.name for one in listed if one.team in teams]
            choices = names.near(agent.lower(), known)
            shown = "that handle" if agent.startswith("h_") else f"the name {agent[:80]!r}"
            raise self._no_agent(f"No mailbox has {shown}.", did_you_mean(choices), choices)
        if mailbox.is_queue:
            hint = "Take its tasks as a mailbox of your own."
            raise AxError("no_agent", f"{mailbox.name} is a queue.", hint, next="ax queue list", choices=[])
        if not await self._is_in_workspace(mailbox):
            message = f"{mailbox.name} is not a mailbox of {await self.workspace()}."
            raise AxError("no_agent", message, "Leave out --workspace, or give that mailbox's own.")
        own = await self.refuse_anothers(mailbox)
        if mailbox.handle and not by_handle and not own:
            raise handle_required(mailbox)
        self.why = "--agent names it"
        return mailbox

    async def refuse_anothers(self, mailbox: Mailbox) -> bool:
        """Refuse a mailbox that another running session has. Say whether it is the calling session's own."""
        session = self.session
        if session is None:
            return False
        if any(row.mailbox == mailbox.id for row in await self._tracker.of_session(session)):
            return True
        row = self._core.reader.look(lambda tx: mailboxes.attachment(tx, mailbox.id))
        if await self._tracker.live(row):
            message = f"{mailbox.name} belongs to another running session."
            hint = "Use this session's own mailbox, or set one up with `ax agent setup --name NAME`."
            raise AxError("not_your_mailbox", message, hint, next="ax agent list")
        return False

    async def _folder(self) -> Path | None:
        """Return `--workspace`, or else the nearest folder at or above the caller's that lists mailboxes."""
        if chosen := await self.workspace():
            return Path(chosen)
        if not self.caller.cwd:
            return None
        cwd = Path(self.caller.cwd)
        is_denied, nearest = await self._core.local.offload(
            lambda: (file_access.is_denied(cwd), agent_toml.nearest(cwd))
        )

        def in_store(tx: Transaction) -> Path | None:
            return next((top for top in (cwd, *cwd.parents) if mailboxes.in_workspace(tx, str(top))), None)

        return self._core.reader.look(in_store) if is_denied else nearest

    async def _only_one_here(self) -> Mailbox:
        """Return the one mailbox of the caller's folder that is not private, or fail with the reason."""
        chosen, cwd = self.caller.workspace is not None, self.caller.cwd
        if not chosen and cwd is None:
            message = "The current folder is gone, or its path is not UTF-8."
            raise AxError("no_agent", message, "Select a mailbox with --agent or --workspace.")
        folder = await self._folder()
        listed = await self._core.local.offload(lambda: read_pointers(folder)) if folder else None
        workspace = str(folder or cwd)
        here = self._core.reader.look(lambda tx: mailboxes.in_workspace(tx, workspace))
        here = [one for one in here if not one.automatic]
        if listed is None:
            hint = "Its mail is safe. Setup writes the file again." if here else None
            message = f"There is no {agent_toml.NAME} in {workspace}{'' if chosen else ' or above it'}."
            raise self._no_agent(message, hint)
        if not here:
            ours = [pointer.name for pointer in listed if pointer.host == self._core.local.id]
            move = shlex.join(["ax", "agent", "move", ours[0], "--workspace", workspace]) if ours else None
            hint = move and f"If this folder was moved: {move}"
            raise self._no_agent(f"{workspace} has no mailbox on this host.", hint)
        public = [one for one in here if not one.handle]
        if not public:
            raise handle_required(here[0])
        if len(public) > 1:
            raise ambiguous_agent(f"{workspace} has several mailboxes.", public)
        return public[0]

    def _no_agent(
        self, message: str, hint: str | None = None, choices: list[str] | None = None, name: str | None = None
    ) -> AxError:
        """`name` is the one to suggest, where setup would fail without one."""
        flags = ["--name", name] if name else []
        flags += ["--workspace", self.caller.workspace] if self.caller.workspace else []
        hint = hint or "Set up a mailbox, or select one with --agent."
        command = "ax agent list" if choices else shlex.join(["ax", "agent", "setup", *flags])
        return AxError("no_agent", message, hint, next=command, choices=choices or [])


def real_path(path: str) -> str:
    """Resolve a path that is to be stored or sent as text."""
    real = _resolved(path)
    try:
        real.encode()
    except UnicodeEncodeError as error:
        message = f"{path!r} is not a usable path."
        raise AxError("invalid_text", message, "ax needs paths to be UTF-8.") from error
    return real


def _resolved(path: str) -> str:
    if "\0" in path:
        raise AxError("invalid_text", f"{path!r} is not a usable path.", "A path has no NUL character.")
    return os.path.realpath(path)


def read_pointers(workspace: Path) -> list[agent_toml.Pointer] | None:
    """Return the mailboxes that the folder's own file lists, or None if it has no such file.

    The list is empty if the daemon may not look, since the store can do without the file.
    """
    try:
        return [] if file_access.is_denied(workspace) else agent_toml.read(workspace)
    except PermissionError:
        return []
    except agent_toml.DamagedPointer as error:
        setup = shlex.join(["ax", "agent", "setup", "--workspace", str(workspace)])
        hint = f"It holds no mail. Correct it, or delete it and run: {setup}"
        raise AxError("invalid_workspace_file", str(error), hint) from error
    except OSError as error:
        raise file_error("read", workspace / agent_toml.NAME, error) from error


def ambiguous_agent(message: str, candidates: list[Mailbox], flag: str = "--agent") -> AxError:
    choices = [one.name for one in candidates]
    hint = f"Choose one with {flag}: {', '.join(choices)}."
    return AxError("ambiguous_agent", message, hint, choices=choices)


def handle_required(mailbox: Mailbox) -> AxError:
    hint = "Give --agent the handle that its setup printed."
    return AxError("handle_required", f"{mailbox.name} is private.", hint)
