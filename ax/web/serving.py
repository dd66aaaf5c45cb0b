"""Runs the HTTP server until a signal ends it."""

import contextlib
import logging
import signal
import socket
import ssl
from collections.abc import Callable

import uvicorn

from ax.protocol.errors import AxError
from ax.protocol.paths import Home
from ax.web import app
from ax.web.gateway import Gateway
from ax.web.settings import Settings
from ax_platform import system

_GRACE_SECONDS = 3


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, gateway: Gateway, on_ready: Callable[[], None]) -> None:
        super().__init__(config)
        self._gateway = gateway
        self._on_ready = on_ready
        self.failure: AxError | None = None

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        try:
            self._on_ready()
        except AxError as error:  # Raising it here would skip the application's own shutdown.
            self.failure, self.should_exit = error, True

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._gateway.close()  # Otherwise each waiting reader would be cut off with no answer.
        await super().shutdown(sockets)


def serve(home: Home, settings: Settings, listener: socket.socket, on_ready: Callable[[], None]) -> None:
    """Serve on a bound socket. `on_ready` is called once requests are answered."""
    system.raise_descriptor_limit()  # A waiting reader takes two descriptors.
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    gateway = Gateway(home, settings.public_url(listener), settings.rate_limit)
    config = uvicorn.Config(
        app.build(gateway, with_console=settings.console),
        ws="none",
        lifespan="on",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=_GRACE_SECONDS,
        ssl_certfile=settings.tls_cert,
        ssl_keyfile=settings.tls_key,
        ssl_version=ssl.PROTOCOL_TLS_SERVER,
    )
    server = _Server(config, gateway, on_ready)
    # uvicorn repeats the signal once it has shut down, and both are the ordinary way to end this.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt):
        server.run([listener])
    if server.failure:
        raise server.failure
