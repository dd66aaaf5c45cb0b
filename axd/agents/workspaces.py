"""Checks that a folder can be a mailbox's workspace, and keeps the file there that points to the mailbox."""

import os
import threading
from pathlib import Path

from ax.protocol.errors import AxError
from ax_platform import system
from axd.agents.acting import Actor, read_pointers
from axd.base.local_host import LocalHost
from axd.store.hosts.mailboxes import NO_FOLDER, Mailbox
from registry import agent_toml, file_access, repositories

_rewriting = threading.Lock()


async def prepare(local: LocalHost, actor: Actor, workspace: str) -> list[str]:
    """Examine a folder that the caller asks for, after refusing one that the caller may not use."""
    await actor.check_paths([workspace])
    return await examine(local, actor, workspace)


async def examine(local: LocalHost, actor: Actor, workspace: str) -> list[str]:
    """Refuse a folder that cannot be a workspace, and return warnings about one that can."""
    folder = Path(workspace)

    def check() -> list[str]:
        if file_access.is_gone(folder):
            hint = "Create it, or give another --workspace."
            if actor.harness_session and actor.harness_session.workspace == workspace:
                hint = "If it was moved, start a session in its new place, and run setup there."
            raise AxError("invalid_workspace", f"{workspace} is not a folder.", hint)
        state = Path(local.home.root)
        at_home = workspace == os.path.realpath(actor.caller.env.get("HOME") or "/nonexistent")
        if folder.is_relative_to(state) or (state.is_relative_to(folder) and not at_home):
            message = f"{workspace} overlaps AX_HOME, {state}, where this host's keys are."
            raise AxError("invalid_workspace", message, "Give another --workspace, or set AX_HOME elsewhere.")
        read_pointers(folder)
        if state.is_relative_to(folder):
            return [f"This workspace is your home folder, so it contains ax's keys in {state}."]
        return []

    return await local.offload(check)


async def worktree(local: LocalHost, actor: Actor) -> Path:
    """Return the mailbox's worktree, or another of the same repository if the caller has gone there."""
    own, cwd = Path((await actor.mailbox()).workspace), actor.caller.cwd

    def find() -> Path:
        related = cwd is not None and repositories.common_folder(Path(cwd)) == repositories.common_folder(own)
        return repositories.root(Path(cwd) if cwd and related else own) or own

    return await local.offload(find)


async def point(local: LocalHost, mailbox: Mailbox) -> list[str]:
    """List the mailbox in its folder, or unlist one that is removed or automatic.

    A failure is returned as a warning, since the store is the authority.
    """
    if mailbox.workspace == NO_FOLDER:
        return []
    folder = Path(mailbox.workspace)

    def write() -> None:
        with _rewriting:
            if mailbox.removed or mailbox.automatic:
                agent_toml.remove(folder, local.id, mailbox.name)
                return
            agent_toml.add(folder, agent_toml.Pointer(mailbox.name, mailbox.id, mailbox.harness, local.id))
            repositories.exclude(folder, agent_toml.NAME)

    try:
        await local.offload(write)
    except (OSError, agent_toml.DamagedPointer) as error:
        if await local.offload(lambda: file_access.is_denied(folder)):
            return [f"The daemon may not read {folder}. Mail still works. {system.FOLDER_DENIAL}"]
        return [f"Could not update {folder / agent_toml.NAME}: {error}. Select the mailbox with --agent."]
    return []
