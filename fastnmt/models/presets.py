"""Named configs. presets.toml holds them, each with the settings that it is trained with."""

import difflib
import tomllib
from dataclasses import fields
from pathlib import Path
from typing import Any

from fastnmt.errors import InputError
from fastnmt.models.config import ModelConfig

_TABLES = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))


def preset_values(name: str) -> dict[str, Any]:
    """What a preset changes in the model's config and in the training settings."""
    if name not in _TABLES:
        nearest = difflib.get_close_matches(name, _TABLES, n=1, cutoff=0)[0]
        raise InputError(
            f"there is no preset {name!r}; the nearest is {nearest!r}. "
            f"Choose from {', '.join(_TABLES)}"
        )
    values: dict[str, Any] = {}
    own = dict(_TABLES[name])
    for base in own.pop("from", []):
        values |= preset_values(base)
    return values | own


def _config(name: str) -> ModelConfig:
    values = preset_values(name)
    return ModelConfig(**{f.name: values[f.name] for f in fields(ModelConfig) if f.name in values})


PRESETS = {name: _config(name) for name in _TABLES}
