"""Ranking a scored list by `(1 - weight) * total + weight * feature`."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from fastnmt.errors import InputError
from fastnmt.rescoring.moses import FEATURE, Entry, check_name

_LARGEST_PENALTY = 10  # As in the search.


class Candidate(NamedTuple):
    entry: Entry
    total: float
    feature: float

    def mixed(self, weight: float) -> float:
        return (1 - weight) * self.total + weight * self.feature


@dataclass(frozen=True)
class Feature:
    """The value of `name`, divided by (words + 1) ** `length_penalty`."""

    name: str = FEATURE
    length_penalty: float = 0.0

    def __post_init__(self) -> None:
        check_name(self.name)
        _check_range("length-penalty", self.length_penalty, _LARGEST_PENALTY)

    def sentences(self, entries: Iterable[Entry]) -> Iterator[list[Candidate]]:
        """For each id from 0. One that the list leaves out has no candidates."""
        expected = 0
        for number, group in groupby(entries, lambda entry: entry.id):
            yield from ([] for _ in range(expected, number))
            yield [Candidate(entry, entry.total, self._of(entry)) for entry in group]
            expected = number + 1

    def _of(self, entry: Entry) -> float:
        return float(
            entry.feature(self.name) / (len(entry.text.split()) + 1) ** self.length_penalty
        )


def rerank(sentences: Iterable[list[Candidate]], weight: float) -> Iterator[list[Candidate]]:
    """Best first. Ties keep the list's order."""
    _check_range("weight", weight, 1)
    return (sorted(one, key=lambda candidate: -candidate.mixed(weight)) for one in sentences)


def _check_range(option: str, value: float, most: float) -> None:
    if not 0 <= value <= most:
        raise InputError(f"--{option} is {value}; it must be from 0 to {most}")
