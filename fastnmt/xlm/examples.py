"""Files of sentence pairs with labels: a premise, a hypothesis and a label, between tabs."""

import os
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from fastnmt.errors import InputError
from fastnmt.text.table import CSV_HINT, Table


class Example(NamedTuple):
    premise: str
    hypothesis: str
    label: str = ""  # Empty if it is not known.

    @property
    def is_blank(self) -> bool:
        return not any(map(str.strip, self))


class Examples:
    """One for each row, read anew each time. Either every pair has a label, or none has."""

    def __init__(
        self, path: str | os.PathLike[str], encoding: str = "utf-8", needs_labels: bool = True
    ) -> None:
        self.path, self._needs_labels = Path(path), needs_labels
        self._rows = Table(self.path, encoding, columns=3)
        self.line = 0  # Of the latest example.

    def __iter__(self) -> Iterator[Example]:
        columns = 3 if self._needs_labels else 0
        for row in self._rows:
            self.line = row.number
            if row.is_blank:
                yield Example("", "")
                continue
            fields = row.trimmed(least=2)
            columns = columns or (2 if len(fields) == 2 else 3)
            if len(fields) != columns:
                wanted = "premise, hypothesis and label" if columns == 3 else "no label, as before"
                raise InputError(
                    f"{self.path}, line {row.number}: expected {columns} columns between tabs "
                    f"({wanted}), but found {len(fields)}" + f". {CSV_HINT}" * (len(fields) == 1)
                )
            yield Example(*fields[:2], *(unicodedata.normalize("NFC", x) for x in fields[2:]))


class Chained:
    """Files end to end. `place` is the file and line of the latest example."""

    def __init__(self, *files: Examples) -> None:
        self.files, self.place = list(files), ""

    def __iter__(self) -> Iterator[Example]:
        for file in self.files:
            for example in file:
                self.place = f"{file.path}, line {file.line}"
                yield example
