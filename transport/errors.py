"""How the transport fails. Each message is a cause that the owner can read."""

import os
import socket
from typing import Literal

Code = Literal["listen_failed", "invalid_code", "wrong_code", "inviter_not_found", "pairing_refused"]


class NetworkError(Exception):
    """Something that the owner asked for cannot be done."""

    def __init__(self, code: Code, cause: str = "") -> None:
        super().__init__(cause or code.replace("_", " "))
        self.code = code


class LinkClosed(Exception):
    """The connection has ended."""


class DialFailed(Exception):
    """No address led to the host, or the host would not link."""


def describe(error: OSError) -> str:
    """The system's words for an error, such as "connection refused"."""
    # trio wraps the failures of a name's addresses in one error that has no number.
    if isinstance(error.__cause__, ExceptionGroup) and isinstance(error.__cause__.exceptions[0], OSError):
        error = error.__cause__.exceptions[0]
    if isinstance(error, socket.gaierror):
        return "name not found"
    return os.strerror(error.errno).lower() if error.errno else str(error)
