"""Settings as people give them (`KEY=VALUE`, TOML or Python values) to dataclass fields."""

import difflib
import math
import re
import tomllib
import typing
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from fastnmt.errors import InputError
from fastnmt.text.lines import decode_lines

_OPTIONS = ("minutes", "device", "threads", "init_from", "source", "target", "pairs", "output")
_BACKSLASH = "write a path with / or in 'single quotes', since \\ starts an escape in double ones"
# Likely causes of a TOML error, by what its line holds.
_CAUSES = {
    "[\u2018\u2019\u201c-\u201e\u00ab\u00bb]": 'write straight quotes ("), not curly ones',
    r'"[^"]*\\': _BACKSLASH,
    r"=\s*-?\d+,\d": "write a decimal point, not a comma",
    r"[^\S \t]": "write plain spaces, not no-break ones",
    r"=\s*(?!true|false)[^\W\d]": 'put text in "quotes"',
}


def read_changes(changes: Iterable[str]) -> dict[str, Any]:
    values = {}
    for change in changes:
        key, equals, text = (part.strip() for part in change.partition("="))
        if not equals:
            raise InputError(f"--set {change}: expected KEY=VALUE")
        values[key] = text
    return values


def read_toml(path: Path) -> dict[str, Any]:
    lines = list(decode_lines(path))
    try:
        document = tomllib.loads("\n".join([*lines, ""]))
    except tomllib.TOMLDecodeError as error:
        found = re.search(r"at line (\d+)", str(error))
        line = lines[int(found[1]) - 1] if found else ""
        causes = (f"; {remedy}" for sign, remedy in _CAUSES.items() if re.search(sign, line[:500]))
        raise InputError(f"{path} is not valid TOML: {error}{next(causes, '')}") from None
    for key, text in _strings("", document):
        if re.search("[\b\t\n\f\r]", text):  # "data\train.en" is valid, and holds a tab.
            raise InputError(f"{path}: {key} is {text!r}, with a control character; {_BACKSLASH}")
    return document


def _strings(key: str, value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, str):
        yield key, value
    elif isinstance(value, dict):
        for name, entry in value.items():
            yield from _strings(name, entry)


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
            number = kind(text)
        except ValueError:
            number = math.nan
        if kind is int and abs(number) >= 2**63:
            raise InputError(f"{key} is {text:.60}; it must be below 2^63")
        if math.isfinite(number):
            return number
        wanted = "an integer" if kind is int else "a number"
        raise InputError(f"{key}={text}: expected {wanted}{', without a comma' * (',' in text)}")
    choices = {str(choice).lower(): choice for choice in typing.get_args(kind) or (True, False)}
    if text.lower() not in choices:
        raise InputError(f"{key}={text}: expected one of {', '.join(choices)}")
    return choices[text.lower()]
