"""Files of sentence pairs with labels: a premise, a hypothesis and a label, between tabs."""

import os
from collections.abc import Iterator
from typing import NamedTuple

from fastnmt.errors import InputError
from fastnmt.text.corpus import Corpus


class Example(NamedTuple):
    premise: str
    hypothesis: str
    label: str = ""  # Empty if it is not known.

    @property
    def is_blank(self) -> bool:
        return not any(map(str.strip, self))


class Examples:
    """One for each line, read anew each time. Either every pair has a label, or none has."""

    def __init__(
        self, path: str | os.PathLike[str], encoding: str = "utf-8", needs_labels: bool = True
    ) -> None:
        self._lines, self._needs_labels = Corpus(path, encoding=encoding), needs_labels
        self.path = self._lines.paths[0]

    def __iter__(self) -> Iterator[Example]:
        columns = 3 if self._needs_labels else 0
        for number, (line,) in enumerate(self._lines, 1):
            if not line.strip():
                yield Example("", "")
                continue
            fields = [field.strip() for field in line.split("\t")]
            while len(fields) > 2 and not fields[-1]:
                fields.pop()
            columns = columns or (2 if len(fields) == 2 else 3)
            if len(fields) != columns:
                wanted = "premise, hypothesis and label" if columns == 3 else "no label, as before"
                raise InputError(
                    f"{self.path}, line {number}: expected {columns} columns between tabs "
                    f"({wanted}), but found {len(fields)}"
                )
            yield Example(*fields)


class Chained:
    """Files end to end. `place` is the file and line of the latest example."""

    def __init__(self, *files: Examples) -> None:
        self.files, self.place = list(files), ""

    def __iter__(self) -> Iterator[Example]:
        for file in self.files:
            for number, example in enumerate(file, 1):
                self.place = f"{file.path}, line {number}"
                yield example
