"""MLM against MLM+TLM on XNLI, fine-tuned in English (Lample and Conneau 2019).

python -m bench.experiments.xlm_xnli [FOLDER] [--train train-wiki dev] [--seeds 1 2]
"""

from collections import Counter

import numpy as np

from bench.experiments.captions import print_table, with_interval
from bench.experiments.runs import command_line, cpu_seconds, finished, write_lines
from bench.experiments.xlm_text import LANGUAGES, pretrained, table, vocabulary
from fastnmt import Translator
from fastnmt.analysis.bootstrap import Bootstrap, estimate
from fastnmt.xlm.classification import train_classifier
from fastnmt.xlm.examples import Examples
from fastnmt.xlm.files import load_model
from fastnmt.xlm.models import Classifier
from fastnmt.xlm.prediction import Trial
from tests.support import data_file

_HELD_OUT_ONE_IN = 5
_HYPOTHESIS_ALONE = "hypothesis"
# Each system's name in tables, and its pretraining.
SYSTEMS = {
    "random": ("no pretraining", None),
    "mlm": ("MLM", "mlm"),
    "tlm": ("MLM+TLM", "mlm+tlm"),
    _HYPOTHESIS_ALONE: ("MLM+TLM, hypothesis alone", "mlm+tlm"),
    "translated": ("MLM+TLM, translate-train", "mlm+tlm"),
}
_DIFFERENCES = ("mlm", "random"), ("tlm", "mlm"), ("tlm", _HYPOTHESIS_ALONE), ("translated", "tlm")
EPOCHS = {"train-wiki": 2, "dev": 6}  # By the set that is trained on.


def split(part):
    """The English pairs to train on, in their own letter case, and those to validate on."""
    rows = list(Examples(data_file(f"data/xnli/{part}.en.tsv.gz")))
    if part != "dev":
        return rows, table("xnli/dev.en")
    held = set(list(dict.fromkeys(row.premise for row in rows))[::_HELD_OUT_ONE_IN])
    valid = lowered(row for row in rows if row.premise in held)
    return [row for row in rows if row.premise not in held], valid


def lowered(rows):
    return [tuple(map(str.lower, row)) for row in rows]


def seen_by(system, rows):
    return [(".", *row[1:]) for row in rows] if system == _HYPOTHESIS_ALONE else rows


def in_french(options, part):
    """The training pairs, as the built-in model translates them."""
    path = options.folder / f"xlm-xnli-{part}.fr.tsv"
    if not path.exists():
        rows, _ = split(part)
        english = list(dict.fromkeys(text for row in rows for text in row[:2]))
        results = Translator(threads=options.threads).translate(english, attention=False)
        french = {text: one.text.lower() for text, one in zip(english, results, strict=True)}
        write_lines(path, [f"{french[p]}\t{french[h]}\t{label}" for p, h, label in rows])
    return Examples(path)


def tuned(options, part, system, seed):
    rows, valid = split(part)
    text, objectives = {"en": seen_by(system, lowered(rows))}, SYSTEMS[system][1]
    return finished(
        train_classifier,
        options.folder / f"xlm-xnli-{part}-{system}-{seed}",
        text | ({"fr": in_french(options, part)} if system == "translated" else {}),
        {"en": seen_by(system, valid)},
        options.threads,
        init_from=objectives and pretrained(options.folder, objectives, options.threads),
        vocabulary=vocabulary(options.folder),
        preset="small",
        settings={"batch_tokens": 2048, "epochs": EPOCHS[part], "seed": seed},
    )


def is_right(run, rows, language):
    model = load_model(run, Classifier)
    # A model that was not pretrained has only English's embedding.
    trial = Trial(rows, language if language in model.languages else "en")
    return [one.label == one.answer for one in trial.predict(model)]


def resampled(right):
    """Accuracies by the keys of `right`. A premise's hypotheses are drawn together."""
    _, premises = np.unique([row[0] for row in table("xnli/test.en")], return_inverse=True)
    counts = np.zeros((premises.max() + 1, len(right), 2))
    np.add.at(counts[..., 0], premises, np.array(list(right.values())).T)
    np.add.at(counts[..., 1], premises, 1)
    sums = Bootstrap(counts).sums(np.ones(len(counts), bool))
    return dict(zip(right, (100 * sums[..., 0] / sums[..., 1]).T, strict=True))


def report(options, part, seeds):
    """Accuracies are means over the seeds."""
    tests = {code: table(f"xnli/test.{code}") for code in LANGUAGES}
    runs = {system: [tuned(options, part, system, seed) for seed in seeds] for system in SYSTEMS}
    right = {
        (system, code): np.array([is_right(run, seen_by(system, rows), code) for run in own])
        for system, own in runs.items()
        for code, rows in tests.items()
    }
    found = resampled({key: value.mean(0) for key, value in right.items()})
    commonest = Counter(row.label for row in split(part)[0]).most_common(1)[0][0]
    shares = (100 * np.mean([row[2] == commonest for row in rows]) for rows in tests.values())
    lines = [["the majority label", "", *(f"{share:.1f}" for share in shares)]]
    for system, (name, _) in SYSTEMS.items():
        scores = (with_interval(estimate(found[system, code])) for code in tests)
        lines.append([name, f"{sum(map(cpu_seconds, runs[system])) / 60:.1f}", *scores])
    print_table([f"Trained on {part}", "CPU minutes", *tests], lines)
    lines = []
    for one, other in _DIFFERENCES:
        gains = (estimate(found[one, code] - found[other, code]) for code in tests)
        name = f"{SYSTEMS[one][0]}, less {SYSTEMS[other][0]}"
        lines.append([name, *(with_interval(gain, "+.1f") for gain in gains)])
    print_table(["Difference", *tests], lines)
    if seeds[1:]:
        lines = [
            [name, *(", ".join(f"{100 * x:.1f}" for x in right[system, c].mean(1)) for c in tests)]
            for system, (name, _) in SYSTEMS.items()
        ]
        print_table(["By seed", *tests], lines)


def main():
    parser = command_line(__doc__)
    parser.add_argument("--train", nargs="+", choices=list(EPOCHS), default=list(EPOCHS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[1])
    options = parser.parse_args()
    for part in options.train:
        report(options, part, options.seeds)


if __name__ == "__main__":
    main()
