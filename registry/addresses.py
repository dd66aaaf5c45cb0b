"""Parses addresses as people write them. Any text either parses or raises `InvalidAddress`."""

from dataclasses import dataclass

from registry import names

FORMS = "Write NAME, HOST/NAME, HOST/HARNESS/ABSOLUTE/PATH, HOST/HARNESS:SESSION, @TAG or @all."


class InvalidAddress(ValueError):
    pass


@dataclass(frozen=True)
class Named:
    host: str | None
    name: str


@dataclass(frozen=True)
class InWorkspace:
    host: str
    harness: str
    workspace: str


@dataclass(frozen=True)
class InSession:
    host: str
    harness: str
    session: str


@dataclass(frozen=True)
class Group:
    tag: str | None  # None stands for `@all`.


Address = Named | InWorkspace | InSession | Group


def parse(text: str) -> Address:
    try:
        return _parse(text)
    except names.InvalidName as error:
        raise InvalidAddress(f"{text[:200]!r} is not an address: {error}") from error


def _parse(text: str) -> Address:
    if text.startswith("@"):
        tag = names.parse(text[1:])
        return Group(None if tag == "all" else tag)
    match text.split("/", 2):
        case [host, harness, path] if "\0" not in path and len(path) < 4096:
            return InWorkspace(names.parse(host), names.parse(harness), "/" + path.lstrip("/"))
        case [host, place] if ":" in place:
            harness, _, session = place.partition(":")
            if 0 < len(session) <= 200:
                return InSession(names.parse(host), names.parse(harness), session)
        case [host, name]:
            return Named(names.parse(host), names.parse(name))
        case [name]:
            return Named(None, names.parse(name))
    raise InvalidAddress(f"{text[:200]!r} is not an address.")


def is_place(text: str) -> bool:
    """Say whether this is a place, meaning an address without its host, that is safe to print."""
    try:
        parse(f"host/{text}")
    except InvalidAddress:
        return False
    return len(text) <= 256 and text.isprintable()


def workspace_place(harness: str, workspace: str) -> str:
    """Return the address, without its host, of whichever session of this harness runs in the workspace."""
    return f"{harness}{workspace}"


def session_place(harness: str, session: str) -> str:
    return f"{harness}:{session}"
