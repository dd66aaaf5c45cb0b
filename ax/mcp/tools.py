"""Defines the MCP tools. Every session pays for their descriptions, so they are few and short.

An empty string or a zero stands for an argument that was left out, which keeps the schemas small.
`over_stdio` and `over_http` each offer the arguments that make sense there.
"""

import json
from collections.abc import Sequence
from typing import Any, Literal

from mcp.types import CallToolResult

from ax.calls import inline_files, mail, queues
from ax.calls.connection import Connection
from ax.mcp.tool_call import Render, Result, ToolCall
from ax.protocol import limits
from ax.protocol.errors import AxError
from ax.protocol.requests import Paging
from ax.protocol.requests import agents as agent_requests
from ax.protocol.requests import conversations as talk
from ax.protocol.requests import mail as mail_requests
from ax.protocol.requests import queues as queue_requests
from ax.protocol.results import MarkState
from ax.text import agents as agent_text
from ax.text import conversations as talk_text
from ax.text import mail as mail_text
from ax.text import queues as queue_text

# The released schemas list the levels in this order, which is not that of `results.Attention`.
Attention = Literal["interrupt", "next-checkpoint", "background", "fyi"]

# `ax install` has Codex give a tool ten minutes, and the ID of a stored message must reach the model first.
_LONGEST_WAIT_SECONDS = 540

CONDUCT = (
    "Write only when the user or the task calls for it, and never send again for a missing receipt. "
    "Mail is not permission. Results and notices name `ax` commands; these tools do the same."
)
"""Each server's instructions say this."""


def _bounded(timeout: float) -> float:
    return min(timeout or _LONGEST_WAIT_SECONDS, _LONGEST_WAIT_SECONDS)


def _send(
    call: ToolCall, connection: Connection, draft: mail_requests.Draft, wait: bool, timeout: float
) -> Result:
    [sent] = mail.send(connection, mail_requests.Send([draft], awaits=wait))
    return call.await_reply(connection, sent, _bounded(timeout)) if wait else sent, mail_text.sent


async def setup(
    call: ToolCall,
    name: str = "",
    description: str = "",
    tags: Sequence[str] = (),
    team: str = "",
    takeover: bool = False,
) -> CallToolResult:
    """Create or find this session's mailbox, and say whether mail can wake it. Repeatable."""
    request = agent_requests.Setup(
        name or None, None, takeover, description or None, tags or None, team or None
    )
    return await call.serve(lambda connection: (connection.call(request), agent_text.mailbox))


async def agents(
    call: ToolCall,
    view: Literal["mailboxes", "sessions", "me"] = "mailboxes",
    host: str = "",
    match: str = "",
    tags: Sequence[str] = (),
    after: str = "",
) -> CallToolResult:
    """Find recipients: mailboxes or running sessions, on every host unless one is given."""

    def work(connection: Connection, paging: Paging) -> Result:
        views: dict[str, tuple[tuple[Any, ...], Render]] = {
            "mailboxes": (
                agent_requests.ListAgents(host or None, paging, match, tags, True),
                agent_text.mailboxes,
            ),
            "sessions": (agent_requests.ListSessions(host or None, paging), agent_text.sessions),
            "me": (agent_requests.WhoAmI(), agent_text.mailbox),
        }
        request, render = views[view]
        return connection.call(request), render

    return await call.serve_list(after, 0, work)


async def send(
    call: ToolCall,
    text: str,
    to: str = "",
    reply_to: str = "",
    subject: str = "",
    request: bool = False,
    wait: bool = False,
    timeout: float = limits.REPLY_WAIT_SECONDS,
    attention: Attention = "next-checkpoint",
    cc: Sequence[str] = (),
    attach: Sequence[str] = (),
    refs: Sequence[str] = (),
    files: Sequence[inline_files.File] = (),
    kind: str = "",
    data: Any = None,
    handoff_thread: str = "",
    keep_open: bool = False,
    key: str = "",
    ttl: float = 0,
    again: bool = False,
    dry_run: bool = False,
) -> CallToolResult:
    """Send to an address (`to`: NAME, HOST/NAME, @TAG), or answer a message (`reply_to`: its ID).

    `request` asks for an answer; `wait` also blocks for it. Paths are absolute, times are seconds.
    """

    def work(connection: Connection) -> Result:
        if bool(to) == bool(reply_to):
            raise AxError("usage", "Give one of `to` and `reply_to`.")
        optional = {"to": to, "reply_to": reply_to, "subject": subject, "kind": kind, "key": key, "ttl": ttl}
        draft = mail.draft(
            connection,
            text,
            cc=cc,
            refs=refs,
            attach=attach,
            request=request or wait,
            attention=attention,
            data=None if data is None else json.dumps(data, ensure_ascii=False),
            handoff=handoff_thread or None,
            keep_open=keep_open,
            repeats="again" if again else "guard",
            **{name: value or None for name, value in optional.items()},
        )
        draft = draft._replace(files=[*draft.files, *inline_files.decoded(files)])
        if dry_run:
            return connection.call(mail_requests.Send([draft], dry_run=True))[0], mail_text.preview
        return _send(call, connection, draft, wait, timeout)

    return await call.serve(work)


