"""Checks, derives and suggests the names of mailboxes, hosts, teams and tags, which share one grammar."""

import itertools
import re
import unicodedata
from collections.abc import Container, Iterable

LONGEST = 64
GRAMMAR = (
    "A name has up to 64 letters, digits, dots, dashes or underscores, and starts with a letter or digit."
)

_NAME = re.compile(r"[a-z0-9][a-z0-9._-]{0,63}", re.ASCII | re.IGNORECASE)


class InvalidName(ValueError):
    pass


def parse(text: str) -> str:
    if not _NAME.fullmatch(text):
        raise InvalidName(f"{text[:80]!r} is not a valid name.")
    return text.lower()


def derive(text: str, fallback: str, longest: int = LONGEST) -> str:
    """Turn the name of a folder or a machine into the nearest valid name."""
    plain = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode().lower()
    return re.sub(r"[^a-z0-9._-]+", "-", plain).strip("._-")[:longest] or fallback


def for_workspace(folder: str, harness: str) -> str:
    return f"{derive(folder, 'workspace', max(1, LONGEST - len(harness) - 1))}-{harness}"[:LONGEST]


def unused(name: str, taken: Container[str]) -> str:
    """Return `name`, with a number added if it is taken."""
    numbered = (f"{name[: LONGEST - 6]}-{number}" for number in itertools.count(2))
    return next(candidate for candidate in itertools.chain([name], numbered) if candidate not in taken)


def near(name: str, known: Iterable[str]) -> list[str]:
    """Return up to five known names that a person who typed `name` may have meant."""
    import difflib  # It is imported late, to keep an idle daemon small.

    names = sorted(known)
    longer = [candidate for candidate in names if name in candidate]
    return list(dict.fromkeys(difflib.get_close_matches(name, names, n=5) + longer))[:5]
