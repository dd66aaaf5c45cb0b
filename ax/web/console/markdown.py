"""Turns an agent's Markdown into a tree that a page builds its nodes from, so that no HTML is ever parsed.

A node is a string, or a list of a tag and its children. The tag `a` is followed by its URL, and `ol` by its
first number.
"""

import re
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode

_LONGEST = 32_000  # A longer text is shown as it is, since parsing it could take seconds.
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
    if len(text) <= _LONGEST:
        try:
            return _children(SyntaxTreeNode(_PARSER.parse(text)))
        except RecursionError:  # The parser bounds the nesting of all but emphasis.
            pass
    return [["pre", text]]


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
