"""Figures that need no display, and in which a user's text stays text.

Draw on `new_figure()` with plain matplotlib calls, and leave through `to_svg` or `save`.
"""

import io
import re
import unicodedata
import warnings
from pathlib import Path
from typing import IO, Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import LogFormatter

from fastnmt.analysis.fonts import families_for
from fastnmt.atomic import replacing
from fastnmt.errors import InputError

# Okabe and Ito's, which colour-blind readers can tell apart.
COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
MARKERS = "osD^vP"  # One fewer, so that many series pass before a pair of both repeats.

# The viewer sets an SVG's text, and so shapes Arabic and finds fonts. The salt fixes the ids.
_SVG = {"svg.fonttype": "none", "svg.hashsalt": "fastnmt", "svg.image_inline": True}
_NOT_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_SHAPES_TEXT = matplotlib.__version_info__ >= (3, 11)
_DPI, _MOST_PIXELS = 110, 8000  # A side of a PNG.
_LONGEST_LABEL = 32


def new_figure(width: float, height: float) -> Figure:
    """In inches."""
    return Figure(figsize=(width, height), layout="constrained")


def fitted_axes(width: float, height: float) -> tuple[Figure, Axes]:
    """Axes of just this size, in a picture that grows to hold their labels."""
    figure = Figure(figsize=(width, height))
    figure.set_layout_engine("none")  # Whatever the user's matplotlibrc says.
    return figure, figure.add_axes((0, 0, 1, 1))


def shorten(label: str) -> str:
    return label if len(label) <= _LONGEST_LABEL else f"{label[: _LONGEST_LABEL - 1]}…"


def tidy(axes: Axes) -> None:
    """The look of every chart: a faint grid, and no box."""
    axes.grid(alpha=0.3)
    axes.set_axisbelow(True)
    axes.spines[["top", "right"]].set_visible(False)


def image_format(path: Path) -> str:
    if (suffix := path.suffix.lower()) not in (".svg", ".png", ".pdf"):
        raise InputError(f"{path} must end in .svg, .png or .pdf")
    return suffix[1:]


def save(figure: Figure, path: Path) -> None:
    """In the format that the name says. One that would show boxes for letters is refused."""
    kind = image_format(path)
    data = to_svg(figure).encode() if kind == "svg" else _with_glyphs(figure, kind)
    with replacing(path) as file:
        file.write(data)


def to_svg(figure: Figure) -> str:
    _keep_as_text(figure)
    output = io.StringIO()
    with matplotlib.rc_context(_SVG), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        _write(figure, output, format="svg", metadata={"Date": None, "Creator": None})
    return printable(output.getvalue())


def printable(text: str) -> str:
    """With U+FFFD for what XML and HTML cannot hold."""
    return _NOT_XML.sub("\ufffd", text)


def _with_glyphs(figure: Figure, kind: str) -> bytes:
    """As PNG or PDF, for which the letters are drawn here."""
    characters, missing = _keep_as_text(figure)
    if missing:
        raise InputError(
            f"no installed font has {''.join(sorted(missing))[:20]!r}, so a {kind.upper()} would "
            "show empty boxes; write an .svg, or install a font that has them, such as Noto"
        )
    if not _SHAPES_TEXT and any(unicodedata.bidirectional(c) in ("R", "AL") for c in characters):
        raise InputError(
            f"right-to-left text in a {kind.upper()} needs matplotlib 3.11; "
            "upgrade it, or write an .svg"
        )
    output = io.BytesIO()
    _write(figure, output, format=kind, dpi=min(_DPI, _MOST_PIXELS / max(figure.get_size_inches())))
    return output.getvalue()


def _write(figure: Figure, output: IO[Any], **options: Any) -> None:
    figure.savefig(output, bbox_inches=None if figure.get_layout_engine() else "tight", **options)


def _keep_as_text(figure: Figure) -> tuple[set[str], set[str]]:
    """Turn off `$x$`, and choose fonts. Gives the characters, and those that no font has."""
    powers = []  # A log axis writes its own numbers as mathematics.
    for axis in figure.findobj(Axis):
        labels = axis.get_ticklabels()  # Ticks are made only when they are asked for.
        powers += labels if isinstance(axis.get_major_formatter(), LogFormatter) else []
        if isinstance(axis.get_minor_formatter(), LogFormatter):
            powers += axis.get_ticklabels(minor=True)
    texts = [text for text in figure.findobj(Text) if text.get_text() and text not in powers]
    characters = {character for text in texts for character in text.get_text()}
    families, missing = families_for(characters)
    for text in texts:
        text.set(parse_math=False, usetex=False, fontfamily=families)
    return characters, missing