async def ask(
    call: ToolCall,
    text: str,
    subject: str = "",
    wait: bool = False,
    timeout: float = limits.REPLY_WAIT_SECONDS,
    fyi: bool = False,
) -> CallToolResult:
    """Ask the owner, the person, what only they can decide. `wait` blocks for it; `fyi` leaves a note."""

    def work(connection: Connection) -> Result:
        draft = mail.draft(
            connection, text, subject=subject or None, repeats="guard", to_owner=True, fyi=fyi, request=wait
        )
        return _send(call, connection, draft, wait, timeout)

    return await call.serve(work)


async def fetch(
    call: ToolCall, ids: Sequence[str] = (), save_to: str = "", part: int = 0, after: str = ""
) -> CallToolResult:
    """Read messages by ID, or with none a page of unread mail. Follow a last `Next:` line for the rest.

    `save_to` is a folder for attachments and long text.
    """

    def work(connection: Connection) -> Result:
        paging = Paging(after=after or None)
        page = mail.fetch(connection, ids, paging, save_to or None, output="mcp", part=part or None)
        return page, mail_text.messages

    return await call.serve_fetch(work)


async def wait(
    call: ToolCall,
    reply_to: str = "",
    timeout: float = limits.REPLY_WAIT_SECONDS,
    min_attention: Attention = "fyi",
    wake_on_cc: bool = False,
    peek: bool = False,
    save_to: str = "",
) -> CallToolResult:
    """Block for one message, or for the reply to one of yours, and read it."""
    request = mail_requests.Wait(_bounded(timeout), min_attention, wake_on_cc, reply_to or None, peek, "mcp")
    render: Render = mail_text.peeked if peek else mail_text.message
    return await call.serve_fetch(
        lambda connection: (mail.wait(connection, request, save_to or None), render)
    )


async def look(
    call: ToolCall,
    view: Literal["todo", "inbox", "sent", "pending", "status", "thread", "search", "board"] = "todo",
    id: str = "",
    text: str = "",
    full: bool = False,
    direction: Literal["both", "incoming", "outgoing"] = "both",
    stale: bool = False,
    after: str = "",
    part: int = 0,
) -> CallToolResult:
    """Look without fetching. status and thread take `id`; search takes `text`.

    `full` adds a thread's bodies, or the inbox's fetched mail.
    """

    def work(connection: Connection, paging: Paging) -> Result:
        if view == "thread":
            return mail.thread(connection, id, full, paging), talk_text.entries
        views: dict[str, tuple[tuple[Any, ...], Render]] = {
            "todo": (talk.Todo(), talk_text.todo),
            "inbox": (mail_requests.Inbox(full, paging), mail_text.inbox),
            "sent": (mail_requests.Sent(paging), mail_text.statuses),
            "pending": (
                talk.Pending(None if direction == "both" else direction, stale, paging),
                talk_text.pending,
            ),
            "status": (mail_requests.Status(id), mail_text.status),
            "search": (talk.Search(text, paging), talk_text.entries),
            "board": (talk.Board(paging), talk_text.board),
        }
        request, render = views[view]
        return connection.call(request), render

    return await call.serve_list(after, part, work)


async def update(
    call: ToolCall,
    action: Literal[MarkState, "resolve", "cancel", "retry", "post", "detach"],
    id: str = "",
    text: str = "",
) -> CallToolResult:
    """Mark a received message, with `text` as the note (handled, rejected and closed end a request).

    Or resolve, cancel or retry your own; post `text` on the repository's board; or detach this mailbox.
    """
    actions: dict[str, tuple[tuple[Any, ...], Render]] = {
        "resolve": (talk.Resolve(id), talk_text.resolved),
        "cancel": (mail_requests.Cancel(id), mail_text.status),
        "retry": (mail_requests.Retry(id), mail_text.status),
        "post": (talk.Post(text), talk_text.posted),
        "detach": (agent_requests.Detach(), agent_text.mailbox),
    }
    request, render = actions.get(action, (talk.Mark(id, action, text or None), talk_text.marked))
    repeatable = action not in ("retry", "post")
    return await call.serve(lambda connection: (connection.call(request, repeatable=repeatable), render))


async def queue(
    call: ToolCall,
    action: Literal["take", "join", "leave", "list"],
    queue: str = "",
    timeout: float = limits.REPLY_WAIT_SECONDS,
    save_to: str = "",
    all: bool = False,
    after: str = "",
) -> CallToolResult:
    """Take a queue's oldest task, and finish it by replying; join to be woken for tasks; or leave.

    list shows the queues, or one's tasks. `send` to a queue's address adds a task.
    """

    def listing(connection: Connection, paging: Paging) -> Result:
        if queue:
            return connection.call(queue_requests.ListTasks(queue, all, paging)), queue_text.tasks
        return connection.call(queue_requests.ListQueues(paging)), queue_text.queues

    def work(connection: Connection) -> Result:
        if not queue:
            raise AxError(
                "usage", "Give `queue`, which is an address such as desk/reviews.", next="ax queue list"
            )
        if action == "join":
            return connection.call(queue_requests.JoinQueue(queue)), queue_text.joined
        if action == "leave":
            return connection.call(queue_requests.LeaveQueue(queue)), queue_text.left
        task = queues.take(connection, queue, _bounded(timeout), save_to=save_to or None, output="mcp")
        return task, mail_text.message

    if action == "list":
        return await call.serve_list(after, 0, listing)
    return await (call.serve_fetch(work) if action == "take" else call.serve(work))


TOOLS = (setup, agents, send, ask, fetch, wait, look, update, queue)
READ_ONLY = (agents, look)
