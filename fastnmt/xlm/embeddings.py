"""Word vectors from a model's token table, and how well they match across languages."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastnmt.errors import InputError
from fastnmt.stored import ModelPath
from fastnmt.text.base import SPACE
from fastnmt.text.table import CSV_HINT, Table
from fastnmt.text.tokenizer import Tokenizer
from fastnmt.xlm.files import load_model
from fastnmt.xlm.models import EncoderDecoder, Model
from fastnmt.xlm.prediction import Z_95

Floats = NDArray[np.float64]
WordPair = tuple[str, str]
Judged = tuple[str, str, float]  # Two words, and how alike people find them.

_SHUFFLES = 50
_FEWEST_PAIRS = 4  # Fisher's interval needs them.


class WordVectors:
    """The rows of the tokens that a word standing alone is read as."""

    def __init__(self, tokenizer: Tokenizer, table: NDArray[np.float32]) -> None:
        self.table, self.normalize = table, tokenizer.normalize
        self.ids = {
            word: number
            for number, piece in enumerate(tokenizer.pieces)
            if piece.startswith(SPACE) and (word := piece[1:]).split() == [word]
            if tokenizer.encode(word)[:-1] == [number]
        }
        # BPE numbers its tokens as it merges them, so the first spelling is the commonest.
        self._commonest = {word.lower(): number for word, number in reversed(self.ids.items())}

    @classmethod
    def load(cls, path: ModelPath) -> "WordVectors":
        """A translator gives its encoder's."""
        model = load_model(path, Model)
        half = "encoder" if isinstance(model, EncoderDecoder) else "network"
        return cls(model.tokenizer, model.get_parameter(f"{half}.tokens").detach().numpy())

    def find(self, word: str, trusts_case: bool) -> int | None:
        word = self.normalize(word)
        if trusts_case and word in self.ids:
            return self.ids[word]
        return self._commonest.get(word.lower())

    def word2vec_lines(self) -> Iterator[str]:
        yield f"{len(self.ids)} {self.table.shape[1]}"
        for word, number in self.ids.items():
            yield " ".join([word, *map(str, self.table[number])])


def read_similarities(path: Path, encoding: str = "utf-8") -> list[Judged]:
    """Two words and a score on each line that is not blank, between tabs or else spaces."""
    rows = []
    for row in Table(path, encoding, columns=3):
        if row.is_blank:
            continue
        try:
            cells = row.trimmed()
            first, second, score = cells if len(cells) > 1 else cells[0].split()
            score = score.replace(",", ".")  # No scale of similarity runs to thousands.
            if not (first and second and math.isfinite(float(score))):
                raise ValueError
        except ValueError:
            raise InputError(
                f"{path}, line {row.number}: expected two words and a number, but found "
                f"{' '.join(cells)[:60]!r}. {CSV_HINT}"
            ) from None
        rows.append((first, second, float(score)))
    return rows


@dataclass
class Covered:
    """The pairs of two different words that both have a vector."""

    places: list[int]  # Among the pairs that were given.
    ids: NDArray[np.int64]  # (pairs, 2)
    spellings: NDArray[np.str_]  # Likewise, in lower case.
    counts: dict[str, float]


