import json
import resource
import signal
from contextlib import contextmanager

import pytest
import safetensors.torch
import torch

from fastnmt import InputError, Translator
from fastnmt.errors import DivergedError
from fastnmt.training.trainer import Control
from fastnmt.training.translation import TranslationTask
from tests.support import toy_pairs
from tests.training.support import (
    Killed,
    at_update,
    contents,
    kill,
    read_log,
    stop,
    tensors,
    train,
    validations,
)

TEN_UPDATES = {"batch_sentences": 20, "epochs": 2, "valid_every": 4, "dropout": 0.3}


def assert_same_run(first, second):
    torch.testing.assert_close(tensors(first), tensors(second), rtol=0, atol=0)
    assert validations(first) == validations(second)
    assert (first / "model.safetensors").read_bytes() == (second / "model.safetensors").read_bytes()


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"optimizer": "adadelta", "learning_rate": 1, "schedule": "inverse_sqrt", "warm_up": 2},
        {"optimizer": "sgd", "learning_rate": 2, "schedule": "plateau", "epochs": 4},
        {"accumulate": 3, "epochs": 6, "precision": "bf16"},
    ],
    ids=str,
)
def test_a_killed_run_resumes_exactly_even_elsewhere(tmp_path, settings):
    settings = TEN_UPDATES | settings
    train(tmp_path / "whole", **settings)
    with pytest.raises(Killed):
        train(tmp_path / "broken", control=at_update(7, kill), **settings)
    moved = (tmp_path / "broken").rename(tmp_path / "moved")
    [resumed] = [r for r in train(moved, **settings).log if r["event"] == "resume"]
    assert resumed["updates"] in (4, 5)
    assert_same_run(tmp_path / "whole", moved)


def test_a_stopped_run_loses_no_update(tmp_path):
    train(tmp_path / "whole", **TEN_UPDATES)
    assert not train(tmp_path / "broken", control=at_update(3, stop), **TEN_UPDATES).is_finished
    log = train(tmp_path / "broken", **TEN_UPDATES).log
    assert (log[1]["event"], log[1]["updates"], log[-1]["updates"]) == ("resume", 3, 10)
    assert_same_run(tmp_path / "whole", tmp_path / "broken")


def test_the_callers_random_numbers_are_left_alone(tmp_path):
    before = torch.get_rng_state()
    train(tmp_path, **TEN_UPDATES)
    assert torch.equal(torch.get_rng_state(), before)


def test_minutes_count_over_all_sittings_and_the_rate_falls_to_fit(tmp_path):
    now = 0.0

    def sit(stop_at):
        def tick(_):
            nonlocal now
            now += 1
            if now == stop_at:
                control.stop.set()

        control = Control(1, lambda: now, now - 5, on_progress=tick)  # Five seconds to start.
        return train(tmp_path, epochs=9999, valid_every=2, control=control)

    assert not sit(stop_at=20).is_finished
    now = 1000.0
    end = sit(stop_at=None).log[-1]
    assert end["limit"] == "minutes"
    assert 45 <= end["updates"] <= 50
    assert end["seconds"] == end["updates"] + 2 * 5
    rates = [check["learning_rate"] for check in validations(tmp_path)[1:-1]]
    assert rates == sorted(rates, reverse=True)
    assert rates[-1] < 0.1 * 0.01 < 0.9 * 0.01 < rates[0]


def test_a_finished_run_changes_nothing(tmp_path):
    first = train(tmp_path)
    before = contents(tmp_path)
    again = train(tmp_path)
    assert (first.was_finished, again.was_finished, again.log) == (False, True, first.log)
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"seed": 2, "dropout": 0.2}, "dropout was 0.1 and is now 0.2; seed was 1 and is now 2"),
        ({"pairs": toy_pairs(100, seed=5)}, "the training text was 100 lines with checksum"),
        ({"valid": None}, "the validation text was 10 lines .* and is now held out"),
        ({"epochs": 2}, "epochs was 1.0 and is now 2.0.*--init-from"),
    ],
)
def test_a_different_run_is_refused_by_what_differs(tmp_path, changes, message):
    train(tmp_path, control=at_update(6, stop))
    before = contents(tmp_path)
    with pytest.raises(InputError, match=message):
        train(tmp_path, **changes)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("name", ["log.jsonl", "run.json", "model.safetensors"])
def test_other_peoples_files_are_left_alone(tmp_path, name):
    (tmp_path / name).write_text("earlier")
    for folder in (tmp_path, tmp_path / name):
        with pytest.raises(InputError, match=r"already exists|not fastnmt's"):
            train(folder)
    assert contents(tmp_path) == {tmp_path / name: b"earlier"}


def test_two_runs_at_once_are_refused(tmp_path):
    def second_run(_):
        with pytest.raises(InputError, match="another run is using"):
            train(tmp_path)

    assert train(tmp_path, control=at_update(2, second_run)).is_finished


