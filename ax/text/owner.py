"""Renders the owner's log, threads, feed and pauses as text."""

from __future__ import annotations

import itertools
from typing import TYPE_CHECKING

from ax.text import QUIET, Command, Row, ending, fenced, mail, moment, prompts, quoted, row, tasks

if TYPE_CHECKING:
    from ax.protocol.overview import Logged, Opened, Pair, Paused, Waiting, Whole
    from ax.protocol.results import Page, Sent

CAUSES = {
    "prompt": "Permission prompts",
    "held": "Held notices",
    "escalation": "Escalations",
    "question": "Questions",
    "answer": "Answers",
    "note": "Notes",
    "braked": "Braked loops",
}

_BAR = 20
_NOTE = 100


def log_line(item: Logged) -> str:
    notes = row(*(f"note: {quoted(note[:_NOTE])}{'...' * (len(note) > _NOTE)}" for _, note in _notes(item)))
    status, preview = mail.status_line(item), not item["subject"] and quoted(item["preview"])
    return Row(row(status, preview, notes), {**status.cells, "subject": item["subject"] or preview}, notes)


def _notes(item: Logged) -> list[tuple[str, str]]:
    """Return each recipient whose latest outcome has a note, with that note."""
    marked = ((one["to"], one["outcome"]) for one in item["recipients"])
    return [(to, outcome["note"]) for to, outcome in marked if outcome and outcome["note"]]


def log(page: Page[Logged], command: Command) -> list[str]:
    return [*map(log_line, page["items"]), *ending(page)] or ["No messages."]


def graph(page: Page[Pair], command: Command) -> list[str]:
    most = max((pair["count"] for pair in page["items"]), default=0)
    return [*(_pair(pair, most) for pair in page["items"]), *ending(page)] or ["No messages."]


def _pair(pair: Pair, most: int) -> Row:
    count, bar = f"{pair['count']:>{len(str(most))}}", "#" * max(1, round(_BAR * pair["count"] / most))
    between = f"{pair['a']} {'<->' if pair['b_to_a'] else '->'} {pair['b']}"
    ways = pair["b_to_a"] and f"({pair['a_to_b']} out, {pair['b_to_a']} back)"
    cells = {"messages": count, "share": (bar, QUIET), "between": between, "each_way": ways}
    return Row(row(count, bar.ljust(_BAR), between, ways), cells)


def opened(item: Opened) -> list[str]:
    content = item["content"]
    lines = [mail.status_line(item), *(mail.content(content) if content else ["Its text is not kept here."])]
    return lines + [line for to, note in _notes(item) for line in (f"Note from {to}:", *fenced(note))]


def thread(page: Page[Opened], command: Command) -> list[str]:
    return [*[line for item in page["items"] for line in ("", *opened(item))][1:], *ending(page)]


def feed(page: Page[Waiting], command: Command) -> list[str]:
    lines = [
        line
        for cause, items in itertools.groupby(page["items"], lambda item: item["cause"])
        for line in (f"{CAUSES[cause]}:", *(line for item in items for line in waiting(item, "  ")))
    ]
    nothing = "Nothing waits for you" + (", as far as is known." if page.get("errors") else ".")
    return [*(lines or [nothing]), *ending(page)]


def waiting(item: Waiting, indent: str = "") -> list[str]:
    since = item["since"] and f"since {moment(item['since'])}"
    details = (
        prompts.prompt(item["prompt"]) if item["prompt"] else fenced(item["text"]) if item["text"] else []
    )
    if item["prompt"] and item["next"]:
        details.append(f"To refuse: ax admin deny {item['id']} 'REASON'")
    if item["cut"]:
        details.append(f"Cut short. To read it all: ax admin read {item['id']}")
    if item["next"]:
        details.append((f"On {item['next_on']}: " if item["next_on"] else "Next: ") + item["next"])
    else:
        pane = f", pane {item['pane']}" if item["pane"] else ""
        details += ["It cannot be answered from here."] if item["prompt"] else []
        details.append(f"Go to: {item['host']}, {item['harness']} in {item['workspace']}{pane}")
    cells = {
        "from": item["address"],
        "since": item["since"] and moment(item["since"]),
        "subject": item["subject"],
    }
    first = Row(indent + row(item["address"], since, quoted(item["subject"])), cells)
    return [first, *(f"{indent}  {line}" for line in details)]


def feed_event(event: str, item: Waiting) -> list[str]:
    if event == "gone":
        return [row(f"- {item['cause']}", item["address"], item["id"], "no longer waits")]
    first, *details = waiting(item)
    return [f"+ {item['cause']}  {first}", *details]


def read(page: Page[Whole], command: Command) -> list[str]:
    lines = [line for item in page["items"] for line in ("", *_whole(item))][1:]
    return [*lines, *ending(page)] if lines else feed({**page, "items": []}, command)


def _whole(item: Whole) -> list[str]:
    since = item["since"] and moment(item["since"])
    lines = [row(item["id"], f"{item['cause']} from {item['address']}", since, quoted(item["subject"]))]
    if item["prompt"]:
        return [*lines, *(line.removeprefix("  ") for line in waiting(item)[1:])]
    lines += mail.content(item)
    if item["cut"]:
        lines.append(f"Cut short. To read it all, on {item['host']}: ax admin thread {item['id']}")
    if item["harness"] == "queue":  # A reply would be a new task.
        return lines
    if item["cause"] in ("answer", "note"):
        return [*lines, f"To reply: ax admin reply {item['id']} 'TEXT'"]
    return [*lines, waiting(item)[-1].strip()]


def answered(result: Sent, command: Command) -> list[str]:
    reply = result["reply"]
    if task := reply.get("task"):  # An answer to a result would be a new task.
        return [*mail.attached(result), tasks.introduction(task), *mail.content(reply)]
    who = reply["from"] + " (on a guest host)" * reply["guest"]
    following = f"ax admin reply {reply['id']} 'TEXT'"
    if reply["guest"]:
        following = f"ax admin send {reply['from']} --answers {reply['id']} 'TEXT'"
    return [
        *mail.attached(result),
        f"{reply['id']} from {who} at {moment(reply['sent_at'])}, in reply to {result['id']}",
        *mail.content(reply),
        f"{'Next' if reply['open'] else 'To reply'}: {following}",
    ]


def paused(result: Paused, command: Command) -> list[str]:
    host, mailbox = result["host"], result["mailbox"]
    hosts = ", ".join(result.get("hosts", [host])) or "no host"
    whom = f"{host}/{mailbox}" if mailbox else f"every agent on {hosts}"
    which = f"{host}/{mailbox}" if mailbox else "--all-hosts" if "hosts" in result else f"--host {host}"
    faults = [one["message"] for one in result.get("errors", ())]
    if not result["paused"]:
        return [f"Resumed {whom}: mail that waits is noticed now.", *faults]
    return [
        f"Paused {whom}: mail keeps arriving, and wakes nobody. A turn that is running goes on.",
        *faults,
        f"Next: ax admin resume {which}",
    ]
