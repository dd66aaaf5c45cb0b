"""Registers a tool with the SDK, under the arguments that one server offers for it."""

import inspect
from collections.abc import Awaitable, Callable, Iterable
from inspect import Parameter
from typing import Any

from mcp.server.mcpserver import Context, MCPServer
from mcp.types import CallToolResult, ToolAnnotations

from ax.mcp import tools

Tool = Callable[..., Awaitable[CallToolResult]]


def parameters_of(tool: Tool) -> dict[str, Parameter]:
    """Return all of a tool's parameters but the `ToolCall`."""
    return dict(list(inspect.signature(tool).parameters.items())[1:])


def offer(
    server: MCPServer,
    tool: Tool,
    parameters: Iterable[Parameter],
    begin: Callable[[Context, dict[str, Any]], Awaitable[CallToolResult]],
    description: str | None = None,
) -> None:
    """List the tool with these parameters, and have `begin` called with their checked values."""

    async def offered(context: Context, **arguments: Any) -> CallToolResult:
        return await begin(context, arguments)

    # The SDK makes the schema from the signature, and finds the context by its annotation.
    context = Parameter("context", Parameter.KEYWORD_ONLY, annotation=Context)
    signature = inspect.Signature(
        [context, *(one.replace(kind=Parameter.KEYWORD_ONLY) for one in parameters)]
    )
    vars(offered)["__signature__"] = signature
    offered.__name__, offered.__doc__ = tool.__name__, description or tool.__doc__
    annotations = ToolAnnotations(read_only_hint=True) if tool in tools.READ_ONLY else None
    server.add_tool(offered, annotations=annotations, structured_output=False)
