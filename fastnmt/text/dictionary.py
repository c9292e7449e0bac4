"""Bilingual word lists."""

from collections.abc import Iterator
from pathlib import Path

from fastnmt.errors import InputError
from fastnmt.text.corpus import read_lines


def read_word_pairs(path: Path, encoding: str = "utf-8") -> Iterator[tuple[str, str]]:
    """A word and a translation from each line that is not blank. A tab or a space parts them."""
    for number, line in enumerate(read_lines(path, encoding), 1):
        if not line.strip():
            continue
        fields = line.split("\t") if "\t" in line else line.split(maxsplit=1)
        word, translation, *_ = (*map(str.strip, fields), "")
        if not word or not translation:
            raise InputError(f"{path}, line {number}: expected a word and then its translation")
        yield word, translation
