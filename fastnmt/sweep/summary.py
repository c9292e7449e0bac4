"""Mean, deviation and maximum over the seeds, as JSON and as a table."""

import statistics
from collections.abc import Iterator
from dataclasses import asdict

from fastnmt.sweep.folder import FORMAT_VERSION
from fastnmt.sweep.plan import BASELINE, Decoding, Plan, Variant
from fastnmt.training.folder import Record

Results = dict[tuple[str, int, Decoding], Record]
"""By model, seed and decoding: the figures, or an `error`. What has yet to run is absent."""


def summarize(plan: Plan, results: Results, measured_on: Record) -> Record:
    def describe(variant: Variant) -> Record:
        found = {seed: results.get((variant.model, seed, variant.decoding)) for seed in plan.seeds}
        runs = [{"seed": seed} | result for seed, result in found.items() if result]
        scores = [run["bleu"] for run in runs if "error" not in run]
        is_baseline = (variant.model, variant.decoding) == (BASELINE, plan.baseline.decoding)
        return {
            "label": variant.label,
            "changes": variant.changes,
            "is_baseline": is_baseline,
            "mean": statistics.fmean(scores) if scores else None,
            "deviation": statistics.stdev(scores) if len(scores) > 1 else None,
            "maximum": max(scores, default=None),
            "finished": len(scores),
            "failed": len(runs) - len(scores),
            "pending": len(plan.seeds) - len(runs),
            "runs": runs,
        }

    recipe = plan.recipes[BASELINE]
    return {
        "format_version": FORMAT_VERSION,
        "measured_on": measured_on,
        "seeds": plan.seeds,
        "settings": {"preset": recipe.preset} | recipe.resolved,
        "decoding": asdict(plan.baseline.decoding),
        "failed_runs": len({key[:2] for key, result in results.items() if "error" in result}),
        "baseline": describe(plan.baseline),
        "axes": {name: list(map(describe, axis)) for name, axis in plan.axes.items()},
    }


def missing_runs(variant: Record) -> str:
    return ", ".join(f"{variant[key]} {key}" for key in ("failed", "pending") if variant[key])


def tabulate(summary: Record) -> Iterator[str]:
    axes = summary["axes"]
    width = max(len(label) for name in axes for label in (name, *(v["label"] for v in axes[name])))
    width = max(width, len(BASELINE)) + 2

    def row(label: str, variant: Record) -> str:
        figures = (variant[key] for key in ("mean", "deviation", "maximum"))
        cells = "".join(f"{'-':>11}" if one is None else f"{one:11.2f}" for one in figures)
        return f"{label:{width}}{cells}  {missing_runs(variant)}".rstrip()

    yield f"{'BLEU':{width}}{'mean':>11}{'deviation':>11}{'maximum':>11}"
    yield row(BASELINE, summary["baseline"])
    for name, variants in axes.items():
        yield name
        for variant in variants:
            yield row(f"{'*' if variant['is_baseline'] else ' '} {variant['label']}", variant)
