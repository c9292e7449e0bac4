"""Belinkov et al.'s probes, on six small translators from Czech.

    python -m bench.experiments.probing [FOLDER] [--without MODEL ...]

Runs and reports that the folder already holds are reused.
"""

import json
import time

from bench.experiments.runs import command_line, read_rows, trained
from fastnmt import Translator
from fastnmt.analysis.figures import new_figure, save, tidy
from fastnmt.analysis.page import NUMBERS
from fastnmt.analysis.probing.charts import curve, dodge, style
from fastnmt.analysis.probing.frequency import BUCKETS
from fastnmt.analysis.probing.report import write_report
from fastnmt.analysis.probing.study import Study, View
from fastnmt.analysis.probing.treebank import TASKS, read_treebank, with_sources
from fastnmt.metrics import corpus_metrics
from tests.support import data_file

SOURCE = "cs"
SMALL = {
    **{f"{part}_size": 128 for part in ("embedding", "encoder", "decoder")},
    "source_vocab_size": 8000,
    "target_vocab_size": 4000,
    "epochs": 6,
    "learning_rate": 0.005,
    "valid_every": 1000,
    "valid_metric": "loss",
    "source_language": SOURCE,
}
# Each differs from the first in one thing: its run, preset, target language and settings.
MODELS = {
    "words": ("cs-en-word-1", "belinkov", "en", {}),
    "characters": ("cs-en-char-1", "belinkov-char", "en", {"filters": 128}),
    "no attention": ("cs-en-plain-1", "belinkov", "en", {"attention": "summary"}),
    "into Czech": ("cs-cs-word-1", "belinkov", "cs", {}),
    "into German": ("cs-de-word-1", "belinkov", "de", {}),
    "another seed": ("cs-en-word-2", "belinkov", "en", {"seed": 2}),
}
LABELS = {f"belinkov-{run}": label for label, (run, *_) in MODELS.items()}
INTO_ENGLISH = ["words", "no attention", "another seed"]
# Each report's models, its treebank's language, and the states that it probes.
REPORTS = {
    "encoder": (list(MODELS), SOURCE, View()),
    "decoder-en": (INTO_ENGLISH, "en", View("decoder")),
    "decoder-de": (["into German"], "de", View("decoder")),
    "decoder-cs": (["into Czech"], "cs", View("decoder")),
    "decoder-en-before": (INTO_ENGLISH, "en", View("decoder", "before")),
}


def train(label, options):
    name, preset, target, changes = MODELS[label]
    text, valid = (read_rows(part, SOURCE, target) for part in ("train", "valid"))
    settings = SMALL | changes
    return trained(
        options.folder, f"belinkov-{name}", text, valid, preset, options.threads, **settings
    )


def bleu(run, target):
    sources, references = zip(*read_rows("test", SOURCE, target), strict=True)
    results = Translator(run, threads=1).translate(sources, attention=False)
    return corpus_metrics([result.text for result in results], [references])[0].score


def treebank(language):
    """PUD's training and test sentences. Every third document is for the test."""
    own, source = (data_file(f"data/ud/{x}_pud-ud-test.conllu.gz") for x in (language, SOURCE))
    sentences = with_sources(read_treebank(own), source)
    tested = sorted({one.name[:6] for one in sentences})[::3]
    return [[x for x in sentences if (x.name[:6] in tested) == wanted] for wanted in (False, True)]


def probe(name, runs, folder):
    labels, language, view = REPORTS[name]
    models = [runs[label] for label in labels if label in runs]
    path = folder / f"probes-{name}" / NUMBERS
    held = json.loads(path.read_bytes())["models"] if path.exists() else []
    if [one["name"] for one in held] != [run.name for run in models]:
        started, is_encoder = time.process_time(), view.side == "encoder"
        study = Study(
            models,
            *treebank(language),
            # English PUD's features are automatic.
            tasks=["pos", "morphology"] if is_encoder else ["pos"],
            layers=[] if is_encoder else ["0", "1", "2"],
            view=view,
            corpus=[line for _, line in read_rows("train", SOURCE, language)],
        )
        write_report(study.run(), path.parent)
        print(f"{name}: {study.size} classifiers, {time.process_time() - started:.0f} s of CPU")
    return json.loads(path.read_bytes())


