"""Sends, fetches and waits for mail, each of which can take several requests. All front ends share this."""

from __future__ import annotations

import contextlib
import json
import os
import time
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Literal

from ax.calls import files
from ax.calls.connection import LOST, Connection, absolute
from ax.protocol import limits
from ax.protocol.errors import AxError
from ax.protocol.ids import new_id
from ax.protocol.path_spelling import readable
from ax.protocol.requests import Paging
from ax.protocol.requests.conversations import Thread
from ax.protocol.requests.mail import AwaitArrival, Draft, Fetch, Output, OutputRoom, Send, Wait

if TYPE_CHECKING:
    from ax.protocol.results import Entry, Message, Page, Sent

Paths = Iterable[str | os.PathLike[str]]

# A wait gives a daemon that is busy or stuck this long past its own timeout to answer.
_GRACE_SECONDS = 15
_ROOM_SECONDS = 10


def draft(
    connection: Connection,
    text: str,
    *,
    cc: Iterable[str] = (),
    refs: Paths = (),
    attach: Paths = (),
    **fields: Any,
) -> Draft:
    attached, room = [], limits.FILES_BYTES
    for path in attach:
        content = files.read(connection, path, max(0, room))
        attached.append((readable(os.path.basename(path)), content))
        room -= len(content)
    copied = [address.strip() for some in cc for address in some.split(",") if address.strip()]
    return Draft(
        new_id("m"),
        text,
        cc=copied,
        refs=[readable(absolute(path)) for path in refs],
        files=attached,
        **fields,
    )


def send(connection: Connection, request: Send) -> list[Sent]:
    """Store the drafts. A retry has the same IDs, so losing the daemon never stores a message twice."""
    connection.connect()
    first = request.drafts[0].id
    try:
        sent: list[Sent] = connection.call(request)
    except KeyboardInterrupt:
        if not request.settle:
            raise
        raise _perhaps_stored(connection, AxError("interrupted", "Interrupted."), first) from None
    except AxError as error:
        if error.stored is None and not request.dry_run:
            raise _perhaps_stored(connection, error, first) from error
        raise
    return sent


def await_reply(
    connection: Connection, sent: Sent, timeout: float | None, output: Output | None = None
) -> Sent:
    try:
        patience = limits.REPLY_WAIT_SECONDS if timeout is None else timeout
        sent["reply"] = wait(connection, Wait(patience, reply_to=sent["id"], output=output))
    except (AxError, KeyboardInterrupt) as error:
        if isinstance(error, AxError) and error.stored:
            raise
        again = connection.command(f"ax messages wait --reply-to {sent['id']}")
        raise still_stored(error, sent, again, "Do not send it again.") from None
    return sent


def send_until(
    connection: Connection,
    request: Send,
    until: Literal["delivered", "fetched"],
    timeout: float | None,
    follow: Callable[[Sent, float | None], None],
) -> Sent:
    """Store one message, and return once it has come that far. With no timeout, there is no limit.

    `follow` is called once the message is stored, with the deadline by which it has to return.
    """
    deadline = time.monotonic() + timeout if timeout else None

    def renewed() -> AwaitArrival:
        left = max(0.001, deadline - time.monotonic()) if deadline else 0
        return AwaitArrival(sent["id"], until, left, request.owner)

    try:
        [sent] = send(connection, request)
    except AxError as error:
        if error.code != "partly_failed":
            raise
        # The others are still waited for. Repeating the request stores nothing, and gives its result.
        [sent] = send(connection, request._replace(settle=False))
    try:
        follow(sent, deadline)
        arrived: Sent | None = call_across_restarts(connection, renewed(), renewed, deadline)
        if arrived is None:
            raise AxError("timeout", f"It was not {until} in time, and the daemon is stopped.")
    except (AxError, KeyboardInterrupt) as error:
        if isinstance(error, AxError) and error.stored:
            raise
        status = connection.command(f"ax {'admin' if request.owner else 'messages'} status {sent['id']}")
        raise still_stored(error, sent, status, "Do not send it again.") from None
    return {**sent, **arrived, "duplicate": sent["duplicate"]}


def fetch(
    connection: Connection,
    ids: Sequence[str],
    paging: Paging | None = None,
    save_to: str | os.PathLike[str] | None = None,
    *,
    output: Output | None = None,
    part: int | None = None,
) -> Page[Message]:
    """Fetch messages. The caller posts `Shown` once the result has reached its reader."""
    request = Fetch(ids, paging or Paging(), output, part)
    if save_to is None:
        return _fetch(connection, request)
    if part is not None:
        raise AxError("usage", "A message is saved whole, and not in parts.", "Ask for one or the other.")
    from ax.calls import saving

    folder = files.allowed(connection, save_to)
    with saving.files_to(connection, folder) as save:
        page = _fetch(connection, request._replace(save_to=folder))
        for message in page["items"]:
            save(message)
    return page


