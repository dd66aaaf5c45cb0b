"""Serves `/api/v1`, by which a program that holds a token acts as its mailbox."""

import functools

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import BaseRoute, Route

from ax.protocol.errors import AxError
from ax.web.api import inputs, openapi
from ax.web.api.operations import OPERATIONS, Operation
from ax.web.gateway import Gateway, failure

_PREFIX = "/api/v1"
# The last is what `curl -d` sends unless it is told otherwise.
_JSON_TYPES = ("application/json", "", "application/x-www-form-urlencoded")


def routes(gateway: Gateway) -> list[BaseRoute]:
    document = functools.cache(lambda: openapi.document(gateway.url + _PREFIX))

    async def describe(request: Request) -> Response:
        return JSONResponse(document())

    return [*(_route(gateway, one) for one in OPERATIONS), Route(f"{_PREFIX}/openapi.json", describe)]


def _route(gateway: Gateway, operation: Operation) -> Route:
    async def serve(request: Request) -> Response:
        visitor = await gateway.admit(request)
        if operation.method == "GET":
            return await operation.handler(
                visitor, request, inputs.from_query(operation.takes, request.query_params)
            )
        kind = request.headers.get("content-type", "").partition(";")[0].strip().lower()
        if kind not in _JSON_TYPES:
            hint = "Send JSON, with `Content-Type: application/json`."
            return failure(AxError("usage", f"A body cannot be {kind[:200]!r}.", hint), 415)
        if request.query_params:  # To pass over `?dry_run=true` would send a message that was not meant.
            raise AxError("usage", "A POST takes no query.", "Put its fields in the JSON body.")
        async with visitor.body(request) as body:
            return await operation.handler(visitor, request, inputs.from_json(operation.takes, body))

    return Route(_PREFIX + operation.path, serve, methods=[operation.method])
