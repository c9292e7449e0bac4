import functools
import gzip
import itertools
import json
import math
import statistics

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

from fastnmt.cli import build_app
from fastnmt.errors import InputError
from fastnmt.text.tokenizer import learn_tokenizer
from fastnmt.xlm.embeddings import Spaces, WordVectors
from fastnmt.xlm.files import save_model
from fastnmt.xlm.models import Pretrained
from fastnmt.xlm.transformer import Config
from tests.xlm.support import encoder_decoder, randomized

OURS, THEIRS = (["".join(p) for p in itertools.permutations(a)] for a in ("abcd", "wxyz"))
PAIRS = list(zip(OURS, THEIRS, strict=True))
WIDTH = 6


@functools.cache
def tokenizer():
    return learn_tokenizer([" ".join(OURS + THEIRS), "Haus Haus Haus haus Hund"] * 5, 600)


def model(seed=0):
    return randomized(Pretrained(Config(WIDTH, 1, 1, 8), tokenizer(), ["en"], ["mlm"]), seed)


@functools.cache
def vector(word):
    number, _ = tokenizer().encode(word)
    return model().network.tokens[number].tolist()


def cosine(x, y):
    return float(torch.cosine_similarity(*torch.tensor([x, y], dtype=torch.float64), dim=0))


def write(path, rows, between=" "):
    path.write_text("".join(between.join(map(str, row)) + "\n" for row in rows))


def embeddings(arguments):
    command = ["xlm", "embeddings", "-m", "model", *arguments.split()]
    return CliRunner().invoke(build_app(), command, catch_exceptions=False)


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_model(model(), tmp_path / "model")
    write(tmp_path / "pairs", PAIRS[:8])
    return tmp_path


def test_the_export_has_each_whole_word_with_its_exact_row(here):
    embeddings("-o vectors.gz")
    head, *lines = gzip.decompress((here / "vectors.gz").read_bytes()).decode().splitlines()
    found = {word: np.float32(rest).tolist() for word, *rest in map(str.split, lines)}
    assert head == f"{len(found)} {WIDTH}"
    assert {*OURS, *THEIRS, "Haus", "haus"} < set(found)
    assert all(row == vector(word) for word, row in found.items())


def test_a_translator_gives_its_encoders_rows(tmp_path):
    save_model(translator := encoder_decoder(), tmp_path / "model")
    assert WordVectors.load(tmp_path / "model").table.tolist() == translator.encoder.tokens.tolist()


def test_distances_leave_out_identical_uncovered_and_repeated_pairs(here):
    used = [*PAIRS, (OURS[0], THEIRS[1])]  # A word may have two translations.
    write(here / "pairs", [*used, PAIRS[0], (OURS[0], OURS[0]), ("q", "q"), (OURS[1], "missing")])
    found = json.loads(embeddings("--dictionary pairs --json").stdout)["dictionary"]
    assert [found[key] for key in ("pairs", "identical", "used", "coverage")] == [
        28,
        2,
        25,
        25 / 26,
    ]
    wrong = [(a, b) for a, _ in used for _, b in used if (a, b) not in used]
    for key, measure in ("cosine", cosine), ("l2", math.dist):
        values, random = ([measure(*map(vector, p)) for p in pairs] for pairs in (used, wrong))
        assert found[key]["value"] == pytest.approx(statistics.fmean(values))
        half = 1.96 * statistics.stdev(values) / 5
        assert found[key]["high"] == pytest.approx(statistics.fmean(values) + half)
        error = statistics.stdev(random) / math.sqrt(50 * 23)  # Of the shuffles' mean.
        assert found[key]["random"] == pytest.approx(statistics.fmean(random), abs=4 * error)


