"""NFC, with one kind of space and of apostrophe, and without invisible characters.

SentencePiece's own NFKC would turn Chinese punctuation into ASCII.
"""

import re
import sys
import unicodedata
from collections.abc import Iterator

from fastnmt.text.base import SPACE, utf8

_CONTROLS = [*map(chr, range(0x20)), *map(chr, range(0x7F, 0xA0))]
_REPLACED = {
    **dict.fromkeys("\u2018\u2019\u02bc", "'"),
    **dict.fromkeys("\u00ad\u200b\u2060\ufeff", ""),
    **{control: "" for control in _CONTROLS if not control.isspace()},
}
_TO_REPLACE = re.compile(f"[{''.join(_REPLACED)}]")


def normalize(text: str) -> str:
    utf8(text)
    text = _TO_REPLACE.sub(lambda found: _REPLACED[found[0]], text)
    return " ".join(unicodedata.normalize("NFC", text).replace(SPACE, " ").split())


def replacements() -> Iterator[tuple[str, str]]:
    """The same rules as a table, which is how SentencePiece takes them. It cannot hold NUL."""
    composed: dict[str, str] = {}
    for character in map(chr, range(1, sys.maxunicode + 1)):
        if character.isspace():
            if character != " ":
                yield character, " "
        elif character in _REPLACED:
            yield character, _REPLACED[character]
        elif (parts := unicodedata.normalize("NFD", character)) != character:
            # Also half-composed spellings, which Vietnamese keyboards produce.
            halves = (unicodedata.normalize("NFC", parts[:i] + parts[i + 1 :]) + parts[i]
                      for i in range(1, len(parts)))  # fmt: skip
            for spelling in (character, parts, *halves):
                composed[spelling] = unicodedata.normalize("NFC", spelling)
    yield from ((old, new) for old, new in composed.items() if old != new)
