"""Answers one HTTP request with the SDK. Nothing is kept between requests but the calls that are waiting."""

import secrets
import weakref

import anyio
from mcp.server.streamable_http import MCP_SESSION_ID_HEADER
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.server.transport_security import TransportSecuritySettings
from mcp.types import CallToolResult
from pydantic import BaseModel, Field, ValidationError
from starlette.datastructures import Headers, MutableHeaders
from starlette.types import Message, Receive, Scope, Send

from ax.mcp import over_http
from ax.mcp.tool_call import Answer
from ax.protocol.errors import AxError

# `ax web` checks Host and Origin for every route, and knows its public URL.
_UNCHECKED = TransportSecuritySettings(enable_dns_rebinding_protection=False)
# These answer with a stream, whose pings keep proxies and clients from giving up on a long wait.
# The others answer with JSON, since the SDK's client refuses an event of over 1 MiB.
_STREAMED = ("send", "ask", "wait")

_RequestId = int | str | None
_cancellable = weakref.WeakValueDictionary[tuple[str, _RequestId], anyio.CancelScope]()
"""Before the protocol of 2026, a call is cancelled by another request, which names its ID.

Clients that share a token use the same IDs. So each is given a session ID, which only tells them apart.
"""


class _Params(BaseModel):
    name: str = ""
    cancelled: _RequestId = Field(default=None, alias="requestId")


class _Outline(BaseModel):
    id: _RequestId = None
    method: str = ""
    params: _Params | None = None


async def serve(run: over_http.Run, body: bytes, scope: Scope, receive: Receive, send: Send) -> None:
    """Answer a request whose body has been read. The SDK's tasks end with it, so no wait outlives it."""
    try:
        asked = _Outline.model_validate_json(body)
    except ValidationError:
        asked = _Outline()  # The SDK words the refusal.
    params, cancel_scope = asked.params or _Params(), anyio.CancelScope()
    if session := Headers(scope=scope).get(MCP_SESSION_ID_HEADER):
        if asked.method == "tools/call":
            _cancellable[session, asked.id] = cancel_scope
        elif asked.method == "notifications/cancelled":
            _cancellable.pop((session, params.cancelled), cancel_scope).cancel()

    async def run_until_cancelled(work: Answer, *, fetches: bool = False) -> CallToolResult:
        with cancel_scope:
            return await run(work, fetches=fetches)
        raise AxError("interrupted", "The call was cancelled.", stored=None)

    unread: list[Message] = [{"type": "http.request", "body": body}]

    async def receive_again() -> Message:
        return unread.pop() if unread else await receive()

    async def send_with_session(message: Message) -> None:
        if message["type"] == "http.response.start" and asked.method == "initialize":
            MutableHeaders(scope=message)[MCP_SESSION_ID_HEADER] = secrets.token_hex(16)
        await send(message)

    manager = StreamableHTTPSessionManager(
        over_http.server.session_manager.app,
        json_response=params.name not in _STREAMED,
        stateless=True,
        security_settings=_UNCHECKED,
        max_request_body_size=len(body) + 1,
    )
    async with manager.run():
        await manager.handle_request(
            {**scope, over_http.RUN: run_until_cancelled}, receive_again, send_with_session
        )
