"""The settings of XLM's runs, and their presets. docs/xlm.md says what each one does."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Literal

from fastnmt.errors import InputError
from fastnmt.training.settings import TextSettings, choose_epochs
from fastnmt.training.values import sort_values
from fastnmt.xlm.objectives import MASK_SHARE
from fastnmt.xlm.transformer import Config

SIZES = ("width", "layers", "heads", "positions")  # What weights depend on.
DEFAULT_PRESET = "laptop"
PRESETS = tomllib.loads(Path(__file__).with_name("presets.toml").read_text("utf-8"))


@dataclass(frozen=True)
class Settings(TextSettings):
    TABLE: ClassVar[str]  # Within a preset.

    learning_rate: float = 0.001
    warm_up: float = 0.1
    average: int = 1
    batch_tokens: int = 1024
    initialization: Literal["local", "paper"] = "local"


@dataclass(frozen=True)
class PretrainingSettings(Settings):
    TABLE = "pretrain"

    learning_rate: float = 0.002
    pair_batch_tokens: int = 1024
    language_alpha: float = 0.7
    mask_share: float = MASK_SHARE
    mask_alpha: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        self._need_positive("pair_batch_tokens", "mask_share")
        self._need_below_one("mask_share")
        for key in ("language_alpha", "mask_alpha"):
            if getattr(self, key) > 1:
                raise InputError(f"{key} is {getattr(self, key)}; it must be from 0 to 1")


@dataclass(frozen=True)
class TranslationSettings(Settings):
    TABLE = "translate"

    label_smoothing: float = 0.0
    word_shuffle: float = 3.0
    word_drop: float = 0.1
    word_blank: float = 0.1
    denoising_falls: int = 100_000
    denoising_ends: int = 300_000
    valid_beam: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        self._need_below_one("label_smoothing", "word_drop", "word_blank")
        if self.denoising_falls > self.denoising_ends:
            raise InputError(
                f"denoising_falls is {self.denoising_falls}; "
                f"it must not be above denoising_ends, which is {self.denoising_ends}"
            )
        if not 1 <= self.valid_beam <= 256:
            raise InputError(f"valid_beam is {self.valid_beam}; it must be from 1 to 256")


@dataclass(frozen=True)
class ClassificationSettings(Settings):
    TABLE = "classify"

    learning_rate: float = 0.0005
    epochs: float = 3.0
    max_length: int = 256
    max_length_ratio: float = 1000.0  # A hypothesis is no translation of its premise.


def _table(preset: str, name: str) -> dict[str, Any]:
    own = PRESETS[preset]
    return {**(_table(own["from"], name) if "from" in own else {}), **own.get(name, {})}


def resolve_settings[S: Settings](
    kind: type[S],
    preset: str,
    changes: Mapping[str, Any] | None,
    start: Config | None,
    is_timed: bool,
) -> tuple[Config, S]:
    """The preset with `changes`. `start` is a stored model's config, whose sizes then hold."""
    if preset not in PRESETS:
        raise InputError(f"there is no XLM preset {preset!r}; choose from {', '.join(PRESETS)}")
    values = _table(preset, "model") | _table(preset, kind.TABLE)
    model, training = sort_values(values, Config, kind)
    model_changes, training_changes = sort_values(changes or {}, Config, kind)
    if "batch_tokens" in training_changes:
        training.pop("batch_sentences", None)  # The preset's would silently win.
    training |= training_changes
    choose_epochs(training, is_timed)
    if not start:
        return Config(**model | model_changes), kind(**training)
    for key in SIZES:
        if model_changes.get(key, getattr(start, key)) != getattr(start, key):
            raise InputError(f"{key} cannot be set: the model to start from fixes it")
    return replace(start, **model_changes), kind(**training)
