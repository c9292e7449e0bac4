"""The README and the manual, parsed."""

import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

from markdown_it import MarkdownIt

ROOT = Path(__file__).parent.parent.parent
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]


class Block(NamedTuple):
    page: Path
    line: int  # Of its opening fence.
    section: str  # The anchor of the heading above it.
    language: str
    text: str


@cache
def _tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text("utf-8"))


def _anchor(heading):
    """As GitHub makes them."""
    text = "".join(child.content for child in heading.children)
    return re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-")


def _with_sections(page):
    section, tokens = "", _tokens(page)
    for i, token in enumerate(tokens):
        if token.type == "heading_open":
            section = _anchor(tokens[i + 1])
        yield section, token


def anchors(page):
    return {section for section, _ in _with_sections(page)}


def blocks(page):
    return [
        Block(page, token.map[0] + 1, section, token.info, token.content)
        for section, token in _with_sections(page)
        if token.type == "fence"
    ]


def links(page):
    """Pictures too."""
    children = (child for token in _tokens(page) for child in token.children or ())
    return [child.attrs[key] for child in children for key in ("href", "src") if key in child.attrs]
