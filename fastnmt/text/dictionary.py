"""Bilingual word lists."""

import unicodedata
from collections.abc import Iterator
from pathlib import Path

from fastnmt.errors import InputError
from fastnmt.text.table import CSV_HINT, Table


def read_word_pairs(path: Path, encoding: str = "utf-8") -> Iterator[tuple[str, str]]:
    """A word and a translation from each line that is not blank. A tab or a space parts them."""
    for row in Table(path, encoding):
        if row.is_blank:
            continue
        is_spaced = len(row.cells) == 1
        fields = row.cells[0].split(maxsplit=1) if is_spaced else row.cells
        word, translation, *_ = (*map(str.strip, fields), "")
        has_commas = is_spaced and row.number == 1 and word[1:].endswith((",", ";"))
        if not word or not translation or has_commas:
            raise InputError(
                f"{path}, line {row.number}: expected a word and then its translation. {CSV_HINT}"
            )
        yield word, unicodedata.normalize("NFC", translation)
