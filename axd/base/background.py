"""Repeats the daemon's own tasks when they fail, because a fault in one of them must not stop the mail."""

import logging
from collections.abc import Awaitable, Callable

import trio

log = logging.getLogger(__name__)

_PAUSE_SECONDS = 30


async def until_done(what: str, work: Callable[[], Awaitable[object]]) -> None:
    """Run `work` until it succeeds once. Log each failure under the name `what`, and pause after it."""
    while True:
        try:
            await work()
            return
        except Exception:
            log.exception("%s failed", what)
            await trio.sleep(_PAUSE_SECONDS)


async def forever(what: str, step: Callable[[], Awaitable[object]]) -> None:
    while True:
        await until_done(what, step)
