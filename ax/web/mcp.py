"""Serves `/mcp`. The SDK takes 30 MB and many hosts never need it, so the first request loads it."""

import asyncio
import importlib
from pathlib import Path

from starlette.requests import Request
from starlette.routing import BaseRoute, Route
from starlette.types import Receive, Scope, Send

from ax import protocol
from ax.protocol.errors import AxError
from ax.web.gateway import Gateway


class _Endpoint:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._release = _installed_release()
        self._is_loaded = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        # Listing the tools asks the daemon nothing, and a revoked token must be refused even that.
        visitor = await self._gateway.admit(request, fresh=True)
        async with visitor.body(request) as body:
            await self._load()
            from ax.mcp import streamable_http

            await streamable_http.serve(visitor.run, body, scope, receive, send)

    async def _load(self) -> None:
        if self._is_loaded:
            return
        if _installed_release() != self._release:  # Newer modules would not fit those that are running.
            message = f"ax was upgraded since this `ax web` started as {protocol.VERSION}."
            raise AxError("version_mismatch", message, "The owner has to restart `ax web`.")
        # Loading takes a while, during which the other routes go on answering.
        await asyncio.to_thread(importlib.import_module, "ax.mcp.streamable_http")
        self._is_loaded = True


def _installed_release() -> bytes | None:
    """Return the source on disk that holds the version, or None if an upgrade has removed it."""
    try:
        return Path(protocol.__file__).read_bytes()
    except FileNotFoundError:
        return None


def routes(gateway: Gateway) -> list[BaseRoute]:
    return [Route("/mcp", _Endpoint(gateway))]
