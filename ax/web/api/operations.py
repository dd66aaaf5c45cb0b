"""Carries out each operation of the API, and lists them. A handler's docstring is its public description."""

import json
import time
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from starlette.requests import Request
from starlette.responses import Response

from ax.calls import inline_files, mail
from ax.calls.connection import PATIENCE_SECONDS, Connection
from ax.protocol import results
from ax.protocol.errors import AxError
from ax.protocol.requests import Paging
from ax.protocol.requests.agents import ListAgents
from ax.protocol.requests.mail import Cancel, Inbox, Send, Status, Wait
from ax.web.api.inputs import OWNER, AgentsQuery, InboxQuery, Input, Letter, NewMessage, Reply
from ax.web.gateway import Visitor, success, while_connected

_AN_INSTANT = 0.001  # To the daemon, a timeout of zero is no limit.


async def send(visitor: Visitor, request: Request, body: NewMessage) -> Response:
    """Send a message.

    The status is 201 once it is stored, and 200 for a dry run or for a repeat of a key.
    """
    if body.to.lower() == OWNER:
        return await _store(visitor, request, body, to_owner=True, fyi=body.fyi, handoff=body.handoff_thread)
    if body.fyi:
        hint = 'For mail that wakes nobody, give "attention": "fyi".'
        raise AxError("usage", f"`fyi` is only for a message to `{OWNER}`.", hint)
    return await _store(visitor, request, body, to=body.to, handoff=body.handoff_thread)


async def reply(visitor: Visitor, request: Request, body: Reply) -> Response:
    """Answer a message, in its thread.

    The statuses are those of a send.
    """
    return await _store(visitor, request, body, reply_to=request.path_params["id"], keep_open=body.keep_open)


async def _store(visitor: Visitor, request: Request, letter: Letter, **destination: Any) -> Response:
    fields: dict[str, Any] = {
        "subject": letter.subject,
        "cc": letter.cc,
        "request": letter.request,
        "attention": letter.attention,
        "kind": letter.kind,
        "data": _as_text(letter.data),
        "ttl": letter.ttl,
        "key": _key(request, letter),
    }

    def work(connection: Connection) -> results.Sent:
        draft = mail.draft(connection, letter.text, **fields, **destination)
        draft = draft._replace(files=inline_files.decoded(letter.files))
        return mail.send(connection, Send([draft], dry_run=letter.dry_run))[0]

    sent = await visitor.run(work)
    return success(sent, 200 if letter.dry_run or sent["duplicate"] else 201)


def _as_text(data: object) -> str | None:
    try:
        return (
            None
            if data is None
            else json.dumps(data, ensure_ascii=False, separators=(",", ":"), allow_nan=False)
        )
    except ValueError as error:
        message = "The data has NaN, or a number that is too large."
        raise AxError("invalid_data", message, "Send it as a string.") from error


def _key(request: Request, letter: Letter) -> str | None:
    header = request.headers.get("idempotency-key")
    if header is None:
        return letter.key
    key = header.encode("latin-1").decode(errors="backslashreplace")  # Starlette reads headers as Latin-1.
    if not key:
        raise AxError("usage", "The Idempotency-Key is empty.", "Give it a value, or leave it out.")
    if letter.key not in (None, key):
        raise AxError("usage", "The Idempotency-Key and the field `key` differ.", "Give one of them.")
    return key


async def status(visitor: Visitor, request: Request, _: Input) -> Response:
    """Show what is known of a message."""
    return success(await visitor.call(Status(request.path_params["id"])))


async def cancel(visitor: Visitor, request: Request, _: Input) -> Response:
    """Cancel your own message, unless it was fetched."""
    return success(await visitor.call(Cancel(request.path_params["id"])))


