"""Stands between a route and the daemon: it admits callers, makes their requests, and words the answers."""

import asyncio
import collections
import contextlib
import hashlib
import json
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, NamedTuple, TypeVar

from starlette.requests import HTTPConnection, Request
from starlette.responses import Response

from ax import text
from ax.calls.connection import PATIENCE_SECONDS, STATUS_SECONDS, Connection
from ax.client.pool import Pool
from ax.protocol import limits
from ax.protocol.errors import AxError, too_large
from ax.protocol.paths import Home
from ax.protocol.requests import Caller
from ax.protocol.requests.access import Identify, Identity

T = TypeVar("T")

BODY_BYTES = 32 * limits.MIB
"""This has room for the largest message, with its files in base64 and its text escaped."""
_LARGE_BYTES = limits.MIB
_LARGE_BODIES = 4  # These are counted by token, so that one which stalls keeps no other from sending.
_STALL_SECONDS = 60

_CODES_OF_STATUS = {
    400: "usage invalid_address invalid_name invalid_text invalid_data protocol_error",
    401: "unauthorized",
    403: "forbidden owner_only no_agent not_your_mailbox worker_only control_off start_not_allowed",
    404: "unknown_message unknown_recipient unknown_host unknown_session unknown_workspace unknown_token",
    410: "pruned",
    413: "too_large",
    429: "rate_limited",
    500: "internal_error damaged_store",
    502: "host_unreachable harness_unreachable outcome_unknown",
    503: "daemon_unavailable daemon_lost daemon_stopping version_mismatch interrupted store_failed",
    504: "timeout",
    507: "disk_full file_error",
}
STATUS = {code: status for status, codes in _CODES_OF_STATUS.items() for code in codes.split()}
_CONFLICT = 409  # Every other error says that things do not stand as the request needs them to.
_HEADERS_OF_STATUS = {
    401: {"WWW-Authenticate": "Bearer"},
    429: {"Retry-After": "1"},
    503: {"Retry-After": "5"},
}


class _Known(NamedTuple):
    identity: Identity
    admitted_at: collections.deque[float]
    large_bodies: set[object]


class Visitor:
    """Makes requests of the daemon with the secret of one HTTP request."""

    def __init__(self, pool: Pool, secret: str, known: _Known, forget: Callable[[], object]) -> None:
        self.identity = known.identity
        self._large_bodies = known.large_bodies
        self._pool = pool
        self._caller = _presenting(secret)
        self._forget = forget

    @contextlib.asynccontextmanager
    async def body(self, request: Request) -> AsyncIterator[bytes]:
        """Read the body. A large one counts against the token until the block ends, as it fills memory."""

        def count(size: int) -> None:
            if size > _LARGE_BYTES and self not in self._large_bodies:
                if len(self._large_bodies) >= _LARGE_BODIES:
                    message = f"This token already has {_LARGE_BODIES} requests of over 1 MiB under way."
                    raise AxError("rate_limited", message, "Try again when one has ended.")
                self._large_bodies.add(self)

        try:
            yield await read_body(request, on_growth=count)
        finally:
            self._large_bodies.discard(self)

    async def call(
        self, request: tuple[Any, ...], *, repeatable: bool = True, patience: float | None = PATIENCE_SECONDS
    ) -> Any:
        return await self.run(lambda daemon: daemon.call(request, repeatable=repeatable, patience=patience))

    async def run(self, work: Callable[[Connection], T], *, fetches: bool = False) -> T:
        """Do blocking work on a thread, as `Pool.run` does."""
        try:
            return await self._pool.run(work, fetches=fetches, caller=self._caller)
        except AxError as error:
            if error.code == "unauthorized":
                self._forget()
            elif error.code == "interrupted":
                error.hint = error.hint or "`ax web` is stopping. Ask again when it is back."
            raise


