"""Carries files inside a request and its result, for a caller that shares no disk with this host."""

import base64
import binascii
from collections.abc import Iterable
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from ax.calls.connection import Connection
from ax.protocol.errors import AxError
from ax.protocol.requests.conversations import ReadAttachment
from ax.protocol.results import Message

NO_PATHS = {
    "attach": 'Send the file itself: "files": [{"name": NAME, "content": BASE64}].',
    "refs": "Name the path in the text, or send the file itself in `files`.",
    "save_to": "A fetch returns the content of each file.",
}
"""Elsewhere these arguments name a file on the host. This says what to do without each."""


class File(BaseModel):
    model_config = ConfigDict(extra="forbid")

    name: Annotated[str, Field(min_length=1)]
    content: Annotated[str, Field(json_schema_extra={"contentEncoding": "base64"})]


def decoded(files: Iterable[File]) -> list[tuple[str, bytes]]:
    """Return the files as a draft holds them."""
    return [(file.name, _decode(file)) for file in files]


def _decode(file: File) -> bytes:
    unbroken = file.content.replace("\n", "").replace("\r", "")  # The `base64` command breaks its lines.
    try:
        return binascii.a2b_base64(unbroken, strict_mode=True)
    except ValueError as error:
        message = f"The content of {file.name[:200]!r} is not base64: {error}."
        raise AxError("invalid_data", message, "Use the standard alphabet, with padding.") from error


def contents(connection: Connection, message: Message) -> list[str]:
    """Return each file of a fetched message in base64."""
    return [content(connection, message, number) for number in range(len(message["attachments"]))]


def content(connection: Connection, message: Message, number: int) -> str:
    return base64.b64encode(connection.call(ReadAttachment(message["id"], number))).decode()
