"""Text files, one sentence a line."""

import gzip
import io
import os
import re
import zlib
from collections.abc import Iterable, Iterator, Sequence, Sized
from itertools import zip_longest
from pathlib import Path

from fastnmt.errors import InputError

# Undecodable bytes arrive as lone surrogates. NUL is what UTF-16 looks like when read as UTF-8.
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")


def is_gzip(path: Path | None) -> bool:
    return path is not None and path.suffix.lower() == ".gz"


def read_lines(
    path: Path | None, encoding: str = "utf-8", inner_marks: bool = False
) -> Iterator[str]:
    """Yield the lines of a file (gzip if named *.gz), or of standard input for None.

    Only a line feed ends a line. A byte order mark and the CR of a CRLF are dropped. With
    `inner_marks`, a mark that starts any line but the first is kept.
    """
    name = path or "standard input"
    number = 0

    def not_text(line: int) -> InputError:
        return InputError(
            f"{name}, line {line}: not {encoding} text. Name the file's encoding with --encoding, "
            "such as --encoding latin-1 or --encoding utf-16"
        )

    opener = gzip.open if is_gzip(path) else open
    try:
        with (
            opener(path, "rb") if path else open(0, "rb", closefd=False) as raw,
            io.TextIOWrapper(raw, encoding, errors="surrogateescape", newline="\n") as file,
        ):
            for number, line in enumerate(file, 1):
                if _NOT_TEXT.search(line):
                    raise not_text(number)
                if number == 1 and "\r" in line[:-1] and line[-1] != "\n":
                    raise InputError(
                        f"{name} has carriage returns and no line feed, so it may be one line or "
                        "many; save it with Unix or Windows line endings"
                    )
                mark = "" if inner_marks and number > 1 else "\ufeff"
                yield line.removeprefix(mark).removesuffix("\n").removesuffix("\r")
    except LookupError:
        raise InputError(f"--encoding {encoding} is not a known text encoding") from None
    except UnicodeError:
        raise not_text(number + 1) from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{name} is not a whole gzip file: {error}") from None


def read_aligned(paths: Sequence[Path], encoding: str = "utf-8") -> list[list[str]]:
    """Read files that must have the same number of lines."""
    return _columns(stream_aligned(paths, encoding), len(paths))


def stream_aligned(paths: Sequence[Path], encoding: str = "utf-8") -> Iterator[tuple[str, ...]]:
    """Yield a line of each file at a time. Raises at the end if their lengths differ."""
    files = [read_lines(path, encoding) for path in paths]
    for done, row in enumerate(zip_longest(*files)):
        if None in row:
            counts = (
                done + (line is not None) + sum(1 for _ in rest)
                for line, rest in zip(row, files, strict=True)
            )
            check_aligned(zip(paths, map(range, counts), strict=True))
        yield row


def check_aligned(files: Iterable[tuple[Path, Sized]]) -> None:
    (first, wanted), *others = ((path, len(lines)) for path, lines in files)
    for path, count in others:
        if count != wanted:
            raise InputError(
                f"{first} has {wanted:,} lines but {path} has {count:,}; "
                "they must match line for line"
            )


def read_pairs(path: Path, encoding: str = "utf-8") -> list[list[str]]:
    """The first two columns of a tab-separated file. A blank line is an empty pair."""
    return _columns(stream_pairs(path, encoding), 2)


def stream_pairs(path: Path, encoding: str = "utf-8") -> Iterator[tuple[str, ...]]:
    for number, line in enumerate(read_lines(path, encoding), 1):
        if line.strip() and "\t" not in line:
            raise InputError(f"{path}, line {number}: no tab between the source and the target")
        yield tuple(f"{line}\t".split("\t", 2)[:2])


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
