"""Text in several languages, as a caller gives it."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from operator import itemgetter
from pathlib import Path

from fastnmt.errors import InputError
from fastnmt.training.survey import TextRow
from fastnmt.xlm.names import is_pair, languages_of

Texts = Mapping[str, Iterable[str] | Iterable[TextRow]]
"""By name, lines or (source, target) rows."""

_SIDES = {1: "one sentence", 2: "a source and a target", 3: "two sentences and a label"}


@dataclass
class Rows:
    """Checks each of `items` as it is read."""

    name: str
    sides: int
    items: Iterable[str] | Iterable[TextRow]

    def __post_init__(self) -> None:
        if isinstance(self.items, str | Path):
            raise TypeError(
                f"{self.name} needs lines or rows, such as a Corpus; it is {self.items!r:.60}"
            )

    def __iter__(self) -> Iterator[TextRow]:
        for number, item in enumerate(self.items, 1):
            row = (item,) if isinstance(item, str) else item
            if len(row) != self.sides:
                wanted = _SIDES[self.sides]
                raise InputError(f"{self.name} needs {wanted}, but line {number} is {item!r:.60}")
            yield row

    def rereadable(self) -> "Rows":
        is_once = isinstance(self.items, Iterator)
        return Rows(self.name, self.sides, list(self.items)) if is_once else self


def by_language(texts: Texts) -> dict[str, Iterable[str]]:
    """Each language's lines, from both sides of pairs too. They can be read once."""
    lines: dict[str, Iterable[str]] = {}
    for name, items in texts.items():
        codes = languages_of(name)
        rows = Rows(name, len(codes), items)
        rows = rows.rereadable() if is_pair(name) else rows
        for side, code in enumerate(codes):
            lines[code] = chain(lines.get(code, ()), map(itemgetter(side), rows))
    return lines
