"""Takes a task, which can take several requests. All front ends share this."""

from __future__ import annotations

import os
import time
from typing import TYPE_CHECKING

from ax.calls import files, mail
from ax.calls.connection import Connection
from ax.protocol.errors import AxError
from ax.protocol.ids import new_id
from ax.protocol.requests.mail import Output
from ax.protocol.requests.queues import Take

if TYPE_CHECKING:
    from ax.protocol.results import Message


def take(
    connection: Connection,
    queue: str,
    timeout: float | None = None,
    *,
    save_to: str | os.PathLike[str] | None = None,
    output: Output | None = None,
    client: str | None = None,
) -> Message:
    """Block for one task. The caller posts `Shown` once it has reached its reader, or it is given back."""
    request = Take(queue, new_id("l"), timeout, output, client=client)
    deadline = time.monotonic() + timeout if timeout else None
    if save_to is None:
        return _take(connection, request, deadline)
    from ax.calls import saving

    folder = files.allowed(connection, save_to)
    with saving.files_to(connection, folder) as save:
        # A take is confirmed on its own socket. If that is lost, the same token gets the same task again.
        while True:
            task = _take(connection, request._replace(save_to=folder), deadline)
            closed_before = connection.sockets_closed
            save(task)
            if connection.sockets_closed == closed_before:
                return task
            request = _with_time_left(request, deadline)


def _with_time_left(request: Take, deadline: float | None) -> Take:
    return request._replace(timeout=max(0.001, deadline - time.monotonic())) if deadline else request


def _take(connection: Connection, request: Take, deadline: float | None) -> Message:
    task: Message | None = mail.call_across_restarts(
        connection, request, lambda: _with_time_left(request, deadline), deadline
    )
    if task is None:
        raise AxError("timeout", "No task came in time, and the daemon is stopped.")
    mail.parse_data(task)
    if "next" in task:
        task["next"] = connection.command(task["next"])
    return task
