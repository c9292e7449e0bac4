"""A report's folder: one self-contained HTML page, its figures, and its numbers as JSON."""

import base64
import html
import json
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from fastnmt.analysis.figures import printable, to_svg
from fastnmt.atomic import replacing
from fastnmt.errors import InputError

PAGE, NUMBERS = "report.html", "report.json"

Cell = str | int | float | None | tuple[str, str]
"""A pair is a value, and a note in small print under it. None is a dash."""

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c1c1c; background: #fff;
  max-width: 68rem; margin: 2rem auto; padding: 0 1rem }
h2 { margin-top: 2.5rem; border-bottom: 1px solid #ccc }
p, figcaption { max-width: 48rem; overflow-wrap: anywhere }
figure { margin: 1rem 0 }
img { max-width: 100%; height: auto }
figcaption, small { color: #595959 }
small { display: block; font-weight: normal }
summary { cursor: pointer; color: #0060a0 }
.table { overflow-x: auto; margin: 1rem 0 }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .3rem .7rem; border-bottom: 1px solid #e2e2e2; text-align: start;
  vertical-align: top }
thead th { border-bottom: 2px solid #999; vertical-align: bottom }
.numbers td, .numbers thead th + th { text-align: right }
.numbers td { white-space: nowrap }
.prose { width: 100%; table-layout: fixed; overflow-wrap: anywhere }
.prose tr > :first-child { width: 9rem }
"""


class Page:
    """Everything that it is given is text, never markup."""

    def __init__(self, title: str) -> None:
        self._title = title
        self._parts = [_element("h1", title)]
        self._figures: dict[str, str] = {}

    def heading(self, text: str, level: int = 2) -> None:
        self._parts.append(_element(f"h{level}", text))

    def text(self, paragraph: str) -> None:
        self._parts.append(_element("p", paragraph))

    def table(
        self,
        heads: Sequence[Cell],
        rows: Iterable[Sequence[Cell]],
        *,
        prose: bool = False,
        folded: str = "",
    ) -> None:
        """A row's first cell is its name, and the others are numbers unless they are `prose`.

        With `folded`, only that line shows until it is clicked.
        """
        head = f"<thead><tr>{''.join(_cell('th', one) for one in heads)}</tr></thead>" * bool(heads)
        body = "\n".join(
            f"<tr>{_cell('th', first)}{''.join(_cell('td', one) for one in rest)}</tr>"
            for first, *rest in rows
        )
        kind = "prose" if prose else "numbers"
        table = f'<div class="table"><table class="{kind}">{head}\n{body}</table></div>'
        if folded:
            table = f"<details>{_element('summary', folded)}{table}</details>"
        self._parts.append(table)

    def figure(self, figure: Figure, name: str, caption: str) -> None:
        """It is drawn now, and `save` also writes it as NAME.svg."""
        file = f"{name}.svg"
        if Path(file).name != file or file in self._figures:
            raise ValueError(f"{file!r} cannot name a new figure")
        self._figures[file] = svg = to_svg(figure)
        address = f"data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()}"
        image = f'<img alt="{_escape(caption)}" src="{address}">'
        self._parts.append(f"<figure>{image}{_element('figcaption', caption)}</figure>")

    def html(self) -> str:
        head = [
            '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
            f"<title>{_escape(self._title)}</title>\n<style>{_STYLE}</style>",
        ]
        return "\n".join([*head, *self._parts, "</html>\n"])

    def save(self, folder: Path, numbers: Any, inputs: Iterable[Path] = ()) -> Path:
        """Write the figures, `numbers` (which hold no NaN) and the page, whose path it gives."""
        record = json.dumps(numbers, indent=1, ensure_ascii=False, allow_nan=False)
        files = {NUMBERS: f"{printable(record)}\n", **self._figures, PAGE: self.html()}
        check_folder(folder, inputs, files)
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            with replacing(folder / name) as file:
                file.write(text.encode())
        return folder / PAGE


def check_folder(
    folder: Path, inputs: Iterable[Path] = (), names: Iterable[str] = (PAGE, NUMBERS)
) -> None:
    """Raise if a report cannot go there, or would replace an input. Call it before long work."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not nearest.is_dir():
        raise InputError(f"{nearest} is not a folder; choose another name for -o")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(f"{nearest} is not writable; choose another name for -o")
    read = [path for path in inputs if path.exists()]
    for path in (folder / name for name in names):
        if path.exists() and any(path.samefile(one) for one in read):
            raise InputError(f"{path} is also an input; choose another name for -o")


def refuse_others_files(folder: Path, kind: str, names: Iterable[str]) -> None:
    """A report may replace only an earlier one of its own `kind`."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        if json.loads((folder / NUMBERS).read_bytes())["kind"] == kind:
            return
    for path in (folder / name for name in names):
        if path.exists():
            raise InputError(f"{path} is not from an earlier {kind} report; choose another -o")


def _escape(text: str) -> str:
    return html.escape(printable(text))


def _element(tag: str, text: str) -> str:
    return f'<{tag} dir="auto">{_escape(text)}</{tag}>'


def _cell(tag: str, cell: Cell) -> str:
    match cell:
        case (value, note):
            return f'<{tag} dir="auto">{_escape(value)}{_element("small", note)}</{tag}>'
        case int():
            return _element(tag, f"{cell:,}")
        case float():
            return _element(tag, f"{cell:.1f}")
    return _element(tag, "–" if cell is None else cell)
