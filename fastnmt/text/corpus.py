"""Text files, one sentence a line."""

import gzip
import io
import re
import zlib
from collections.abc import Iterable, Iterator, Sequence, Sized
from pathlib import Path

from fastnmt.errors import InputError

# Undecodable bytes arrive as lone surrogates. NUL is what UTF-16 looks like when read as UTF-8.
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")


def is_gzip(path: Path | None) -> bool:
    return path is not None and path.suffix.lower() == ".gz"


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
    check_aligned(zip(paths, files, strict=True))
    return files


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
    sources, targets = [], []
    for number, line in enumerate(read_lines(path, encoding), 1):
        if line.strip() and "\t" not in line:
            raise InputError(f"{path}, line {number}: no tab between the source and the target")
        source, target, *_ = f"{line}\t".split("\t")
        sources.append(source)
        targets.append(target)
    return [sources, targets]
