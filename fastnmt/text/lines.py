"""A file's bytes as lines of text, in the encoding that the user names."""

import gzip
import io
import re
import zlib
from collections.abc import Iterator
from pathlib import Path

from fastnmt.errors import InputError

# Undecodable bytes arrive as lone surrogates. NUL is what UTF-16 looks like when read as UTF-8.
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")
# What is given in place of text, by its first bytes. These only choose the message.
_MISTAKES = {
    (b"\x1f\x8b",): "is compressed with gzip; unpack it, or give it as a file named *.gz",
    (b"\xfd7zXZ", b"BZh91AY", b"\x28\xb5\x2f\xfd"): "is compressed, and not with gzip; unpack it",
    (b"PK\3\4",): "is a zip archive, or a document such as .xlsx; unpack it or save it as text",
    (b"\xd0\xcf\x11\xe0",): "is an Office document such as .xls; save it as text",
    (b"{\\rtf",): "is rich text (RTF); save it as plain text",
}


def is_gzip(path: Path | None) -> bool:
    return path is not None and path.suffix.lower() == ".gz"


def suffix_of(path: Path) -> str:
    """In lower case, and before any .gz."""
    return (path.with_suffix("") if is_gzip(path) else path).suffix.lower()


def decode_lines(
    path: Path | None, encoding: str | None = None, inner_marks: bool = False
) -> Iterator[str]:
    """Yield the lines of a file (gzip if named *.gz), or of standard input for None.

    Only a line feed ends a line. A byte order mark and the CR of a CRLF are dropped. With
    `inner_marks`, a mark that starts any line but the first is kept. Without `encoding`, the
    format itself asks for UTF-8.
    """
    name = path or "standard input"
    number = 0

    def not_text(line: int) -> InputError:
        option = (
            ", or name its encoding with --encoding: cp1252 for Windows's Western ANSI, "
            "utf-16 for Excel's Unicode Text and PowerShell's >"
        )
        return InputError(
            f"{name}, line {line}: not {encoding or 'utf-8'} text. Save the file as UTF-8"
            + (option if encoding else "")
        )

    opener = gzip.open if is_gzip(path) else open
    try:
        with (
            opener(path, "rb") if path else open(0, "rb", closefd=False) as raw,
            io.TextIOWrapper(raw, encoding or "utf-8", "surrogateescape", newline="\n") as file,
        ):
            start = raw.peek(8)
            for signatures, mistake in _MISTAKES.items():
                if start.startswith(signatures):
                    raise InputError(f"{name} {mistake}")
            for number, line in enumerate(file, 1):
                if _NOT_TEXT.search(line):
                    raise not_text(number)
                if number == 1 and "\r" in line[:-1] and line[-1] != "\n":
                    raise InputError(
                        f"{name} has carriage returns and no line feed, so it may be one line or "
                        "many; save it with Unix or Windows line endings"
                    )
                mark = "" if inner_marks and number > 1 else "\ufeff"
                yield line.lstrip(mark).removesuffix("\n").rstrip("\r")
    except LookupError:
        raise InputError(f"--encoding {encoding} is not a known text encoding") from None
    except UnicodeError:
        raise not_text(number + 1) from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{name} is not a whole gzip file: {error}") from None
