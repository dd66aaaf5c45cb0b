"""Lays out a prompt's input as a flat list of fields, with nothing left out, and each edit as a diff.

The input is parsed here because a browser would round its large numbers.
"""

import json
from collections.abc import Iterator
from typing import Any, Literal, TypedDict

from ax.protocol.overview import Prompt

_BEFORE, _AFTER = "old_string", "new_string"
_DIFFS = ("diff", "patch")


class Field(TypedDict):
    name: str
    kind: Literal["text", "diff", "json"]
    text: str


def shown(prompt: Prompt) -> dict[str, Any]:
    """Return the prompt with `fields` in place of its input. They are None if that is too large to show."""
    given = None if prompt["input"] is None else json.loads(prompt["input"])
    return {
        "kind": prompt["kind"],
        "tool": prompt["tool"],
        "folder": prompt["folder"],
        "answerable": prompt["answerable"],
        "fields": None if given is None else list(_members("", given)),
        "questions": given.get("questions") if given and prompt["kind"] == "question" else None,
    }


def _members(prefix: str, members: dict[str, object]) -> Iterator[Field]:
    before, after = members.get(_BEFORE), members.get(_AFTER)
    edit = _diff(before, after) if isinstance(before, str) and isinstance(after, str) else None
    for name, value in members.items():
        if edit is None or name not in (_BEFORE, _AFTER):
            # Quotes keep an odd name from passing for the path of another field.
            yield from _fields(prefix + (name if name.isidentifier() else json.dumps(name)), value)
        elif name == _BEFORE:
            yield {"name": f"{prefix}{_BEFORE} → {_AFTER}", "kind": "diff", "text": edit}


def _fields(path: str, value: object) -> Iterator[Field]:
    if isinstance(value, dict) and value:
        yield from _members(f"{path}.", value)
    elif isinstance(value, list) and value:
        for number, inner in enumerate(value, 1):
            yield from _fields(f"{path}[{number}]", inner)
    elif isinstance(value, str) and value:
        yield {"name": path, "kind": "diff" if path.rpartition(".")[2] in _DIFFS else "text", "text": value}
    else:
        yield {"name": path, "kind": "json", "text": json.dumps(value)}


def _diff(before: str, after: str) -> str:
    """Keep every line, and mark all that lie between the first change and the last.

    difflib would mark fewer, but an agent could choose lines that keep it busy for minutes.
    """
    old, new = (text.split("\n") if text else [] for text in (before, after))
    first = _shared(old, new)
    last = _shared(old[first:][::-1], new[first:][::-1])
    parts = (
        (" ", old[:first]),
        ("-", old[first : len(old) - last]),
        ("+", new[first : len(new) - last]),
        (" ", old[len(old) - last :]),
    )
    return "\n".join(sign + line for sign, lines in parts for line in lines)


def _shared(old: list[str], new: list[str]) -> int:
    """Count the lines with which both begin."""
    shorter = min(len(old), len(new))
    return next((number for number in range(shorter) if old[number] != new[number]), shorter)
