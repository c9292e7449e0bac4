"""CoNLL-U treebanks: words with their tags, and for a decoder each sentence's source."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from sys import intern
from typing import NamedTuple

from conllu.exceptions import ParseException
from conllu.parser import (
    DEFAULT_FIELDS,
    parse_comment_line,
    parse_dict_value,
    parse_id_value,
    parse_int_value,
)

from fastnmt.errors import InputError
from fastnmt.text.corpus import count_filled, read_lines
from fastnmt.text.lines import suffix_of
from fastnmt.text.quoting import Row
from fastnmt.text.table import Table

TASKS = {"pos": "part of speech", "morphology": "morphology", "xpos": "XPOS"}
"""With their titles. Any other task is the name of one feature, such as Case."""

_BLANK = "_"
_FEATURES = re.compile(r"[^=|]+=[^=|]+(\|[^=|]+=[^=|]+)*")
# What a spreadsheet makes of the range 1-2.
_DATE = re.compile(r"\d+[-. ]+[^\W\d]+\.?|[^\W\d]+[-. ]+\d+|\d+([-/.])\d+\1\d+")


class Word(NamedTuple):
    form: str
    is_spaced: bool  # Whether a space follows it.
    upos: str
    xpos: str
    features: str  # Sorted.

    def tag(self, task: str) -> str | None:
        """None if it has none, and then the word is read but not counted."""
        if task == "morphology":
            return "|".join(part for part in (self.upos, self.features) if part != _BLANK) or None
        if task not in TASKS:
            return (parse_dict_value(self.features) or {}).get(task)
        tag = self.upos if task == "pos" else self.xpos
        return None if tag == _BLANK else tag


@dataclass
class Sentence:
    path: Path
    line: int
    words: list[Word] = field(default_factory=list)
    name: str = ""  # Its sent_id.
    written: str = ""  # Its `text` comment.
    source: str | None = None  # What it translates.

    @property
    def where(self) -> str:
        return f"{self.path}, line {self.line}"

    @property
    def text(self) -> str:
        """From its words."""
        return "".join(word.form + " " * word.is_spaced for word in self.words).rstrip(" ")


def read_treebank(
    path: Path, encoding: str = "utf-8", source_comment: str | None = None
) -> list[Sentence]:
    """Its syntactic words. A sentence's `source` is the comment of the name given."""
    sentences = []
    for block in _blocks(path, encoding):
        reader = _Reader(Sentence(path, block[0].number), source_comment)
        for row in block:
            try:
                reader.read(row)
            except (ParseException, ValueError) as error:
                raise InputError(f"{path}, line {row.number}: {error!s:.200}") from None
        if reader.finish().words:
            sentences.append(reader.sentence)
    if not sentences:
        raise InputError(f"{path} holds no sentences")
    return sentences


def with_sources(
    sentences: Sequence[Sentence], path: Path, encoding: str = "utf-8"
) -> list[Sentence]:
    """`path` is a parallel treebank if it is named *.conllu, and otherwise has one a line."""
    if suffix_of(path) == ".conllu":
        parallel = read_treebank(path, encoding)
        sources = [one.written or one.text for one in parallel]
    else:
        parallel, sources = [], list(read_lines(path, encoding))
        if count_filled(sources)[1] == len(sentences):
            del sources[len(sentences) :]
    if len(sources) != len(sentences):
        raise InputError(
            f"{sentences[0].path} has {len(sentences):,} sentences but {path} has "
            f"{len(sources):,}; they must match one for one"
        )
    names = {one.name for one in sentences} - {""}
    for ours, theirs in zip(sentences, parallel, strict=False):
        if theirs.name in names and theirs.name != ours.name:
            raise InputError(
                f"{theirs.where}: sentence {theirs.name!r} stands where {ours.where} has "
                f"{ours.name!r}; both treebanks must be in one order"
            )
    return [replace(one, source=text) for one, text in zip(sentences, sources, strict=True)]


