"""A panel for each axis: every seed's BLEU, and their mean and deviation."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fastnmt.analysis.figures import COLORS, new_figure, shorten, tidy
from fastnmt.sweep.summary import missing_runs
from fastnmt.training.folder import Record

_ROW, _AROUND_PANEL, _PANEL_WIDTH = 0.27, 0.85, 5.0  # Inches.


def sweep_figure(summary: Record) -> Figure:
    axes = list(summary["axes"].items())
    columns = min(2, len(axes))
    rows = [axes[first : first + columns] for first in range(0, len(axes), columns)]
    heights = [_ROW * max(len(variants) for _, variants in row) for row in rows]
    height = sum(heights) + _AROUND_PANEL * len(rows) + 0.5
    figure = new_figure(max(_PANEL_WIDTH * columns, 6.5), height)
    panels = list(figure.subplots(len(rows), columns, squeeze=False, height_ratios=heights).flat)
    for panel, (name, variants) in zip(panels, axes, strict=False):
        _draw_axis(panel, name, variants, summary["baseline"]["mean"])
    for panel in panels[len(axes) :]:
        panel.remove()
    text = summary["measured_on"]
    figure.supxlabel(
        f"BLEU on {text['lines']:,} {text['text']} sentences. Each panel has its own scale.\n"
        "Circles: seeds. Diamond and bar: mean and deviation. Dashes: the baseline.",
        fontsize=9,
    )
    return figure


def _draw_axis(panel: Axes, name: str, variants: list[Record], baseline: float | None) -> None:
    if baseline is not None:
        panel.axvline(baseline, color="0.5", linestyle="--", linewidth=1)
    figures = []
    for row, variant in enumerate(variants):
        color, mean, deviation = (
            COLORS[variant["is_baseline"]],
            variant["mean"],
            variant["deviation"],
        )
        scores = [run["bleu"] for run in variant["runs"] if "bleu" in run]
        panel.plot(scores, [row] * len(scores), "o", color=color, markersize=5, fillstyle="none")
        if scores:
            panel.errorbar(mean, row, xerr=deviation, fmt="D", color=color, markersize=4, capsize=3)
        words = f"{mean:.2f}" if scores else ""
        words += "" if deviation is None else f" ± {deviation:.2f}"
        figures.append(", ".join(filter(None, [words, missing_runs(variant)])))
    places = range(len(variants))
    panel.set_yticks(places, [shorten(variant["label"]) for variant in variants])
    panel.set_ylim(len(variants) - 0.5, -0.5)
    panel.set_title(shorten(name), loc="left", fontsize=11)
    panel.locator_params(axis="x", nbins=5)
    panel.ticklabel_format(axis="x", useOffset=False)
    tidy(panel)
    right = panel.secondary_yaxis("right")
    right.set_ticks(places, figures)
    right.tick_params(length=0, labelsize=9, labelcolor="0.3")
    right.spines["right"].set_visible(False)
