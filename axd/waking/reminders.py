"""Reminds a session of the requests that it left unanswered when its turn ended."""

import contextlib
from collections.abc import Awaitable, Callable, Iterator

import trio

from axd.delivery.core import Core
from axd.delivery.settling import unanswered
from axd.store.hosts import mailboxes, pauses
from axd.store.mail.deliveries import Delivery, Key
from axd.store.writer import Transaction
from axd.waking import notices
from axd.waking.loop_brake import Brake
from registry.harnesses import Session

_SHIELDED_SECONDS = 30


class Reminders:
    """Follows one mailbox's turns. A turn counts only if it was seen, so a restart may miss one."""

    def __init__(self, core: Core, mailbox: str, brake: Brake) -> None:
        self._core = core
        self._mailbox = mailbox
        self._brake = brake
        self._in_turn: set[Key] = set()
        self._excuses = 0
        self._excused_until = 0

    @property
    def aborted_at(self) -> int:
        """Return the latest wall time at which an abort was under way, or 0 if none has been."""
        return self._core.local.now() if self._excuses else self._excused_until

    @contextlib.contextmanager
    def excused(self) -> Iterator[None]:
        """Count no turn meanwhile. A reminder after an abort would set the agent to work again."""
        self._in_turn = set()
        self._excuses += 1
        try:
            yield
        finally:
            self._excuses -= 1
            self._excused_until = self._core.local.now()

    def during_turn(self, rows: list[Delivery]) -> None:
        """Note that the session is in a turn, at whose end these should have their answers."""
        self._in_turn = set() if self._excuses else set(notices.keys(rows))

    async def at_stop(self, session: Session) -> str:
        """Note that a turn is ending. Return the reminder, if only the hook can give it to this session."""
        said: list[str] = []

        async def give(text: str) -> None:
            said.append(text)

        self.during_turn(await self._core.store.run(lambda tx: unanswered.of(self._core, tx, self._mailbox)))
        if not session.reachable:
            await self.after_turn(give)
        elif self._in_turn:  # The turn may have been too short for the courier to see.
            self._core.signals.fire([("notice", self._mailbox)])
        return "".join(said)

    async def after_turn(self, give: Callable[[str], Awaitable[None]]) -> bool:
        """Remind the session with `give`, or tell the askers. Return False if the loop brake delays it."""
        rows, text = await self._core.store.insist(self._settle) if self._in_turn else ([], "")
        self._in_turn = set(notices.keys(rows))
        if not rows:
            return True
        if not self._brake.allows(()):
            return False
        self._in_turn = set()
        with trio.move_on_after(_SHIELDED_SECONDS, shield=True):  # A daemon that stops must not repeat it.
            await give(text)
            self._brake.count_wake(())
            await self._core.store.insist(lambda tx: unanswered.note_reminder(tx, rows))
        return True

    def _settle(self, tx: Transaction) -> tuple[list[Delivery], str]:
        """Give up on the requests that have had their reminder. Return the others, with its text."""
        mailbox, rows = mailboxes.get(tx, self._mailbox), []
        if mailbox is None or pauses.is_paused(tx, self._mailbox):
            return [], ""
        for row in (one for one in unanswered.of(self._core, tx, self._mailbox) if one.key in self._in_turn):
            if unanswered.was_reminded(tx, row):
                unanswered.give_up(self._core, tx, row)
            else:
                rows.append(row)
        return rows, (
            f"ax: {mailbox.name} still owes an answer to {' '.join(notices.message_ids(rows))}. "
            "Reply or, if that has to wait, say so with `ax messages mark ID deferred`. To see them, run:\n"
            + notices.command("todo", mailbox)
        )
