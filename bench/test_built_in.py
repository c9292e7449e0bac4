"""The built-in model, through the interfaces that users call."""

import statistics
from itertools import cycle, islice

import pytest

from bench.process import CLI, measure
from fastnmt import Translator
from fastnmt.benchmark.translation import OneAtATime
from fastnmt.metrics import corpus_metrics
from fastnmt.text.corpus import read_pairs
from tests.support import data_file

SENTENCE = "Where is the station?"


@pytest.mark.parametrize(
    "arguments",
    [
        [f"import fastnmt; print(fastnmt.Translator().translate({SENTENCE!r}))"],
        [CLI, "translate", SENTENCE],
    ],
    ids=["Python", "command"],
)
def test_new_process_to_first_translation(figure, arguments):
    seconds, megabytes = zip(*(measure(*arguments) for _ in range(11)), strict=True)
    figure("New process to first translation, seconds", statistics.median(seconds), most=0.3)
    figure("Its peak MB", max(megabytes), most=100)


def test_tatoeba(benchmark, figure):
    sources, references = read_pairs(data_file("data/tatoeba/test.en-fr.tsv.gz"))
    translator = Translator(threads=2)
    results = benchmark(translator.translate, sources)
    figure("Sentences a second", len(sources) / benchmark.stats["median"])
    singly = OneAtATime(translator.translate, sources, rounds=1)
    singly()
    figure("One at a time: median ms", 1000 * singly.median)
    bleu, chrf = corpus_metrics([result.text for result in results], [references])
    figure("BLEU", bleu.score, least=45)
    figure("chrF", chrf.score)


def test_a_million_lines(figure, tmp_path):
    sources, _ = read_pairs(data_file("data/tatoeba/train.en-fr.tsv.gz"))
    source, output = tmp_path / "source", tmp_path / "output"
    peaks = []
    for count in (100_000, 1_000_000):
        with source.open("w", encoding="utf-8") as file:
            file.writelines(f"{line}\n" for line in islice(cycle(sources), count))
        seconds, megabytes = measure(CLI, "translate", "-i", source, "-o", output, "--threads", 2)
        assert output.read_bytes().count(b"\n") == count
        figure(f"{count:,} lines through the command: lines a second", count / seconds)
        figure(f"{count:,} lines through the command: MB resident", megabytes)
        peaks.append(megabytes)
    figure("Growth in memory", peaks[1] / peaks[0], most=1.1)
