"""Rows of cells, from tab-separated text or from what a spreadsheet saves."""

import re
import warnings
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

from fastnmt.errors import InputError, InputWarning
from fastnmt.text.headers import is_header, is_in_order
from fastnmt.text.lines import decode_lines, suffix_of
from fastnmt.text.quoting import Quotes, QuotingError, Row, judge_quotes, looks_wrapped, records

CSV_HINT = "If commas or semicolons part the columns, name the file *.csv"

_SPACES = str.maketrans("\t\n", "  ")
_RETURNS_END_ROWS = re.compile(r"[^\t\r]*+(?:\t[^\r]*+\r[^\t\r]*+){2}")


class Table:
    """A file's rows, read anew each time, without its header and the blank rows at its end.

    `columns` is the usual number, which decides where both commas and semicolons would fit.
    """

    def __init__(self, path: Path, encoding: str = "utf-8", columns: int = 2) -> None:
        self.path, self._encoding, self._columns = path, encoding, columns
        self._piped: list[str] | None = None

    def __iter__(self) -> Iterator[Row]:
        header, is_first = None, True
        blanks: list[int] = []
        for row in self._comma_rows() if self._is_csv() else self._tab_rows():
            if row.is_blank:
                blanks.append(row.number)
                continue
            if is_first and is_header(row.cells):
                header = self._header(row)
            is_first = False
            if row.cells != header:  # Files that were joined repeat it.
                if blanks:
                    yield from (Row(number, []) for number in blanks)
                yield row
            blanks.clear()

    def _lines(self) -> Iterable[str]:
        if self.path.is_file():
            return decode_lines(self.path, self._encoding)
        if self._piped is None:  # A pipe can be read only once.
            self._piped = list(decode_lines(self.path, self._encoding))
        return self._piped

    def _warn(self, number: int, message: str) -> None:
        warnings.warn(f"{self.path}, line {number}: {message}", InputWarning, stacklevel=1)

    def _header(self, row: Row) -> list[str]:
        names = ", ".join(map(repr, row.trimmed()[:4]))
        if not is_in_order(row.cells):
            raise InputError(
                f"{self.path}, line {row.number}: the columns are {names}, but they are read by "
                "position; put the source or first text first, and the other text second"
            )
        self._warn(row.number, f"{names} is taken as a header and left out")
        return row.cells

    def _tab_rows(self) -> Iterator[Row]:
        lines, quotes, may_warn = iter(self._lines()), None, True
        for number, line in enumerate(lines, 1):
            if number == 1 and _RETURNS_END_ROWS.match(line):
                raise InputError(
                    f"{self.path} ends its rows with carriage returns alone; save it with Unix or "
                    "Windows line endings"
                )
            cells = line.split("\t")
            if '"' in line:
                quotes = quotes or judge_quotes(self._lines())
                if quotes is Quotes.WRAPPING:
                    yield from _unwrapped(chain([line], lines), "\t", number)
                    return
                if may_warn and (quotes is Quotes.UNCLEAR or any(map(looks_wrapped, cells))):
                    may_warn = False
                    self._warn(
                        number,
                        "quote marks are read as text, but these may be a spreadsheet's; if so, "
                        "save the sheet as CSV in a file named *.csv",
                    )
            yield Row(number, cells)

    def _is_csv(self) -> bool:
        """LibreOffice names its tab-separated files *.csv too."""
        if suffix_of(self.path) != ".csv":
            return False
        first = next((line for line in self._lines() if line.strip() and line[0] != "#"), "\t")
        return "\t" not in re.sub('"[^"]*"', "", first)

    def _comma_rows(self) -> Iterator[Row]:
        widths, faults = {}, []
        for delimiter in ",;":
            try:
                widths[delimiter] = _width(self._lines(), delimiter)
            except QuotingError as fault:
                faults.append(fault)
        if not widths:
            raise InputError(
                f"{self.path}, {max(faults, key=lambda fault: fault.number)}. In a .csv file, a "
                "cell that holds the separator or a quote mark is in quotes, with its own doubled"
            )
        fitting = [key for key in widths if len(widths) == 1 or widths[key] == self._columns]
        if len(fitting) != 1:
            raise InputError(
                f"{self.path}: either commas or semicolons may part its columns; save it with tabs"
            )
        return _unwrapped(self._lines(), fitting[0])


def _unwrapped(lines: Iterable[str], delimiter: str, number: int = 1) -> Iterator[Row]:
    for record in records(lines, delimiter, number):
        yield Row(record.number, [cell.translate(_SPACES) for cell in record.cells])


def _width(lines: Iterable[str], delimiter: str) -> int:
    """The number of cells that every row has, which is at least two."""
    width = 0
    for record in records(lines, delimiter):
        if not record.is_blank:
            width = width or max(len(record.cells), 2)
            if len(record.cells) != width:
                reason = f"expected {width} columns, but found {len(record.cells)}"
                raise QuotingError(record.number, reason)
    return width
