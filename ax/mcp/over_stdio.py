"""Builds the server of `ax mcp`. Each call has its own connection, so the daemon sees afresh who calls."""

import asyncio
import contextlib
import functools
from inspect import Parameter
from typing import Any

from mcp.server.mcpserver import Context, MCPServer
from mcp.types import CallToolResult

from ax.calls import mail
from ax.calls.connection import Connection, this_caller
from ax.mcp import tools
from ax.mcp.offering import Tool, offer, parameters_of
from ax.mcp.tool_call import Answer, ToolCall
from ax.protocol import VERSION
from ax.protocol.paths import Home
from ax.protocol.requests.mail import Shown
from ax.protocol.results import Sent

_INSTRUCTIONS = (
    "Mail between coding agents. Call `setup` once, unless you were told your address. "
    f"{tools.CONDUCT} `agent` is needed only if this session has several mailboxes."
)
_AGENT = Parameter("agent", Parameter.KEYWORD_ONLY, default="", annotation=str)


class _SessionsCall(ToolCall):
    def __init__(self, context: Context, agent: str) -> None:
        super().__init__(context)
        # One Codex daemon runs the tools of all its threads, and says here which is calling.
        meta: dict[str, Any] = dict(context.request_context.meta or {})
        thread = meta.get("threadId")
        self._caller = this_caller(
            None, agent, harness_session=thread if isinstance(thread, str) else None, wants_attention=True
        )

    async def run(self, answer: Answer, *, fetches: bool) -> CallToolResult:
        """Every success is confirmed, since a reply that a send has waited for is fetched too."""
        connection = Connection(Home(), self._caller)

        def answer_and_confirm() -> CallToolResult:
            with contextlib.closing(connection):
                result = answer(connection)
                connection.post(Shown())
                return result

        try:
            return await asyncio.to_thread(answer_and_confirm)
        except asyncio.CancelledError:
            connection.abort()  # Otherwise a waiter would go on, and fetch a message that nobody sees.
            raise

    def await_reply(self, connection: Connection, sent: Sent, timeout: float) -> Sent:
        return mail.await_reply(connection, sent, timeout, "mcp")


async def _begin(tool: Tool, context: Context, arguments: dict[str, Any]) -> CallToolResult:
    call = _SessionsCall(context, arguments.pop("agent"))
    return await tool(call, **arguments)


def _build() -> MCPServer:
    built = MCPServer("ax", version=VERSION, log_level="WARNING", instructions=_INSTRUCTIONS)
    for tool in tools.TOOLS:
        # A session shares this host's disk, and names its files with `attach`.
        parameters = [one for name, one in parameters_of(tool).items() if name != "files"]
        offer(built, tool, [*parameters, _AGENT], functools.partial(_begin, tool))
    return built


server = _build()
