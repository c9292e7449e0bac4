"""Rescoring Marian's 10-best lists, through `fastnmt rescore`, with a strong model and weak ones.

The strong one is the default preset, and the weak ones are those of Britz's sweep.
The weight is tuned on Multi30k's validation set, and BLEU is reported on its test set. As a
control the roles are swapped: Marian's model rescores a small model's lists.
"""

import json
import subprocess

import numpy as np

from bench.experiments.britz import swept
from bench.experiments.runs import command_line, is_stale, read_rows, trained, write_lines
from fastnmt.analysis.bootstrap import Bootstrap, Scorer, bleu, estimate
from fastnmt.analysis.figures import COLORS, new_figure, save, tidy
from fastnmt.export.marian import convert_marian
from fastnmt.stored import locate
from fastnmt.text.corpus import read_lines
from fastnmt.training.settings import DEFAULT_PRESET
from tests import marian
from tests.support import COMMAND, data_file

BEST = 10
STRONG = {"epochs": 5, "dropout": 0.1, "valid_every": 800}  # A short run needs less dropout.
MARIAN_BATCHES = "--mini-batch 16 --maxi-batch 200 --maxi-batch-sort src --quiet -w 256"
TITLES = {
    "strong": "Marian's list,\nthe default model",
    "single": "Marian's list,\none small model",
    "ensemble": "Marian's list,\nfour small models",
    "swapped": "A small model's list,\nMarian's model",
}
PENALTIES = (0, 1)  # Marian's total is for each token, and the model's feature is a sum.


def fastnmt(*arguments):
    return subprocess.check_output([*COMMAND, *map(str, arguments)]).decode()


def marians_list(folder, part, threads):
    """Gives the files of the sources, the references and the list."""
    sources, references = zip(*read_rows(part), strict=True)
    source = write_lines(folder / f"{part}.en", sources)
    reference = write_lines(folder / f"{part}.fr", references)
    listed = folder / f"{part}.n-best"
    if not listed.exists():
        vocab = data_file("marian/vocab.spm")
        command = ["-m", data_file("marian/model.npz"), "-v", vocab, vocab, "-i", source]
        command += f"--n-best --beam-size {BEST} --normalize 1 --cpu-threads {threads}".split()
        command += MARIAN_BATCHES.split()
        output = subprocess.check_output([*marian.command("decode"), *command])
        write_lines(listed, output.decode().removesuffix("\n").split("\n"))
    return source, reference, listed


def own_list(run, source, reference, marians, threads):
    listed = marians.with_name(f"small-{marians.name}")
    search = f"--moses --n-best {BEST} --beam-size {BEST} --threads {threads}".split()
    if is_stale(listed, locate(run)):
        fastnmt("translate", "-m", run, "-i", source, "-o", listed, *search)
    return source, reference, listed


def rescore(name, runs, lists, threads):
    """Tunes on the validation list. The test list's curve is only drawn."""
    models = [f"--model={run}" for run in runs]
    scored = {part: listed.with_suffix(f".{name}") for part, (_, _, listed) in lists.items()}
    for part, (source, _, listed) in lists.items():
        files = "--source", source, "-i", listed, "-o", scored[part]
        if is_stale(scored[part], listed, *map(locate, runs)):
            fastnmt("rescore", "n-best", *models, *files, "--no-unescape", "--threads", threads)

    def reading(part, penalty):
        return "-i", scored[part], "--length-penalty", penalty, "--no-unescape"

    def tuned(part, penalty):
        output = fastnmt("rescore", "tune", *reading(part, penalty), "-r", lists[part][1], "--json")
        return json.loads(output) | {"penalty": penalty}

    valid = max((tuned("valid", penalty) for penalty in PENALTIES), key=lambda one: one["bleu"])
    outputs = {
        label: fastnmt(
            "rescore", "rerank", *reading("test", valid["penalty"]), "--best", "--weight", weight
        ).splitlines()
        for label, weight in {
            "the list": 0,
            "tuned": valid["weight"],
            "half": 0.5,
            "alone": 1,
        }.items()
    }
    alone = fastnmt("evaluate", *models, "--source", lists["test"][0], "-r", lists["test"][1])
    print(f"\n{name}, translating by itself: {alone.splitlines()[0]}")
    print(
        f"validation: {valid['bleu_of_total']:.2f} to {valid['bleu']:.2f}, "
        f"at weight {valid['weight']} and length penalty {valid['penalty']}"
    )
    report(outputs, list(read_lines(lists["test"][1])))
    return {"validation": valid, "test": tuned("test", valid["penalty"])}


def report(outputs, references):
    scorer = Scorer([references])
    counts = np.stack([scorer.counts(lines) for lines in outputs.values()], 1)
    scores = bleu(Bootstrap(counts).sums(np.ones(len(counts), bool)))
    for label, column in zip(outputs, scores.T, strict=True):
        gain = estimate(column - scores[:, 0])
        interval = "{value:+.2f} ({low:+.2f} to {high:+.2f})".format(**gain)
        print(f"test, {label}: BLEU {column[0]:.2f}, gain {interval}")


def draw(results):
    figure = new_figure(10, 3.7)
    panels = figure.subplots(1, len(results), sharey=True)
    for panel, (name, curves) in zip(panels, results.items(), strict=True):
        for color, (part, tuned) in zip(COLORS, curves.items(), strict=False):
            weights, scores = np.array(tuned["curve"]).T
            gains = scores - tuned["bleu_of_total"]
            panel.plot(weights, gains, drawstyle="steps-post", color=color, label=part)
        chosen = curves["validation"]["weight"]
        panel.axvline(chosen, color="0.4", linestyle="--", linewidth=1, label="tuned weight")
        panel.axhline(0, color="black", linewidth=0.8)
        panel.set(title=TITLES[name], xlabel="Weight of the model's score", xlim=(0, 1))
        tidy(panel)
    panels[0].set_ylabel("BLEU above the list's first choice")
    key = panels[0].get_legend_handles_labels()
    figure.legend(*key, loc="outside lower center", ncols=3, frameon=False)
    return figure


def main():
    options = command_line(__doc__).parse_args()
    text, valid = read_rows("train"), read_rows("valid")
    strong = trained(
        options.folder, "rescorer", text, valid, DEFAULT_PRESET, options.threads, **STRONG
    )
    cells = {one["label"]: one for one in swept(options.folder, options.threads)["axes"]["Cell"]}
    runs = [
        options.folder / "britz" / run["run"]
        for cell in ("GRU", "LSTM")
        for run in cells[cell]["runs"]
    ]
    folder = options.folder / "rescoring"
    lists = {part: marians_list(folder, part, options.threads) for part in ("valid", "test")}
    results = {
        name: rescore(name, chosen, lists, options.threads)
        for name, chosen in {"strong": [strong], "single": runs[:1], "ensemble": runs}.items()
    }
    marian = folder / "marian.safetensors"
    if not marian.exists():
        convert_marian(data_file("marian/model.npz"), data_file("marian/vocab.spm")).save(marian)
    lists = {part: own_list(runs[0], *files, options.threads) for part, files in lists.items()}
    results["swapped"] = rescore("swapped", [marian], lists, options.threads)
    options.pictures.mkdir(parents=True, exist_ok=True)
    save(draw(results), options.pictures / "rescoring.png")


if __name__ == "__main__":
    main()
