"""Small word models of Multi30k, and long lines made by joining its captions.

Captions are the one text here that a model without attention learns in minutes, but few of them
are long. Joined, they give long lines whose words are no harder than those of the short ones.
"""

import random

from bench.experiments.runs import cpu_seconds, is_stale, read_rows, trained, write_lines
from fastnmt import Translator
from fastnmt.analysis.quality import Benchmark, System
from fastnmt.analysis.quality_page import quality_page
from fastnmt.text.corpus import read_lines
from fastnmt.text.words import split_words

WORD_MODEL = {
    "source_vocabulary": "word",
    "target_vocabulary": "word",
    "tie_source": False,
    "vocab_size": 3000,
    "embedding_size": 128,
    "epochs": 4,
    "valid_every": 600,
    "average": 1,
}
_ALONE = 0.6  # The share of training captions that are never joined.
_VALID_PAIRS = 300


def join(rows):
    return tuple(" ".join(side) for side in zip(*rows, strict=True))


def words(row):
    return max(len(split_words(side)) for side in row)


def packed(rows, limit):
    """Every caption of at most 30 words, once: most alone, the rest in lines of up to `limit`."""
    rows = [row for row in rows if words(row) <= 30]
    random.Random(0).shuffle(rows)
    alone = round(_ALONE * len(rows))
    lines = rows[: alone + 1]
    for row in rows[alone + 1 :]:
        if words(longer := join([lines[-1], row])) <= limit:
            lines[-1] = longer
        else:
            lines.append(row)
    return lines


def word_model(options, name, text, preset, **settings):
    valid = read_rows("valid")[:_VALID_PAIRS]
    settings = WORD_MODEL | settings
    return trained(options.folder, name, text, valid, preset, options.threads, **settings)


class Study:
    """`fastnmt analyze quality` on the test captions, joined `count` to a line."""

    def __init__(self, options, paper, runs, count=1):
        rows = read_rows("test")
        groups = (rows[i : i + count] for i in range(0, len(rows) - count + 1, count))
        sources, references = zip(*map(join, groups), strict=True)
        folder = options.folder / f"{paper}-report-{count}"
        translators = {name: Translator(run, threads=options.threads) for name, run in runs.items()}
        self.systems = []
        for name, translator in translators.items():
            path = folder / f"{name}.txt"
            if is_stale(path, translator.path):
                write_lines(path, [r.text for r in translator.translate(sources, attention=False)])
            self.systems.append(System(name, list(read_lines(path)), translator))
        self.benchmark = Benchmark(sources, [references], translators)
        self.report = self.benchmark.analyze(self.systems)
        quality_page(self.report).save(folder, self.report)
        self.whole = self.report["subsets"][0]["systems"]


def with_interval(estimate, form=".1f"):
    value, low, high = (format(x, form) for x in estimate.values())
    return f"{value} ({low} to {high})"


def cpu_minutes(run):
    return f"{cpu_seconds(run) / 60:.1f}"


def print_table(heads, rows):
    for row in heads, ["---"] * len(heads), *rows:
        print("|", " | ".join(map(str, row)), "|")
    print()
