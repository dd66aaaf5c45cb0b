"""Checks a message against the limits on its size, whether it is a draft from here or came from a peer."""

import msgspec

from ax.protocol import limits
from ax.protocol.errors import AxError, too_large
from crypto.records import File, Message


def check(message: Message) -> None:
    if len(message.body.encode()) > limits.BODY_BYTES:
        raise too_large("The body", "1 MiB", "Shorten it, or send it as a file with --attach.")
    if len(message.subject or "") > limits.SUBJECT_CHARACTERS:
        raise too_large("The subject", f"{limits.SUBJECT_CHARACTERS} characters")
    if max(len(message.label or ""), len(message.kind or "")) > limits.LABEL_CHARACTERS:
        raise too_large("A label", f"{limits.LABEL_CHARACTERS} characters")
    if len(message.to) > limits.RECIPIENTS:
        raise too_large("The number of recipients", str(limits.RECIPIENTS), "Address a smaller group.")
    if message.refs:
        _check_refs(message.refs)
    if message.files:
        _check_files(message.files)
    if message.data is not None:
        check_data(message.data)


def _check_refs(refs: tuple[str, ...]) -> None:
    if len(refs) > limits.REFS or max(map(len, refs)) > limits.PATH_CHARACTERS:
        limit = f"{limits.REFS} paths of {limits.PATH_CHARACTERS} characters"
        raise too_large("The list of references", limit)


def _check_files(files: tuple[File, ...]) -> None:
    if len(files) > limits.FILES or any(len(file.name) > 255 for file in files):
        limit = f"{limits.FILES} names of 255 characters"
        raise too_large("The list of attachments", limit, "Pack them in one archive.")
    if sum(file.size for file in files) > limits.FILES_BYTES:
        hint = "Send fewer or smaller files, or name one with --ref."
        raise too_large("The size of the attachments", "16 MiB", hint)


def check_data(text: str) -> None:
    if len(text.encode()) > limits.DATA_BYTES:
        raise too_large("The data", "256 KiB", "Send it as a file with --attach.")
    too_deep = too_large("The data's nesting", f"{limits.DATA_LEVELS} levels", "Flatten it.")
    try:
        level = [msgspec.json.decode(text)]
    except msgspec.DecodeError as error:
        raise AxError("invalid_data", f"The data is not JSON: {error}.", "Quote it for the shell.") from error
    except RecursionError:
        raise too_deep from None
    for _ in range(limits.DATA_LEVELS + 1):
        containers = [value for value in level if isinstance(value, dict | list)]
        if not containers:
            return
        level = [item for one in containers for item in (one.values() if isinstance(one, dict) else one)]
    raise too_deep
