"""Reads and edits `agent.ax.toml`, which lists the mailboxes of a workspace.

Each entry is only a pointer to a mailbox in the daemon's store. It grants nothing, since anyone who can write
to the workspace can change it.
"""

import json
import os
import tempfile
import tomllib
from pathlib import Path

import msgspec

from ax_platform import system

NAME = "agent.ax.toml"
_LARGEST = 1024 * 1024
_HEADING = "# This folder's ax mailboxes, kept by `ax agent setup`. Put no secret here.\n"


class DamagedPointer(Exception):
    pass


class Pointer(msgspec.Struct):
    name: str
    id: str
    harness: str
    host: str


class _Document(msgspec.Struct):
    mailbox: list[Pointer] = []


def nearest(folder: Path) -> Path | None:
    """Return the nearest folder, at or above this one, that has the file."""
    return next((top for top in (folder, *folder.parents) if os.path.lexists(top / NAME)), None)


def read(workspace: Path) -> list[Pointer] | None:
    """Return the workspace's entries, or None if it has no file. Raises `DamagedPointer`."""
    text = _text(workspace / NAME)
    return None if text is None else _parse(workspace / NAME, text)


def add(workspace: Path, pointer: Pointer) -> None:
    path, listed = workspace / NAME, read(workspace) or []
    if pointer in listed:
        return
    if _has(listed, pointer.host, pointer.name) or not _append(path, pointer):
        _rewrite(path, pointer.host, pointer.name, pointer)


def remove(workspace: Path, host: str, name: str) -> None:
    if _has(read(workspace) or [], host, name):
        _rewrite(workspace / NAME, host, name, None)


def _has(listed: list[Pointer], host: str, name: str) -> bool:
    return any((one.host, one.name.lower()) == (host, name) for one in listed)


def _text(path: Path) -> str | None:
    if not os.path.lexists(path):
        return None
    if path.is_symlink() or not path.is_file() or path.stat().st_size > _LARGEST:
        raise DamagedPointer(f"{path} is not a small, ordinary file.")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise DamagedPointer(f"{path} is not UTF-8 text.") from error


def _parse(path: Path, text: str) -> list[Pointer]:
    try:
        return msgspec.convert(tomllib.loads(text), _Document).mailbox
    except (ValueError, msgspec.ValidationError, RecursionError) as error:
        raise DamagedPointer(f"{path} is damaged: {error}.") from error


def _append(path: Path, pointer: Pointer) -> bool:
    """Add an entry at the end, or return False if TOML does not allow one there, as after an inline list.

    This is the usual edit, and it spares the daemon the megabyte that tomlkit takes.
    """
    fields = (f"{key} = {json.dumps(value)}\n" for key, value in msgspec.structs.asdict(pointer).items())
    text = f"{(_text(path) or _HEADING).rstrip()}\n[[mailbox]]\n{''.join(fields)}"
    try:
        _parse(path, text)
    except DamagedPointer:
        return False
    _write(path, text)
    return True


def _rewrite(path: Path, host: str, name: str, pointer: Pointer | None) -> None:
    """Replace one entry, and keep the others with their comments."""
    import tomlkit  # It is imported late, to keep an idle daemon small.

    document = tomlkit.parse(_text(path) or _HEADING)
    entries = document.setdefault("mailbox", tomlkit.aot())
    for index in reversed(range(len(entries))):
        if (entries[index]["host"], entries[index]["name"].lower()) == (host, name):
            del entries[index]
    if pointer is not None:
        entries.append(msgspec.structs.asdict(pointer))
    elif not entries:
        del document["mailbox"]
    text = tomlkit.dumps(document)
    if text.strip() == _HEADING.strip():
        path.unlink()
    else:
        _write(path, text)


def _write(path: Path, text: str) -> None:
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".ax-") as scratch:
        draft = Path(scratch, NAME)
        draft.write_text(text, encoding="utf-8")
        system.sync(draft)
        draft.replace(path)
    system.sync(path.parent)
