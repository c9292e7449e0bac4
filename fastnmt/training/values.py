"""Settings as people give them (`KEY=VALUE`, TOML or Python values) to dataclass fields."""

import codecs
import difflib
import math
import tomllib
import typing
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from fastnmt.errors import InputError

_OPTIONS = ("minutes", "device", "threads", "init_from", "source", "target", "pairs", "output")


def read_changes(changes: Iterable[str]) -> dict[str, Any]:
    values = {}
    for change in changes:
        key, equals, text = (part.strip() for part in change.partition("="))
        if not equals:
            raise InputError(f"--set {change}: expected KEY=VALUE")
        values[key] = text
    return values


def read_toml(path: Path) -> dict[str, Any]:
    data = path.read_bytes()
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        # Another code page can only matter in comments and names, since every setting is ASCII.
        return tomllib.loads(data.decode("utf-16" if is_utf16 else "utf-8-sig", "replace"))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None


def read_config(path: Path) -> dict[str, Any]:
    """The keys of a TOML file. Tables only group them."""
    values = {}
    for name, entry in read_toml(path).items():
        for key, value in entry.items() if isinstance(entry, dict) else [(name, entry)]:
            if key in values:
                raise InputError(f"{path} sets {key} twice")
            values[key] = value
    return values


def sort_values(values: Mapping[str, Any], *classes: type) -> list[dict[str, Any]]:
    """For each dataclass, the values of its fields, in their types. Other keys are refused."""
    fields = [typing.get_type_hints(cls) for cls in classes]
    known = [key for types in fields for key in types]
    for key in values:
        if key in _OPTIONS:
            raise InputError(
                f"{key} is no setting; give --{key.replace('_', '-')} on the command line"
            )
        if key not in known:
            nearest = difflib.get_close_matches(key.lower(), known, n=1, cutoff=0)[0]
            raise InputError(f"there is no setting {key!r}; the nearest is {nearest!r}")
    return [
        {key: _parse(key, str(value), types[key]) for key, value in values.items() if key in types}
        for types in fields
    ]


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
