"""Says how a task stands, for every result that shows one."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ax.text import BAD, GOOD, QUIET, WARN, Command

if TYPE_CHECKING:
    from ax.protocol.results import HostRole, Task

STYLES = {"open": WARN, "taken": "", "done": GOOD, "failed": BAD, "cancelled": QUIET}


def on_host(role: HostRole | None) -> str:
    """Return what follows the address of an agent whose host is not one of the owner's own."""
    return "" if role in (None, "own") else f" (on a {role} host)"


def standing(task: Task) -> str:
    by = f"{', last taken' * (task['state'] not in ('taken', 'done'))} by {task['taken_by']}"
    tries = f", {task['tries']} {'try' if task['tries'] == 1 else 'tries'}"
    return task["state"] + (by if task["taken_by"] else "") + (tries if task["tries"] else "")


def introduction(task: Task) -> str:
    """Say that a message is a task which its reader took, or the result of one which they sent."""
    if "queue" not in task:
        who = f"{task['taken_by']}{on_host(task.get('taker_role'))}"
        return f"This is the result of your task, {task['state']} by {who}."
    if task["state"] == "taken":
        return f"This is your task, from the queue {task['queue']} (try {task['tries']})."
    return f"You left this task of the queue {task['queue']} {task['state']}, and it is no longer yours."


def other_endings(task_id: str, command: Command) -> list[str]:
    return [
        "To fail it: " + command(f"ax messages mark {task_id} rejected --note 'WHY'"),
        "To give it back: " + command(f"ax messages mark {task_id} deferred"),
    ]
