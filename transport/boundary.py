"""The error boundary of one connection: whatever goes wrong with it, the others carry on."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import trio

from crypto.codec import ProtocolError
from transport.errors import LinkClosed

log = logging.getLogger(__name__)


@contextmanager
def boundary(what: str, level: int = logging.DEBUG) -> Iterator[None]:
    """Log an ordinary ending at `level`, and any other error as the bug that it is."""
    try:
        yield
    except* (LinkClosed, ProtocolError, trio.TooSlowError) as errors:
        error: Exception = errors
        while isinstance(error, ExceptionGroup):
            error = error.exceptions[0]
        log.log(level, "%s ended: %s", what, str(error) or "timed out")
    except* Exception:
        log.exception("%s failed", what)