class Spaces:
    """The vectors of a list's first words and of its second, which may be one model's."""

    def __init__(self, source: WordVectors, target: WordVectors | None = None) -> None:
        self.source, self.target = source, target or source
        if (ours := source.table.shape[1]) != (theirs := self.target.table.shape[1]):
            raise InputError(f"the models' widths differ: {ours} and {theirs}")

    def _spelt(self, pair: WordPair) -> WordPair:
        return self.source.normalize(pair[0]).lower(), self.target.normalize(pair[1]).lower()

    def cover(self, pairs: Sequence[WordPair], name: str) -> Covered:
        # A list without capitals has lost them: its "haus" is "Haus", and not a word's start.
        trusts_case = any(word != word.lower() for pair in pairs for word in pair)
        spellings, found, identical = list(map(self._spelt, pairs)), {}, 0
        for place, (first, second) in enumerate(pairs):
            ids = self.source.find(first, trusts_case), self.target.find(second, trusts_case)
            if spellings[place][0] == spellings[place][1]:
                identical += 1
            elif None not in ids:
                found[place] = ids
        if len(found) < _FEWEST_PAIRS:
            raise InputError(
                f"{name}: {len(found)} of {len(pairs):,} pairs are two different words that are "
                f"single tokens, and {_FEWEST_PAIRS} are needed; a larger vocabulary has more"
            )
        counts = {"pairs": len(pairs), "identical": identical, "used": len(found)}
        return Covered(
            list(found),
            np.array(list(found.values())),
            np.array([spellings[place] for place in found]),
            counts | {"coverage": len(found) / (len(pairs) - identical)},
        )

    def _rows(self, covered: Covered, rotation: Floats | None = None) -> tuple[Floats, Floats]:
        x = self.source.table[covered.ids[:, 0]].astype(np.float64)
        y = self.target.table[covered.ids[:, 1]].astype(np.float64)
        return x if rotation is None else x @ rotation, y

    def procrustes(
        self, pairs: Iterable[WordPair], measured: Iterable[WordPair], name: str = "the dictionary"
    ) -> tuple[Floats, dict[str, float]]:
        """The rotation that brings the first words' rows closest to the second's, and counts.

        It leaves out every pair that shares a word with `measured`.
        """
        pairs = list(dict.fromkeys(pairs))
        taken = {word for pair in measured for word in self._spelt(pair)}
        free = [pair for pair in pairs if taken.isdisjoint(self._spelt(pair))]
        covered = self.cover(free, f"{name}, without the words that are measured")
        x, y = self._rows(covered)
        left, _, right = np.linalg.svd(x.T @ y)
        overlapping = len(pairs) - len(free)
        return left @ right, {"pairs": len(pairs), "overlapping": overlapping, "used": len(x)}

    def distances(
        self,
        pairs: Iterable[WordPair],
        rotation: Floats | None = None,
        name: str = "the dictionary",
    ) -> dict[str, Any]:
        """The mean cosine and L2 distance of translations, and of the same words at random."""
        covered = self.cover(list(dict.fromkeys(pairs)), name)
        x, y = self._rows(covered, rotation)
        listed = set(map(tuple, covered.spellings.tolist()))
        cosines, lengths = [], []
        for order in _shuffles(len(x)):
            drawn = zip(covered.spellings[:, 0], covered.spellings[order, 1], strict=True)
            wrong = np.array([a != b and (a, b) not in listed for a, b in drawn])
            cosines.append(_cosines(x, y[order])[wrong])
            lengths.append(np.linalg.norm(x - y[order], axis=1)[wrong])
        if not sum(map(len, cosines)):
            raise InputError(f"{name}: all its words translate each other, so there is no control")
        return covered.counts | {
            "cosine": _mean(_cosines(x, y), np.concatenate(cosines)),
            "l2": _mean(np.linalg.norm(x - y, axis=1), np.concatenate(lengths)),
        }

    def correlation(
        self, rows: Sequence[Judged], rotation: Floats | None = None, name: str = "the scores"
    ) -> dict[str, Any]:
        """Pearson's, of cosines with the scores, and with the second words shuffled."""
        covered = self.cover([row[:2] for row in rows], name)
        x, y = self._rows(covered, rotation)
        scores = np.array([rows[place][2] for place in covered.places])
        if not np.ptp(scores):
            raise InputError(f"{name}: the {len(scores)} pairs that can be used have one score")
        value = _pearson(_cosines(x, y), scores)
        middle, half = math.atanh(value * (1 - 1e-12)), Z_95 / math.sqrt(len(x) - 3)
        random = np.mean([_pearson(_cosines(x, y[order]), scores) for order in _shuffles(len(x))])
        low, high = math.tanh(middle - half), math.tanh(middle + half)
        return covered.counts | {
            "pearson": {"value": value, "low": low, "high": high, "random": float(random)}
        }


def _shuffles(count: int) -> Iterator[NDArray[np.int64]]:
    rng = np.random.default_rng(0)
    return (rng.permutation(count) for _ in range(_SHUFFLES))


def _cosines(x: Floats, y: Floats) -> Floats:
    lengths = np.linalg.norm(x, axis=-1) * np.linalg.norm(y, axis=-1)
    cosines: Floats = (x * y).sum(-1) / np.maximum(lengths, np.finfo(float).tiny)
    return cosines


def _pearson(x: Floats, y: Floats) -> float:
    return float(_cosines(x - x.mean(), y - y.mean()))


def _mean(values: Floats, random: Floats) -> dict[str, float]:
    mean, half = float(values.mean()), Z_95 * float(values.std(ddof=1)) / math.sqrt(len(values))
    return {"value": mean, "low": mean - half, "high": mean + half, "random": float(random.mean())}
