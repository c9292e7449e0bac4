"""Training settings, and `KEY=VALUE` changes to them and to the model's config."""

import difflib
import math
import typing
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from fastnmt.errors import InputError
from fastnmt.models import PRESETS, ModelConfig


@dataclass(frozen=True)
class TrainingSettings:
    vocab_size: int = 8000  # The most pieces, for both languages together.
    epochs: int = 10
    batch_tokens: int = 1200  # Padded tokens on a batch's longer side.
    learning_rate: float = 0.003  # Adam's, at its highest.
    label_smoothing: float = 0.1
    clip_norm: float = 5.0
    max_length: int = 100  # Pairs with more tokens on either side are skipped.
    max_length_ratio: float = 3.0  # Likewise, where one side is this much longer than the other.
    valid_every: int = 1000  # Updates. The end of training validates too.
    source_language: str = "en"  # Chooses the sentence splitter's rules.
    seed: int = 1

    def __post_init__(self) -> None:
        for key, value in vars(self).items():
            if key not in ("source_language", "seed", "label_smoothing") and value <= 0:
                raise InputError(f"{key} is {value}; it must be above 0")
        if not 0 <= self.label_smoothing < 1:
            raise InputError(f"label_smoothing is {self.label_smoothing}; it must be in [0, 1)")
        if not 0 <= self.seed < 2**63:
            raise InputError(f"seed is {self.seed}; it must be in [0, 2^63)")


def resolve_settings(preset: str, changes: Sequence[str]) -> tuple[ModelConfig, TrainingSettings]:
    if preset not in PRESETS:
        raise InputError(f"there is no preset {preset!r}; choose from {', '.join(PRESETS)}")
    model_types = typing.get_type_hints(ModelConfig)
    del model_types["source_vocab_size"], model_types["target_vocab_size"]  # Set by vocab_size.
    types = model_types | typing.get_type_hints(TrainingSettings)
    values = {}
    for change in changes:
        key, equals, text = (part.strip() for part in change.partition("="))
        if not equals:
            raise InputError(f"--set {change}: expected KEY=VALUE")
        if key not in types:
            nearest = difflib.get_close_matches(key, types, n=1, cutoff=0)[0]
            raise InputError(f"there is no setting {key!r}; the nearest is {nearest!r}")
        values[key] = _parse(key, text, types[key])
    model_values = {key: values.pop(key) for key in model_types if key in values}
    return replace(PRESETS[preset], **model_values), TrainingSettings(**values)


def _parse(key: str, text: str, kind: Any) -> Any:
    if kind is str:
        return text
    if kind in (int, float):
        try:
            if math.isfinite(number := kind(text)):
                return number
        except ValueError:
            pass
        raise InputError(f"{key}={text}: expected {'an integer' if kind is int else 'a number'}")
    choices = {str(choice).lower(): choice for choice in typing.get_args(kind) or (True, False)}
    if text.lower() not in choices:
        raise InputError(f"{key}={text}: expected one of {', '.join(choices)}")
    return choices[text.lower()]
