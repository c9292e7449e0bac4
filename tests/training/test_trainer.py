import json
import math

import pytest

from fastnmt import InputError, Translator
from fastnmt.training import trainer
from fastnmt.training.data import hold_out
from fastnmt.training.settings import resolve_settings
from tests.support import TOY_SIZES, toy_pairs


def train(folder, pairs, preset="cgru", changes=(), valid=None, **options):
    config, settings = resolve_settings(preset, [*TOY_SIZES, "learning_rate=0.01", *changes])
    trainer.Trainer(pairs, valid, config, settings, folder, **options).run()
    return [json.loads(line) for line in (folder / "log.jsonl").read_text().splitlines()]


@pytest.mark.parametrize("preset", ["cgru", "rnnenc", "grconv"])
def test_learns_and_leaves_a_folder_that_can_be_moved(tmp_path, preset):
    train(tmp_path / "run", toy_pairs(1000), preset, ["epochs=20"])
    translator = Translator((tmp_path / "run").rename(tmp_path / "elsewhere"))
    sources, targets = zip(*toy_pairs(100, seed=1), strict=True)
    results = translator.translate(sources)
    assert sum(r.text == target for r, target in zip(results, targets, strict=True)) >= 90


def test_the_best_model_is_kept_and_its_loss_is_the_engines(tmp_path):
    wrong = [(source, "un un") for source, _ in toy_pairs(30, seed=2)]
    _, *checks = train(
        tmp_path, toy_pairs(300), changes=["epochs=5", "valid_every=10"], valid=wrong
    )
    best = min(check["loss"] for check in checks)
    assert checks[-1]["loss"] > best + 0.1
    translator = Translator(tmp_path)
    tokens = len(wrong) * len(translator.target_tokenizer.encode("un un"))
    assert -sum(translator.score(*zip(*wrong, strict=True))) / tokens == pytest.approx(
        best, abs=1e-3
    )


def test_unusable_pairs_are_skipped_and_counted(tmp_path):
    bad = [("", "un"), ("one", " "), ("one " * 101, "un " * 101), ("one", "un " * 30)]
    start, *_ = train(tmp_path, toy_pairs(50) + bad, changes=["epochs=1"], valid=toy_pairs(5))
    assert (start["pairs"], start["skipped"]) == (50, {"empty": 2, "too_long": 1, "unequal": 1})


def test_a_deadline_ends_training_with_a_model(tmp_path, monkeypatch):
    now = 0.0

    def tick(_):
        nonlocal now
        now += 1

    monkeypatch.setattr(trainer.time, "monotonic", lambda: now)
    log = train(tmp_path, toy_pairs(300), changes=["epochs=9999"], deadline=40, on_progress=tick)
    assert 30 <= log[-1]["updates"] < now <= 40
    assert math.isfinite(Translator(tmp_path).score("one two", "un deux"))


def test_a_seed_fixes_the_result(tmp_path):
    for name in "ab":
        train(tmp_path / name, toy_pairs(50), changes=["epochs=1"])
    first, second = (path.read_bytes() for path in tmp_path.glob("*/model.safetensors"))
    assert first == second


def test_a_folder_in_use_is_left_alone(tmp_path):
    (tmp_path / "log.jsonl").write_text("earlier")
    with pytest.raises(InputError, match="already exists"):
        train(tmp_path, toy_pairs(50))
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_divergence_is_named(tmp_path):
    with pytest.raises(InputError, match=r"diverged.*learning_rate"):
        train(tmp_path, toy_pairs(50), changes=["learning_rate=1e38"])


def test_held_out_sources_are_not_trained_on():
    training, validation = hold_out(toy_pairs(500), seed=1)
    assert validation
    assert len(training) + len(validation) == 500
    assert not {source for source, _ in training} & {source for source, _ in validation}


@pytest.mark.parametrize(
    ("preset", "change", "message"),
    [
        ("gru", "epochs=1", "choose from cgru"),
        ("cgru", "epocs=1", "nearest is 'epochs'"),
        ("cgru", "epochs", "KEY=VALUE"),
        ("cgru", "epochs=1.5", "an integer"),
        ("cgru", "dropout=1", "dropout is 1"),
        ("cgru", "encoder=grconv", "cannot read"),
    ],
)
def test_bad_settings_are_named(preset, change, message):
    with pytest.raises(InputError, match=message):
        resolve_settings(preset, [change])
