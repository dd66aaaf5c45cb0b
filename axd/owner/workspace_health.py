"""Finds the workspaces that are gone, or closed to the daemon, for `ax doctor` and `ax daemon status`."""

import logging
from collections.abc import Callable

import trio

from ax.protocol.results import Check
from ax_platform import system
from axd.delivery.core import Core
from axd.store.hosts import automatic_mailboxes
from axd.store.hosts.mailboxes import Mailbox
from registry import file_access

log = logging.getLogger(__name__)

# A folder can block its reader, as one on a dead network share does, or while macOS asks its user.
_PATIENCE_SECONDS = 1
# Threads that are stuck in such a folder must not use up those that mail needs.
_threads = trio.CapacityLimiter(2)


async def checks(core: Core) -> list[Check]:
    denied = [
        _warning(_denial(one), system.FOLDER_DENIAL) for one in await _where(core, file_access.is_denied)
    ]
    gone = [
        _warning(
            f"{one.workspace}, the folder of {one.name}, no longer exists.",
            f"If it was moved, run `{_bring(one)}` in it. Otherwise: ax agent remove {one.name}",
        )
        for one in await _where(core, file_access.is_gone)
    ]
    return denied + gone


async def problem(core: Core) -> str | None:
    denied = await _where(core, file_access.is_denied)
    return f"{_denial(denied[0])} {system.FOLDER_DENIAL}" if denied else None


async def _where(core: Core, holds: Callable[[str], bool]) -> list[Mailbox]:
    """Return the mailboxes of whose folder this holds, as far as can be told in time."""
    found: list[Mailbox] = []
    done = trio.Event()

    async def look() -> None:
        try:
            with trio.move_on_after(_PATIENCE_SECONDS):
                if active := await core.store.run(automatic_mailboxes.listed):
                    matching = (one for one in active if one.workspace and holds(one.workspace))
                    await trio.to_thread.run_sync(
                        found.extend, matching, abandon_on_cancel=True, limiter=_threads
                    )
        except Exception as error:
            log.warning("could not check the workspaces: %s", error)
        done.set()

    # A store job cannot be cancelled, and the daemon's status must be told even while the store is stuck.
    core.tasks.start_soon(look)
    with trio.move_on_after(_PATIENCE_SECONDS):
        await done.wait()
    return found.copy()


def _bring(mailbox: Mailbox) -> str:
    """An automatic mailbox leaves no file by which setup could find it."""
    return f"ax agent move {mailbox.name} --workspace ." if mailbox.automatic else "ax agent setup"


def _denial(mailbox: Mailbox) -> str:
    return f"The daemon may not read {mailbox.workspace}, the folder of {mailbox.name}. Mail still works."


def _warning(detail: str, fix: str) -> Check:
    return {"name": "folders", "state": "warning", "detail": detail, "fix": fix}
