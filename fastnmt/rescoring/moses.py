"""Moses's n-best lists and phrase tables, parsed so that what is not changed keeps its bytes."""

import math
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from fastnmt.errors import InputError

FEATURE = "NMT"

_BAR = "|||"
_ESCAPES = {
    "amp": "&", "lt": "<", "gt": ">", "apos": "'", "quot": '"',
    "#124": "|", "#91": "[", "#93": "]", "bar": "|", "bra": "[", "ket": "]",
}  # fmt: skip
_ESCAPE = re.compile(f"&({'|'.join(_ESCAPES)});")
_NUMBER = re.compile(r"[-+]?+(?:\d++\.?+\d*+|\.\d++)(?:[eE][-+]?+\d++)?+", re.ASCII)
_FEATURE_WORD = rf"(?:{_NUMBER.pattern}|[-+]?(?:inf|nan)|[^\s=]*+=\S*+|\S++(?<=:))(?:\s++|$)"
_FEATURES = re.compile(rf"\s*+(?:{_FEATURE_WORD})*+")
# Marian writes alignments and word scores between the text and the features.
_BEFORE_FEATURES = re.compile(
    r"\s*+(?:WordScores=.*|(?:\d++-\d++\s*+)++|(?:\d[\d.e-]*+(?:,\d[\d.e-]*+){2,}+\s*+)++)"
)
_MOST_SKIPPED_IDS = 100_000  # Each becomes an empty line among the best translations.


def unescape(text: str) -> str:
    return _ESCAPE.sub(lambda found: _ESCAPES[found[1]], text) if "&" in text else text


def escape(text: str) -> str:
    """The least that keeps a field whole, and that `unescape` undoes."""
    return _ESCAPE.sub(r"&amp;\1;", text).replace("|", "&#124;")


class Entry(NamedTuple):
    """A line of either kind of file."""

    place: str  # Its file and line.
    fields: list[str]  # With their spaces.
    scores: int  # The field that holds the features, or a phrase pair's scores.
    source: str  # A phrase, or the sentence's id as it is written.
    text: str  # The hypothesis or the target phrase, still escaped.

    @property
    def id(self) -> int:
        return int(self.source)

    @property
    def total(self) -> float:
        return float(self.fields[self.scores + 1])

    def has_feature(self, name: str) -> bool:
        return f"{name}=" in self.fields[self.scores].split()

    def feature(self, name: str) -> float:
        if not self.has_feature(name):
            raise InputError(
                f"{self.place}: there is no feature {name}=; add it with `fastnmt rescore n-best`, "
                "or choose another with --name"
            )
        words = self.fields[self.scores].split()
        value, after, *_ = (*words[words.index(f"{name}=") + 1 :], "", "")
        if not _is_number(value) or _NUMBER.fullmatch(after):
            raise InputError(f"{self.place}: the feature {name}= must be one finite number")
        return float(value)

    def with_score(self, addition: str) -> str:
        """The line, with this after its last feature or score."""
        field = self.fields[self.scores]
        end = len(field.rstrip())
        return self._with(self.scores, f"{field[:end]} {addition}{field[end:]}")

    def with_total(self, total: float) -> str:
        field = self.fields[self.scores + 1]
        return self._with(self.scores + 1, field.replace(field.strip(), f"{total:.6f}"))

    def _with(self, index: int, field: str) -> str:
        return _BAR.join([*self.fields[:index], field, *self.fields[index + 1 :]])


def check_name(name: str) -> None:
    if not re.fullmatch(r"[\w.-]+", name):
        raise InputError(f"--name is {name!r}; it may hold letters, digits, '_', '.' and '-'")


def parse_n_best(lines: Iterable[str], file: object) -> Iterator[Entry]:
    """Lines are `id ||| text ||| features ||| total`, in order of id. Others may follow those."""
    last = 0
    for place, fields in _split(lines, file, 4, "id ||| text ||| features ||| total"):
        fields[0] = fields[0].lstrip("\ufeff")  # Where lists were joined.
        source = fields[0].strip()
        if not (source.isascii() and source.isdecimal() and len(source) < 19):
            raise InputError(f"{place}: the id is {source[:40]!r}; expected a whole number from 0")
        if not last <= int(source) <= last + _MOST_SKIPPED_IDS:
            rule = "sort the list by id, as `sort -s -n -k1,1` does"
            if int(source) > last:
                rule = f"at most {_MOST_SKIPPED_IDS:,} ids may be left out at once"
            raise InputError(f"{place}: id {source} follows id {last}; {rule}")
        last, scores = int(source), _find_features(fields, place)
        end = scores
        while end > 2 and _BEFORE_FEATURES.fullmatch(fields[end - 1]):
            end -= 1
        yield Entry(place, fields, scores, source, _BAR.join(fields[1:end]).strip())


def _find_features(fields: list[str], place: str) -> int:
    """From the right, so that bars in the text stay text, whatever stands between them."""
    for index in range(len(fields) - 2, 1, -1):
        if _is_number(fields[index + 1].strip()) and _FEATURES.fullmatch(fields[index]):
            return index
    if _is_number(fields[3].strip()):
        found = fields[2].strip()[:60]
        raise InputError(f"{place}: the features are {found!r}; expected `Name= numbers`")
    raise InputError(f"{place}: the total is {fields[3].strip()[:40]!r}; expected a finite number")


def parse_phrases(lines: Iterable[str], file: object) -> Iterator[Entry]:
    """Lines are `source ||| target ||| scores`, all with as many scores. Others may follow."""
    usual = 0
    for place, fields in _split(lines, file, 3, "source ||| target ||| scores"):
        scores = fields[2].split()
        usual = usual or len(scores)
        if not scores or len(scores) != usual or not all(map(_NUMBER.fullmatch, scores)):
            wanted = f"{usual} numbers, as on the first line" if 0 < usual != len(scores) else ""
            raise InputError(
                f"{place}: the scores are {fields[2].strip()[:60]!r}; expected "
                f"{wanted or 'numbers'}. A | in a phrase is written &#124;"
            )
        yield Entry(place, fields, 2, fields[0].strip(), fields[1].strip())


def _split(
    lines: Iterable[str], file: object, least: int, form: str
) -> Iterator[tuple[str, list[str]]]:
    for number, line in enumerate(lines, 1):
        place, fields = f"{file}, line {number}", line.split(_BAR)
        if len(fields) >= least:
            yield place, fields
        elif line.lstrip("\ufeff").strip():
            raise InputError(f"{place}: expected `{form}`, but found {line[:60]!r}")


def _is_number(text: str) -> bool:
    return bool(_NUMBER.fullmatch(text)) and math.isfinite(float(text))