def written(estimate, sign=""):
    low, high = estimate["interval"]
    return f"{estimate['value']:{sign}.1f} ({low:{sign}.1f} to {high:{sign}.1f})"


def print_report(name, numbers):
    for title, task in numbers["tasks"].items():
        print(f"\n{name}, {title}: {task['words']:,} words")
        for key in "most_frequent_tag", "most_frequent_tag_of_word":
            print(f"  {key}: {written(task[key]['accuracy'])}")
        for one in task["probes"]:
            who = LABELS[one["model"]] + ("" if one["trained"] else ", untrained")
            print(f"  {who}, layer {one['layer']}: {written(one['accuracy'])}")
        for one in task["differences"]:
            other = {"training": "untrained", "layer": "the layer below", "model": "words"}
            who = f"{LABELS[one['of']['model']]}, layer {one['of']['layer']}"
            print(f"  {who}, minus {other[one['kind']]}: {written(one['points'], '+')}")
            if one["kind"] == "model" and who.startswith("characters"):
                for bucket, estimate in one["points"]["by_frequency"].items():
                    print(f"    seen {bucket} times: {written(estimate, '+')}")


def accuracies(task, label, is_trained=True):
    """By layer."""
    own = (one for one in task["probes"] if LABELS[one["model"]] == label)
    return [one["accuracy"] for one in own if one["trained"] == is_trained]


def draw_frequency(encoder):
    figure = new_figure(9, 3.4)
    for axes, (name, task) in zip(figure.subplots(1, 2), encoder["tasks"].items(), strict=True):
        for number, label in enumerate(["words", "characters"]):
            for is_trained in True, False:
                buckets = list(accuracies(task, label, is_trained)[-1]["by_frequency"].values())
                places = [i + dodge(number, 2) for i in range(len(buckets))]
                faint = {"ls": "--", "alpha": 0.5, "mfc": "white", "label": f"{label}, untrained"}
                look = style(number) | ({"label": label} if is_trained else faint)
                curve(axes, places, buckets, **look)
        axes.set_xticks(range(len(BUCKETS)), BUCKETS, size=8)
        axes.set(title=f"Layer 2, {TASKS[name]}", xlabel="The word's count in Multi30k")
        axes.set(ylabel="Accuracy (%)", ylim=(0, 100))
        tidy(axes)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4)
    return figure


def draw_layers(reports, shown):
    encoder = reports["encoder"]["tasks"]
    decoders = {
        label: reports[name]["tasks"]["pos"]
        for name, (labels, _, view) in REPORTS.items()
        for label in labels
        if view == View("decoder") and label in shown
    }
    panels = {
        "Encoder, part of speech": dict.fromkeys(shown, encoder["pos"]),
        "Encoder, morphology": dict.fromkeys(shown, encoder["morphology"]),
        "Decoder, part of speech": decoders,
    }
    figure = new_figure(9, 3.8)
    for axes, (title, tasks) in zip(figure.subplots(1, 3), panels.items(), strict=True):
        for number, label in enumerate(MODELS):
            if label in tasks:
                places = [layer + dodge(number, len(MODELS)) for layer in range(3)]
                curve(axes, places, accuracies(tasks[label], label), label=label, **style(number))
        control = accuracies(tasks["words"], "words", is_trained=False)
        curve(axes, range(3), control, color="gray", ls="--", label="words, untrained")
        axes.set(title=title, xlabel="Layer", xticks=range(3), ylabel="Accuracy (%)")
        tidy(axes)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    return figure


def main():
    parser = command_line(__doc__)
    parser.add_argument("--without", nargs="+", default=[], choices=list(MODELS)[2:])
    options = parser.parse_args()
    runs = {label: train(label, options) for label in MODELS if label not in options.without}
    for label, run in runs.items():
        print(f"{label}: BLEU {bleu(run, MODELS[label][2]):.1f}")
    wanted = (name for name, (labels, *_) in REPORTS.items() if labels[0] in runs)
    reports = {name: probe(name, runs, options.folder) for name in wanted}
    for name, numbers in reports.items():
        print_report(name, numbers)
    options.pictures.mkdir(parents=True, exist_ok=True)
    save(draw_frequency(reports["encoder"]), options.pictures / "probing-frequency.png")
    save(draw_layers(reports, runs), options.pictures / "probing-layers.png")


if __name__ == "__main__":
    main()
