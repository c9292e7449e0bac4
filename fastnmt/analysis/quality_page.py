"""The quality report's page and figures, from its numbers."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from fastnmt.analysis.figures import COLORS, MARKERS, new_figure, shorten, tidy
from fastnmt.analysis.page import Cell, Page
from fastnmt.analysis.quality import LONG, SHORT, SIDES, WINDOW, Record

Curves = Mapping[str, Sequence[Record]]
"""The points of each selection: by source, by reference, or by both."""

FIGURES = ("length", "length-ratio", "unknown")
_FEW = 10  # Sentences. Resampling fewer says little.
_SUBSETS = {
    "all": "All",
    "known": "No unknown words",
    "10-20": "10–20 words",
    "10-20 known": "10–20, no unknown",
    "both 10-20 known": "Both sides 10–20, no unknown",
}
_AXES = {
    "length": {
        "source": "Words in the source",
        "reference": "Words in the reference",
        "both": "Words in each of the two",
    },
    "most": {
        "source": "Most unknown words in the source",
        "reference": "Most unknown words in the reference",
        "both": "Most unknown words in each",
    },
}
_TROUBLES = {
    "skipped_lines": "left empty, as too long to read",
    "unfinished_lines": "had not finished at its length limit",
}
_MEASURES = {"bleu": "BLEU", "length_ratio": "Output length / reference length"}


def quality_page(report: Record) -> Page:
    page, names = Page("Translation quality"), [system["name"] for system in report["systems"]]
    page.text(
        f"Sentences: {report['sentences']:,}. BLEU is sacreBLEU's ({report['signature']}). Bands, "
        f"and the ranges under numbers, hold 95% of {report['resamples']:,} bootstrap resamples of "
        "the sentences. They do not cover the variation between training runs."
    )
    for message in report.get("advice", []):
        page.text(f"Warning: {message}.")
    _add_systems(page, report["systems"])
    _add_subsets(page, report, names)
    _add_length(page, report["length"], names)
    _add_unknown(page, report, names)
    _add_examples(page, report)
    return page


def _add_systems(page: Page, systems: Sequence[Record]) -> None:
    def row(system: Record) -> list[Cell]:
        megabytes = system["bytes"] / 1e6 if "bytes" in system else None
        keys = ("precision", "source_vocabulary", "target_vocabulary", "beam_size")
        name = system["name"], system.get("file", "")
        return [name, system.get("parameters"), megabytes, *map(system.get, keys)]

    page.heading("Systems")
    heads = ["", "Parameters", "File, MB", "Precision", "Source tokens", "Target tokens", "Beam"]
    page.table(heads, map(row, systems))
    for system in systems:
        for key, trouble in _TROUBLES.items():
            if lines := system.get(key):
                shown = ", ".join(map(str, lines[:10])) + ", …" * bool(lines[10:])
                page.text(f"Lines that {system['name']} {trouble}: {len(lines):,} ({shown}).")


def _add_subsets(page: Page, report: Record, names: Sequence[str]) -> None:
    subsets = report["subsets"]
    heads: list[Cell] = ["", *((_SUBSETS[s["name"]], _count(s)) for s in subsets)]
    page.heading("BLEU on subsets")
    page.text("Lengths are the source's. The section on unknown words says which count as such.")
    page.table(heads, ([name, *(_cell(s, name) for s in subsets)] for name in names))
    if names[1:]:
        page.text(
            f"The difference from {names[0]}, on the same resamples. A range that holds 0 is no "
            "evidence of one."
        )
        page.table(heads, ([n, *(_cell(s, n, "difference") for s in subsets)] for n in names[1:]))


def _add_length(page: Page, curves: Curves, names: Sequence[str]) -> None:
    page.heading("Length")
    page.figure(
        draw_curves(curves, names, "length"),
        "length",
        f"The point at L is corpus BLEU on the sentences of L − {WINDOW // 2} to "
        f"L + {WINDOW // 2 - 1} words, counting punctuation marks, and the bar under it is their "
        f"number. Points of under {_FEW} sentences are hollow, and some are only in the tables.",
    )
    _add_points(page, curves, names, "length")
    page.figure(
        draw_curves({"source": curves["source"]}, names, "length", "length_ratio"),
        "length-ratio",
        "Under 1, a system leaves things out, and BLEU's brevity penalty applies. Well over 1, it "
        "usually repeats itself.",
    )


def _add_unknown(page: Page, report: Record, names: Sequence[str]) -> None:
    page.heading("Unknown words")
    for sentence in explain_unknown(report["unknown_words"]):
        page.text(sentence)
    if not report["unknown"]:
        return
    page.figure(
        draw_curves(report["unknown"], names, "most"),
        "unknown",
        "The point at u is corpus BLEU on the sentences with at most u unknown words, so each "
        "point holds those to its left. All systems are rated on the same sentences.",
    )
    _add_points(page, report["unknown"], names, "most")
    rows = [
        [side.capitalize(), ", ".join(f"{word} ({n:,})" for word, n in found["commonest"].items())]
        for side, found in report["unknown_words"].items()
    ]
    page.table([], rows, prose=True, folded="The commonest unknown words")


def explain_unknown(unknown_words: Record) -> list[str]:
    """What counts as unknown on each side, and how to do better where that is not exact."""
    sentences = []
    for side in SIDES:
        found = unknown_words.get(side)
        option = f"--train-{side.replace('reference', 'target')}"
        if not found:
            sentences.append(
                f"Nothing tells which {side} words are unknown, so none are counted. "
                f"For those unseen in training, give {option}."
            )
            continue
        sentence = (
            f"A {side} word counts as unknown if it is {found['basis']}: "
            f"{found['count']:,} of {found['words']:,}."
        )
        if not found["exact"]:
            sentence += f" These are the rarer words; for those unseen in training, give {option}."
        sentences.append(sentence)
    return sentences


def _add_points(page: Page, curves: Curves, names: Sequence[str], key: str) -> None:
    for selection, points in curves.items():
        title = _AXES[key][selection]
        rows = ([p[key], p["sentences"], *(_cell(p, name) for name in names)] for p in points)
        page.table([title, "Sentences", *names], rows, folded=f"Every point: {title.lower()}")


def _add_examples(page: Page, report: Record) -> None:
    for kind, rule in ("long", f"over {LONG}"), ("short", f"under {SHORT}"):
        if not (examples := report["examples"][kind]):
            continue
        page.heading(f"{kind.capitalize()} sentences")
        page.text(
            f"A random choice of sources of {rule} words without unknown words. Where there are "
            "too few, the nearest to that follow."
        )
        for example in examples:
            unknown = f"; unknown: {', '.join(example['unknown'])}" * bool(example["unknown"])
            rows = [
                ["Source", example["source"]],
                *(["Reference", line] for line in example["references"]),
                *example["translations"].items(),
            ]
            heads = [f"Line {example['line']:,}", f"Words: {example['words']:,}{unknown}"]
            page.table(heads, rows, prose=True)


def _count(point: Record) -> str:
    return f"{point['sentences']:,} sentence{'s' * (point['sentences'] != 1)}"


def _cell(point: Record, name: str, measure: str = "bleu") -> Cell:
    if not point["sentences"]:
        return None
    form = "+.1f" if measure == "difference" else ".1f"
    value, low, high = (format(x, form) for x in point["systems"][name][measure].values())
    return value, f"{low} to {high}"


def draw_curves(curves: Curves, names: Sequence[str], key: str, measure: str = "bleu") -> Figure:
    """A panel for each selection, over its sentence counts. `key` is "length" or "most"."""
    columns = min(len(names), 2 if len(curves) == 1 else 4)
    figure = new_figure(2.6 + 2.6 * len(curves), 4.1 + 0.25 * -(-len(names) // columns))
    tops, bottoms = figure.subplots(
        2, len(curves), sharex=True, sharey="row", squeeze=False, height_ratios=[3, 1]
    )
    styles = [
        {"color": COLORS[i % len(COLORS)], "marker": MARKERS[i % len(MARKERS)], "markersize": 4}
        for i in range(len(names))
    ]
    shown = _worth_drawing(curves, key)
    # Some lengths get a marker and a number, and the tables have all.
    end = max((point[key] for points in shown.values() for point in points), default=0)
    step = 1 if end <= 15 else 5 * -(-end // 80)
    for top, bottom, (selection, points) in zip(tops, bottoms, shown.items(), strict=True):
        for name, style in zip(names, styles, strict=True):
            _draw_curve(top, points, key, name, measure, style, step)
        if not points:
            top.text(0.5, 0.5, "No such sentences", ha="center", transform=top.transAxes)
        if measure == "length_ratio":
            top.axhline(1, color="0.4", linewidth=0.8)
        bars = bottom.bar([p[key] for p in points], [p["sentences"] for p in points], color="0.7")
        numbers = [str(p["sentences"]) * (p[key] % step == 0) for p in points]
        bottom.bar_label(bars, numbers, fontsize=6.5, rotation=90, padding=2)
        bottom.set_xlabel(_AXES[key][selection])
        bottom.margins(y=0.6)
        bottom.xaxis.set_major_locator(MaxNLocator(8, integer=True, steps=[1, 2, 5, 10]))
        bottom.yaxis.set_major_locator(MaxNLocator(2, integer=True))
        tidy(top)
        tidy(bottom)
    # At most u is cumulative, and so changes little: from zero, the curves would look flat.
    floor = 0 if (key, measure) == ("length", "bleu") else max(0, tops[0].get_ylim()[0])
    tops[0].set(ylabel=_MEASURES[measure], ylim=(floor, None))
    bottoms[0].set_ylabel("Sentences")
    handles = [Line2D([], [], **style) for style in styles]  # type: ignore[arg-type]
    labels = [shorten(name) for name in names]
    figure.legend(handles, labels, loc="outside upper center", ncols=columns, frameon=False)
    return figure


def _worth_drawing(curves: Curves, key: str) -> Curves:
    """One huge line must not squeeze the rest into a corner."""
    solid = [p[key] for points in curves.values() for p in points if p["sentences"] >= _FEW]
    end = max(solid, default=np.inf) + WINDOW
    return {
        selection: [point for point in points if point["sentences"] and point[key] <= end]
        for selection, points in curves.items()
    }


def _draw_curve(
    axes: Axes,
    points: Sequence[Record],
    key: str,
    name: str,
    measure: str,
    style: Record,
    step: int,
) -> None:
    if not points:
        return
    x = np.array([point[key] for point in points])
    value, low, high = np.array([[*p["systems"][name][measure].values()] for p in points]).T
    is_few = np.array([point["sentences"] < _FEW for point in points])
    # Lines and bands break where sentences are few or missing.
    places = np.arange(x[0], x[-1] + 1) if not is_few.all() else x[:0]
    solid = np.full((3, len(places)), np.nan)
    solid[:, x[~is_few] - x[0]] = np.array([value, low, high])[:, ~is_few]
    axes.plot(places, solid[0], markevery=(places % step == 0).tolist() or None, **style)
    axes.fill_between(places, solid[1], solid[2], color=style["color"], alpha=0.18, linewidth=0)
    axes.plot(x[is_few], value[is_few], linestyle="", fillstyle="none", alpha=0.6, **style)
    axes.vlines(x[is_few], low[is_few], high[is_few], color=style["color"], alpha=0.2)
