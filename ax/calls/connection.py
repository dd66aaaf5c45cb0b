"""Holds one connection to the daemon. It starts a missing daemon, and replaces one that is too old."""

import contextlib
import os
import socket
from typing import Any

from ax.daemon import ownership
from ax.daemon.dialing import dial
from ax.daemon.patience import PatientSocket, silent_error
from ax.protocol import VERSION, limits, wire
from ax.protocol.errors import AxError, too_large
from ax.protocol.path_spelling import for_daemon, from_daemon
from ax.protocol.paths import Home
from ax.protocol.requests import Caller
from ax_platform.readiness import is_readable

PATIENCE_SECONDS = 60
STATUS_SECONDS = 15
"""This is the patience for `DaemonStatus`, which waits for neither the store nor the network."""
HANG_UP_SECONDS = 2
"""A daemon that is well takes far less than this to let go of a client that has hung up."""
LOST = ("daemon_lost", "daemon_stopping")
_TRIES = 3
_AGENT_COMMANDS = (
    "messages ",
    "reply ",
    "send ",
    "ask ",
    "agent whoami",
    "board ",
    "todo",
    "queue take ",
    "queue join ",
    "queue leave ",
    "queue list",
)


def this_caller(
    workspace: str | os.PathLike[str] | None = None, agent: str | None = None, **more: Any
) -> Caller:
    cwd = None
    with contextlib.suppress(OSError, UnicodeError):  # It may be deleted, and few commands need it.
        cwd = for_daemon(os.getcwd(), "strict")
    return Caller(
        cwd,
        wire.caller_variables(),
        None if workspace is None else for_daemon(absolute(workspace)),
        agent or os.environ.get("AX_AGENT") or None,
        more.pop("session", None) or os.environ.get("AX_SESSION") or None,
        **more,
    )


def absolute(path: str | os.PathLike[str]) -> str:
    """Make a path absolute. Any `..` is left for the daemon, which resolves links first."""
    path = os.path.expanduser(path)
    try:
        return path if os.path.isabs(path) else os.path.join(os.getcwd(), path)
    except OSError as error:
        raise AxError("file_error", "The current folder is gone.", "Give an absolute path.") from error