def _blocks(path: Path, encoding: str) -> Iterator[list[Row]]:
    """Runs of rows between blank ones."""
    block: list[Row] = []
    for row in Table(path, encoding, len(DEFAULT_FIELDS)):
        if not row.is_blank:
            block.append(row)
        elif block:
            yield block
            block = []
    if block:
        yield block


@lru_cache(1 << 12)
def _sorted(features: str) -> str:
    if features != _BLANK and not _FEATURES.fullmatch(features):
        raise ValueError(f"FEATS is {features[:60]!r}; expected Name=Value|Name=Value or _")
    return "|".join(sorted(features.split("|"), key=str.lower))


class _Range(NamedTuple):
    first: int
    last: int
    form: str
    is_spaced: bool
    line: int


class _Reader:
    """One sentence, a line at a time: `conllu.parse` names no line, and accepts short ones."""

    def __init__(self, sentence: Sentence, source_comment: str | None) -> None:
        self.sentence, self._source_comment = sentence, source_comment
        self._range: _Range | None = None

    def read(self, row: Row) -> None:
        line = "\t".join(row.cells).rstrip("\t ")
        if line.startswith("#"):
            for key, value in parse_comment_line(line):
                if key == "sent_id":
                    self.sentence.name = value or ""
                if key == "text":
                    self.sentence.written = value or ""
                if key == self._source_comment:
                    self.sentence.source = value
            return
        columns = line.split("\t")
        columns += [""] * (min(len(row.cells), len(DEFAULT_FIELDS)) - len(columns))
        if len(columns) != len(DEFAULT_FIELDS):
            raise ValueError(
                f"a CoNLL-U line has {len(DEFAULT_FIELDS)} columns between tabs, but this has "
                f"{len(columns)}: {line[:60]!r}"
            )
        if "" in columns:
            name = DEFAULT_FIELDS[columns.index("")].upper()
            raise ValueError(f"the {name} column is empty; write _ for no value")
        written, form, _, upos, xpos, features, head, _, _, misc = columns
        if _DATE.fullmatch(written):
            raise ValueError(
                f"the ID {written!r} is a date; have the spreadsheet import every column as text"
            )
        words, place = self.sentence.words, parse_id_value(written)
        is_spaced = "SpaceAfter=No" not in misc.split("|")
        if isinstance(place, tuple) and place[1] == ".":  # An empty node is not in the text.
            return
        if (place[0] if isinstance(place, tuple) else place) != len(words) + 1:
            hint = "; is a blank line missing?" if written == "1" else ""
            raise ValueError(f"expected word {len(words) + 1}, but the ID is {written}{hint}")
        if isinstance(place, tuple):
            if self._range:
                raise ValueError(f"the range {written} overlaps the one before")
            self._range = _Range(place[0], place[2], form, is_spaced, row.number)
            return
        try:
            parse_int_value(head)
        except ParseException:
            raise ValueError(f"HEAD is {head[:60]!r}, which is not a number or _") from None
        words.append(Word(intern(form), is_spaced, intern(upos), intern(xpos), _sorted(features)))
        if self._range and self._range.last == len(words):
            self._close(self._range)

    def _close(self, token: _Range) -> None:
        """Words that spell their token ("do", "n't") stay joined. Others ("de", "le") are apart."""
        words = self.sentence.words
        *inner, last = words[token.first - 1 :]
        is_apart = "".join(word.form for word in (*inner, last)) != token.form
        words[token.first - 1 :] = [
            *(word._replace(is_spaced=is_apart) for word in inner),
            last._replace(is_spaced=token.is_spaced),
        ]
        self._range = None

    def finish(self) -> Sentence:
        sentence = self.sentence
        if token := self._range:
            raise InputError(
                f"{sentence.path}, line {token.line}: the range {token.first}-{token.last} goes "
                f"past the sentence's {len(sentence.words)} words"
            )
        if sentence.words and self._source_comment and sentence.source is None:
            raise InputError(f"{sentence.where}: no comment '# {self._source_comment} = ...'")
        return sentence
