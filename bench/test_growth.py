"""Each command's time and memory as its input grows tenfold, on Europarl."""

import gzip
from itertools import cycle, islice

import pytest

from bench.experiments.runs import write_lines
from bench.process import CLI, measure
from fastnmt.text.corpus import read_lines
from tests.support import data_file

STREAMS, HOLDS = 1.25, 10  # The most that memory may grow.
# The smaller input's lines, the arguments, and whether it streams.
JOBS = {
    "translate": (4500, "-i en -o out --beam-size 1", STREAMS),
    "translate, all on one line": (500, "-i line -o out --beam-size 1", HOLDS),
    "score": (4500, "--source en --target fr -o out", STREAMS),
    "evaluate": (2000, "--hypothesis other -r fr", HOLDS),
    "rescore n-best": (5000, "--source en -i list -o out", STREAMS),
    "rescore n-best, from a full batch": (17_000, "--source en -i list -o out", STREAMS),
    "rescore phrases": (10_000, "-i phrases -o out", STREAMS),
    "rescore phrases, from a full batch": (17_000, "-i phrases -o out", STREAMS),
    "rescore rerank": (20_000, "-i list --name F -o out", STREAMS),
    "rescore tune": (3000, "-i list --name F -r references", HOLDS),
    "analyze quality": (3000, "--source en -r fr --hypothesis other -o report", HOLDS),
    "probe": (200, "--train treebank --test treebank --task pos --epochs 2 -o report", HOLDS),
    "xlm vocab": (10_000, "--text en=en --text fr=fr -o out", HOLDS),
}
BEST = 10


def contents(count):
    en, fr = (
        list(islice(cycle(read_lines(data_file(f"data/wmt/europarl.train.en-fr.{x}.gz"))), count))
        for x in ("en", "fr")
    )
    other = [
        " ".join(line.split()[::-1] if i % 3 else line.split()[1:]) for i, line in enumerate(fr)
    ]
    treebank = gzip.decompress(data_file("data/ud/en_ewt-ud-dev.conllu.gz").read_bytes()).decode()
    starts = ([" ".join(line.split()[:3]) for line in side] for side in (en, fr))
    return {
        "en": en,
        "fr": fr,
        "other": other,
        "line": [" ".join(en)],
        "references": fr[::BEST],
        "list": (f"{i // BEST} ||| {x} ||| F= {-i % 7} ||| {-i % 5}" for i, x in enumerate(other)),
        "phrases": (f"{a} ||| {b} ||| 0.5" for a, b in zip(*starts, strict=True) if a and b),
        "treebank": (f"{sentence}\n" for sentence in treebank.strip().split("\n\n")[:count]),
    }


@pytest.mark.parametrize("name", JOBS)
def test_ten_times_the_input(figure, monkeypatch, tmp_path, name):
    count, arguments, most = JOBS[name]
    results = []
    for times in (1, 10):
        (folder := tmp_path / str(times)).mkdir()
        monkeypatch.chdir(folder)
        for file, lines in contents(count * times).items():
            if file in arguments.replace("=", " ").split():
                write_lines(folder / file, list(lines))
        results.append(measure(CLI, *name.partition(",")[0].split(), *arguments.split()))
    (seconds, megabytes), (more_seconds, more_megabytes) = results
    figure(name, 10 * count, column="Sentences")
    figure(name, more_seconds, column="Seconds")
    figure(name, more_seconds / seconds, most=11, column="Times a tenth's")
    figure(name, more_megabytes, column="Peak MB")
    figure(name, more_megabytes / megabytes, most=most, column="Times a tenth's MB")
