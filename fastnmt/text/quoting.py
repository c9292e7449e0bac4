"""Whether a file's quote marks are its text or a spreadsheet's wrapping of cells.

One field cannot tell: Tatoeba has `"Why?""Because."`. The whole file can, since a spreadsheet
leaves no quote mark outside a wrapped cell, and wraps every cell of a kind.
"""

import csv
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import Enum, auto

# The cells that a writer must wrap: LibreOffice and pandas, Excel by its locale, or all text.
_ALL_TEXT = re.compile(r"[^\W\d_]")
_HABITS = (*(re.compile(f'["\t\n{more}]') for more in ("", ",", ";", ",;")), _ALL_TEXT)
# A quotation within a cell, or a lone mark. As text it would be `"a ""b"" c"` or `""""`.
_QUOTATION = re.compile(r'(?:^|\s)"[^"]+"|^"$')
_ENOUGH_ROWS = 5  # Fewer may follow a habit by chance.


class Quotes(Enum):
    TEXT = auto()
    WRAPPING = auto()
    UNCLEAR = auto()


@dataclass(slots=True)
class Row:
    number: int  # Of its first line.
    cells: list[str]  # With their spaces, and any empty ones that pad the row.

    @property
    def is_blank(self) -> bool:
        return not "".join(self.cells).strip()

    def trimmed(self, least: int = 0) -> list[str]:
        """The cells without spaces around them, and without padding beyond `least`."""
        cells = [cell.strip() for cell in self.cells]
        while len(cells) > least and not cells[-1]:
            cells.pop()
        return cells


@dataclass(slots=True)
class Record(Row):
    lines: list[str]  # As they were written.
    wrapped: list[bool]  # For each cell.


class QuotingError(ValueError):
    def __init__(self, number: int, reason: object) -> None:
        super().__init__(f"line {number}: {reason}")
        self.number = number


def records(lines: Iterable[str], delimiter: str, number: int = 1) -> Iterator[Record]:
    """Rows as a spreadsheet writes them. `number` is that of the first line."""
    taken: list[str] = []

    def feed() -> Iterator[str]:
        for line in lines:
            taken.append(line)
            yield line + "\n"

    try:
        for cells in csv.reader(feed(), delimiter=delimiter, strict=True):
            # `csv` does not say which cells were wrapped, and lets stray marks pass.
            written, at, wrapped = "\n".join(taken), 0, []
            for cell in cells:
                wrapped.append(written.startswith('"', at))
                if '"' in cell and not wrapped[-1]:
                    raise QuotingError(number, "a cell with a quote mark is not in quotes")
                at += len(cell) + 1 + wrapped[-1] * (2 + cell.count('"'))
            yield Record(number, cells, taken.copy(), wrapped)
            number += len(taken)
            taken.clear()
    except csv.Error as error:
        raise QuotingError(number, error) from None


def judge_quotes(lines: Iterable[str]) -> Quotes:
    """For tab-separated lines. In ordinary text, the first quotation ends the search."""
    habits, wrapped_rows, has_quotation, has_breaks = _HABITS, 0, False, False
    widths: set[int] = set()
    widths_as_text: set[int] = set()
    try:
        for record in records(lines, "\t"):
            if record.is_blank:
                continue
            widths.add(len(record.cells))
            widths_as_text.update(line.count("\t") + 1 for line in record.lines)
            wrapped_rows += any(record.wrapped)
            for cell, is_wrapped in zip(record.cells, record.wrapped, strict=True):
                habits = tuple(
                    habit
                    for habit in habits
                    if is_wrapped == bool(habit.search(cell)) or (is_wrapped and habit is _ALL_TEXT)
                )
                if is_wrapped:
                    has_quotation |= bool(_QUOTATION.search(cell))
                    has_breaks |= "\t" in cell or "\n" in cell
    except QuotingError:
        return Quotes.TEXT
    if has_breaks and (len(widths) > 1 or (widths == {1} and widths_as_text != {1})):
        return Quotes.TEXT  # A quotation that runs on into the next column or line.
    if has_quotation:
        return Quotes.WRAPPING
    if not (habits and wrapped_rows):
        return Quotes.TEXT
    is_sure = len(widths_as_text) > 1 if has_breaks else wrapped_rows >= _ENOUGH_ROWS
    return Quotes.WRAPPING if is_sure else Quotes.UNCLEAR


def looks_wrapped(field: str) -> bool:
    """Whether this field alone shows a spreadsheet's doubled marks."""
    inner = field.strip()[1:-1]
    cell = inner.replace('""', '"')
    is_wrapped = field.strip() == f'"{inner}"' and cell.replace('"', '""') == inner
    return is_wrapped and bool(_QUOTATION.search(cell))
