"""Adds ax's entries to a settings file, and takes them out again."""

from pathlib import Path
from typing import Literal

from ax.install import settings_files
from ax.install.needs import Entry
from ax.install.settings_files import ABSENT, Document, Place
from ax.install.undo_record import Edit, FileRecord, digest

State = Literal["current", "missing", "outdated"]


def state(document: Document, entry: Entry) -> State:
    place = _find(document, entry)
    if place is None:
        return "missing"
    current = document.get(place)
    return "current" if entry.over(current) == current else "outdated"


def add(
    path: Path, text: str | None, entries: list[Entry], earlier: FileRecord, blank: str | None = None
) -> tuple[str, FileRecord]:
    """Return the text with the entries in it, and the record from which `remove` can undo that."""
    document = settings_files.load(path, text if text and text.strip() else blank or text)
    edits = []
    for edit in earlier.edits:
        # An earlier edit that ax no longer wants is undone, except for the owner's `--accept-inbound`.
        if edit.entry.part == "inbound" or any(_same(edit.entry, entry) for entry in entries):
            edits.append(edit)
        else:
            _undo(document, edit)
    containers = list(earlier.containers)

    for entry in entries:
        if state(document, entry) == "current":
            continue
        depths = range(1, len(entry.keys) + entry.listed)
        containers += [list(entry.keys[:n]) for n in depths if document.get(entry.keys[:n]) is ABSENT]
        place = _find(document, entry)
        current = document.get(place) if place else ABSENT
        displaced = [] if current is ABSENT else [current]
        if previous := next((edit for edit in edits if _same(edit.entry, entry)), None):
            edits.remove(previous)
            displaced = previous.displaced if entry.own else displaced
        edits.append(Edit(entry, displaced))
        # Hooks are replaced where they stand, or appended: Codex ties its trust in each to its position.
        document.put(place or _vacancy(document, entry), entry.over(current))

    original = remove(path, text, earlier)
    return document.text, FileRecord(original, digest(document.text), edits, containers)


def remove(path: Path, text: str | None, record: FileRecord) -> str | None:
    """Return the text without what the record says that ax added, or None if the file itself should go."""
    if text is None:
        return None
    if digest(text) == record.digest:
        return record.original
    document = settings_files.load(path, text)
    for edit in reversed(record.edits):
        _undo(document, edit)
    for keys in sorted(map(tuple, record.containers), key=len, reverse=True):
        if document.get(keys) in ({}, []):
            document.remove(keys)
    return None if record.original is None and document.text.strip() in ("", "{}") else document.text


def presume(path: Path, text: str | None, entries: list[Entry]) -> FileRecord:
    """Make a record in place of a lost one. It covers what is plainly ax's and would break without ax."""
    document = settings_files.load(path, text)
    own = [entry for entry in entries if entry.own and state(document, entry) == "current"]
    containers = [list(entry.keys[:n]) for entry in own for n in range(1, len(entry.keys) + entry.listed)]
    return FileRecord(text, "", [Edit(entry, []) for entry in own], containers)


def _undo(document: Document, edit: Edit) -> None:
    place = _find(document, edit.entry)
    if place is None or not (edit.entry.own or document.get(place) == edit.entry.value):
        return
    if edit.displaced:
        document.put(place, *edit.displaced)
    else:
        document.remove(place)


def _same(one: Entry, other: Entry) -> bool:
    return (one.kind, one.keys) == (other.kind, other.keys) and (
        one.kind != "item" or one.value == other.value
    )


def _find(document: Document, entry: Entry) -> Place | None:
    found = document.get(entry.keys, list if entry.listed else object)
    if found is ABSENT:
        return None
    if not entry.listed:
        return entry.keys
    index = next((index for index, item in enumerate(found) if entry.recognises(item)), None)
    return None if index is None else (*entry.keys, index)


def _vacancy(document: Document, entry: Entry) -> Place:
    if not entry.listed:
        return entry.keys
    items = document.get(entry.keys)
    return (*entry.keys, 0 if items is ABSENT else len(items))
