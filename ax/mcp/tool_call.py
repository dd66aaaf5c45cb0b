"""Carries out one tool call, in all that is the same over standard input and over HTTP."""

import abc
import functools
import json
from collections.abc import Callable, Iterable
from typing import Any

from mcp.server.mcpserver import Context
from mcp.types import CallToolResult, TextContent

from ax import text
from ax.calls import mail
from ax.calls.connection import Connection
from ax.protocol import limits
from ax.protocol.errors import AxError
from ax.protocol.requests import Paging
from ax.protocol.results import Sent
from ax.text import fitting

Render = Callable[[Any, text.Command], Iterable[str]]
Result = tuple[Any, Render]
Answer = Callable[[Connection], CallToolResult]


class ToolCall(abc.ABC):
    """Each `serve` method does its work in a thread.

    The result has the command line's text, and its JSON in `_meta.ax`.
    """

    def __init__(self, context: Context) -> None:
        called = context.request_context.params or {}
        self.name: str = called.get("name", "")
        self.arguments: dict[str, Any] = called.get("arguments") or {}

    @abc.abstractmethod
    async def run(self, answer: Answer, *, fetches: bool) -> CallToolResult:
        """Call `answer` in a thread, with a connection that acts as the caller. Cancelling aborts it."""

    @abc.abstractmethod
    def await_reply(self, connection: Connection, sent: Sent, timeout: float) -> Sent:
        """Block until a stored message is answered, and return its result with the reply."""

    async def serve(self, work: Callable[[Connection], Result]) -> CallToolResult:
        def answer(connection: Connection) -> CallToolResult:
            data, render = work(connection)
            is_mail = str(data.get("id")).startswith("m_")
            rest = connection.command(f"ax messages status {data['id']}") if is_mail else None
            return self.success(connection, data, render, rest)

        return await self._carry_out(answer)

    async def serve_fetch(self, work: Callable[[Connection], Result]) -> CallToolResult:
        """Serve mail that the daemon has fitted, and that must be shown whole."""
        return await self._carry_out(lambda daemon: self.success(daemon, *work(daemon), None), fetches=True)

    async def serve_list(
        self, after: str, part: int, work: Callable[[Connection, Paging], Result]
    ) -> CallToolResult:
        """Serve as much of a view as fits, and name the call that shows the rest."""

        def again(**changes: object) -> str:
            arguments = {name: value for name, value in (self.arguments | changes).items() if value}
            return f"{self.name} {json.dumps(arguments, ensure_ascii=False)}"

        def answer(connection: Connection) -> CallToolResult:
            rest = fitting.Repeat(part or None, again)
            asked = Paging(after=after or None)
            return fitting.in_pages(
                asked, lambda page: self.success(connection, *work(connection, page), rest)
            )

        return await self._carry_out(answer)

    def success(
        self, connection: Connection, data: Any, render: Render, rest: fitting.Repeat | str | None
    ) -> CallToolResult:
        """Fit the text to the caller's harness. No harness shows `_meta` to its model, so that is not cut."""
        write = functools.partial(
            text.output, render=render, attention=connection.attention, command=connection.command
        )
        shown = write(data, None)
        if rest is not None:
            is_near = fitting.size(shown) > limits.OUTPUT_BYTES - fitting.CLOSING_BYTES
            room = (is_near and mail.output_room(connection, "mcp")) or limits.OUTPUT_BYTES
            shown = fitting.fitted(data, room, write, rest, as_json=False)
        return _result(shown, text.envelope(data, connection.attention))

    async def _carry_out(self, answer: Answer, *, fetches: bool = False) -> CallToolResult:
        try:
            return await self.run(answer, fetches=fetches)
        except AxError as error:
            return failure(error)


def failure(error: AxError) -> CallToolResult:
    return _result(text.join(text.failure(error)), {"ok": False, "error": error.as_dict()})


def _result(shown: str, envelope: dict[str, Any]) -> CallToolResult:
    content = TextContent(type="text", text=shown)
    return CallToolResult(content=[content], is_error=not envelope["ok"], _meta={"ax": envelope})
