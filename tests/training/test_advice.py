import random

import pytest

from fastnmt.cli.sitting import _narrate
from fastnmt.text.corpus import Corpus
from fastnmt.training.advice import advise
from fastnmt.training.alignment import find_misalignment
from fastnmt.training.survey import survey_text
from tests.support import data_file, toy_pairs
from tests.training.support import train

REAL = {
    "captions": ["multi30k/val.en.gz", "multi30k/val.cs.gz"],
    "chinese": ["tatoeba/test.en-zh.tsv.gz"],
    "speeches": ["wmt/europarl.dev.en-fr.en.gz", "wmt/europarl.dev.en-fr.fr.gz"],
    "nepali": ["lowres/tico19.en-ne.en.gz", "lowres/tico19.en-ne.ne.gz"],
}


def judge(*sides):
    return find_misalignment(survey_text(zip(*sides, strict=False), 2, 0).blocks)


@pytest.mark.parametrize("name", ["toy", *REAL])
def test_misaligned_text_is_told_from_aligned(name):
    rows = toy_pairs(1000)
    if name in REAL:
        paths = [data_file(f"data/{path}") for path in REAL[name]]
        rows = list(Corpus(*paths, tabs=len(paths) == 1))[:1000]
    sources, targets = map(list, zip(*rows, strict=True))
    assert judge(sources, targets) is None
    assert judge(*zip(*sorted(rows, key=lambda row: len(row[0])), strict=True)) is None
    assert "1 to 200, where source line n goes with target line n-1" in judge(sources, targets[1:])
    found = judge(sources, [*targets[:200], "extra", "extra", *targets[200:]])
    assert "201 to 400, where source line n goes with target line n+2" in found
    assert judge(sources, random.Random(0).sample(targets, len(targets))).endswith("1 to 200")


def test_text_that_cannot_tell_raises_no_alarm():
    assert judge([f"{i}word" for i in range(500)], [f"{i}mot" for i in range(500)]) is None
    assert judge(["Hello there."] * 500, ["Bonjour."] * 500) is None
    assert judge(["", "a"] * 500, [""] * 1000) is None


def test_a_run_on_shifted_text_says_so_at_the_start_and_the_end(tmp_path):
    sources, targets = zip(*toy_pairs(201), strict=True)
    start, *_, end = train(tmp_path, list(zip(sources[1:], targets, strict=False))).log
    assert "training text is probably misaligned" in start["misaligned"]
    assert end["advice"] == {"misaligned": start["misaligned"]}


@pytest.mark.parametrize(
    ("losses", "expected"),
    [
        ([5.0], []),
        ([5.0, 4.0, 3.5, 3.2, 3.0, 2.9], ["improving"]),
        ([5.0, 3.0, 2.9, 2.89, 2.9, 2.88], []),
        ([5.0, 3.0, 2.9, 2.9, 2.9, 3.1], []),  # One bad validation is no trend.
        ([5.0, 3.0, 2.9, 3.0, 3.1, 3.2], ["overfitted"]),
    ],
)
def test_curves(losses, expected):
    checks = [
        {"updates": 100 * i, "epochs": i, "loss": loss, "training_loss": 5 / i}
        for i, loss in enumerate(losses, 1)
    ]
    assert list(advise(checks, {})) == expected
    rising = [check | {"training_loss": check["loss"]} for check in checks]
    assert "overfitted" not in advise(rising, {})


@pytest.mark.parametrize(
    ("start", "updates", "bleu", "expected"),
    [
        ({"pairs": 28_000}, [2], 0, ["little_training"]),
        ({"pairs": 28_000}, [500, 1000], 9, ["improving"]),
        ({"pairs": 300}, [500, 1000], 9, ["little_text"]),
        ({"pairs": 28_000, "repeated": 0.9}, [500, 1000], 9, ["little_text"]),
        ({"pairs": 300}, [50, 100], 9, ["little_text", "little_training"]),
        ({"pairs": 300}, [50, 100], 60, ["improving"]),
        ({"pairs": 300}, [0, 100], 9, ["improving"]),  # Fine-tuning.
    ],
)
def test_a_poor_translator_is_told_what_it_lacked(start, updates, bleu, expected):
    checks = [{"updates": n, "epochs": 1, "loss": 5 - n / 500, "bleu": bleu} for n in updates]
    assert list(advise(checks, start)) == expected


def test_repeated_lines_are_reported_and_do_not_count_as_text(tmp_path):
    start, *_, end = train(tmp_path, sorted(set(toy_pairs(100)))[:50] * 4, updates=1).log
    assert "75% of the training lines repeat another" in "".join(_narrate(start))
    assert "about 50 distinct pairs" in end["advice"]["little_text"]
    assert "ended at update 1," in end["advice"]["little_training"]


def test_a_slip_between_the_passages_checked_is_bracketed():
    sources, targets = zip(*toy_pairs(7000), strict=True)
    found = judge(sources, [*targets[:3400], "extra", *targets[3400:]])
    assert "first in lines 3,601 to 3,800" in found
    assert found.endswith("starts at line 3,201")


@pytest.mark.parametrize("count", [99, 100])
def test_the_start_says_when_bleu_will_not_choose_the_model(tmp_path, count):
    start = train(tmp_path, valid=toy_pairs(count, seed=3), updates=1).log[0]
    assert ("the loss alone chooses" in "".join(_narrate(start))) == (count < 100)


def test_a_classifiers_speed_is_in_pairs():
    check = {"event": "validation", "epochs": 1, "updates": 9, "loss": 1.0, "best": True}
    assert next(_narrate(check | {"accuracy": 50, "tokens_per_second": 7})).endswith("7 pairs/s")
