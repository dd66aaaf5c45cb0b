"""Listens on the host's port, and limits the connections that have not yet shown who they are."""

import logging
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager

import trio

from transport.connections.sockets import Listeners
from transport.connections.tls import OPENING_SECONDS
from transport.endpoints import format_endpoint
from transport.errors import LinkClosed, NetworkError, describe
from transport.local_host import LocalHost

log = logging.getLogger(__name__)

MAX_STRANGERS = 64

Handler = Callable[[trio.abc.Stream], Awaitable[None]]


class Lobby:
    """Connections wait here, for a limited time, until they are authenticated.

    When it is full, the address with the most connections loses its oldest. Turning the newcomer away instead
    would let 64 silent connections keep every peer out.
    """

    def __init__(self) -> None:
        self._waiting: dict[trio.CancelScope, str] = {}

    @contextmanager
    def admit(self, ip: str) -> Iterator[None]:
        if len(self._waiting) >= MAX_STRANGERS:
            crowds = Counter(self._waiting.values())
            oldest = max(self._waiting, key=lambda scope: crowds[self._waiting[scope]])
            del self._waiting[oldest]
            oldest.cancel()
        with trio.move_on_after(OPENING_SECONDS) as scope:
            self._waiting[scope] = ip
            try:
                yield
            finally:
                self._waiting.pop(scope, None)
        if scope.cancelled_caught:
            raise LinkClosed("it did not authenticate in time")


class Listener:
    def __init__(self, local: LocalHost, handler: Handler) -> None:
        self.problem: str | None = None
        self._local = local
        self._handler = handler
        self._changing = trio.Lock()
        self._accepting = trio.CancelScope()
        self._listeners: Listeners = ()

    @property
    def endpoint(self) -> str | None:
        return self._endpoint(self._local.port) if self._local.listening else None

    async def open(self, nursery: trio.Nursery) -> None:
        """Listen, unless already listening. Connections are handled in `nursery`, and outlive `close`."""
        async with self._changing:
            if self._local.listening:
                return
            try:
                self._listeners, self._local.port = await self._bind()
            except OSError as error:
                self.problem = f"cannot listen on {self._endpoint(self._local.port)}: {describe(error)}"
                raise NetworkError("listen_failed", self.problem) from error
            self._local.listening, self.problem = True, None
            self._accepting = trio.CancelScope()
            nursery.start_soon(self._accept, self._listeners, self._accepting, nursery)
        log.info("listening on %s", self.endpoint)
        await self._local.events.listening(self._local.port)

    async def close(self) -> None:
        self._local.listening, self.problem = False, None
        self._accepting.cancel()
        listeners, self._listeners = self._listeners, ()
        with trio.CancelScope(shield=True):
            async with self._changing:
                for listener in listeners:
                    await listener.aclose()

    async def _bind(self) -> tuple[Listeners, int]:
        settings = self._local.settings
        try:
            return await self._local.sockets.listen(settings.host, self._local.port)
        except OSError:
            if settings.fixed and settings.port:
                raise
            return await self._local.sockets.listen(settings.host, 0)

    async def _accept(self, listeners: Listeners, scope: trio.CancelScope, nursery: trio.Nursery) -> None:
        with scope:
            await trio.serve_listeners(self._handler, list(listeners), handler_nursery=nursery)

    def _endpoint(self, port: int) -> str:
        return format_endpoint(self._local.settings.host or "0.0.0.0", port)
