"""Puts the application together, and turns each failure into the command line's JSON error."""

from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.gzip import GZipMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp

from ax.protocol.errors import AxError
from ax.web import api, console, mcp, monitoring
from ax.web.gateway import Gateway, failure
from ax.web.guards import Guards


def build(gateway: Gateway, *, with_console: bool) -> ASGIApp:
    routes = [*api.routes(gateway), *mcp.routes(gateway), *monitoring.routes(gateway)]
    if with_console:
        routes += console.routes(gateway)
    handlers: dict[Any, Any] = {
        AxError: _refused,
        HTTPException: _not_served,
        ClientDisconnect: _abandoned,
        Exception: _faulty,
    }
    # A phone's link is slow enough that packing a page pays. A send's answer is too short to be packed.
    packing = Middleware(GZipMiddleware, minimum_size=2048, compresslevel=3)
    app = Starlette(routes=routes, middleware=[packing], exception_handlers=handlers)
    app.router.redirect_slashes = False  # Behind a proxy, a redirect would name the wrong scheme.
    return Guards(app, gateway.url)


async def _refused(request: Request, error: AxError) -> Response:
    return failure(error)


async def _not_served(request: Request, error: HTTPException) -> Response:
    message = f"{request.method} {request.scope['path'][:200]!r}: {error.detail}."
    response = failure(AxError("usage", message, "See /api/v1/openapi.json."), error.status_code)
    response.headers.update(error.headers or {})
    return response


async def _abandoned(request: Request, error: ClientDisconnect) -> Response:
    return failure(AxError("interrupted", "The client left before it had sent the request."))


async def _faulty(request: Request, error: Exception) -> Response:
    """Starlette raises the error again afterwards, and the server logs it."""
    message = f"A fault in ax: {type(error).__name__}."
    return failure(AxError("internal_error", message, "See the output of `ax web`.", stored=None))
