"""The manual is true to the code: its generated pages are current, and its links and commands exist."""

import itertools
import re
import shlex
from pathlib import Path

import click
import pytest

from ax.protocol.errors import CATALOGUE
from scripts import reference

ROOT = Path(__file__).parents[1]
INDEX = ROOT / "docs" / "README.md"
MANUAL = sorted((ROOT / "docs").rglob("*.md"))
PAGES = [*sorted(ROOT.glob("*.md")), *MANUAL]
# The internals are left out, since they quote constants such as `ax card 1` that are not commands.
FOR_USERS = [
    ROOT / "README.md",
    ROOT / "docs" / "security.md",
    *(page for page in MANUAL if page.parent.name in ("guides", "reference")),
]
COMMANDS = dict(reference.commands())

FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)


def name(page):
    return str(page.relative_to(ROOT))


def prose(page):
    return FENCE.sub("", page.read_text(encoding="utf-8"))


def links(page):
    """Yield the file and the anchor of each relative link. The anchor may be empty."""
    for target in re.findall(r"\]\(([^)\s]+)\)", prose(page)):
        if "://" not in target:
            path, _, anchor = target.partition("#")
            yield (page.parent / path).resolve() if path else page.resolve(), anchor


def anchors(page):
    """Return the anchors that GitHub gives to a page's headings."""
    headings = re.findall(r"^#+ (.+)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def typed_lines(page):
    """Yield what a page tells its reader to type, leaving out the output that it shows."""
    for language, block in FENCE.findall(page.read_text(encoding="utf-8")):
        block = block.replace("\\\n", " ")
        if language == "sh":
            yield from block.splitlines()
        elif language == "console":
            yield from re.findall(r"^\w*\$ (.*)$", block, re.MULTILINE)
    yield from re.findall(r"`(ax [^`]*)`", prose(page))


def mistakes(line):
    """Yield each command or option that a shell line gives to ax, and that ax does not have."""
    for _, part in itertools.groupby(shlex.split(line, comments=True), lambda word: word in ("|", "&&")):
        words = list(part)
        if words[:1] == ["ssh"]:
            words = words[2:]
        if words[:1] != ["ax"]:
            continue
        path, rest = "ax", words[1:]
        # A word in capitals is a placeholder, as in `ax COMMAND --help`.
        while isinstance(COMMANDS[path], click.Group) and rest and re.match("[a-z]", rest[0]):
            path = f"{path} {rest.pop(0)}"
            if path not in COMMANDS:
                yield path
                return
        known = {"--help"}.union(*(option.opts + option.secondary_opts for option in COMMANDS[path].params))
        for word in rest:
            if word == "--":
                break
            if word.startswith("--") and word.partition("=")[0] not in known:
                yield f"{path} {word}"


def test_the_generated_pages_are_current():
    stale = [name(page) for page, text in reference.pages().items() if page.read_text("utf-8") != text]
    assert not stale, "Run scripts/reference, and commit what it changes."


def test_each_error_code_has_one_meaning():
    explained = [code for section in reference.meanings().values() for code in section if section[code]]
    advice = f"Edit {name(reference.MEANINGS)}, and run scripts/reference."
    assert sorted(explained) == sorted(CATALOGUE), advice


def test_the_index_lists_every_page():
    listed = {path for path, _ in links(INDEX)}
    assert [name(page) for page in PAGES if page != INDEX and page.resolve() not in listed] == []


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_lead_somewhere(page):
    broken = [
        f"{path}#{anchor}"
        for path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert broken == []


@pytest.mark.parametrize("page", FOR_USERS, ids=name)
def test_the_commands_shown_exist(page):
    assert [mistake for line in typed_lines(page) for mistake in mistakes(line)] == []


def test_a_wrong_command_or_option_is_noticed(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "Run `ax messages fecth`, or `ax messages fetch --all`.\n"
        "```sh\nssh desk ax peer card | ax peer add - \\\n    --adress desk:7734  # --remark\n```\n"
        "```console\ndesk$ ax send bob 'Hello.' --urgent\nax prints this\n```\n"
    )
    found = [mistake for line in typed_lines(page) for mistake in mistakes(line)]
    assert found == ["ax peer add --adress", "ax send --urgent", "ax messages fecth"]
