"""Text files, one sentence a line."""

import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, zip_longest
from pathlib import Path

from fastnmt.errors import InputError, InputWarning
from fastnmt.text.lines import decode_lines
from fastnmt.text.quoting import Quotes, judge_quotes
from fastnmt.text.table import CSV_HINT, Table


def read_lines(
    path: Path | None, encoding: str = "utf-8", inner_marks: bool = False
) -> Iterator[str]:
    """`decode_lines`, with a warning if the file is plainly a spreadsheet's column.

    Its quote marks stay, so that a file gives what standard input does.
    """
    may_be_sheet = path is not None and path.is_file()
    for number, line in enumerate(decode_lines(path, encoding, inner_marks), 1):
        if may_be_sheet and line.startswith('"'):
            may_be_sheet = False
            if judge_quotes(decode_lines(path, encoding)) is Quotes.WRAPPING:
                warnings.warn(
                    f"{path}, line {number}: quote marks are read as text, but these look like a "
                    "spreadsheet's; if so, paste the column into a text editor, or use --pairs",
                    InputWarning,
                    stacklevel=1,
                )
        yield line


def read_aligned(paths: Sequence[Path], encoding: str = "utf-8") -> list[list[str]]:
    """Read files that must have the same number of lines."""
    return _columns(stream_aligned(paths, encoding), len(paths))


def stream_aligned(paths: Sequence[Path], encoding: str = "utf-8") -> Iterator[tuple[str, ...]]:
    """Yield a line of each file at a time. Raises at the end if their lengths differ."""
    files = [read_lines(path, encoding) for path in paths]
    last: tuple[str, ...] = ()  # The latest row that is not blank.
    for done, row in enumerate(zip_longest(*files)):
        if None in row:
            rests = (
                chain([line] * (line is not None), rest)
                for line, rest in zip(row, files, strict=True)
            )
            counts = [count_filled(rest) for rest in rests]
            if any(filled for _, filled in counts) or not all(map(str.strip, last)):
                _refuse_unequal(paths, [done + count for count, _ in counts])
            return
        if any(map(str.strip, row)):
            last = row
        yield row


def align(files: Sequence[tuple[Path, list[str]]], table: Path | None = None) -> None:
    """Cut surplus blank lines from the ends of the lists, and refuse any other difference.

    `table` is the file, if any, that `read_pairs` read.
    """
    counts = [len(lines) for _, lines in files]
    if len(set(counts)) > 1 and len({count_filled(lines)[1] for _, lines in files}) > 1:
        _refuse_unequal([path for path, _ in files], counts, table)
    for _, lines in files:
        del lines[min(counts) :]


def count_filled(lines: Iterable[str]) -> tuple[int, int]:
    """Their number, and that of the last one that is not blank."""
    count = filled = 0
    for count, line in enumerate(lines, 1):
        filled = count if line.strip() else filled
    return count, filled


def _refuse_unequal(
    paths: Sequence[Path], counts: Sequence[int], table: Path | None = None
) -> None:
    for path, count in zip(paths, counts, strict=True):
        if count != counts[0]:
            note = f", not counting any header in {table}" if table in (paths[0], path) else ""
            raise InputError(
                f"{paths[0]} has {counts[0]:,} lines but {path} has {count:,}{note}; "
                "they must match line for line"
            )


def read_pairs(path: Path, encoding: str = "utf-8") -> list[list[str]]:
    """The first two columns of a `Table`. A blank row is an empty pair."""
    return _columns(stream_pairs(path, encoding), 2)


def stream_pairs(path: Path, encoding: str = "utf-8") -> Iterator[tuple[str, ...]]:
    for row in Table(path, encoding):
        if len(row.cells) < 2 and not row.is_blank:
            raise InputError(
                f"{path}, line {row.number}: no tab between the source and the target. {CSV_HINT}"
            )
        yield (*row.cells, "", "")[:2]


def _columns(rows: Iterable[tuple[str, ...]], count: int) -> list[list[str]]:
    return [list(column) for column in zip(*rows, strict=True)] or [[] for _ in range(count)]


class Corpus:
    """Rows of text that are read from their files anew each time they are iterated.

    A row holds a line of each of `paths`, or with `tabs` the two columns of the one path.
    """

    def __init__(
        self, *paths: str | os.PathLike[str], tabs: bool = False, encoding: str = "utf-8"
    ) -> None:
        self.paths, self.tabs, self.encoding = [Path(path) for path in paths], tabs, encoding
        self._rows: list[tuple[str, ...]] | None = None

    def __iter__(self) -> Iterator[tuple[str, ...]]:
        if self._rows is None:
            if self.tabs:
                rows = stream_pairs(self.paths[0], self.encoding)
            else:
                rows = stream_aligned(self.paths, self.encoding)
            if all(path.is_file() for path in self.paths):
                return rows
            self._rows = list(rows)  # A pipe can be read only once.
        return iter(self._rows)
