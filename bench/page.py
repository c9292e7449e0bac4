"""The tables and charts of docs/performance.md, from the benchmarks' figures.

A block of the page starts with `<!-- FILE [TEST ...] [worst] [CHART.svg] -->` and ends with
`<!-- end -->`. It shows those tests of the file, or all of them. `worst` keeps only the case
of each figure that does worst against its target.
"""

import math
import re
from collections import Counter, defaultdict
from typing import NamedTuple

from fastnmt.atomic import replacing

_BLOCK = re.compile(r"(?<=^<!-- )(test_\w+\.py)([^\n]*) -->\n(.*?)(?=^<!-- end -->)", re.M | re.S)
_WIDEST = 4  # A table with more columns than this, and than rows, is turned.


class Figure(NamedTuple):
    row: str
    column: str
    value: float
    least: float = -math.inf
    most: float = math.inf

    @property
    def target(self):
        if self.least > -math.inf:
            return f"≥ {written(self.least, True)}"
        return f"≤ {written(self.most, True)}" if self.most < math.inf else ""

    @property
    def is_missed(self):
        return not self.least <= self.value <= self.most

    @property
    def shortfall(self):
        """Higher is worse, and above 0 is a miss."""
        bound = self.least if self.least > -math.inf else self.most
        gap = max(self.least - self.value, self.value - self.most)
        return gap / (abs(bound) or 1) if self.target else -math.inf


def written(value, briefly=False):
    """To three significant digits, or whole."""
    if briefly or isinstance(value, int) or abs(value) >= 99.95:
        return f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:.3g}"
    return f"{value:#.3g}" if abs(value) >= 0.001 else f"{value:.1g}"


def worst(figures):
    rows = defaultdict(list)
    for figure in figures:
        rows[figure.row].append(figure)
    chosen = (max(own, key=lambda figure: figure.shortfall) for own in rows.values())
    return [
        one._replace(row=f"{one.row} ({one.column})" if one.column else one.row, column="Worst")
        for one in chosen
    ]


def _shared_targets(figures, key):
    """For each row or column whose figures all have targets, that which most of them have."""
    groups, shared = defaultdict(Counter), {}
    for figure in figures:
        groups[getattr(figure, key)][figure.target] += 1
    for name, counts in groups.items():
        [(target, count)] = counts.most_common(1)
        if "" not in counts and count > max(1, counts.total() / 2):
            shared[name] = target
    return shared


def table(figures):
    """A target stands beside its figure, or once for its column or row."""
    rows, columns = (list(dict.fromkeys(one[i] for one in figures)) for i in (0, 1))
    if len(columns) > max(len(rows), _WIDEST):
        return table([one._replace(row=one.column, column=one.row) for one in figures])
    cells = {(one.row, one.column): one for one in figures}
    assert len(cells) == len(figures), "two figures have the same row and column"
    by_column = _shared_targets(figures, "column")
    by_row = _shared_targets([one for one in figures if one.column not in by_column], "row")

    def label(name, target):
        return f"{name} ({target})" if target else name

    def cell(one):
        if one is None:
            return ""
        is_shared = one.target == (by_column.get(one.column) or by_row.get(one.row))
        text = label(written(one.value), "" if is_shared else one.target)
        return f"{text} **missed**" if one.is_missed else text

    lines = [["", *(label(name or "Measured", by_column.get(name)) for name in columns)]]
    lines.append(["---"] * len(lines[0]))
    for row in rows:
        first = label(row, by_row.get(row))
        lines.append([first, *(cell(cells.get((row, column))) for column in columns)])
    return "".join(f"| {' | '.join(line)} |\n".replace("|  |", "| |") for line in lines)


def draw(figures, path):
    """Multiples of a floor: a dot for each figure, and a dashed line at each limit."""
    from fastnmt.analysis.figures import COLORS, MARKERS, new_figure, save, tidy

    rows, columns = (list(dict.fromkeys(one[i] for one in figures)) for i in (0, 1))
    picture = new_figure(7.6, 1 + 0.22 * len(rows))
    axes = picture.subplots()
    for column, color, marker in zip(columns, COLORS, MARKERS, strict=False):
        own = [one for one in figures if one.column == column]
        places = [rows.index(one.row) for one in own]
        axes.plot([one.value for one in own], places, marker, color=color, label=column)
        for limit in {one.most for one in own} - {math.inf}:
            axes.axvline(limit, color=color, linestyle="--", linewidth=1)
    axes.set_yticks(range(len(rows)), rows, fontsize=9)
    axes.set(xlim=1, ylim=(len(rows), -1), xlabel="Times the floor (dashed: the limit)")
    picture.legend(loc="outside upper right", ncols=len(columns), frameon=False)
    tidy(axes)
    save(picture, path)


def blocks(text):
    """Each block's match, file, tests (none for all), and other words."""
    for match in _BLOCK.finditer(text):
        words = match[2].split()
        tests = [word for word in words if word.startswith("test_")]
        yield match, match[1], tests, [word for word in words if word not in tests]


def update(path, file, found, machine):
    """Rewrite the blocks of `file`. `found` has each test's figures, or None if it lacks some."""
    text = path.read_text(encoding="utf-8")
    for match, name, tests, words in reversed(list(blocks(text))):
        chosen = [found.get(test) for test in tests or found]
        if name != file or not all(chosen):
            continue
        figures = [figure for own in chosen for figure in own]
        parts = [table(worst(figures) if "worst" in words else figures)]
        for chart in (word for word in words if word.endswith(".svg")):
            draw(figures, path.with_name(chart))
            parts.append(f"![The table above, as a chart]({chart})\n")
        parts.append(f"*`make bench ONLY={file}`, on {machine}.*\n")
        text = text[: match.start(3)] + "\n".join(["", *parts, ""]) + text[match.end(3) :]
    with replacing(path) as page:
        page.write(text.encode())
