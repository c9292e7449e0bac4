"""Cho et al. 2014: BLEU against length and unknown words, with and without attention.

    python -m bench.experiments.cho [FOLDER] [--runs rnnenc-30 bahdanau-30 ...]

A run is named for its preset and for the most words in its training lines.
"""

import numpy as np

from bench.experiments.captions import (
    Study,
    cpu_minutes,
    packed,
    print_table,
    with_interval,
    word_model,
)
from bench.experiments.runs import command_line, read_rows
from fastnmt.analysis.bootstrap import Bootstrap, bleu, estimate
from fastnmt.analysis.figures import COLORS, MARKERS, new_figure, save, tidy
from fastnmt.analysis.quality_page import draw_curves

DECODER = {"decoder_size": 256, "maxout_size": 128}
SIZES = {
    "rnnenc": {"encoder_size": 256},
    "grconv": {"encoder_size": 192},
    "bahdanau": {"encoder_size": 128, "attention_size": 128},
}
RUNS = [f"{preset}-{limit}" for limit in (30, 50) for preset in SIZES]
JOINED = (1, 2, 3, 4)


def train(options, name):
    preset, limit = name.split("-")
    text = packed(read_rows("train"), int(limit))
    return word_model(options, f"cho-{name}", text, preset, **DECODER, **SIZES[preset])


def print_shares(study):
    """Within real captions: the BLEU that is kept on the harder ones, and who keeps more."""
    benchmark = study.benchmark
    counts = np.stack([benchmark.scorer.counts(system.lines) for system in study.systems], 1)
    bootstrap, lengths = Bootstrap(counts), benchmark.lengths["source"]
    known = benchmark.count_unknown() == 0
    medium = (lengths >= 10) & (lengths <= 20)
    contrasts = {
        "no unknown word: up to 10 words, then 16 or more": (
            known & (lengths <= 10),
            known & (lengths >= 16),
        ),
        "10 to 20 words: no unknown word, then some": (medium & known, medium & ~known),
    }
    for title, subsets in contrasts.items():
        easy, hard = (bleu(bootstrap.sums(chosen)) for chosen in subsets)
        kept = 100 * hard / easy
        rows = [
            [
                f"`{system.name}`",
                *(with_interval(estimate(x[:, i])) for x in (easy, hard)),
                with_interval(estimate(kept[:, i]), ".0f"),
                with_interval(estimate(kept[:, i] - kept[:, 0]), "+.0f"),
            ]
            for i, system in enumerate(study.systems)
        ]
        sizes = (f"{chosen.sum()} captions" for chosen in subsets)
        print_table([title, *sizes, "Kept, %", "Against the first"], rows)


def draw_joined(studies, names):
    figure = new_figure(6.2, 3.6)
    axes = figure.subplots()
    lengths = [study.benchmark.lengths["source"].mean() for study in studies]
    for name in names:
        preset, limit = name.split("-")
        value, low, high = np.transpose([[*s.whole[name]["bleu"].values()] for s in studies])
        i, line = list(SIZES).index(preset), "-" if limit == "30" else "--"
        axes.plot(lengths, value, line, color=COLORS[i], marker=MARKERS[i], label=name)
        axes.fill_between(lengths, low, high, color=COLORS[i], alpha=0.15, linewidth=0)
    axes.set_xticks(lengths, [f"{n} ({x:.0f})" for n, x in zip(JOINED, lengths, strict=True)])
    axes.set(xlabel="Captions in a line (mean source words)", ylabel="BLEU", ylim=(0, None))
    figure.legend(loc="outside right upper", frameon=False, handlelength=3.5)
    tidy(axes)
    return figure


def main():
    parser = command_line(__doc__)
    parser.add_argument("--runs", nargs="+", choices=RUNS, default=RUNS)
    options = parser.parse_args()
    runs = {name: train(options, name) for name in options.runs}
    studies = [Study(options, "cho", runs, count) for count in JOINED]
    real = studies[0]

    rows = []
    for (name, run), facts in zip(runs.items(), real.report["systems"], strict=True):
        scores = [with_interval(study.whole[name]["bleu"]) for study in studies]
        ratio = f"{studies[-1].whole[name]['length_ratio']['value']:.2f}"
        size = f"{facts['parameters'] / 1e6:.1f}"
        rows.append([f"`{name}`", size, cpu_minutes(run), *scores, ratio])
    print_table(["Run", "Million parameters", "CPU minutes", *JOINED, "Length ratio at 4"], rows)
    print_shares(real)

    options.pictures.mkdir(parents=True, exist_ok=True)
    save(draw_joined(studies, runs), options.pictures / "cho-joined.png")
    names = [name for name in runs if name.endswith("30")] or list(runs)
    for kind, key, selection in ("length", "length", "source"), ("unknown", "most", "both"):
        figure = draw_curves({selection: real.report[kind][selection]}, names, key)
        save(figure, options.pictures / f"cho-{kind}.png")


if __name__ == "__main__":
    main()
