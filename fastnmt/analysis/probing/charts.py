"""A probing report's figures, from the records of `scores`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fastnmt.analysis.figures import COLORS, MARKERS, new_figure, tidy
from fastnmt.analysis.probing.frequency import BUCKETS
from fastnmt.analysis.probing.scores import Record
from fastnmt.analysis.probing.states import EMBEDDING, OUTPUT, SELF_ATTENTION

MOST_TAGS = 18  # In a figure. Universal Dependencies has 17 parts of speech.
_LONGEST_LABEL = 72
_DODGE = 0.2  # Of the distance between ticks: what the series spread over, to keep bars apart.
_CONTROLS = {
    "most_frequent_tag_of_word": ("each word's most frequent tag", "-."),
    "most_frequent_tag": ("the most frequent tag", ":"),
}


def _short(label: str) -> str:
    return label if len(label) <= _LONGEST_LABEL else f"{label[: _LONGEST_LABEL - 1]}…"


def style(number: int) -> dict[str, Any]:
    return {"color": COLORS[number % len(COLORS)], "marker": MARKERS[number % len(MARKERS)]}


def dodge(number: int, count: int) -> float:
    return _DODGE * (number - (count - 1) / 2) / count


def curve(axes: Axes, places: Sequence[float], estimates: Sequence[Record], **look: Any) -> Any:
    """With their intervals. Gives the line, for a legend."""
    points = [
        (x, one["value"], *one["interval"])
        for x, one in zip(places, estimates, strict=True)
        if one["words"]
    ]
    x, y, low, high = np.array(points).T
    axes.vlines(x, low, high, colors=look["color"], alpha=look.get("alpha", 1), linewidth=1)
    return axes.plot(x, y, markersize=5, **look)[0]


def _finish(figure: Figure, axes: Axes, lines: Mapping[str, Any], x: str, y: str) -> Figure:
    axes.set(xlabel=x, ylabel=y)
    tidy(axes)
    # Given by hand, since a label that starts with "_" would be left out.
    figure.legend(lines.values(), map(_short, lines), loc="outside right upper", frameon=False)
    return figure


def layer_order(layer: str) -> float:
    return {SELF_ATTENTION: int(EMBEDDING) + 0.5, OUTPUT: np.inf}.get(layer) or int(layer)


def by_layer(task: Record, models: Sequence[str]) -> Figure:
    figure = new_figure(9, max(4, 0.25 * len(models) + 1))
    axes, lines, others = figure.add_subplot(), {}, {}
    layers = sorted({probe["layer"] for probe in task["probes"]}, key=layer_order)
    for number, model in enumerate(models):
        for is_trained in False, True:
            own = [p for p in task["probes"] if (p["model"], p["trained"]) == (model, is_trained)]
            places = [layers.index(p["layer"]) + dodge(number, len(models)) for p in own]
            faint = {} if is_trained else {"linestyle": "--", "alpha": 0.5, "mfc": "white"}
            lines[model] = curve(
                axes, places, [p["accuracy"] for p in own], **style(number) | faint
            )
    others["untrained"] = axes.plot([], [], "--o", color="gray", mfc="white", markersize=5)[0]
    for key, (label, dashes) in _CONTROLS.items():
        value = task[key]["accuracy"]["value"]
        others[f"{label} ({value:.1f})"] = axes.axhline(value, color="gray", ls=dashes)
        # The last is often so far below that it would flatten the curves.
        axes.set_ylim(axes.get_ylim())
    axes.set_xticks(range(len(layers)), layers)
    axes.set_xlim(-0.4, len(layers) - 0.6)
    return _finish(figure, axes, lines | others, "Layer", "Accuracy (%)")


def by_frequency(task: Record, probes: Mapping[str, Record], counted_in: str) -> Figure:
    figure = new_figure(9, max(4, 0.25 * len(probes) + 1))
    axes, lines = figure.add_subplot(), {}
    places = np.arange(len(BUCKETS))
    for number, (name, probe) in enumerate(probes.items()):
        buckets = list(probe["accuracy"]["by_frequency"].values())
        lines[name] = curve(axes, [*places + dodge(number, len(probes))], buckets, **style(number))
    for key, (label, dashes) in _CONTROLS.items():
        buckets = list(task[key]["accuracy"]["by_frequency"].values())
        lines[label] = curve(axes, [*places], buckets, color="gray", ls=dashes, alpha=0.7)
    labels = [f"{name}\n({one['words']:,})" for name, one in zip(BUCKETS, buckets, strict=True)]
    axes.set_xticks(places, labels)
    x = f"The word's count in {counted_in} (test words)"
    return _finish(figure, axes, lines, x, "Accuracy (%)")


def commonest_tags(task: Record) -> list[str]:
    tags = task["tags"]
    return sorted((tag for tag in tags if tags[tag]["test"]), key=lambda tag: -tags[tag]["test"])


def by_tag(task: Record, probes: Mapping[str, Record]) -> Figure:
    tags = commonest_tags(task)[:MOST_TAGS]
    labels = [f"{_short(tag)} ({task['tags'][tag]['test']:,})" for tag in tags]
    figure = new_figure(8 + 0.06 * max(map(len, labels)), 1.2 + 0.26 * max(len(tags), len(probes)))
    axes, lines = figure.add_subplot(), {}
    for number, (name, probe) in enumerate(probes.items()):
        places = np.arange(len(tags)) + 2 * dodge(number, len(probes))
        values = [probe["by_tag"][tag] for tag in tags]
        lines[name] = axes.plot(values, places, ls="", markersize=5, **style(number))[0]
    axes.set_yticks(range(len(tags)), labels, fontsize=9)
    axes.set(xlim=(-3, 103), ylim=(len(tags) - 0.5, -0.5))
    return _finish(figure, axes, lines, "Accuracy (%)", "Tag (test words)")


def gains(task: Record, probes: Mapping[str, Record], base: Record) -> Figure:
    """Each tag's accuracy less that of `base`, against its count in training."""
    figure = new_figure(9, max(4, 0.25 * len(probes) + 1))
    axes, lines = figure.add_subplot(), {}
    tags = [tag for tag in commonest_tags(task) if task["tags"][tag]["train"]]
    counts, tested = (np.array([task["tags"][t][part] for t in tags]) for part in ("train", "test"))
    areas = 6 + 150 * np.sqrt(tested / tested.max(initial=1))
    for number, (name, probe) in enumerate(probes.items()):
        gained = [probe["by_tag"][tag] - base["by_tag"][tag] for tag in tags]
        look = style(number + base["trained"])  # The colour that it has in the other figures.
        lines[name] = axes.scatter(counts, gained, areas, alpha=0.55, linewidths=0, **look)
    axes.axhline(0, color="gray", linewidth=1)
    axes.set_xlim(0.8, 1.5 * counts.max(initial=10))
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.tick_params(axis="x", which="minor", labelbottom=False)
    return _finish(figure, axes, lines, "The tag's count in the probe's training", "Gain (points)")


