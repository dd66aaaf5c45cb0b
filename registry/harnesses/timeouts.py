"""Limits how long ax waits for a harness, and paces how often it looks again."""

import contextlib
from collections.abc import Awaitable, Callable, Iterable, Iterator
from typing import TypeVar

import trio

from ax_platform import processes
from registry.harnesses.interface import HarnessError, Session

T = TypeVar("T")

ASK_SECONDS = 5
FIRST_PAUSE = 0.05
# A notice lags behind the end of a long turn by at most this many seconds.
LONGEST_PAUSE = 1.0


@contextlib.contextmanager
def bounded(title: str, seconds: float | None = None) -> Iterator[None]:
    """Turn a timeout, or an error from the system, into a `HarnessError`."""
    try:
        with trio.fail_after(seconds or ASK_SECONDS):
            yield
    except trio.TooSlowError:
        raise HarnessError(f"{title} did not answer in time; is it suspended?") from None
    except OSError as error:
        raise HarnessError(f"{title} could not be asked: {error}") from error


async def ask_each(ask: Callable[[T], Awaitable[None]], subjects: Iterable[T]) -> None:
    """Ask about all subjects at once. The first error is raised only after every call has finished."""
    errors: list[Exception] = []

    async def attempt(subject: T) -> None:
        try:
            await ask(subject)
        except (HarnessError, OSError) as error:
            errors.append(error)

    async with trio.open_nursery() as nursery:
        for subject in subjects:
            nursery.start_soon(attempt, subject)
    if errors:
        raise errors[0]


async def wait_for_change(
    session: Session, follow: Callable[[Session], Awaitable[Session | None]]
) -> Session | None:
    """Wait until the session changes, and return it as it then is.

    Its exit is the only event that every harness gives, so other changes are found by polling.
    """
    pause = FIRST_PAUSE
    while True:
        # Pausing first, even after an exit, keeps a caller that loops on a stale `session` from spinning.
        with trio.move_on_after(pause):
            await processes.wait_for_exit(session.pid, session.started)
            await trio.sleep(FIRST_PAUSE)
        with contextlib.suppress(HarnessError):
            if (current := await follow(session)) != session:
                return current
        pause = min(pause * 1.5, LONGEST_PAUSE)
