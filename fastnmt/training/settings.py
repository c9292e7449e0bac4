"""The trainer's settings. docs/training.md says what each one does."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from fastnmt.errors import InputError
from fastnmt.models import ModelConfig, preset_values
from fastnmt.training.values import sort_values

Vocabulary = Literal["subword", "word", "character"]

DEFAULT_PRESET = "cgru"
_FINE_TUNING_SHARE = 0.2  # Of the preset's learning rate, at which a model would forget too much.
_TIMED_EPOCHS = 50.0  # So that a time limit is used, unless the corpus is very small.
_ENDLESS_EPOCHS = 1e9
_VOCABULARY_KEYS = ("vocab_size", "source_vocabulary", "target_vocabulary", "vocab_sample")


@dataclass(frozen=True)
class LoopSettings:
    """What the loop needs, whatever it trains."""

    optimizer: Literal["adam", "adadelta", "sgd"] = "adam"
    learning_rate: float = 0.003
    beta1: float = 0.9
    beta2: float = 0.98
    schedule: Literal["linear", "constant", "inverse_sqrt", "halving", "plateau"] = "linear"
    warm_up: float = 0.03  # Below 1, a share of the run; otherwise updates.
    halve_after: float = 5.0
    halve_every: float = 1.0
    weight_decay: float = 0.0
    clip_norm: float = 5.0
    epochs: float = 10.0
    updates: int = 0
    accumulate: int = 1
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    valid_every: int = 0
    patience: int = 0
    average: int = 3
    seed: int = 1

    def __post_init__(self) -> None:
        for key, value in vars(self).items():
            if not isinstance(value, str) and value < 0:
                raise InputError(f"{key} is {value}; it must not be negative")
        self._need_positive("learning_rate", "halve_every", "epochs", "accumulate", "average")
        self._need_below_one("beta1", "beta2")
        if self.seed >= 2**63:
            raise InputError(f"seed is {self.seed}; it must be below 2^63")

    def _need_positive(self, *keys: str) -> None:
        for key in keys:
            if getattr(self, key) <= 0:
                raise InputError(f"{key} is {getattr(self, key)}; it must be above 0")

    def _need_below_one(self, *keys: str) -> None:
        for key in keys:
            if getattr(self, key) >= 1:
                raise InputError(f"{key} is {getattr(self, key)}; it must be below 1")


@dataclass(frozen=True)
class TextSettings(LoopSettings):
    """With the rows that are used, and their batches."""

    batch_tokens: int = 1200
    batch_sentences: int = 0
    max_length: int = 100
    max_length_ratio: float = 3.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._need_positive("batch_tokens", "max_length")
        if self.max_length_ratio < 1:
            raise InputError(f"max_length_ratio is {self.max_length_ratio}; it must be at least 1")


@dataclass(frozen=True)
class TrainingSettings(TextSettings):
    """With what a translator or a recurrent language model needs besides."""

    source_vocabulary: Vocabulary = "subword"
    target_vocabulary: Vocabulary = "subword"
    vocab_size: int = 8000
    fit_vocabulary: bool = True
    vocab_sample: int = 100_000
    label_smoothing: float = 0.1
    initialization: Literal["scaled", "groundhog", "uniform", "glorot"] = "scaled"
    init_scale: float = 0.1
    valid_metric: Literal["bleu", "loss"] = "bleu"
    valid_beam: int = 1
    source_language: str = "en"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._need_positive("vocab_size", "vocab_sample")
        self._need_positive("init_scale", "valid_beam")
        self._need_below_one("label_smoothing")
        if self.init_scale > 100:
            raise InputError(f"init_scale is {self.init_scale}; it must be at most 100")
        if self.valid_beam > 256:
            raise InputError(f"valid_beam is {self.valid_beam}; it must be at most 256")


def choose_epochs(values: dict[str, Any], is_timed: bool) -> None:
    """So that the usual number of epochs does not cut short a run that has another limit."""
    if values.get("updates"):
        values.setdefault("epochs", _ENDLESS_EPOCHS)
    elif is_timed:
        values.setdefault("epochs", _TIMED_EPOCHS)


def resolve_settings(
    preset: str,
    changes: Mapping[str, Any],
    start: ModelConfig | None = None,
    *,
    is_timed: bool = False,
) -> tuple[ModelConfig, TrainingSettings]:
    """The preset with `changes`. The config's vocabulary sizes are the most that may be learnt.

    `start` is the config of a model to fine-tune, which takes the place of the preset's model.
    """
    model, training = sort_values(preset_values(preset), ModelConfig, TrainingSettings)
    model_changes, training_changes = sort_values(changes, ModelConfig, TrainingSettings)
    if "batch_tokens" in changes:
        training.pop("batch_sentences", None)  # The preset's would silently win.
    training |= training_changes
    if training.get("schedule") in ("constant", "halving", "plateau"):
        training.setdefault("warm_up", 0.0)  # As in the papers.
    if start and start.is_language_model:
        training.setdefault("label_smoothing", 0.0)  # It would cost perplexity.
    choose_epochs(training, is_timed)
    if any(key.endswith("vocab_size") for key in (*training, *model, *model_changes)):
        training.setdefault("fit_vocabulary", False)
    settings = TrainingSettings(**training)
    if start:
        for key in (*model_changes, *(key for key in _VOCABULARY_KEYS if key in changes)):
            if "dropout" not in key and model_changes.get(key) != getattr(start, key, ...):
                raise InputError(f"{key} cannot be set with --init-from: the model fixes it")
        if "learning_rate" not in changes:
            settings = replace(settings, learning_rate=settings.learning_rate * _FINE_TUNING_SHARE)
        return replace(start, **model_changes), settings
    sizes = dict.fromkeys(("source_vocab_size", "target_vocab_size"), settings.vocab_size)
    model = model | sizes if "vocab_size" in changes else sizes | model
    config = ModelConfig(**model | model_changes)
    is_joint = config.tie_source and not config.is_language_model
    if is_joint and settings.source_vocabulary != settings.target_vocabulary:
        raise InputError(
            f"a {settings.source_vocabulary} source and a {settings.target_vocabulary} target "
            "cannot share a vocabulary; set tie_source=false"
        )
    return config, settings
