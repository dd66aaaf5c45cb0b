"""Carries out one tool call. Each has its own connection, so the daemon works out afresh who is calling."""

import asyncio
import contextlib
from collections.abc import Callable, Iterable
from typing import Any

from mcp.server.mcpserver import Context
from mcp.types import CallToolResult, TextContent

from ax import text
from ax.calls.connection import Connection, this_caller
from ax.protocol.errors import AxError
from ax.protocol.paths import Home
from ax.protocol.requests.mail import Shown

Render = Callable[[Any, text.Command], Iterable[str]]
Work = Callable[[Connection], tuple[Any, Render]]


async def serve(context: Context, agent: str, work: Work) -> CallToolResult:
    """Do the work in a thread. The result has the command line's text, and its JSON in `_meta.ax`."""
    # One Codex daemon runs the tools of all its threads, and says here which is calling.
    meta: dict[str, Any] = dict(context.request_context.meta or {})
    thread = meta.get("threadId")
    caller = this_caller(
        None, agent, harness_session=thread if isinstance(thread, str) else None, wants_attention=True
    )
    connection = Connection(Home(), caller)
    try:
        return await asyncio.to_thread(_carry_out, connection, work)
    except asyncio.CancelledError:
        connection.abort()  # Otherwise a waiter would go on, and fetch a message that nobody sees.
        raise


def _carry_out(connection: Connection, work: Work) -> CallToolResult:
    with contextlib.closing(connection):
        try:
            data, render = work(connection)
        except AxError as error:
            return _result(text.failure(error), {"ok": False, "error": error.as_dict()})
        connection.post(Shown())
        lines = text.success(render(data, connection.command), connection.attention, connection.command)
        return _result(lines, text.envelope(data, connection.attention))


def _result(lines: Iterable[str], envelope: dict[str, Any]) -> CallToolResult:
    content = TextContent(type="text", text=text.join(lines))
    return CallToolResult(content=[content], is_error=not envelope["ok"], _meta={"ax": envelope})
