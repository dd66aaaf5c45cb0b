"""Serves `/mcp`. The SDK takes 30 MB and many hosts never need it, so the first request loads it."""

import asyncio
import importlib

from starlette.requests import Request
from starlette.routing import BaseRoute, Route
from starlette.types import Receive, Scope, Send

from ax.web.gateway import Gateway


class _Endpoint:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        # Listing the tools asks the daemon nothing, and a revoked token must be refused even that.
        visitor = await self._gateway.admit(request, fresh=True)
        async with visitor.body(request) as body:
            await self._load()
            from ax.mcp import streamable_http

            await streamable_http.serve(visitor.run, body, scope, receive, send)

    async def _load(self) -> None:
        # Loading takes a while, during which the other routes go on answering.
        await asyncio.to_thread(importlib.import_module, "ax.mcp.streamable_http")


def routes(gateway: Gateway) -> list[BaseRoute]:
    return [Route("/mcp", _Endpoint(gateway))]
