"""Train every preset for the same time, and print the tables of docs/models.md.

    python -m bench.presets FOLDER [--minutes 2.5] [--threads 1] [--jobs 2]

Runs that the folder already holds are resumed or reused.
"""

import argparse
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from fastnmt import LanguageModel, Translator
from fastnmt.benchmark.timing import seconds_taken
from fastnmt.metrics import corpus_metrics
from fastnmt.text.corpus import read_lines, read_pairs
from tests.support import LAPTOP_PRESETS, data_file

DECODING_THREADS = 2
PLAIN = ("encoder_cell=tanh", "decoder_cell=tanh")


class Run(NamedTuple):
    preset: str
    languages: tuple[str, str]
    changes: tuple[str, ...] = ()

    @property
    def name(self):
        return "-".join([self.preset, *self.languages, *self.changes]).replace("=", "-")


RUNS = [
    *(Run(preset, ("en", "fr")) for preset in LAPTOP_PRESETS if preset != "attention-gru"),
    Run("grconv", ("en", "fr"), ("hard_gates=true",)),
    *(
        Run("attention-gru", pair, cells)
        for pair in [("zh", "en"), ("en", "zh")]
        for cells in [(), PLAIN]
    ),
]


def read_part(part, languages):
    """The two sides of "train", "valid" or "test"."""
    if "zh" in languages:
        sides = read_pairs(data_file(f"data/tatoeba/{part.replace('valid', 'dev')}.en-zh.tsv.gz"))
        return sides if languages[0] == "en" else sides[::-1]
    part = {"valid": "val", "test": "test2016"}.get(part, part)
    return [list(read_lines(data_file(f"data/multi30k/{part}.{side}.gz"))) for side in languages]


def train(run, options):
    source, target = run.languages
    changes = [*run.changes, f"source_language={source}"]
    changes += {"zh": ["source_vocabulary=character"]}.get(source, [])
    changes += {"zh": ["target_vocabulary=character"]}.get(target, [])
    command = [sys.executable, "-m", "fastnmt", "train", "--preset", run.preset]
    command += ["--minutes", options.minutes, "--threads", options.threads]
    command += [word for change in changes for word in ("--set", change)]
    for part, flag in ("train", "--"), ("valid", "--valid-"):
        for side, lines in zip(("source", "target"), read_part(part, run.languages), strict=True):
            if (run.preset, side) != ("lm", "source"):
                path = options.folder / f"{run.name}.{part}.{side}"
                path.write_text("".join(f"{line}\n" for line in lines), "utf-8")
                command += [flag + side, path]
    subprocess.run([*map(str, command), "-o", options.folder / run.name], check=True)


def measure(run, folder):
    start, *_, end = map(json.loads, (folder / "log.jsonl").read_text("utf-8").splitlines())
    sources, references = read_part("test", run.languages)
    speeds = []
    for precision in "int8", "fp32":
        if run.preset == "lm":
            model = LanguageModel(folder, precision=precision, threads=DECODING_THREADS)
            work = lambda model=model: model.sample(count=len(sources), seed=0)  # noqa: E731
        else:
            model = Translator(folder, precision=precision, threads=DECODING_THREADS)
            work = lambda model=model: model.translate(sources, attention=False)  # noqa: E731
        speeds.insert(0, f"{len(sources) / sorted(seconds_taken(work) for _ in range(3))[1]:,.0f}")
    if run.preset == "lm":
        quality = f"perplexity {model.perplexity(references):.1f}"
    else:
        quality = f"{corpus_metrics([r.text for r in work()], [references])[0].score:.1f}"
    name = ", ".join(f"`{word}`" for word in (run.preset, *run.changes))
    sizes = f"{start['parameters'] / 1e6:.1f}", f"{end['epochs']:.1f}"
    return [name, "-".join(run.languages), *sizes, quality, *speeds]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--minutes", type=float, default=2.5)
    parser.add_argument("--threads", type=int, default=1, help="for each run")
    parser.add_argument("--jobs", type=int, default=2, help="runs at once")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(options.jobs) as pool:
        list(pool.map(lambda run: train(run, options), RUNS))
    heads = ["Preset", "Text", "Million parameters", "Epochs", "BLEU", "fp32", "int8"]
    rows = [measure(run, options.folder / run.name) for run in RUNS]
    for row in heads, ["---"] * len(heads), *rows:
        print("|", " | ".join(row), "|")


if __name__ == "__main__":
    main()
