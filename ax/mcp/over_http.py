"""Builds the server of `/mcp`, whose caller holds a token, shares no disk with this host, and may vanish."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from inspect import Parameter
from typing import Annotated, Any, Literal, NamedTuple, Protocol

from mcp.server.mcpserver import Context, MCPServer
from mcp.types import BlobResourceContents, CallToolResult, ContentBlock, EmbeddedResource, TextContent
from pydantic import Field

from ax import text
from ax.calls import inline_files, mail
from ax.calls.connection import Connection
from ax.mcp import tools
from ax.mcp.offering import Tool, offer, parameters_of
from ax.mcp.tool_call import Answer, Render, ToolCall, failure
from ax.protocol import VERSION, limits
from ax.protocol.errors import AxError
from ax.protocol.requests.mail import Wait
from ax.protocol.results import MarkState, Message, Sent
from ax.text import fitting

_INSTRUCTIONS = (
    f"Mail with coding agents. Your token is your mailbox, so there is nothing to set up. {tools.CONDUCT} "
    "Mail stays in the inbox until `fetch` names its ID."
)
RUN = "ax.run"
"""A request's ASGI scope has its `Run` under this key."""


class Run(Protocol):
    """This does blocking work with the secret of the HTTP request."""

    async def __call__(self, work: Answer, *, fetches: bool = False) -> CallToolResult: ...


class _Change(NamedTuple):
    """Says how a tool differs here, besides having no argument that names a path."""

    description: str | None = None
    fixed: Mapping[str, object] = {}
    narrowed: Mapping[str, object] = {}
    """These parameters have other types, mostly to leave out what the daemon refuses a token."""
    required: Sequence[str] = ()


_CHANGES: dict[Tool, _Change] = {
    tools.agents: _Change(
        "Find recipients: mailboxes, on every host unless one is given.",
        narrowed={"view": Literal["mailboxes", "me"]},
    ),
    tools.send: _Change(
        "Send to an address (`to`: NAME, HOST/NAME, @TAG), or answer a message (`reply_to`: its ID).\n\n"
        "`request` asks for an answer; `wait` also blocks for it, and shows it but leaves it in the inbox. "
        "A file's content is base64, times are seconds."
    ),
    tools.ask: _Change(),
    tools.fetch: _Change(
        "Read messages by ID, with their files. Repeatable. Follow a last `Next:` line for the rest.",
        fixed={"after": ""},
        narrowed={"ids": Annotated[Sequence[str], Field(min_length=1)]},
        required=["ids"],
    ),
    tools.wait: _Change(
        "Block for one message, or for the reply to one of yours, and give its ID to fetch.",
        fixed={"peek": True},
    ),
    tools.look: _Change(
        narrowed={"view": Literal["todo", "inbox", "sent", "pending", "status", "thread", "search"]}
    ),
    tools.update: _Change(
        "Mark a received message, with `text` as the note (handled, rejected and closed end a request).\n\n"
        "Or resolve, cancel or retry your own.",
        narrowed={"action": Literal[MarkState, "resolve", "cancel", "retry"]},
    ),
}
_INSTEAD = inline_files.NO_PATHS | {
    "agent": "A token acts as its own mailbox.",
    "peek": "Every wait here only peeks.",
}


class _TokensCall(ToolCall):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        request = context.request_context.request
        assert request is not None, "this server has no other transport"
        self._run: Run = request.scope[RUN]

    async def run(self, answer: Answer, *, fetches: bool) -> CallToolResult:
        return await self._run(answer, fetches=fetches)

    def await_reply(self, connection: Connection, sent: Sent, timeout: float) -> Sent:
        """Show the reply but leave it unread, since a caller that lost this result would not know its ID."""
        try:
            header = mail.wait(connection, Wait(timeout, reply_to=sent["id"], peek=True))
            page = mail.fetch(connection, [header["id"]], output="mcp")
        except AxError as error:
            if error.stored:
                raise
            again = f"ax messages wait --reply-to {sent['id']}"
            raise mail.still_stored(error, sent, again, "Do not send it again.") from None
        finally:
            connection.close()  # The daemon takes back a fetch that its connection did not confirm.
        [sent["reply"]] = page["items"]
        if "next" in page:
            sent["reply"]["next"] = page["next"]
        return sent

    def success(
        self, connection: Connection, data: Any, render: Render, rest: fitting.Repeat | str | None
    ) -> CallToolResult:
        def without_saving(shown: Any, command: text.Command) -> Iterable[str]:
            # Each line of a sender's text begins with a fence, so none of those is dropped.
            return (line for line in render(shown, command) if not line.startswith("To save"))

        result = super().success(connection, data, without_saving, rest)
        if self.name == "fetch":
            result.content += _files(connection, data["items"])
        return result


def _files(connection: Connection, messages: Iterable[Message]) -> Iterable[ContentBlock]:
    """Yield the messages' files, up to as much as one message can hold, and say which are left out."""
    room = limits.FILES_BYTES
    for message in messages:
        size = sum(file["size"] for file in message["attachments"])
        if size > room:
            yield TextContent(type="text", text=f"The files of {message['id']} did not fit. Fetch it alone.")
            continue
        try:
            contents = inline_files.contents(connection, message)
        except AxError as error:  # A file that cannot be read must not hide the text.
            yield TextContent(type="text", text=f"The files of {message['id']} are left out. {error.message}")
            continue
        room -= size
        for number, content in enumerate(contents):
            uri = f"ax://messages/{message['id']}/attachments/{number}"
            blob = BlobResourceContents(uri=uri, mime_type="application/octet-stream", blob=content)
            yield EmbeddedResource(type="resource", resource=blob)


async def _begin(tool: Tool, context: Context, arguments: dict[str, Any]) -> CallToolResult:
    call = _TokensCall(context)
    # The SDK drops an argument that is not offered, and a message would then leave without its file.
    if unknown := sorted(call.arguments.keys() - arguments.keys()):
        hint = _INSTEAD.get(unknown[0], f"Choose from: {', '.join(arguments)}.")
        return failure(
            AxError("usage", f"Over HTTP, {call.name} has no argument {unknown[0][:200]!r}.", hint)
        )
    return await tool(call, **arguments, **_CHANGES[tool].fixed)


def _offered(tool: Tool, change: _Change) -> Iterable[Parameter]:
    for name, one in parameters_of(tool).items():
        if name not in inline_files.NO_PATHS and name not in change.fixed:
            default = Parameter.empty if name in change.required else one.default
            yield one.replace(annotation=change.narrowed.get(name, one.annotation), default=default)


def _build() -> MCPServer:
    built = MCPServer("ax", version=VERSION, log_level=None, instructions=_INSTRUCTIONS, subscriptions=False)
    for tool, change in _CHANGES.items():
        offer(built, tool, _offered(tool, change), functools.partial(_begin, tool), change.description)
    built.streamable_http_app()  # Only after this does the SDK hand out its low-level server.
    return built


server = _build()
