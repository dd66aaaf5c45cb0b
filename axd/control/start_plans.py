"""Checks an order to start or reopen an agent, and works out what is to be run, where and with what."""

import os
import shlex
import shutil
from pathlib import Path
from typing import NamedTuple

from ax.daemon import service
from ax.protocol import programs
from ax.protocol.errors import AxError, file_error
from ax.protocol.harnesses import CONFIG_VARIABLES
from ax_platform import system
from axd.agents.acting import real_path
from axd.base.local_host import LocalHost
from axd.control.orders import REPLACES_SETTING
from axd.delivery.core import Core
from axd.store import facts
from axd.store.hosts.mailboxes import NO_FOLDER, Attachment, Mailbox
from registry import harnesses, login, reopening, resuming

# A login sets these before it runs the shell, and a service manager gives them to the daemon.
_OF_A_LOGIN = ("LANG", "DBUS_SESSION_BUS_ADDRESS", "SSH_AUTH_SOCK")


class Plan(NamedTuple):
    harness: str
    folder: str
    tmux: str
    command: list[str]
    env: dict[str, str]
    is_narrowed: bool = False
    """True means that the command takes a reopened session out of a wider mode."""

    @property
    def config_variables(self) -> dict[str, str]:
        """Return those that say where the harness keeps its sessions. Only these may be stored."""
        return {name: self.env[name] for name in ("HOME", *CONFIG_VARIABLES) if name in self.env}


async def for_new(core: Core, spelling: str, workspace: str) -> Plan:
    if (harness := harnesses.canonical(spelling)) is None:
        message = f"{spelling[:80]!r} is not the name of a harness."
        raise AxError("usage", message, f"Give --harness one of {', '.join(harnesses.NAMES)}, and no flags.")
    return await _plan(core.local, harness, await allowed_folder(core, workspace))


async def for_reopening(core: Core, mailbox: Mailbox, last: Attachment | None) -> Plan:
    def nothing(cause: str) -> AxError:
        hint = (
            f"To start a new session with this mailbox: ax admin start HOST --harness {mailbox.harness} "
            f"--workspace {shlex.quote(mailbox.workspace)} --name {mailbox.name}"
        )
        return AxError("unknown_session", f"{mailbox.name} cannot be reopened: {cause}.", hint)

    if mailbox.workspace == NO_FOLDER:
        message = f"{mailbox.name} is the mailbox of a program's token, so it has no session to reopen."
        raise AxError("unknown_session", message, "Run that program, and it will find its mail.")
    if last is None or last.harness not in resuming.HARNESSES:
        raise nothing("ax knows of no Claude Code or Codex session that it had")
    found = await core.local.offload(lambda: resuming.find(last.harness, last.config or "", last.session))
    if not found:
        raise nothing(f"{last.harness} has not saved its session, which it does from the first turn on")
    saved = found[0]
    plan = await _plan(core.local, saved.harness, await allowed_folder(core, saved.workspace))
    try:
        flags = await core.local.offload(lambda: reopening.narrowing_flags(saved))
    except OSError as error:
        raise file_error("read", saved.path, error) from error
    return plan._replace(
        command=[*plan.command, *reopening.arguments(saved), *flags],
        env=changed(plan.env, resuming.variables(saved, plan.env)),
        is_narrowed=bool(flags),
    )


def changed(env: dict[str, str], changes: dict[str, str | None]) -> dict[str, str]:
    return {name: value for name, value in {**env, **changes}.items() if value is not None}


async def allowed_folder(core: Core, written: str) -> str:
    """Return the folder's real path. A refusal does not tell whether a folder outside the allowed exists."""
    control = await core.store.run(facts.CONTROL.get)
    if not (allowed := control.folders if control else ()):
        hint = f"On that host, run `ax admin control on --start-in DIR`. {REPLACES_SETTING}"
        raise AxError("start_not_allowed", "No folder is allowed for starting agents.", hint)

    def resolve() -> str:
        path = os.path.expanduser("~") + written[1:] if written.partition("/")[0] == "~" else written
        if not os.path.isabs(path):
            hint = "Give --workspace as it is on that host: an absolute path, or '~/PATH' in quotes."
            raise AxError("invalid_workspace", f"{written[:300]!r} is a relative path.", hint)
        folder = real_path(path)
        if not any(map(Path(folder).is_relative_to, allowed)):
            message = f"{written[:300]!r} is not, once links are resolved, under {' or '.join(allowed)}."
            hint = "Choose a folder there. For that host's home, write '~/PATH' in quotes."
            raise AxError("start_not_allowed", message, hint)
        if not os.path.isdir(folder):
            hint = "Create it, or give another --workspace."
            raise AxError("invalid_workspace", f"{folder} is not a folder.", hint)
        return folder

    return await core.local.offload(resolve)


async def _plan(local: LocalHost, harness: str, folder: str) -> Plan:
    shell, user = system.login_shell(), system.user_name(system.user_id())
    given = {name: os.environ[name] for name in _OF_A_LOGIN if name in os.environ}
    try:
        env = await login.variables(
            shell, {**given, **service.environment(local.home), "USER": user, "LOGNAME": user}
        )
    except login.ShellFailed as error:
        hint = "Make its startup files finish without a terminal."
        raise AxError("launch_failed", f"Cannot get the login environment: {error}.", hint) from error
    # A relative entry would find a program that the workspace has brought along.
    folders = [one for one in env.get("PATH", "").split(os.pathsep) if os.path.isabs(one)]

    def find(name: str) -> str:
        if found := shutil.which(name, path=os.pathsep.join(folders)):
            return found
        hint = "Install it, or add its folder to PATH in that shell's startup files."
        raise AxError("launch_failed", f"{name} is not on the PATH of the login shell, {shell}.", hint)

    def finish() -> Plan:
        own = programs.find("ax", os.environ)  # An agent that cannot run `ax` cannot read its mail.
        path = os.pathsep.join(filter(None, (env.get("PATH"), own and os.path.dirname(own))))
        return Plan(
            harness, folder, find("tmux"), [find(harness)], env | {"PATH": path, "AX_HOME": local.home.root}
        )

    return await local.offload(finish)
