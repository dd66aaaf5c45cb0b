"""A hub as a route: one connection to a PostgreSQL database, from its opening to its loss."""

import contextlib
import os
import socket
import subprocess
import threading
from collections.abc import AsyncIterator, Callable, Collection, Mapping, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, TypeVar

import trio

from ax.protocol.errors import AxError
from axd.node import Node
from axd.routes.interface import Held, Parcel, Unavailable
from axd.store.hubs import Hub

if TYPE_CHECKING:
    from axd.routes.postgres import Census, Database

T = TypeVar("T")

_PASSWORD_SECONDS = 30
_STATEMENT_SECONDS = 300  # a parcel on a slow line. A dead one is found by TCP, long before.
_PROBE_SECONDS = 5


async def driver() -> ModuleType:
    def load() -> ModuleType:
        from axd.routes import postgres

        return postgres

    try:
        return await trio.to_thread.run_sync(load)
    except ImportError as error:
        raise AxError(
            "missing_extra",
            "A hub needs psycopg, which this installation of ax lacks.",
            "Install ax again with its postgres extra, as in `uv tool install '.[postgres]'`.",
            next="ax daemon restart",
        ) from error


async def password(hub: Hub, variables: Mapping[str, str]) -> str | None:
    """Asked for at each connection, since a token soon runs out."""
    if hub.password_env:
        if not (found := variables.get(hub.password_env)):
            message = f"The daemon has no variable {hub.password_env}, for the password of {hub.name}."
            hint = "Restart it from a shell that has the variable. Under a service, use --password-command."
            raise AxError("hub_password", message, hint, next="ax daemon restart")
        return found
    if not hub.password_command:
        return None
    try:
        with trio.fail_after(_PASSWORD_SECONDS):
            done = await trio.run_process(
                hub.password_command,
                stdin=b"",
                capture_stdout=True,
                stderr=subprocess.DEVNULL,
                check=False,
                env=variables,
            )
    except (OSError, trio.TooSlowError) as error:
        fault = f"cannot be run: {error.strerror}" if isinstance(error, OSError) else "did not end in time"
    else:
        if not done.returncode and (first := next(iter(done.stdout.splitlines()), b"")):
            return first.decode("utf-8-sig", errors="replace")
        fault = f"ended with status {done.returncode}" if done.returncode else "printed nothing"
    hint = "Run it yourself to see why. It gets no shell, and its first line has to be the password."
    raise AxError("hub_password", f"The password command of {hub.name} {fault}.", hint)


@contextlib.asynccontextmanager
async def connected(node: Node, hub: Hub, variables: Mapping[str, str]) -> AsyncIterator["Connection"]:
    postgres, secret = await driver(), await password(hub, variables)

    def connect() -> "Database":
        db: Database = postgres.Database(hub.dsn, hub.schema, secret, node.id)
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(db.close)
            db.prepare()
            db.join()
            cleanup.pop_all()
        return db

    try:
        with trio.fail_after(_STATEMENT_SECONDS):
            db = await trio.to_thread.run_sync(connect, abandon_on_cancel=True)
    except (postgres.Failed, trio.TooSlowError) as error:
        raise _explained(hub, str(error) or "it did not answer") from error
    with contextlib.closing(Connection(node, hub, db, postgres.Failed)) as connection:
        yield connection


def _explained(hub: Hub, cause: str) -> AxError:
    message = f"Cannot use the hub {hub.name}: {cause.rstrip('.')}."
    if "password" in cause:
        return AxError("hub_password", message, "Check the user, and --password-env or --password-command.")
    if "permission denied" in cause:
        hint = f"The user has to own the schema {hub.schema}, or be able to create it."
        return AxError("hub_unavailable", message, hint)
    return AxError("hub_unavailable", message, "Check the connection string, and that the server runs.")


class Connection:
    def __init__(self, node: Node, hub: Hub, db: "Database", failed: type[Exception]) -> None:
        self.key = hub.route
        self._node = node
        self._db = db
        self._failed = failed
        # A descriptor of its own, since libpq closes its one as soon as it meets an error.
        self._socket = socket.socket(fileno=os.dup(db.fileno))
        self._turn = trio.Lock()
        self._in_use = threading.Lock()  # by a thread, which outlasts a call that is cancelled
        self._loss: str | None = None
        self._listening = trio.CancelScope()
        self._statement = trio.CancelScope()

    async def listen(self) -> str:
        """Pass on what the server announces. Returns why the connection ended."""
        try:
            with self._listening, contextlib.suppress(Unavailable):
                while True:
                    async with self._turn:
                        self._heed()
                    await trio.lowlevel.wait_readable(self._socket)
        finally:
            cause = str(self._lose("it was closed"))
        return cause

    async def probe(self) -> None:
        """After a sleep or on another network, a connection may be dead and look idle."""
        with contextlib.suppress(Unavailable):
            await self._call(lambda: self._db.is_present(self._node.id), _PROBE_SECONDS)

    def close(self) -> None:
        def finish() -> None:
            with self._in_use:
                self._db.close()

        self._lose("it was closed")
        if self._in_use.locked():
            with contextlib.suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)  # which frees the thread
        trio.lowlevel.notify_closing(self._socket)
        self._socket.close()
        threading.Thread(target=finish, daemon=True).start()

    async def serves(self, peers: Collection[str]) -> set[str]:
        return await self._call(lambda: self._db.members(peers))

    async def is_present(self, peer: str) -> bool:
        return await self._call(lambda: self._db.is_present(peer))

    async def put(self, parcel: Parcel) -> None:
        await self._call(lambda: self._db.put(parcel))

    async def collect(self, senders: Collection[str], done: Collection[int]) -> Sequence[Held]:
        return await self._call(lambda: self._db.collect(senders, done))

    async def oldest(self, recipient: str) -> int | None:
        return await self._call(lambda: self._db.oldest(recipient))

    async def census(self) -> "Census":
        return await self._call(self._db.census)

    async def leave(self) -> None:
        await self._call(self._db.leave)

    async def _call(self, work: Callable[[], T], seconds: float = _STATEMENT_SECONDS) -> T:
        def locked() -> T:
            with self._in_use:
                return work()

        async with self._turn:
            if self._loss:
                raise Unavailable(self._loss)
            # A caller that is cancelled lets its statement finish, or it would cost everyone the connection.
            # Losing the connection cancels this scope instead.
            with trio.move_on_after(seconds, shield=True) as self._statement:
                try:
                    result = await trio.to_thread.run_sync(locked, abandon_on_cancel=True)
                except self._failed as error:
                    raise self._lose(str(error)) from error
                self._heed()
                return result
            raise self._lose("it did not answer")

    def _heed(self) -> None:
        if self._loss:
            raise Unavailable(self._loss)
        try:
            parcels, hosts = self._db.news()
        except self._failed as error:
            raise self._lose(str(error)) from error
        if parcels:
            self._node.signals.fire([("parcels", self.key)])
        if not hosts.isdisjoint(self._node.hosts):
            self._node.signals.fire([("members", self.key)])

    def _lose(self, cause: str) -> Unavailable:
        self._loss = self._loss or cause
        self._listening.cancel()
        self._statement.cancel()
        return Unavailable(self._loss)
