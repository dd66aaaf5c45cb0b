"""Renders mailboxes and sessions as text."""

from __future__ import annotations

import shlex
from typing import TYPE_CHECKING

from ax.text import Command, duration, ending, quoted, row

if TYPE_CHECKING:
    from ax.protocol.results import Mailbox, Page, Session


def mailbox(shown: Mailbox, command: Command) -> list[str]:
    session = shown["session"]
    lines = [row(shown["address"], shown["harness"], shown["workspace"])]
    if "why" in shown:
        lines.append(f"This is you, because {shown['why']}.")
    if about := row(*_about(shown)):
        lines.append(about)
    if session and session["id"]:
        reach = "reachable" if session["reachable"] else "not reachable"
        lines.append(f"Session {session['id']}: {reach}. {session['reason'] or ''}".rstrip())
    elif shown["attached"] is not None:
        lines.append((session and session["reason"]) or "No session is attached.")
    if shown["route"] and not session:
        lines.append(f"It is woken by {shown['route']}.")
    if shown["paused"]:
        lines.append("The owner has paused it: mail arrives, and does not wake it.")
    if "handle" in shown:
        lines.append(f"Handle, shown only now; give it to --agent: {shown['handle']}")
    lines += [f"Warning: {warning}" for warning in shown.get("warnings", ())]
    if waiting := shown.get("waiting"):
        lines.append(
            f"Next: ax messages fetch {' '.join(waiting)} --agent {shown.get('handle', shown['name'])}"
        )
    elif backlog := _backlog(shown):
        lines.append(backlog)
    return lines


def mailboxes(page: Page[Mailbox], command: Command) -> list[str]:
    lines = [row(one["address"], summary(one)) for one in page["items"]]
    return [*(lines or ["No mailboxes."]), *ending(page)]


def summary(one: Mailbox) -> str:
    woken = one["route"] and f"woken by {one['route']}"
    paused = "paused" if one["paused"] else None
    return row(one["harness"], _presence(one), paused, woken, _backlog(one), one["workspace"], *_about(one))


def sessions(page: Page[Session], command: Command) -> list[str]:
    lines = [
        row(
            shlex.quote(one["address"]),
            one["session"],
            one["status"],
            f"mailbox {one['mailbox']}" if one["mailbox"] else "no mailbox",
            one["workspace"] not in one["address"] and one["workspace"],
            not one["reachable"] and "not reachable:",
            one["reason"],
        )
        for one in page["items"]
    ]
    return [*lines, *ending(page)] or ["No session is running."]


def _presence(shown: Mailbox) -> str | None:
    if session := shown["session"]:
        return f"attached ({session['status']})" if session["reachable"] else "attached (not reachable)"
    return None if shown["attached"] is None else "not attached"


def _backlog(shown: Mailbox) -> str | None:
    return (
        f"{shown['unfetched']} unfetched, oldest {duration(shown['oldest_age'] or 0)}"
        if shown["unfetched"]
        else None
    )


def _about(shown: Mailbox) -> list[str | None]:
    team = f"team {shown['team']}" if shown["team"] not in (None, "default") else None
    return [team, " ".join(f"@{tag}" for tag in shown["tags"]), quoted(shown["description"])]
