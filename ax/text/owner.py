"""Renders the owner's log, threads, feed and pauses as text."""

from __future__ import annotations

import itertools
from typing import TYPE_CHECKING

from ax.text import Command, ending, fenced, mail, moment, quoted, row

if TYPE_CHECKING:
    from ax.protocol.overview import Logged, Opened, Pair, Paused, Waiting
    from ax.protocol.results import Page

CAUSES = {
    "prompt": "Permission prompts",
    "held": "Held notices",
    "escalation": "Escalations",
    "question": "Questions",
    "braked": "Braked loops",
}

_BAR = 20


def log_line(item: Logged) -> str:
    return row(mail.status_line(item), not item["subject"] and quoted(item["preview"]))


def log(page: Page[Logged], command: Command) -> list[str]:
    return [*map(log_line, page["items"]), *ending(page)] or ["No messages."]


def graph(page: Page[Pair], command: Command) -> list[str]:
    most = max((pair["count"] for pair in page["items"]), default=0)
    lines = [
        row(
            f"{pair['count']:>{len(str(most))}}",
            f"{'#' * max(1, round(_BAR * pair['count'] / most)):<{_BAR}}",
            f"{pair['a']} {'<->' if pair['b_to_a'] else '->'} {pair['b']}",
            pair["b_to_a"] and f"({pair['a_to_b']} out, {pair['b_to_a']} back)",
        )
        for pair in page["items"]
    ]
    return [*lines, *ending(page)] or ["No messages."]


def opened(item: Opened) -> list[str]:
    content = item["content"]
    return [mail.status_line(item), *(mail.content(content) if content else ["Its text is not kept here."])]


def thread(page: Page[Opened], command: Command) -> list[str]:
    return [*[line for item in page["items"] for line in ("", *opened(item))][1:], *ending(page)]


def feed(page: Page[Waiting], command: Command) -> list[str]:
    lines = [
        line
        for cause, items in itertools.groupby(page["items"], lambda item: item["cause"])
        for line in (f"{CAUSES[cause]}:", *(f"  {line}" for item in items for line in waiting(item)))
    ]
    nothing = "Nothing waits for you" + (", as far as is known." if page.get("errors") else ".")
    return [*(lines or [nothing]), *ending(page)]


def waiting(item: Waiting) -> list[str]:
    since = item["since"] and f"since {moment(item['since'])}"
    details = fenced(item["text"]) if item["text"] else []
    if item["cut"]:
        details.append(f"Cut short. To read it all, on {item['host']}: ax admin thread {item['id']}")
    if item["next"]:
        details.append((f"On {item['next_on']}: " if item["next_on"] else "Next: ") + item["next"])
    else:
        pane = f", pane {item['pane']}" if item["pane"] else ""
        details.append(f"Go to: {item['host']}, {item['harness']} in {item['workspace']}{pane}")
    return [row(item["address"], since, quoted(item["subject"])), *(f"  {line}" for line in details)]


def paused(result: Paused, command: Command) -> list[str]:
    host, mailbox = result["host"], result["mailbox"]
    whom = f"{host}/{mailbox}" if mailbox else f"every agent on {host}"
    if not result["paused"]:
        return [f"Resumed {whom}: mail that waits is noticed now."]
    return [
        f"Paused {whom}: mail keeps arriving, and wakes nobody. A turn that is running goes on.",
        f"Next: ax admin resume {f'{host}/{mailbox}' if mailbox else f'--host {host}'}",
    ]