def test_extending_gives_the_longer_run(tmp_path):
    settings = TEN_UPDATES | {"schedule": "halving", "halve_after": 1, "valid_every": 5}
    train(tmp_path / "long", **settings | {"epochs": 3})
    train(tmp_path / "short", **settings)
    assert train(tmp_path / "short", **settings | {"epochs": 3}).log[-1]["updates"] == 15
    torch.testing.assert_close(tensors(tmp_path / "short"), tensors(tmp_path / "long"))
    with pytest.raises(InputError, match=r"epochs was 3\.0"):
        train(tmp_path / "short", **settings)


@contextmanager
def restoring_the_file_size_limit():
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    try:
        yield lambda size: resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


def test_a_full_disk_or_a_kill_during_a_save_leaves_the_last_checkpoint(tmp_path):
    train(tmp_path / "whole", **TEN_UPDATES)
    folder = tmp_path / "broken"
    size = (tmp_path / "whole/checkpoint.safetensors").stat().st_size
    with restoring_the_file_size_limit() as limit, pytest.raises(OSError, match="too large"):
        train(folder, control=at_update(5, lambda _: limit(size // 2)), **TEN_UPDATES)
    (folder / ".checkpoint.safetensors.0123abcd.tmp").write_text("half written")
    with (folder / "log.jsonl").open("a") as log:
        log.write('{"event": "vali')
    train(folder, **TEN_UPDATES)
    assert_same_run(tmp_path / "whole", folder)
    assert not list(folder.rglob("*tmp*"))


@pytest.mark.parametrize("part", ["loss", "gradient"])
def test_nan_stops_the_run_with_the_last_good_checkpoint(tmp_path, monkeypatch, part):
    good, loss = {}, TranslationTask.loss

    def poisoned(task, *arguments):
        if part == "loss":
            return loss(task, *arguments) + torch.nan
        return loss(task, *arguments) + (0 * task.model.output_bias[0]).sqrt()

    def poison(_):
        good.update(contents(tmp_path))
        monkeypatch.setattr(TranslationTask, "loss", poisoned)

    with pytest.raises(DivergedError, match=r"after update 6.*learning_rate.*checkpoint"):
        train(tmp_path, control=at_update(6, poison), **TEN_UPDATES)
    for name in ("checkpoint.safetensors", "model.safetensors"):
        assert (tmp_path / name).read_bytes() == good[tmp_path / name]
    assert read_log(tmp_path)[-1]["event"] == "diverged"
    monkeypatch.setattr(TranslationTask, "loss", loss)
    log = train(tmp_path, learning_rate=0.001, **TEN_UPDATES).log
    assert [record["event"] for record in log[:3]] == ["start", "validation", "resume"]


@pytest.mark.parametrize("valid_every", [1, 5])
def test_divergence_at_once_leaves_no_bad_model(tmp_path, valid_every):
    with pytest.raises(DivergedError, match="lower learning_rate"):
        train(tmp_path, learning_rate=1e38, warm_up=0, valid_every=valid_every)
    assert not list(tmp_path.rglob("*.safetensors"))


def test_a_damaged_or_newer_checkpoint_is_named(tmp_path):
    train(tmp_path, control=at_update(6, stop))
    path = tmp_path / "checkpoint.safetensors"
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(InputError, match=r"checkpoint\.safetensors is damaged"):
        train(tmp_path)
    metadata = {"fastnmt.checkpoint": json.dumps({"format_version": 2})}
    safetensors.torch.save_file({}, path, metadata)
    with pytest.raises(InputError, match=r"version 2.*upgrade"):
        train(tmp_path)
    assert Translator(tmp_path).score("one", "un") < 0


def test_a_model_that_was_taken_away_is_made_again(tmp_path):
    train(tmp_path)
    (tmp_path / "model.safetensors").unlink()
    assert train(tmp_path).is_finished
    assert Translator(tmp_path).score("one", "un") < 0


def test_slow_validations_are_spaced_out_and_left_time_for(tmp_path, monkeypatch):
    now = 0.0

    def taking(seconds, method):
        def slowly(*arguments):
            nonlocal now
            now += seconds
            return method(*arguments)

        monkeypatch.setattr(TranslationTask, method.__name__, slowly)

    taking(5, TranslationTask.loss)
    taking(10, TranslationTask.validate)
    end = train(tmp_path, epochs=9999, valid_every=0, control=Control(10, lambda: now)).log[-1]
    assert 590 <= now <= 600
    assert 5 * end["updates"] >= 0.9 * 600


def test_a_validation_that_uses_the_time_up_is_the_last(tmp_path, monkeypatch):
    times, validate = [0.0], TranslationTask.validate
    monkeypatch.setattr(
        TranslationTask, "validate", lambda task: times.append(70) or validate(task)
    )
    result = train(tmp_path, control=Control(1, lambda: sum(times)))
    assert (result.log[-1]["limit"], times) == ("minutes", [0, 70])
