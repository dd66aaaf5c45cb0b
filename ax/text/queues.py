"""Renders queues and their lists of tasks as text."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ax import text
from ax.text import BAD, QUIET, WARN, Command, Row, ending, moment, quoted, row
from ax.text.tasks import STYLES, standing

if TYPE_CHECKING:
    from ax.protocol.results import ListedTask, NamedQueue, Page, QueueCounts


def created(queue: NamedQueue, command: Command) -> list[str]:
    address = queue["address"]
    return [
        f"{address} is a queue.",
        f"An agent gives it a task with: ax send {address} 'TEXT'",
        f"An agent works for it with: ax queue join {address}",
    ]


def removed(queue: NamedQueue, command: Command) -> list[str]:
    return [text.removed(queue["address"], queue.get("failed", 0))]


def joined(queue: NamedQueue, command: Command) -> list[str]:
    if warnings := queue.get("warnings"):
        take = command(f"ax queue take {queue['address']}")
        return [f"Joined {queue['address']}.", *warnings, f"Next: {take}"]
    return [f"Joined {queue['address']}. You are woken when you are idle and a task is open."]


def left(queue: NamedQueue, command: Command) -> list[str]:
    return queue.get("warnings") or [f"Left {queue['address']}. Its tasks no longer wake you."]


def queues(page: Page[QueueCounts], command: Command) -> list[str]:
    return [*map(_queue, page["items"]), *ending(page)] or ["No queues."]


def tasks(page: Page[ListedTask], command: Command) -> list[str]:
    return [*map(_task, page["items"]), *ending(page)] or ["No tasks."]


def _queue(one: QueueCounts) -> Row:
    counts = f"{one['open']} open, {one['taken']} taken, {one['done']} done, {one['failed']} failed"
    cells = {
        "queue": one["address"],
        "open": (str(one["open"]), WARN if one["open"] else ""),
        "taken": str(one["taken"]),
        "done": str(one["done"]),
        "failed": (str(one["failed"]), BAD if one["failed"] else ""),
        "agents": str(one["agents"]),
    }
    return Row(row(one["address"], counts, f"{one['agents']} joined"), cells)


def _task(one: ListedTask) -> Row:
    when, state = moment(one["sent_at"]), standing(one["task"])
    cells = {
        "id": one["id"],
        "sent": (when, QUIET),
        "from": one["from"],
        "state": (state, STYLES[one["task"]["state"]]),
        "subject": one["subject"],
    }
    return Row(row(one["id"], when, f"from {one['from']}", f"[{state}]", quoted(one["subject"])), cells)
