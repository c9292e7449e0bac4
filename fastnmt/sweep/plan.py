"""A sweep file, read and checked in full before anything trains. docs/sweeps.md has its form."""

import difflib
import hashlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any
from urllib.parse import quote

from fastnmt.errors import InputError
from fastnmt.models import ModelConfig
from fastnmt.training.settings import DEFAULT_PRESET, TrainingSettings, resolve_settings
from fastnmt.training.values import read_toml, sort_values
from fastnmt.translation import Translation
from fastnmt.translator import Translator

Values = dict[str, Any]

BASELINE = "baseline"
DATA_KEYS = [
    use + side for use in ("", "valid_", "test_") for side in ("source", "target", "pairs")
]
_DEFAULT_SEEDS = 4  # As in the paper.
_MOST_SEEDS = 1000
_LONGEST_NAME = 120
_IN_DATA = "belongs under [data]"
_NOT_SETTINGS = dict.fromkeys(DATA_KEYS, _IN_DATA) | {
    "seed": "is set by `seeds`, at the top of the file",
    "seeds": "belongs at the top of the file, before any table",
    "minutes": "would make results depend on the machine's load; set epochs or updates",
    "init_from": "is not for sweeps, whose runs start afresh",
}


@dataclass(frozen=True)
class Decoding:
    """The settings that need no training. The defaults are `Translator.translate`'s."""

    beam_size: int = 5
    length_penalty: float = 1.0
    gnmt: bool = False
    min_length: int = 0
    no_repeat_ngram: int = 0
    replace_unk: bool = False

    def translate(self, translator: Translator, lines: Sequence[str]) -> list[Translation]:
        options: Values = asdict(self)
        return translator.translate(lines, attention=False, **options)

    @property
    def name(self) -> str:
        changed = {f.name for f in fields(self) if getattr(self, f.name) != f.default}
        return _name({key: getattr(self, key) for key in changed | {"beam_size"}})


@dataclass(frozen=True)
class Recipe:
    """How a model is trained, but for its seed."""

    preset: str
    settings: Values  # As given.
    resolved: Values  # Every setting, with those of the preset.


@dataclass(frozen=True)
class Variant:
    label: str
    changes: Values
    model: str  # Its recipe's name. Variants that train alike share one.
    decoding: Decoding


@dataclass(frozen=True)
class Plan:
    seeds: list[int]
    baseline: Variant
    axes: dict[str, list[Variant]]
    recipes: dict[str, Recipe]
    data: dict[str, Path]
    tokenize: str | None

    def decodings(self) -> dict[str, list[Decoding]]:
        """The distinct ones of each model that some variant uses."""
        found: dict[str, dict[Decoding, None]] = {}
        for variant in (self.baseline, *(one for axis in self.axes.values() for one in axis)):
            found.setdefault(variant.model, {})[variant.decoding] = None
        return {model: list(decodings) for model, decodings in found.items()}


def read_plan(
    path: Path, changes: Mapping[str, Any] | None = None, only: Sequence[str] = ()
) -> Plan:
    """`changes` override the file's baseline. Unless `only` is empty, it names the axes to keep."""
    document = read_toml(path)
    with _within(str(path)):
        _refuse_others(document, ["seeds", "tokenize", "data", "baseline", "axes"], "key or table")
        data, given, axes = (_table(document, key) for key in ("data", "baseline", "axes"))
        if not axes:
            raise InputError('there is no axis; add one such as [axes."Beam"] beam_size = [1, 5]')
        _refuse_others(data, DATA_KEYS, "[data] key")
        for key, value in [*data.items(), ("tokenize", document.get("tokenize", ""))]:
            if not isinstance(value, str):
                raise InputError(f"{key} is {value!r}; expected a string")
        _refuse_others(only, list(axes), "axis")
        seeds = _seeds(document.get("seeds", _DEFAULT_SEEDS))

        reader = _Reader(given | dict(changes or {}))
        with _within("[baseline]"):
            baseline = reader.variant(BASELINE, {})
        chosen = {name: reader.axis(name, entries) for name, entries in axes.items()}
    return Plan(
        seeds,
        baseline,
        {name: axis for name, axis in chosen.items() if name in only or not only},
        reader.recipes,
        {key: path.parent / Path(value).expanduser() for key, value in data.items()},
        document.get("tokenize"),
    )