def confusion(task: Record, probe: Record) -> Figure:
    """Rows are the treebank's tags, and sum to 100."""
    tags = commonest_tags(task)[:MOST_TAGS]
    place = {tag: i for i, tag in enumerate(tags)}
    counts = np.zeros((len(tags), len(tags) + 1))
    for tag in tags:
        for given, count in probe["confusion"][tag].items():
            counts[place[tag], place.get(given, -1)] += count
    shares = 100 * counts / counts.sum(axis=1, keepdims=True)
    rows, longest = [_short(tag) for tag in tags], min(_LONGEST_LABEL, max(map(len, tags)))
    columns, is_numbered = rows, longest > 8
    if is_numbered:
        columns = [str(i) for i in range(1, len(tags) + 1)]
        rows = [f"{tag}  {number}" for tag, number in zip(rows, columns, strict=True)]
    figure = new_figure(2.2 + 0.075 * longest + 0.3 * len(tags), 1.5 + 0.28 * len(tags))
    axes = figure.add_subplot()
    axes.pcolormesh(shares, cmap="Blues", vmin=0, vmax=100)
    for row, column in np.argwhere(shares >= 4.5):
        color = "white" if shares[row, column] > 55 else "black"
        look: Record = {"ha": "center", "va": "center", "size": 8, "in_layout": False}
        axes.text(column + 0.5, row + 0.5, f"{shares[row, column]:.0f}", color=color, **look)
    axes.set_xticks(np.arange(len(tags) + 1) + 0.5, [*columns, "other"], size=9, rotation=90)
    axes.set_yticks(np.arange(len(tags)) + 0.5, rows, size=9)
    axes.invert_yaxis()
    axes.set(xlabel="Predicted", ylabel="In the treebank")
    return figure