class Gateway:
    """Routes reach the daemon only through this, and so never with the rights of this process."""

    def __init__(self, home: Home, url: str, rate_limit: int) -> None:
        self.url = url
        self._pool = Pool(home, _presenting(""), starts_daemon=False)
        self._rate_limit = rate_limit
        self._known: dict[bytes, _Known] = {}

    async def admit(self, request: HTTPConnection, *, fresh: bool = False) -> Visitor:
        """Return who presents the bearer token, or raise. Call this before reading a body.

        The answer is remembered to save a round trip, so a route that will not ask the daemon needs `fresh`.
        """
        scheme, _, secret = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not (secret := secret.strip()):
            hint = (
                "Send the header `Authorization: Bearer TOKEN`. The owner makes one with `ax token create`."
            )
            raise AxError("unauthorized", "The request has no token.", hint)
        key = hashlib.sha256(secret.encode()).digest()
        if known := self._known.get(key):
            self._count(known)
        if fresh or not known:
            identity = await self._identify(key, secret)
            if not known:
                known = _Known(identity, collections.deque(maxlen=self._rate_limit), set())
                # Many requests can be waiting for the first answer, and each of them has to count.
                known = known if identity["kind"] == "link" else self._known.setdefault(key, known)
                self._count(known)
        return Visitor(self._pool, secret, known, lambda: self._known.pop(key, None))

    async def probe(self) -> None:
        """Raise unless the daemon answers from its store. A refusal shows that, and changes nothing."""
        try:
            await self._pool.run(lambda daemon: daemon.call(Identify(), patience=STATUS_SECONDS))
        except AxError as error:
            if error.code != "unauthorized":
                raise

    def close(self) -> None:
        """End the calls that are under way, each with the error `interrupted`."""
        self._pool.close()

    async def _identify(self, key: bytes, secret: str) -> Identity:
        try:
            return await self._pool.run(_identity, caller=_presenting(secret))
        except AxError as error:
            error.stored = False  # The request itself has not been passed on.
            if error.code == "unauthorized":
                self._known.pop(key, None)
            raise

    def _count(self, known: _Known) -> None:
        """A device is not limited, since the console asks several things at once and is the owner's."""
        now, earlier = time.monotonic(), known.admitted_at
        if known.identity["kind"] != "device" and len(earlier) == self._rate_limit and now - earlier[0] < 1:
            message = f"This token has made more than {self._rate_limit} requests in a second."
            raise AxError("rate_limited", message, "Wait a second. `ax web --rate-limit` sets the limit.")
        earlier.append(now)


def _identity(daemon: Connection) -> Identity:
    identity: Identity = daemon.call(Identify())
    return identity


def _presenting(secret: str) -> Caller:
    return Caller(None, {}, secret=secret)


async def read_body(
    request: Request, limit: int = BODY_BYTES, on_growth: Callable[[int], None] = lambda _: None
) -> bytes:
    """Return the body, or raise `too_large` as soon as it is known to be over the limit."""
    body = bytearray()
    if int(request.headers.get("content-length", 0)) <= limit:
        pieces = request.stream()
        while piece := await _next_piece(pieces):
            body += piece
            if len(body) > limit:
                break
            on_growth(len(body))
        else:
            return bytes(body)
    hint = "A message holds 1 MiB of text and 16 MiB of files." if limit == BODY_BYTES else "Shorten it."
    raise too_large("The request's body", f"{limit:,} bytes", hint)


async def _next_piece(pieces: AsyncIterator[bytes]) -> bytes:
    """A sender that vanishes without closing its connection would otherwise keep its place for ever."""
    try:
        async with asyncio.timeout(_STALL_SECONDS):
            return await anext(pieces, b"")
    except TimeoutError:
        message = f"The request's body stopped arriving for {_STALL_SECONDS} seconds."
        raise AxError("usage", message, "Send it again.") from None


async def while_connected(request: Request, work: Awaitable[T]) -> T:
    """Return the result of a long wait, and cancel it if the client goes away. Read any body first."""

    async def until_gone() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass

    working, watching = asyncio.ensure_future(work), asyncio.create_task(until_gone())
    try:
        await asyncio.wait([working, watching], return_when=asyncio.FIRST_COMPLETED)
        if working.done():
            return working.result()
        raise AxError("interrupted", "The client has gone.", stored=None)
    finally:
        working.cancel()
        watching.cancel()


def success(data: object, status: int = 200) -> Response:
    return _json(text.envelope(data, None), status)


def failure(error: AxError, status: int | None = None) -> Response:
    status = status or STATUS.get(error.code, _CONFLICT)
    return _json({"ok": False, "error": error.as_dict()}, status, _HEADERS_OF_STATUS.get(status))


def _json(envelope: dict[str, Any], status: int, headers: dict[str, str] | None = None) -> Response:
    # Starlette's own encoding fails on a lone surrogate, which an error may quote from a request.
    return Response(json.dumps(envelope, separators=(",", ":")), status, headers, "application/json")
