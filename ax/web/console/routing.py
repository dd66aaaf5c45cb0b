"""Maps the console's paths to its files and calls. The daemon decides what each caller may do."""

from collections import deque
from pathlib import Path

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import Scope

from ax.protocol import limits
from ax.protocol.errors import AxError
from ax.protocol.requests.access import MakeLink
from ax.web.console import calls, watching
from ax.web.gateway import Gateway, Visitor, read_body, success, while_connected

_BODY_BYTES = 8 * limits.BODY_BYTES  # JSON may spell one byte of a text with six.
_ORDERS_REMEMBERED = 256


class _Files(StaticFiles):
    async def get_response(self, path: str, scope: Scope) -> Response:
        response = await super().get_response(path, scope)
        # A browser must ask each time, or after an upgrade it would mix old modules with new ones.
        response.headers["Cache-Control"] = "no-cache"
        return response


def routes(gateway: Gateway) -> list[BaseRoute]:
    files = _Files(directory=Path(__file__).with_name("static"))
    orders = deque[str](maxlen=_ORDERS_REMEMBERED)

    async def page(request: Request) -> Response:
        return await files.get_response("index.html", request.scope)

    async def admit(request: Request) -> Visitor:
        """The daemon would refuse a program too, but would record each attempt in the audit log."""
        visitor = await gateway.admit(request)
        if visitor.identity["kind"] not in ("device", "link"):
            raise AxError("forbidden", "The console is for a signed-in browser.", "Programs use /api/v1.")
        return visitor

    async def watch(request: Request) -> Response:
        visitor = await admit(request)
        asked = calls.parse(watching.Watch, await read_body(request, _BODY_BYTES))
        return success(await while_connected(request, watching.news(visitor, asked)))

    async def make_link(request: Request) -> Response:
        visitor = await admit(request)
        return success(calls.shareable(await visitor.call(MakeLink()), gateway.url))

    async def call(request: Request) -> Response:
        visitor = await admit(request)
        kind = calls.named(request.path_params["name"])
        asked = calls.parse(kind, await read_body(request, _BODY_BYTES))
        if kind in calls.ORDERS:
            refuse_repeat(request.headers.get("Ax-Order"))
        answer = await visitor.run(lambda connection: calls.make(connection, asked))
        if isinstance(answer, bytes):
            headers = {"Content-Disposition": "attachment"}
            return Response(answer, headers=headers, media_type="application/octet-stream")
        return success(answer)

    def refuse_repeat(order: str | None) -> None:
        """A browser sends a request again by itself if its connection breaks before the answer."""
        if not order or len(order) > limits.KEY_CHARACTERS:
            raise AxError("usage", "An order needs a short, random Ax-Order header.")
        if order in orders:
            message = "The connection broke after this order had arrived, and its result was lost."
            raise AxError("outcome_unknown", message, "The audit log has it.", stored=None)
        orders.append(order)

    return [
        Route("/", page),
        Mount("/static", files),
        Route("/console/Watch", watch, methods=["POST"]),
        Route("/console/MakeLink", make_link, methods=["POST"]),
        Route("/console/{name}", call, methods=["POST"]),
    ]
