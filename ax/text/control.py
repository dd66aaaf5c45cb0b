"""Renders the results of a wake and of a resume as text."""

from __future__ import annotations

import shlex
from typing import TYPE_CHECKING

from ax.text import Command, fenced
from ax.text import mail as render

if TYPE_CHECKING:
    from ax.protocol.requests.control import Resumed, Woken
    from ax.protocol.results import Preview, Sent

_FALLBACKS = {"tmux": "typed into its tmux pane", "command": "taken by your command"}


def woken(result: Woken, command: Command) -> list[str]:
    name, count, via = result["name"], len(result["ids"]), result["via"]
    lines = [f"{name} has nothing unread, so no notice was given."]
    if via is not None:
        how = _FALLBACKS.get(via, f"handed to its {via} session")
        lines = [f"A notice of {count} message{'s' * (count != 1)} for {name} was {how}."]
    if result["route"]:
        fallback = (
            f"command {shlex.join(result['command'])}"
            if result["command"]
            else f"tmux {result['pane'] or ''}"
        )
        lines.append(f"Route: {fallback.strip()}. To turn it off: ax admin wake {name} --off")
    if result["warning"]:
        lines.append(f"Warning: {result['warning']}")
    return lines + ([f"Next: ax admin status {result['ids'][0]}"] if via else [])


def fallback_off(result: Woken, command: Command) -> list[str]:
    return [f"{result['name']} now has no route, and only its harness wakes it."]


def would_resume(result: Preview, resumed: Resumed, command: Command) -> list[str]:
    action = "is running, and would be notified" if resumed["was_running"] else "would be resumed"
    return [*render.preview(result, command), f"{_session(resumed)} {action}."]


def resumed(result: Sent, shown: Resumed, command: Command) -> list[str]:
    *lines, following = render.sent(result, command, owner=True)
    if shown["output"] is None:
        why = "it is running" if shown["was_running"] else "nothing is unread"
        return [*lines, f"{_session(shown)} was not resumed, since {why}.", following]
    said = fenced(shown["output"]) if shown["output"].strip() else []
    unread = "" if result["state"] == "fetched" else ", without fetching the message"
    return [*lines, f"{_session(shown)} was resumed, and has ended its turn{unread}.", *said, following]


def _session(shown: Resumed) -> str:
    return f"The {shown['harness']} session {shown['session']}"
