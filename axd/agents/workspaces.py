"""A mailbox's folder: whether it will do, and the pointer that is kept in it."""

import os
import threading
from pathlib import Path

from ax.protocol.errors import AxError
from axd.agents.acting import Call, read_pointers
from axd.delivery.core import Node
from axd.store.hosts.mailboxes import Mailbox
from registry import agent_toml, repositories

_rewriting = threading.Lock()


async def prepare(call: Call, workspace: str) -> list[str]:
    """Refuse a folder that cannot be a workspace. Returns warnings."""
    node, folder = call.node, Path(workspace)
    await call.check_paths([workspace])

    def check() -> list[str]:
        if not os.path.isdir(folder):
            raise AxError(
                "invalid_workspace",
                f"{workspace} is not a folder.",
                "Create it, or give another --workspace.",
            )
        state = Path(node.home.root)
        at_home = workspace == os.path.realpath(call.caller.env.get("HOME") or "/nonexistent")
        if folder.is_relative_to(state) or (state.is_relative_to(folder) and not at_home):
            message = f"{workspace} overlaps AX_HOME, {state}, where this host's keys are."
            raise AxError("invalid_workspace", message, "Give another --workspace, or set AX_HOME elsewhere.")
        read_pointers(folder)
        if state.is_relative_to(folder):
            return [f"This workspace is your home folder, so it contains ax's keys in {state}."]
        return []

    return await node.offload(check)


async def worktree(call: Call) -> Path:
    """Where the caller works: its mailbox's worktree, or another of that repository that it has gone to."""
    own, cwd = Path((await call.mailbox()).workspace), call.caller.cwd

    def find() -> Path:
        elsewhere = cwd is not None and repositories.common_folder(Path(cwd)) == repositories.common_folder(
            own
        )
        return repositories.root(Path(cwd) if cwd and elsewhere else own) or own

    return await call.node.offload(find)


async def point(node: Node, mailbox: Mailbox) -> list[str]:
    """List the mailbox in its folder. A failure is a warning, since the store is the authority."""
    folder = Path(mailbox.workspace)

    def write() -> None:
        with _rewriting:
            if mailbox.removed:
                agent_toml.remove(folder, node.id, mailbox.name)
                return
            agent_toml.add(folder, agent_toml.Pointer(mailbox.name, mailbox.id, mailbox.harness, node.id))
            repositories.exclude(folder, agent_toml.NAME)

    try:
        await node.offload(write)
    except (OSError, agent_toml.DamagedPointer) as error:
        return [f"Could not update {folder / agent_toml.NAME}: {error}. Select the mailbox with --agent."]
    return []
