"""BLEU on any subset of a test set, with intervals, from each sentence's n-gram counts."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from fastnmt.metrics import Bleu, composed

Floats = NDArray[np.float64]
Counts = NDArray[np.int64]
"""On the last axis: the output's length, the reference's, 4 n-gram matches and 4 n-gram totals."""

RESAMPLES = 1000
_BLOCK = 2048  # Sentences in one product, which keeps its memory small.


class Scorer(Bleu):
    """Also gives the counts from which `bleu` rates any subset."""

    def __init__(self, references: Sequence[Sequence[str]], tokenize: str | None = None) -> None:
        super().__init__(*references, tokenize=tokenize)

    def counts(self, hypotheses: Sequence[str]) -> Counts:
        """A row for each sentence. sacreBLEU's own significance tests get them in the same way."""
        return np.array(self._metric._extract_corpus_statistics(composed(hypotheses), None))


def bleu(sums: Counts | Floats) -> Floats:
    """sacreBLEU's score with its default smoothing, for many sums of counts at once."""
    written, wanted, matches, totals = sums[..., 0], sums[..., 1], sums[..., 2:6], sums[..., 6:]
    smoothed = np.where(matches > 0, matches, 0.5 ** np.cumsum(matches == 0, axis=-1))
    precision = np.log(smoothed / np.maximum(totals, 1)).mean(-1)
    brevity = np.minimum(0, 1 - wanted / np.maximum(written, 1))
    return np.where(matches.any(-1) & totals.all(-1), 100 * np.exp(precision + brevity), 0.0)


class Bootstrap:
    """Resamples the sentences once, so that all systems and subsets are paired.

    `counts` is (sentences, systems, 10).
    """

    def __init__(self, counts: Counts, seed: int = 0) -> None:
        size, generator = len(counts), np.random.default_rng(seed)
        self._counts = counts.astype(np.float64)
        self._draws = np.ones((1 + RESAMPLES, size), np.uint8)  # The first is the test set itself.
        for draw in self._draws[1:]:
            draw[:] = np.bincount(generator.integers(size, size=size), minlength=size)
        self._draws = self._draws.T.copy()

    def sums(self, chosen: NDArray[np.bool_]) -> Floats:
        """(1 + resamples, systems, 10), without the resamples that drew no chosen sentence."""
        indices = np.flatnonzero(chosen)
        sums = np.zeros((1 + RESAMPLES, *self._counts.shape[1:]))
        is_drawn = np.zeros(1 + RESAMPLES, bool)
        for start in range(0, len(indices), _BLOCK):
            block = indices[start : start + _BLOCK]
            draws = self._draws[block]
            sums += np.tensordot(draws.astype(np.float64), self._counts[block], (0, 0))
            is_drawn |= draws.any(0)
        return sums[is_drawn]


def estimate(values: Floats) -> dict[str, float]:
    """The first of `values`, and the middle 95% of the others, which are its resamples."""
    low, high = np.percentile(values[1:], [2.5, 97.5])
    return {"value": float(values[0]), "low": float(low), "high": float(high)}