class Connection:
    def __init__(self, home: Home, caller: Caller, *, starts_daemon: bool = True) -> None:
        self.home = home
        self.caller = caller
        self.starts_daemon = starts_daemon
        """Without this, no daemon is started, replaced or waited for, and a call that finds none fails."""
        self.attention: str | None = None
        """This says what waits for the acting mailbox, as of the last answer that mentioned it."""
        self.sockets_closed = 0
        """Once this has grown, `Shown` no longer confirms what an earlier call was given."""
        self._socket: socket.socket | None = None
        self._unread = 0
        self._aborted = False

    def call(
        self, request: tuple[Any, ...], *, repeatable: bool = True, patience: float | None = PATIENCE_SECONDS
    ) -> Any:
        """Return the answer's data. A repeatable request is made again if the daemon goes away first.

        `patience` is how long the daemon may be silent. Even with none, a suspended daemon ends the call.
        """
        payload = self._encode(request)
        replaced = lost = False
        tries = _TRIES if repeatable else 1
        while True:
            try:
                return self._exchange(payload, patience)
            except AxError as error:
                if error.code == "version_mismatch" and self.starts_daemon and not replaced:
                    replaced = self._replace_old_daemon(error)
                elif error.code in LOST and (tries := tries - 1):
                    lost = True
                else:
                    if lost and error.stored is False:
                        error.stored = None  # The try that was lost may have stored the message.
                    error.next = self.command(error.next) if error.next else None
                    raise

    def post(self, request: tuple[Any, ...]) -> None:
        """Send a request if a connection is open, and do not wait. Its answer is read later and dropped."""
        if self._socket is not None:
            with contextlib.suppress(OSError, AxError):
                PatientSocket(self._socket, self.home, PATIENCE_SECONDS).sendall(self._encode(request))
                self._unread += 1

    def connect(self, *, start: bool = True) -> bool:
        self.check_not_aborted()
        if self._socket is not None and not self._is_idle(self._socket):
            self._drop()
        if self._socket is None:
            self._socket = dial(self.home)
        if self._socket is None and start:
            if not self.starts_daemon:
                raise AxError("daemon_unavailable", "The daemon is not running.", next="ax daemon start")
            from ax.daemon import launch

            self._socket = launch.start(self.home)
        self.check_not_aborted()  # An abort may have come while there was no socket for it to shut.
        return self._socket is not None

    def check_not_aborted(self) -> None:
        if self._aborted:
            raise AxError("interrupted", "The call was cancelled.", stored=None)

    def close(self) -> None:
        if self._socket is not None:
            self._is_idle(self._socket)
            self._drop()

    def abort(self) -> None:
        """End the call that is under way, and allow no other. Another thread may call this."""
        self._shut(socket.SHUT_RDWR)

    def hang_up(self) -> None:
        """Abort, but have `close` wait until the daemon has ended the call and taken back what it gave."""
        self._shut(socket.SHUT_WR)

    def command(self, text: str) -> str:
        """Add the flag that selects this caller's mailbox to a suggested command, if it is an agent's."""
        if not (text.startswith("ax ") and text[3:].startswith(_AGENT_COMMANDS)) or " --agent " in text:
            return text
        import shlex

        agent, workspace = self.caller.agent, self.caller.workspace
        selection = (
            ["--agent", agent] if agent else ["--workspace", from_daemon(workspace)] if workspace else []
        )
        return " ".join([text, *map(shlex.quote, selection)])

    def _encode(self, request: tuple[Any, ...]) -> bytes:
        # A daemon from before there were secrets refuses that field, and must still answer `DaemonStatus`.
        caller = self.caller[:-1] if self.caller.secret is None else self.caller
        try:
            payload = wire.frame([VERSION, type(request).__name__, caller, request])
        except UnicodeEncodeError as error:
            raise AxError(
                "invalid_text",
                "An argument is not UTF-8 text.",
                "Rename it if it is a folder. Convert other text, or send it as a file with --attach.",
            ) from error
        except OverflowError as error:
            raise AxError("usage", "A number is too large.") from error
        if len(payload) > limits.REQUEST_BYTES:
            raise too_large("The message", "1 MiB of text and 16 MiB of attachments")
        return payload

    def _exchange(self, payload: bytes, patience: float | None) -> Any:
        self.connect()
        assert self._socket is not None
        sock = PatientSocket(self._socket, self.home, patience)
        try:
            try:
                sock.sendall(payload)
                answer = wire.receive(sock)
            except ConnectionError:
                ownership.refuse_foreign_daemon(self._socket)
                raise
        except BaseException as error:
            self._drop()  # Even after Ctrl-C, a late answer must not be taken for the next request's.
            if isinstance(error, TimeoutError):
                raise silent_error(stored=None) from error
            if isinstance(error, OSError):
                self.check_not_aborted()
                raise AxError(
                    "daemon_lost",
                    "The daemon went away before it answered.",
                    next="ax daemon logs",
                    stored=None,
                ) from error
            raise
        if "error" in answer:
            if answer["error"]["code"] in (*LOST, "daemon_unavailable"):  # The daemon hangs up after these.
                self._drop()
            raise AxError(**answer["error"])
        self.attention = answer.get("attention", self.attention)
        return answer["data"]

    def _is_idle(self, sock: socket.socket) -> bool:
        """Read the answers to what was posted. Return False if one is an error, or the daemon has gone."""
        try:
            while self._unread:
                answer = wire.receive(PatientSocket(sock, self.home, PATIENCE_SECONDS))
                self._unread -= 1
                if "error" in answer:
                    return False
        except (OSError, AxError):
            return False
        return not is_readable(sock)

    def _shut(self, how: int) -> None:
        self._aborted = True
        # A daemon that sees the end before it has dealt with a `Shown` may hand that message out again.
        # While such an answer is due no call has begun, and `connect` lets none begin.
        if (sock := self._socket) and not self._unread:
            with contextlib.suppress(OSError):
                sock.shutdown(how)

    def _drop(self) -> None:
        if self._socket is not None:
            if self._aborted:
                _await_end(self._socket)
            self._socket.close()
            self.sockets_closed += 1
        self._socket, self._unread = None, 0

    def _replace_old_daemon(self, error: AxError) -> bool:
        from ax.daemon import launch

        if wire.release(error.details.get("daemon", VERSION)) > wire.release(VERSION):
            raise error
        self._drop()
        launch.stop_for_successor(self.home)
        return True


def _await_end(sock: socket.socket) -> None:
    """Wait for the daemon to close its end, which is the last thing that it does for a client."""
    with contextlib.suppress(OSError):
        sock.shutdown(socket.SHUT_WR)
    with contextlib.suppress(OSError):  # On macOS a second `shutdown` fails, and the wait is still needed.
        sock.settimeout(HANG_UP_SECONDS)
        while sock.recv(64 * 1024):
            pass