async def fetch(visitor: Visitor, request: Request, _: Input) -> Response:
    """Read a message, with its files.

    This takes it out of the inbox. It can be repeated, and then `repeat` is true.
    """

    def work(connection: Connection) -> dict[str, Any]:
        [message] = mail.fetch(connection, [request.path_params["id"]])["items"]
        files = [_with_content(connection, message, at) for at in range(len(message["attachments"]))]
        return {**message, "attachments": files}

    return success(await visitor.run(work, fetches=True))


def _with_content(connection: Connection, message: results.Message, number: int) -> dict[str, Any]:
    file = message["attachments"][number]
    try:
        return {**file, "content": inline_files.content(connection, message, number)}
    except AxError as error:  # To fail for a file that cannot be read would keep its message unread for ever.
        if error.code not in ("damaged_store", "internal_error"):
            raise
        return {**file, "content": None, "problem": error.message}


async def inbox(visitor: Visitor, request: Request, query: InboxQuery) -> Response:
    """List unfetched mail, oldest first, or wait for some.

    This fetches nothing, and any number of readers may wait. If nothing comes in time, the page is empty.
    """
    if query.after and query.wait:
        raise AxError("usage", "Only the first page can be waited for.", "Leave out `after` or `wait`.")
    if query.reply_to and (query.after or query.all):
        raise AxError("usage", "`reply_to` gives one reply, and no list.", "Leave out `after` and `all`.")
    look = _await_reply if query.reply_to else _await_page
    return success(await while_connected(request, look(visitor, query)))


async def _await_page(visitor: Visitor, query: InboxQuery) -> results.Page[results.Header]:
    deadline = time.monotonic() + query.wait
    listing = Inbox(query.all, Paging(query.limit, query.after or None))
    # This is a loop because another reader may fetch a message between the peek and the listing.
    while True:
        page: results.Page[results.Header] = await visitor.call(listing)
        left = deadline - time.monotonic()
        if page["items"] or left <= 0 or not await _peek(visitor, left):
            return page


async def _await_reply(visitor: Visitor, query: InboxQuery) -> results.Page[results.Header]:
    found = await _peek(visitor, query.wait or _AN_INSTANT, query.reply_to)
    return {"items": [found] if found else [], "has_more": False, "next_after": None}


async def _peek(visitor: Visitor, seconds: float, reply_to: str | None = None) -> results.Header | None:
    wait = Wait(seconds, wake_on_cc=True, reply_to=reply_to, peek=True)
    try:
        header: results.Header = await visitor.call(
            wait, repeatable=False, patience=seconds + PATIENCE_SECONDS
        )
    except AxError as error:
        if error.code != "timeout":
            raise
        return None
    return header


async def agents(visitor: Visitor, request: Request, query: AgentsQuery) -> Response:
    """List the mailboxes of every host."""
    paging = Paging(query.limit, query.after or None)
    listing = ListAgents(query.host or None, paging, query.match or None, query.tags, query.all_hosts)
    return success(await visitor.call(listing))


class Operation(NamedTuple):
    method: str
    path: str
    handler: Callable[[Visitor, Request, Any], Awaitable[Response]]
    takes: type[Input]
    """This is read from the body of a POST, and from the query of a GET."""
    gives: dict[int, Any]
    """This has the type of `data` for each status of a success."""


_STORED = {201: results.Sent, 200: results.Sent | results.Preview}
OPERATIONS = (
    Operation("POST", "/messages", send, NewMessage, _STORED),
    Operation("GET", "/messages/{id}", status, Input, {200: results.Status}),
    Operation("POST", "/messages/{id}/fetch", fetch, Input, {200: results.Message}),
    Operation("POST", "/messages/{id}/reply", reply, Reply, _STORED),
    Operation("POST", "/messages/{id}/cancel", cancel, Input, {200: results.Status}),
    Operation("GET", "/inbox", inbox, InboxQuery, {200: results.Page[results.Header]}),
    Operation("GET", "/agents", agents, AgentsQuery, {200: results.Page[results.Mailbox]}),
)
