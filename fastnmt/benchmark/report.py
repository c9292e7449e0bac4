"""Comparisons, as tables and as JSON."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from fastnmt.benchmark import machine, translation
from fastnmt.benchmark.layers import Comparison, Contest, Result, by_rival, geometric_mean
from fastnmt.benchmark.rivals.ours import LIVE


def title(contest: Contest) -> str:
    cell = {"grconv": "grConv"}.get(contest.cell, contest.cell.upper())
    absent = f" (not installed: {', '.join(contest.missing)})" * bool(contest.missing)
    return f"{cell}, {contest.precision}, forward{' and backward' * contest.backward}{absent}"


def qualified(name: str, comparisons: Sequence[Comparison]) -> str:
    """A rival's name, with whatever makes its mean unlike the others'."""
    results = by_rival(comparisons)[name]
    notes = ["WRONG"] * (not all(result.agrees for result in results))
    notes += [f"{len(results)} of {len(comparisons)} shapes"] * (len(results) < len(comparisons))
    return f"{name} ({', '.join(notes)})" if notes else name


def means(comparisons: Sequence[Comparison]) -> dict[str, dict[str, float | None]]:
    return {
        name: {
            "times_torch": geometric_mean([c.times_torch(name) for c in comparisons]),
            "times_fastest_peer": geometric_mean([c.times_fastest_peer(name) for c in comparisons]),
            "shapes": len(results),
            "agrees": all(result.agrees for result in results),
        }
        for name, results in by_rival(comparisons).items()
    }


def as_json(contest: Contest, comparisons: Sequence[Comparison]) -> dict[str, Any]:
    def rows(comparison: Comparison) -> list[dict[str, Any]]:
        return [
            asdict(result)
            | {
                "error": result.error if math.isfinite(result.error) else None,
                "times_torch": comparison.times_torch(name),
                "times_fastest_peer": comparison.times_fastest_peer(name),
            }
            for name, result in comparison.results.items()
        ]

    return {
        "machine": contest.machine(),
        "precision": contest.precision,
        "backward": contest.backward,
        "threads": contest.threads,
        "peak_multiply_adds_per_second": contest.peaks,
        "missing": contest.missing,
        "shapes": [
            asdict(c.shape)
            | {"multiply_adds": c.multiply_adds, "results": rows(c), "left_out": c.left_out}
            for c in comparisons
        ],
        "geometric_means": means(comparisons),
    }


def print_table(heading: str, columns: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """At its natural width, because a narrow terminal would otherwise cut digits off."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, column in enumerate(columns):
        table.add_column(column, justify="right" if index else "left")
    for row in rows:
        table.add_row(*row)
    console = Console(markup=False, emoji=False, highlight=False, width=400)
    console.print(heading, table, sep="\n")


def print_heading(contest: Contest) -> None:
    peaks = ", ".join(f"{mode} {peak / 1e9:,.0f}" for mode, peak in contest.peaks.items())
    print(f"{title(contest)}\n{contest.headline()}; peak in G multiply-adds a second: {peaks}")


def print_shape(comparison: Comparison, threads: bool = True) -> None:
    columns = ["", "median", "spread", "of\npeak", "times\ntorch", "times\nbest peer", "error"]
    rows = [
        [
            name,
            duration(result.seconds),
            f"{result.spread:.0%}",
            f"{result.share_of_peak:.1%}",
            _ratio(comparison.times_torch(name)),
            _ratio(comparison.times_fastest_peer(name)),
            f"{'' if result.agrees else 'WRONG '}{result.error:.1e}",
            *[str(result.threads)] * threads,
            result.variant,
        ]
        for name, result in comparison.results.items()
    ]
    print_table(f"\nB,T,I,H = {comparison.shape}", [*columns, *["threads"] * threads, ""], rows)


def print_suite(comparisons: Sequence[Comparison]) -> None:
    """Everyone's medians, then the ratios of those that are not peers."""
    names = by_rival(comparisons)
    columns, ratios = ["B,T,I,H", *(name.replace(" ", "\n") for name in names)], []
    for name in names:
        if not names[name][0].is_peer:
            ratio = Comparison.times_torch if name == LIVE else Comparison.times_fastest_peer
            label = "torch" if name == LIVE else "best peer"
            columns += [f"{name.removeprefix('fastnmt ')}\n/ {label}", "of\npeak"]
            ratios.append((name, ratio))
    rows = []
    for c in comparisons:
        row = [str(c.shape), *(_median(c.results.get(name)) for name in names)]
        for name, ratio in ratios:
            share = f"{c.results[name].share_of_peak:.0%}" if name in c.results else ""
            row += [_ratio(ratio(c, name)), share]
        rows.append(row)
    print_table("", columns, rows)

    columns = ["", "times\ntorch", "least", "times\nbest peer", "least", "worst\nerror"]
    rows = []
    for name in names:
        row = [qualified(name, comparisons)]
        for ratio in (Comparison.times_torch, Comparison.times_fastest_peer):
            each = [value for c in comparisons if (value := ratio(c, name))]
            row += [_ratio(geometric_mean(each)), _ratio(min(each, default=None))]
        rows.append([*row, f"{max(result.error for result in names[name]):.1e}"])
    print_table("\nGeometric means", columns, rows)


def print_translation(
    setting: dict[str, Any], ours: translation.Result, theirs: translation.Result
) -> None:
    columns = ["", "sentences\na second", "one at\na time", "of peak,\nas written"]
    columns += ["of peak,\nexecuted", "identical\nlines"]
    rows = [
        [
            f"{result.name} {result.precision}",
            f"{result.sentences_per_second:,.0f}",
            duration(result.one_at_a_time_seconds),
            f"{result.share_of_peak:.0%}",
            f"{result.share_of_peak_executed:.0%}" if result.share_of_peak_executed else "",
            f"{result.share_identical:.1%}" if result is theirs else "",
        ]
        for result in (ours, theirs)
    ]
    throughput = ours.sentences_per_second / theirs.sentences_per_second
    latency = theirs.one_at_a_time_seconds / ours.one_at_a_time_seconds
    rows.append(["times PyTorch", _ratio(throughput), _ratio(latency)])
    shown = {key.replace("_", " "): value for key, value in setting.items() if key != "gpu"}
    heading = ", ".join(f"{key} {value}" for key, value in shown.items())
    hardware = setting["gpu"]["name"] if "gpu" in setting else machine.headline()
    print_table(f"{heading}\n{hardware}\n", columns, rows)


def unit_for(seconds: float) -> tuple[float, str]:
    return (1e6, "us") if seconds < 1e-3 else (1e3, "ms")


def times(ratio: float, places: int = 2) -> str:
    """With more places where fewer than two digits would be left."""
    return f"{ratio:.{max(places, 1 - math.floor(math.log10(ratio)))}f}x"


def duration(seconds: float) -> str:
    per_second, unit = unit_for(seconds)
    value = seconds * per_second
    return f"{value:.{2 if value < 10 else 1 if value < 100 else 0}f} {unit}"


def _median(result: Result | None) -> str:
    return f"{'' if result.agrees else 'WRONG '}{duration(result.seconds)}" if result else ""


def _ratio(value: float | None) -> str:
    return "" if value is None else times(value)
