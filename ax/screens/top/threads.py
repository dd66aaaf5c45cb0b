"""Reads a thread for the owner, which fetches nothing. Only so much of it is kept, however it grows."""

from typing import NamedTuple

from ax.calls.connection import Connection
from ax.calls.mail import parse_data
from ax.protocol.overview import Opened
from ax.protocol.requests import Paging
from ax.protocol.requests.owner import ReadThread
from ax.screens.top.rows import message_key
from ax.text import mail

_PAGE = 200
_MESSAGES = 300
_CHARACTERS = 20_000  # Wrapping a megabyte would hold the screen up for seconds.


class Thread(NamedTuple):
    id: str  # The thread was opened by this message, which is never left out.
    root: str = ""
    items: dict[str, Opened] = {}  # noqa: RUF012 - `read` copies it.
    after: str | None = None  # The last page that was read starts at this cursor.
    left_out: int = 0


def read(connection: Connection, known: Thread) -> Thread:
    """Return the thread as it is now, reading on from the last page of what is known."""
    items, after, left_out, root = dict(known.items), known.after, known.left_out, known.root
    while True:
        page = connection.call(ReadThread(known.id, Paging(_PAGE, after)))
        for item in page["items"]:
            if content := item["content"]:
                content["body"] = content["body"][: _CHARACTERS + 1]
                parse_data(content)
            items[message_key(item)], root = item, item["thread"]
        for key in list(items)[:-_MESSAGES]:
            if items[key]["id"] != known.id:
                del items[key]
                left_out += 1
        if not page["has_more"]:
            return Thread(known.id, root, items, after, left_out)
        after = page["next_after"]


def text(item: Opened) -> list[str]:
    if item["content"] is None:
        return ["Its text is not kept here."]
    written = "\n".join(mail.content({**item["content"], "refs": [], "attachments": []}))
    lines = written[:_CHARACTERS].split("\n")
    if len(written) > _CHARACTERS:
        lines.append(f"Cut short. To read it all: ax admin thread {item['id']}")
    return lines + mail.content({**item["content"], "body": "", "data": None})


def whole(item: Opened) -> list[str]:
    first, *history = mail.status(item, str, owner=True)
    return [first, *text(item), "", *history]
