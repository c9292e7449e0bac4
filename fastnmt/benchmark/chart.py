"""Comparisons of layers, as a chart."""

from collections.abc import Iterable, Sequence
from itertools import cycle
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullLocator

from fastnmt.analysis import figures
from fastnmt.benchmark.layers import Comparison, by_rival
from fastnmt.benchmark.report import duration, qualified, times, unit_for
from fastnmt.benchmark.rivals.entry import GRAPHED
from fastnmt.errors import InputError

_STYLE: Any = {
    "text.parse_math": False,  # Labels are measured before they are saved.
    "text.usetex": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.spines.left": False,
    "axes.axisbelow": True,
    "ytick.left": False,
    "grid.color": "#e4e4e4",
    "legend.frameon": False,
    "legend.handletextpad": 0,
    "legend.columnspacing": 0.6,
}
_BLUE, _RED, _GREEN, _PINK, _ORANGE, _SKY, _BLACK = figures.COLORS
_LOOKS = {
    "fastnmt frozen": (_RED, "o"),
    "fastnmt live": (_ORANGE, "D"),
    "torch": ("#666666", "|"),
    "ONNX Runtime": (_BLUE, "s"),
    "OpenVINO": (_GREEN, "^"),
    "fastnmt persistent": (_RED, "o"),
    "fastnmt Triton": (_ORANGE, "D"),
    "torch.compile": (_BLUE, "s"),
}
_OTHER_LOOKS = [(_PINK, "P"), (_SKY, "X"), (_BLACK, "*")]


def check_path(path: Path) -> None:
    figures.image_format(path)
    if path.is_dir() or not path.parent.is_dir():
        raise InputError(f"--plot is {path}; it must be a file in an existing folder")


def save(path: Path, title: str, comparisons: Sequence[Comparison]) -> None:
    with matplotlib.rc_context(_STYLE):
        single = len(comparisons) == 1
        rows = len(comparisons[0].results) if single else len(comparisons) + 3
        figure = figures.new_figure(7.6, 1.1 + 0.25 * rows)
        figure.suptitle(title, fontsize=10)
        (_bars if single else _dots)(figure.subplots(), comparisons)
        figures.save(figure, path)


def _plain(name: str) -> str:
    return name.removesuffix(" int8").removesuffix(GRAPHED)


def _looks(names: Iterable[str]) -> list[tuple[str, str]]:
    others = cycle(_OTHER_LOOKS)
    return [_LOOKS.get(_plain(name)) or next(others) for name in names]


def _bars(axes: Axes, comparisons: Sequence[Comparison]) -> None:
    [comparison] = comparisons
    seconds = [result.seconds for result in comparison.results.values()]
    labels = [qualified(name, comparisons) for name in comparison.results]
    colours = [colour for colour, _ in _looks(comparison.results)]
    per_second, unit = unit_for(max(seconds))
    bars = axes.barh(labels, [per_second * each for each in seconds], 0.65, color=colours)
    axes.bar_label(bars, [duration(each) for each in seconds], padding=4)
    axes.margins(x=0.12)
    axes.invert_yaxis()
    axes.set_xlabel(f"One call at B,T,I,H = {comparison.shape}, in {unit} (shorter is faster)")


def _dots(axes: Axes, comparisons: Sequence[Comparison]) -> None:
    names = by_rival(comparisons)
    base = "torch" if "torch" in names else max(names, key=lambda name: len(names[name]))
    places = [*range(len(comparisons)), len(comparisons) + 0.5]
    dots, labels = [], []
    for name, (colour, marker) in zip(names, _looks(names), strict=True):
        known = {
            place: c.results[base].seconds / c.results[name].seconds
            for place, c in enumerate(comparisons)
            if name in c.results and base in c.results
        }
        if not known:
            continue
        speeds, rows = [*known.values(), geometric_mean(known.values())], [*known, places[-1]]
        labels.append(f"{qualified(name, comparisons)}, {times(speeds[-1], 1)}")
        if name != _plain(name) and _plain(name) in names:
            marker, fill = marker.replace("|", "v"), "white"
        else:
            fill = colour
        order = 3 if name.startswith("fastnmt") else 2
        dots += axes.plot(speeds, rows, ls="", marker=marker, c=colour, mfc=fill, zorder=order)
    axes.axvline(1, color=_LOOKS["torch"][0], linewidth=1, zorder=1)
    axes.set_xscale("log")
    low, high = axes.get_xlim()
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 2000 * low else (1,)))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set_yticks(places, [*(str(c.shape) for c in comparisons), "geometric mean"])
    axes.get_yticklabels()[-1].set_fontweight("bold")
    axes.set_ylim(places[-1] + 0.7, -0.7)
    axes.grid()
    axes.set(xlabel=f"Times as fast as {base}", ylabel="B,T,I,H")
    for columns in range(5, 0, -1):  # As many as fit.
        legend = axes.figure.legend(dots, labels, loc="outside lower center", ncols=columns)
        if columns == 1 or legend.get_window_extent().width < axes.figure.bbox.width:
            break
        legend.remove()
