"""Words an alert. Each line names an agent and a cause, and what an agent wrote is only in the details."""

from collections.abc import Sequence
from urllib.parse import quote

from ax.protocol.terminal import one_line
from axd.alerts.ledger import Wait
from axd.alerts.sending import Alert
from axd.owner import all_hosts, feed

_CAUSES = {
    "prompt": "waits at a prompt",
    "held": "has a notice that its harness holds back",
    "escalation": "escalated a request to you",
    "question": "has a question for you",
    "answer": "has answered you",
    "note": "left you a note",
    "braked": "was stopped by the loop brake",
}
_LINES = 5
_NAME_CHARACTERS = 100
_DETAIL_CHARACTERS = 200


def alert(waits: Sequence[Wait], *, details: bool, console: str | None = None) -> Alert:
    """`console` is the address of this host's running console, to which the alert then links."""
    lines = [_line(one, details) for one in waits[:_LINES]]
    if more := len(waits) - len(lines):
        lines.append(f"And {more} more. See: ax admin feed")
    body = "\n".join([*lines, f"{console}/#/{_page(waits)}"] if console else lines)
    if len(waits) > 1:
        return Alert(f"ax: {len(waits)} things need you", body)
    return Alert("ax: an agent needs you" if waits[0].item else "ax: a host has vanished", body)


def trial(host: str) -> Alert:
    return Alert("ax: a test", f"{host} will tell you here when an agent needs you.")


def _page(waits: Sequence[Wait]) -> str:
    """Return the console's page with the first of these. It holds no secret, so its reader must sign in."""
    if (item := next((one.item for one in waits if one.item), None)) is None:
        return "hosts"
    card = item.prompt.id if item.prompt else item.id
    return f"needs/{quote(card, safe='')}" if card else "needs"


def _line(wait: Wait, details: bool) -> str:
    if (item := wait.item) is None:
        return f"{wait.host.alias} has stopped answering, and had agents running."
    address = all_hosts.address_of(wait.host, item.mailbox, item.harness, item.session)
    said = f"{_cut(address, _NAME_CHARACTERS)} {_CAUSES[item.shown_cause]}"
    if details and (detail := _detail(item)):
        return f"{said}: {_cut(detail, _DETAIL_CHARACTERS)}"
    return f"{said}."


def _detail(item: feed.Item) -> str:
    parts = (item.prompt.tool, item.prompt.input) if item.prompt else (item.subject, item.text)
    return ": ".join(filter(None, parts))


def _cut(text: str, characters: int) -> str:
    text = one_line(text)
    return text if len(text) <= characters else f"{text[:characters]}… (cut short)"
