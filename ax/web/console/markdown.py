"""Turns an agent's Markdown into a tree that a page builds its nodes from, so that no HTML is ever parsed.

A node is a string, or a list of a tag and its children. The tag `a` is followed by its URL, and `ol` by its
first number.
"""

import re
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.token import Token
from markdown_it.tree import SyntaxTreeNode

_LONGEST = 32_000  # Parsing a longer text could take seconds.
_DEEPEST = 18  # The parser drops what is nested 20 deep.
_SAFE_URL = re.compile(r"https?://|mailto:", re.IGNORECASE)
_CONTAINERS = {
    "p",
    "blockquote",
    "ul",
    "li",
    "em",
    "strong",
    "s",
    "table",
    "thead",
    "tbody",
    "tr",
    "th",
    "td",
}


class _Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        """Any other link stays as it was written."""
        return bool(_SAFE_URL.match(url))


# A definition of a reference would be left out of what is shown.
_PARSER = _Parser("commonmark", {"html": False}).enable(["table", "strikethrough"]).disable("reference")


def tree(text: str) -> list[Any]:
    """Return the nodes. A text that would not come through the parser whole is shown as it was written."""
    if len(text) > _LONGEST or _is_too_deep(tokens := _PARSER.parse(text)) or _drops_cells(tokens, text):
        return [["pre", text]]
    return _children(SyntaxTreeNode(tokens))


def _is_too_deep(tokens: list[Token]) -> bool:
    return any(token.level >= _DEEPEST or _is_too_deep(token.children or []) for token in tokens)


def _drops_cells(tokens: list[Token], text: str) -> bool:
    """A table ignores the cells that its header has no room for, as when a command in it has a pipe."""
    lines, columns = re.split(r"\r\n?|\n", text), 0
    for token in tokens:
        if token.type == "table_open":
            columns = 0
        elif token.type == "tr_open" and token.map:
            cells = len(re.split(r"(?<!\\)\|", lines[token.map[0]].strip("> \t").strip("|")))
            if cells > (columns := columns or cells):
                return True
    return False


def _children(parent: SyntaxTreeNode) -> list[Any]:
    return [node for child in parent.children for node in _nodes(child)]


def _nodes(node: SyntaxTreeNode) -> list[Any]:
    match node.type:
        case "text":
            return [node.content]
        case "softbreak" | "hardbreak":
            return [["br"]]
        case "hr":
            return [["hr"]]
        case "code_inline":
            return [["code", node.content]]
        case "fence" | "code_block":
            return [["pre", node.content.removesuffix("\n")]]
        case "heading":  # Headings belong to the page's own outline.
            return [["p", ["strong", *_children(node)]]]
        case "ordered_list":
            return [["ol", node.attrs.get("start", 1), *_children(node)]]
        case "link" if node.attrs["href"]:
            return [["a", node.attrs["href"], *_children(node)]]
        case "image" if node.attrs["src"]:  # Loading it would tell its server who is reading.
            return [["a", node.attrs["src"], f"Image: {node.content}"]]
    if node.tag in _CONTAINERS and not node.hidden:
        return [[node.tag, *_children(node)]]
    return _children(node)
