"""Gives a notice that no harness takes by the owner's fallback, which is a tmux pane or a command."""

import os
import subprocess
import tempfile

import trio

from ax_platform import system
from axd.base.children import end_group
from axd.base.local_host import LocalHost
from axd.delivery.core import Core
from axd.sessions.attaching import SessionTracker
from axd.store.hosts import mailboxes, waking
from axd.store.hosts.mailboxes import Mailbox
from axd.store.hosts.waking import Fallback
from axd.store.writer import Store, Transaction
from axd.waking.notices import Notice
from registry import tmux
from registry.harnesses import Unreachable
from registry.tmux import Pane

COMMAND_SECONDS = 20
# A terminal program treats an Enter that comes right after text as a line break in that text.
_BEFORE_ENTER_SECONDS = 0.4
# What is typed before a program has set up its terminal is often thrown away.
_OPENING_SECONDS = 2
_SAID_BYTES = 400


class CommandFailed(Unreachable):
    """Senders see this error's text. What the command `said` may hold a secret, so only the owner sees it."""

    def __init__(self, cause: str, said: str = "") -> None:
        super().__init__(f"the owner's command {cause}")
        self.said = said


def description(tx: Transaction, mailbox: str) -> str | None:
    """Say how the mailbox's fallback wakes it, or return None if it has none that may work."""
    fallback = waking.fallback(tx, mailbox)
    if fallback is None or fallback.kind == "command":
        return fallback and "It is woken by the owner's command."
    pane = waking.pane(tx, mailbox)
    usable = pane and tmux.has_program(pane) and not tmux.at_prompt(pane.pid)
    return f"It is woken in tmux pane {pane.pane}." if pane and usable else None


async def give(core: Core, tracker: SessionTracker, fallback: Fallback, notice: Notice) -> None:
    """Give the notice by this fallback, or raise `Unreachable`."""
    mailbox = notice.mailbox
    if fallback.kind == "command":
        await _run(core.local, mailbox, fallback, notice.text)
        return
    if launch := await core.store.insist(lambda tx: waking.launch(tx, mailbox.id)):
        age = (core.local.now() - launch.at) / 1000
        await trio.sleep(min(max(0, _OPENING_SECONDS - age), _OPENING_SECONDS))
    await tmux.paste(await open_pane(core.store, tracker, mailbox), notice.line)
    await trio.sleep(_BEFORE_ENTER_SECONDS)
    await tmux.enter(await open_pane(core.store, tracker, mailbox))


async def open_pane(store: Store, tracker: SessionTracker, mailbox: Mailbox) -> Pane:
    """Return the mailbox's pane if it may be typed into now, or else raise `Unreachable`."""
    pane, attachment = await store.insist(
        lambda tx: (waking.pane(tx, mailbox.id), mailboxes.attachment(tx, mailbox.id))
    )
    if pane is None:
        raise Unreachable("no tmux pane is recorded for it")
    session = await tracker.live(attachment)
    if session is not None and session.status == "waiting":
        kind = session.waiting_for or "of an unknown kind"
        raise Unreachable(f"a dialog is open in its tmux pane ({kind})")
    await tmux.check(pane)
    return pane


async def _run(local: LocalHost, mailbox: Mailbox, fallback: Fallback, text: str) -> None:
    env = {**fallback.env, "AX_HOME": local.home.root, "AX_AGENT": mailbox.name}
    try:
        # These are files, because a pipe would stay open for as long as any child of the command runs.
        with tempfile.TemporaryFile() as notice, tempfile.TemporaryFile() as errors:
            os.pwrite(notice.fileno(), f"{text}\n".encode(), 0)
            with trio.fail_after(COMMAND_SECONDS):
                done = await trio.run_process(
                    fallback.command,
                    stdin=notice,
                    stdout=subprocess.DEVNULL,
                    stderr=errors,
                    env=env,
                    cwd=mailbox.workspace or None,
                    check=False,
                    deliver_cancel=end_group,
                    **system.OWN_GROUP,
                )
            errors.seek(max(0, errors.seek(0, os.SEEK_END) - _SAID_BYTES))
            said = errors.read().decode(errors="replace").strip().rpartition("\n")[2]
    except trio.TooSlowError:
        raise CommandFailed(f"was ended after {COMMAND_SECONDS} s") from None
    except OSError as error:
        raise CommandFailed("could not be started", str(error)) from error
    if status := done.returncode:
        raise CommandFailed(f"exited with {status}" if status > 0 else f"died of signal {-status}", said)
