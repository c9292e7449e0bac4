"""Names of corpora and directions: a language, as "en", or two, as "en-fr"."""

import re
from collections.abc import Iterable

from fastnmt.errors import InputError

_CODE = re.compile("[A-Za-z][A-Za-z0-9_]{0,31}")


def languages_of(name: str) -> list[str]:
    codes = name.split("-")
    if len(codes) > 2 or len(set(codes)) < len(codes) or not all(map(_CODE.fullmatch, codes)):
        raise InputError(
            f"{name!r} is neither a language, such as en or zh_TW, nor two, such as en-fr"
        )
    return codes


def all_languages(names: Iterable[str]) -> list[str]:
    return sorted({code for name in names for code in languages_of(name)})


def is_pair(name: str) -> bool:
    return "-" in name


def as_pair(name: str) -> tuple[str, str]:
    source, target = languages_of(name)
    return source, target


def reverse(name: str) -> str:
    return "-".join(reversed(languages_of(name)))