def test_the_correlation_is_pearsons(here):
    cosines = [cosine(*map(vector, pair)) for pair in PAIRS]
    scores = [value**3 + 0.05 * (n % 5) for n, value in enumerate(cosines)]
    rows = [(*pair, score) for pair, score in zip(PAIRS, scores, strict=True)]
    write(here / "scores", [("two words", "x", 1), ("Haus", "haus", 4), *rows], "\t")
    found = json.loads(embeddings("--similarity scores --json").stdout)["similarity"]
    assert (found["identical"], found["used"]) == (1, 24)
    wanted = statistics.correlation(cosines, scores)
    assert found["pearson"]["value"] == pytest.approx(wanted)
    assert math.atanh(found["pearson"]["low"]) == pytest.approx(math.atanh(wanted) - 1.96 / 21**0.5)
    assert abs(found["pearson"]["random"]) < 0.2 < found["pearson"]["low"]
    assert f"Pearson {wanted:.3f}" in embeddings("--similarity scores").stdout


def test_procrustes_finds_a_hidden_rotation_without_the_measured_words(here):
    other, generator = model(seed=1), torch.Generator().manual_seed(0)
    rotation = torch.linalg.qr(torch.randn(WIDTH, WIDTH, generator=generator)).Q
    for first, second in PAIRS:
        turned = torch.tensor(vector(first)) @ rotation
        other.network.tokens.data[tokenizer().encode(second)[0]] = turned
    save_model(other, here / "other")
    # Either of these false pairs would spoil the fit.
    write(here / "fit", [*PAIRS[6:], (OURS[0], THEIRS[20]), (OURS[20], THEIRS[0])])
    arguments = "--target-model other --dictionary pairs --align fit"
    found = json.loads(embeddings(f"{arguments} --json").stdout)
    aligned = found["procrustes"]
    assert (aligned["overlapping"], aligned["used"]) == (4, 16)
    assert aligned["dictionary"]["cosine"]["value"] == pytest.approx(1)
    assert aligned["dictionary"]["l2"]["value"] < 1e-6
    assert found["dictionary"]["cosine"]["value"] < 0.7
    assert aligned["dictionary"]["cosine"]["random"] < 0.3
    assert "Procrustes  cosine  1.000" in embeddings(arguments).stdout


def test_only_a_list_with_capitals_is_taken_at_its_case():
    vectors = WordVectors(tokenizer(), model().network.tokens.detach().numpy())

    def read(*words):
        pairs = [*zip(words, THEIRS, strict=False), *PAIRS]
        ids = Spaces(vectors).cover(pairs, "").ids[: len(words), 0]
        return [tokenizer().decode([int(number)]) for number in ids]

    assert read("haus", "hund") == ["Haus", "Hund"]
    assert read("haus", "Haus", "ABCD") == ["haus", "Haus", "abcd"]


@pytest.mark.parametrize(
    ("arguments", "content", "message"),
    [
        ("", "", "give -o, --dictionary or --similarity"),
        ("-o out --align pairs", "", "--align needs"),
        ("-o model", "", "model is also an input"),
        ("-o run.json", "", "run.json is also an input"),
        ("-o pairs --dictionary pairs", "", "pairs is also an input"),
        ("--dictionary gone", "", "gone"),
        ("--dictionary bad", "a b\nc\n", "bad, line 2: expected a word and then"),
        ("-o out --dictionary bad", "abcd missing\n", "bad: 0 of 1 pairs"),
        ("--dictionary bad", "".join(f"abcd {w}\n" for w in THEIRS), "there is no control"),
        ("--similarity bad", "a b 1\na b nan\n", "bad, line 2: expected two words and a number"),
        ("--similarity bad", "a b\n", "bad, line 1"),
        ("--similarity bad", "".join(f"{a} {b} 1\n" for a, b in PAIRS), "have one score"),
        ("--dictionary pairs --align pairs", "", "without the words that are measured: 0 of 0"),
        ("--dictionary pairs --target-model wide", "", "widths differ: 6 and 24"),
    ],
    ids=lambda value: value[:30],
)
def test_bad_input_is_named(here, arguments, content, message):
    (here / "bad").write_text(content)
    (here / "run.json").touch()
    save_model(encoder_decoder(), here / "wide")
    with pytest.raises((InputError, OSError), match=message):
        embeddings(arguments)
    assert not (here / "out").exists()
