"""Text files, one sentence a line."""

import gzip
import io
import re
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from fastnmt.errors import InputError

# Undecodable bytes arrive as lone surrogates. NUL is what UTF-16 looks like when read as UTF-8.
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")


def read_lines(path: Path | None, encoding: str = "utf-8") -> Iterator[str]:
    """Yield the lines of a file (gzip if named *.gz), or of standard input for None.

    Only a line feed ends a line. A byte order mark and the CR of a CRLF are dropped.
    """
    name = path or "standard input"
    number = 0

    def not_text(line: int) -> InputError:
        return InputError(
            f"{name}, line {line}: not {encoding} text. Name the file's encoding with --encoding, "
            "such as --encoding latin-1 or --encoding utf-16"
        )

    opener = gzip.open if path and path.suffix.lower() == ".gz" else io.open
    try:
        with opener(
            path or "/dev/stdin", "rt", encoding=encoding, errors="surrogateescape", newline="\n"
        ) as file:
            for number, line in enumerate(file, 1):
                if _NOT_TEXT.search(line):
                    raise not_text(number)
                yield line.removeprefix("\ufeff").removesuffix("\n").removesuffix("\r")
    except LookupError:
        raise InputError(f"--encoding {encoding} is not a known text encoding") from None
    except UnicodeError:
        raise not_text(number + 1) from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{name} is not a whole gzip file: {error}") from None


def read_aligned(paths: Sequence[Path], encoding: str = "utf-8") -> list[list[str]]:
    """Read files that must have the same number of lines."""
    files = [list(read_lines(path, encoding)) for path in paths]
    for path, lines in zip(paths, files, strict=True):
        if len(lines) != len(files[0]):
            raise InputError(
                f"{paths[0]} has {len(files[0]):,} lines but {path} has {len(lines):,}; "
                "they must match line for line"
            )
    return files
