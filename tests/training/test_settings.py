from dataclasses import replace

import pytest

from fastnmt import InputError
from fastnmt.models import PRESETS
from fastnmt.training.settings import resolve_settings
from fastnmt.training.values import read_changes, read_config


@pytest.mark.parametrize("preset", PRESETS)
def test_every_preset_resolves(preset):
    assert resolve_settings(preset, {})[0].decoder_size == PRESETS[preset].decoder_size


def test_a_papers_recipe():
    config, settings = resolve_settings("sutskever-paper", {})
    assert (config.source_vocab_size, config.target_vocab_size) == (160_000, 80_000)
    assert (settings.optimizer, settings.learning_rate, settings.warm_up) == ("sgd", 0.7, 0)


def test_a_change_beats_what_the_preset_says_another_way():
    changes = {"vocab_size": 500, "target_vocab_size": "400", "batch_tokens": 99}
    config, settings = resolve_settings("sutskever-paper", changes)
    assert (config.source_vocab_size, config.target_vocab_size) == (500, 400)
    assert (settings.batch_tokens, settings.batch_sentences) == (99, 0)


@pytest.mark.parametrize(
    ("preset", "change", "message"),
    [
        ("gru", "epochs=1", "nearest is 'cgru'"),
        ("cgru", "epocs=1", "nearest is 'epochs'"),
        ("cgru", "drop-out=0", "nearest is 'dropout'"),
        ("cgru", "epochs", "KEY=VALUE"),
        ("cgru", "accumulate=1.5", "an integer"),
        ("cgru", "epochs=nan", "a number"),
        ("cgru", f"batch_tokens={10**20}", "below 2"),
        ("cgru", f"accumulate={10**400}", "below 2"),
        ("cgru", "epochs=0", "above 0"),
        ("cgru", "patience=-1", "not be negative"),
        ("cgru", "optimizer=adagrad", "one of adam, adadelta, sgd"),
        ("cgru", "dropout=1", "dropout is 1"),
        ("cgru", "source_vocabulary=word", "tie_source=false"),
        ("luong-paper", "window_reach=100000", "at most 65536"),
        ("sutskever", "encoder_layers=3", "top layer is never read"),
    ],
)
def test_bad_settings_are_named(preset, change, message):
    with pytest.raises(InputError, match=message):
        resolve_settings(preset, read_changes([change]))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"readout": "gelu"}, "one of tanh, linear"),
        ({"encoder_layers": 1, "decoder_layers": 1, "encoder_residual": "plain"}, "never read"),
    ],
)
def test_a_config_made_in_python_is_checked(changes, message):
    with pytest.raises(InputError, match=message):
        replace(PRESETS["sutskever"], **changes)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_config_as_editors_save_it(tmp_path, encoding):
    text = "# Réglages\r\nepochs = 2\r\n[model]\r\ntie_output = false\r\ndropout = 3e-1"
    (tmp_path / "a.toml").write_bytes(text.encode(encoding))
    config, settings = resolve_settings("cgru", read_config(tmp_path / "a.toml"))
    assert (settings.epochs, config.tie_output, config.dropout) == (2, False, 0.3)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed = 1\noptimizer = sgd", r"a\.toml is not valid TOML.*line 2"),
        ("seed = 1\n[more]\nseed = 2", "sets seed twice"),
        ("seed = true", "an integer"),
        ("minutes = 3", "give --minutes on the command line"),
    ],
)
def test_a_bad_config(tmp_path, text, message):
    (tmp_path / "a.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        resolve_settings("cgru", read_config(tmp_path / "a.toml"))


def test_defaults_give_way_to_a_time_limit_and_to_a_chosen_size():
    def settings(changes, **options):
        return resolve_settings("cgru", changes, **options)[1]

    assert (settings({}).epochs, settings({}, is_timed=True).epochs) == (10, 50)
    assert settings({"epochs": 3}, is_timed=True).epochs == 3
    assert settings({}).fit_vocabulary
    assert not settings({"vocab_size": 8000}).fit_vocabulary
    assert not resolve_settings("britz-paper", {})[1].fit_vocabulary