def _fetch(connection: Connection, request: Fetch) -> Page[Message]:
    page: Page[Message] = connection.call(request)
    for message in page["items"]:
        parse_data(message)
    if "next" in page:
        page["next"] = connection.command(page["next"])
    return page


def output_room(connection: Connection, output: Output) -> int | None:
    """Return how many bytes the caller's harness will show, or None if no limit is known.

    A result is at hand by now, so no failure here may keep it from being shown.
    """
    with contextlib.suppress(AxError):
        if connection.connect(start=False):
            room: int | None = connection.call(OutputRoom(output), repeatable=False, patience=_ROOM_SECONDS)
            return room
    return None


def wait(connection: Connection, request: Wait, save_to: str | os.PathLike[str] | None = None) -> Message:
    """Block for one message. The caller posts `Shown` once the result has reached its reader."""
    if save_to is None:
        return _wait(connection, request)
    if request.peek:
        raise AxError(
            "usage", "A peek fetches nothing, so there is nothing to save.", "Ask for one or the other."
        )
    import shlex

    from ax.calls import saving

    folder = files.allowed(connection, save_to)
    with saving.files_to(connection, folder) as save:
        try:
            save(message := _wait(connection, request._replace(save_to=folder)))
        except AxError as error:
            if error.code == "timeout":
                error.next = f"{error.next} --save-to {shlex.quote(folder)}"
            raise
    return message


def _wait(connection: Connection, request: Wait) -> Message:
    deadline = time.monotonic() + request.timeout if request.timeout else None

    def renewed() -> Wait:
        return request._replace(timeout=max(0.001, deadline - time.monotonic())) if deadline else request

    message: Message | None = call_across_restarts(connection, request, renewed, deadline)
    if message is None:
        again = f"ax messages wait{f' --reply-to {request.reply_to}' if request.reply_to else ''}"
        raise AxError(
            "timeout", "Nothing came in time, and the daemon is stopped.", next=connection.command(again)
        )
    parse_data(message)
    if "next" in message:
        message["next"] = connection.command(message["next"])
    return message


def call_across_restarts(
    connection: Connection,
    request: tuple[Any, ...],
    renewed: Callable[[], tuple[Any, ...]] | None = None,
    deadline: float | None = None,
) -> Any:
    """Make a request that blocks, and make it again, as `renewed` gives it, if the daemon restarts.

    This never undoes `ax daemon stop`. It returns None if the daemon is still stopped at the deadline.
    """
    crashes = 0
    while True:
        began = time.monotonic()
        try:
            patience = deadline and max(0, deadline - began) + _GRACE_SECONDS
            return connection.call(request, repeatable=False, patience=patience)
        except AxError as error:
            crashes = crashes + 1 if error.code == "daemon_lost" and time.monotonic() < began + 5 else 0
            if error.code not in LOST or crashes > 3 or not connection.starts_daemon:
                raise
            stopped = error.code == "daemon_stopping"
        while stopped and not (deadline and time.monotonic() > deadline):
            time.sleep(0.2)
            stopped = not connection.connect(start=False)
        if stopped:
            return None
        request = renewed() if renewed else request


def thread(connection: Connection, message_id: str, full: bool, paging: Paging) -> Page[Entry]:
    page: Page[Entry] = connection.call(Thread(message_id, full, paging))
    for entry in page["items"]:
        parse_data(entry)
    return page


def parse_data(message: Any) -> None:
    """Parse the message's `data` in place, since it travels as JSON text."""
    if message.get("data") is not None:
        message["data"] = json.loads(message["data"])


def _perhaps_stored(connection: Connection, error: AxError, message_id: str) -> AxError:
    return AxError(
        error.code,
        f"{error.message} {message_id} may be stored.",
        "Do not send it again unless its status says that it is unknown.",
        next=connection.command(f"ax messages status {message_id}"),
        retry="same_key",
        stored=None,
        id=message_id,
    )


def still_stored(error: AxError | KeyboardInterrupt, sent: Sent, next: str, hint: str) -> AxError:
    """Restate a failure that came after the message was stored, so that the caller does not send it again."""
    cause = error if isinstance(error, AxError) else AxError("interrupted", "Interrupted.")
    message = f"{cause.message} {sent['id']} is stored."
    return AxError(cause.code, message, hint, next=next, retry="never", stored=True, id=sent["id"])
