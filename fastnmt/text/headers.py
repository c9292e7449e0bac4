"""Whether a table's first row names its columns."""

import re
import unicodedata
from collections.abc import Sequence

_SECOND = {"target", "tgt", "trg", "translation", "reference", "ref", "hypothesis", "hypo"}
_NEITHER = {"id", "idx", "index", "label", "score", "similarity"}
_EITHER = {"source", "src", "original", "premise", "sentence", "text", "word", "term", "gold"}
_LANGUAGES = """
    ar arabic, cs czech, de deu german deutsch, en eng english anglais englisch inglés,
    es spa spanish español, fi finnish, fr fra french français, hi hindi, it ita italian italiano,
    ja jpn japanese, ko korean, ne nepali, nl dutch nederlands, pl polish, pt portuguese português,
    ro romanian, ru rus russian, sv swedish, tr turkish, uk ukrainian, vi vietnamese,
    zh cmn chinese 中文
"""
# `French` and `Français` mean the same, so a row of the two is a translation.
_MEANINGS = {
    **{name: name for name in (*_SECOND, *_NEITHER, *_EITHER, "us", "gb", "cn", "br")},
    **{name: names.split()[0] for names in _LANGUAGES.split(",") for name in names.split()},
}
_WORD = re.compile(r"\d+|[^\d\s_()-]+")


def _meaning(cell: str) -> set[str]:
    """Empty unless the cell is made of names, such as `sentence1` or `Source (en-US)`."""
    words = _WORD.findall(unicodedata.normalize("NFC", cell[:100]).lower())
    names = [_MEANINGS.get(word.removesuffix("s"), _MEANINGS.get(word, "")) for word in words]
    if any(names) and all(name or word.isdigit() for name, word in zip(names, words, strict=True)):
        return {name or word for name, word in zip(names, words, strict=True)}
    return set()


def is_header(cells: Sequence[str]) -> bool:
    if any(re.fullmatch(r"\s*-?\d[\d.,]*\s*", cell) for cell in cells):
        return False
    start = len(cells) > 2 and not cells[0].strip()  # pandas leaves its index unnamed.
    first, second = map(_meaning, [*cells, "", ""][start : start + 2])
    return bool(first and second) and first != second


def is_in_order(header: Sequence[str]) -> bool:
    """Whether it starts with the two columns of text, as every reader expects."""
    first, second = map(_meaning, header[:2])
    return bool(first) and not (first & _SECOND or (first | second) & _NEITHER)
