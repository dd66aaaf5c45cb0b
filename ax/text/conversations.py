"""Renders open requests, threads, search results and the board as text."""

from __future__ import annotations

from typing import TYPE_CHECKING, cast

from ax.text import QUIET, WARN, Command, Row, duration, ending, fenced, mail, moment, quoted, row, tasks

if TYPE_CHECKING:
    from ax.protocol.results import Content, Entry, Owed, Page, Post, Status, Todo


def todo(result: Todo, command: Command) -> list[str]:
    owed = result["counts"]["owes"]
    sections = (
        (f"You owe {owed} answer{'s' * (owed != 1)}:", result["owes"]),
        ("Unread:", result["unread"]),
        ("You await an answer:", result["awaits"]),
    )
    lines = [
        line
        for title, items in sections
        if items
        for line in (title, *(_owed(one, command, "  ") for one in items))
    ]
    if result["has_more"]:
        lines.append(f"All requests: {command('ax messages pending')}")
        lines.append(f"All unread mail: {command('ax messages inbox')}")
    return lines or [f"Nothing waits for {result['mailbox']}."]


def pending(page: Page[Owed], command: Command) -> list[str]:
    return [*(_owed(one, command) for one in page["items"]), *ending(page)] or ["No open requests."]


def marked(status: Status, command: Command) -> list[str]:
    if task := status.get("task"):
        pending = f": {status['reason']}" if status["reason"] else ""
        verb = "has" if task["state"] == "failed" else "is"
        return [f"The task {status['id']} {verb} {task['state']}{pending}."]
    return [f"{status['id']} is marked {outcome['state']}." for outcome in [status["outcome"]] if outcome]


def resolved(status: Status, command: Command) -> list[str]:
    return [f"{status['id']} needs no answer any more. It is {status['label']}."]


def entries(page: Page[Entry], command: Command) -> list[str]:
    return [*(line for entry in page["items"] for line in _entry(entry, command)), *ending(page)] or [
        "Nothing found."
    ]


def posted(post: Post, command: Command) -> list[str]:
    return [f"Posted from {post['worktree']}."]


def board(page: Page[Post], command: Command) -> list[str]:
    lines = [line for post in page["items"] for line in (_post(post), *fenced(post["text"]))]
    return [*lines, *ending(page)] or ["The board is empty."]


def _post(post: Post) -> Row:
    when, author, folder, branch = moment(post["at"]), post["author"], post["worktree"], post["branch"]
    cells = {"posted": (when, QUIET), "by": author, "folder": folder, "branch": branch}
    return Row(row(when, author, folder, branch), cells)


def _owed(one: Owed, command: Command, indent: str = "") -> Row:
    """Render one request. Its ID appears only in the command, because an ID costs a dozen tokens."""
    first, *others = one["to"].split(",")
    to = f"{first} and {len(others)} more" if len(others) > 2 else one["to"]
    who = f"from {mail.sender(one)}" if one["direction"] == "incoming" else f"to {to} ({one['label']})"
    stale = one["why_stale"] and f"stale: {one['why_stale']}"
    task = one.get("task")
    state = (
        (f"task of {task['queue']}" if "queue" in task else f"task {tasks.standing(task)}") if task else None
    )
    state = state or one["outcome"]
    age, following = f"{duration(one['age'])} ago", f"-> {command(one['next'])}"
    cells = {
        "who": who,
        "sent": (age, QUIET),
        "state": (row(state, stale), WARN),
        "subject": one["subject"],
    }
    line = row(who, age, quoted(one["subject"]), state, stale, following)
    return Row(indent + line, cells, following)


def _entry(entry: Entry, command: Command) -> list[str]:
    outcome = entry["outcome"]
    facts = (
        entry["request"] and "request",
        outcome and outcome["state"],
        entry["state"] != "fetched" and entry["label"],
        entry.get("pruned") and "pruned",
    )
    marks = ", ".join(fact for fact in facts if isinstance(fact, str))
    line = row(
        entry["id"],
        moment(entry["sent_at"]),
        f"{mail.sender(entry)} to {entry['to']}",
        marks and f"[{marks}]",
        quoted(entry["subject"]),
        outcome and outcome["note"] and f"note: {quoted(outcome['note'])}",
    )
    cells = {
        "id": entry["id"],
        "sent": (moment(entry["sent_at"]), QUIET),
        "from": mail.sender(entry),
        "to": entry["to"],
        "state": (marks, mail.style_of(entry["state"])),
        "subject": entry["subject"],
    }
    line = Row(line, cells, outcome["note"] and f"note: {quoted(outcome['note'])}" if outcome else None)
    if "body" in entry:
        return [line, *mail.content(cast("Content", entry))]
    if entry["preview"] is None and entry["state"] == "delivered":
        return [line, f"  Not fetched: {command('ax messages fetch ' + entry['id'])}"]
    return [line, *(fenced(entry["preview"]) if entry["preview"] else [])]
