"""Waiting for a session to change. Only its exit is an event in every harness; the rest is read again."""

import contextlib
from collections.abc import Awaitable, Callable

import trio

from registry import processes
from registry.harnesses.interface import HarnessError, Session

FIRST_PAUSE = 0.05
# The most that a notice lags behind the end of a long turn.
LONGEST_PAUSE = 1.0


async def wait_for_change(session: Session, follow: Callable[[Session], Awaitable[Session | None]]) -> None:
    pause = FIRST_PAUSE
    while True:
        # Pausing first keeps a caller that loops on a stale `session` from spinning.
        with trio.move_on_after(pause):
            await processes.wait_for_exit(session.pid, session.started)
            await trio.sleep(FIRST_PAUSE)
        with contextlib.suppress(HarnessError):
            if await follow(session) != session:
                return
        pause = min(pause * 1.5, LONGEST_PAUSE)
