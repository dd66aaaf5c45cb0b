"""Reads the queues and their tasks for `ax top`, and turns them into rows. Nothing here draws."""

from typing import NamedTuple

from ax.calls.connection import Connection
from ax.protocol import limits
from ax.protocol.errors import AxError
from ax.protocol.requests import Paging
from ax.protocol.requests.queues import ListQueues, ListTasks
from ax.protocol.results import ListedTask, Page, QueueCounts
from ax.screens.top import rows
from ax.screens.top.rows import BAD, QUIET, WARN, Row
from ax.text.tasks import standing

LOOK_SECONDS = 3
"""No overview tells of another host's tasks, and a busy queue changes many times a second."""
_TASKS = 200


class Listing(NamedTuple):
    """Names the tasks that a page shows."""

    queue: str
    everything: bool = False


def read(connection: Connection) -> Page[QueueCounts]:
    found: Page[QueueCounts] = connection.call(ListQueues(Paging(limits.LARGEST_PAGE)))
    return found


def read_tasks(connection: Connection, listing: Listing) -> Page[ListedTask] | AxError:
    try:
        found: Page[ListedTask] = connection.call(ListTasks(*listing, Paging(_TASKS)))
    except AxError as error:
        return error
    return found


def counts(queue: QueueCounts) -> str:
    return f"{queue['open']} open, {queue['taken']} taken, {queue['done']} done, {queue['failed']} failed"


def joined(queue: QueueCounts) -> str:
    """A queue's host names only some of many agents, and none to a host that may not take its tasks."""
    named, others = ", ".join(queue["joined"]), queue["agents"] - len(queue["joined"])
    if not named:
        return f"{others} joined"
    return f"joined by {named}" + (f" and {others} more" if others else "")


def queue_rows(found: Page[QueueCounts]) -> list[Row]:
    def one(queue: QueueCounts) -> Row:
        cells = (
            (queue["address"], "bold"),
            (f"{queue['open']} open", WARN if queue["open"] else QUIET),
            (f"{queue['taken']} taken", "" if queue["taken"] else QUIET),
            (f"{queue['done']} done", QUIET),
            (f"{queue['failed']} failed", BAD if queue["failed"] else QUIET),
            (joined(queue), QUIET),
        )
        return Row(queue["address"], cells, queue=queue["address"])

    return [*map(one, found["items"]), *map(rows.unasked, found.get("errors", ()))]


def task_rows(found: Page[ListedTask], now: float) -> list[Row]:
    def one(item: ListedTask) -> Row:
        cells = (
            (rows.age(item["sent_at"], now), QUIET),
            (item["from"], ""),
            (standing(item["task"]), rows.TASK_STYLES[item["task"]["state"]]),
            (item["subject"] or item["id"], ""),
        )
        return Row(f"{item['from']} {item['id']}", cells, task=item["id"])

    return [one(item) for item in found["items"]]