class _Reader:
    def __init__(self, baseline: Values) -> None:
        self.baseline = baseline
        self.recipes: dict[str, Recipe] = {}
        self._checker = Translator(threads=1)  # The engine alone knows the options' ranges.

    def axis(self, name: str, entries: Any) -> list[Variant]:
        with _within(f"axis {name!r}"):
            listed = _expand({name: entries} if isinstance(entries, list) else entries)
        variants = []
        for label, changes in listed.items():
            with _within(f"axis {name!r}, {label!r}"):
                variants.append(self.variant(label, changes))
        return variants

    def variant(self, label: str, changes: Values) -> Variant:
        values = self.baseline | changes
        for key, value in values.items():
            if key in _NOT_SETTINGS:
                raise InputError(f"{key} {_NOT_SETTINGS[key]}")
            if isinstance(value, list | dict):
                raise InputError(f"{key} is {value!r}; expected a single value")
        preset = str(values.pop("preset", DEFAULT_PRESET))
        model, training, chosen = sort_values(values, ModelConfig, TrainingSettings, Decoding)
        config, settings = resolve_settings(preset, model | training)
        decoding = Decoding(**chosen)
        if config.is_language_model:
            raise InputError("a sweep compares translators, and this is a language model")
        if decoding.replace_unk and not config.attends:
            raise InputError("replace_unk needs attention, and this model has none")
        decoding.translate(self._checker, [""])

        recipe = Recipe(preset, model | training, asdict(config) | asdict(settings))
        del recipe.resolved["seed"]
        usual = self.recipes.get(BASELINE, recipe).resolved
        differing = {key: value for key, value in recipe.resolved.items() if value != usual[key]}
        name = _name(differing) or BASELINE
        self.recipes.setdefault(name, recipe)
        return Variant(label, changes, name, decoding)


def _expand(entries: Any) -> dict[str, Values]:
    """Changes by label. A list gives values, a table gives a variant, and the rest is shared."""
    if not isinstance(entries, dict):
        raise InputError(f"it is {entries!r}; expected a table, or a list of a setting's values")
    varied = {key: value for key, value in entries.items() if isinstance(value, list | dict)}
    shared = {key: value for key, value in entries.items() if key not in varied}
    if not varied or [] in varied.values():
        raise InputError("it needs values to try: KEY = [VALUES], or LABEL = { KEY = VALUE }")
    if len(lists := [key for key, value in varied.items() if isinstance(value, list)]) > 1:
        raise InputError(f"{' and '.join(lists)} are both lists; give each an axis of its own")
    variants: dict[str, Values] = {}
    for key, entry in varied.items():
        prefix = f"{key}=" if len(varied) > 1 else ""
        if isinstance(entry, list):
            found = [(prefix + _text(one), {key: one}) for one in entry]
        else:
            found = [(key, entry)]
        for label, changes in found:
            if label in variants:
                raise InputError(f"{label} is there twice")
            variants[label] = shared | changes
    return variants


def _seeds(given: Any) -> list[int]:
    seeds = [*range(1, given + 1)] if type(given) is int and given <= _MOST_SEEDS else given
    is_list = isinstance(seeds, list) and all(type(one) is int and one >= 0 for one in seeds)
    if not is_list or not 0 < len(set(seeds)) == len(seeds) <= _MOST_SEEDS:
        raise InputError(
            f"seeds is {given!r}; expected a count from 1 to {_MOST_SEEDS:,}, "
            "or a list of different whole numbers"
        )
    for seed in seeds:
        TrainingSettings(seed=seed)
    return list(seeds)


def _table(document: Values, key: str) -> Values:
    if not isinstance(table := document.get(key, {}), dict):
        raise InputError(f"{key} is {table!r}; expected a table, [{key}]")
    return table


def _refuse_others(given: Sequence[str] | Values, known: list[str], noun: str) -> None:
    for key in given:
        if key not in known:
            known = difflib.get_close_matches(key, known, len(known), cutoff=0)
            raise InputError(f"there is no {noun} {key!r}; there are {', '.join(map(repr, known))}")


@contextmanager
def _within(place: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def _text(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _name(values: Values) -> str:
    """For a file or folder."""
    name = ",".join(f"{key}={quote(_text(values[key]), safe='')}" for key in sorted(values))
    if len(name) <= _LONGEST_NAME:
        return name
    return f"{name[:_LONGEST_NAME]}-{hashlib.sha256(name.encode()).hexdigest()[:12]}"
