"""The weight with the highest corpus BLEU, by an exact line search as in MERT.

A candidate's mixed score is a straight line in the weight. So a sentence's winner changes at only
a few weights, and BLEU is constant between those.
"""

import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count, groupby

import numpy as np
from numpy.typing import NDArray
from sacrebleu.metrics.bleu import BLEU

from fastnmt.errors import InputError
from fastnmt.metrics import choose_tokenizer
from fastnmt.rescoring.moses import unescape
from fastnmt.rescoring.reranking import Candidate

_Counts = NDArray[np.int64]  # Matched n-grams, all n-grams, the length, and the reference's.
_NARROWEST = 1e-9  # In a range of weights narrower than this, rounding picks the winners.


@dataclass(frozen=True)
class Tuned:
    weight: float
    bleu: float
    bleu_of_total: float  # At weight 0: the list's own ranking.
    bleu_of_feature: float  # At weight 1.
    sentences: int
    signature: str
    curve: list[tuple[float, float]]  # A weight, and the BLEU from there to the next.


def tune(
    sentences: Iterable[list[Candidate]],
    references: Sequence[Sequence[str]],
    tokenize: str | None = None,
    plain: Callable[[str], str] = unescape,
) -> Tuned:
    """`references` holds one or more lists, with a line for each id. Ties go to lower weights."""
    counter = _Counter(references, choose_tokenizer(references[0], tokenize), plain)
    at_zero, at_one, running = (np.zeros(10, np.int64) for _ in range(3))
    changes: list[tuple[float, _Counts]] = []
    listed = 0
    for listed, candidates in enumerate(sentences, 1):
        if listed > len(references[0]):
            continue
        own, alone = (
            max(candidates, key=lambda one: one.mixed(weight), default=None) for weight in (0, 1)
        )
        winners = list(_winners(candidates)) or [(0.0, own)]
        counts = counter.count(listed - 1, [own, alone, *(one for _, one in winners)])
        at_zero, at_one, running = at_zero + counts[0], at_one + counts[1], running + counts[2]
        changes += zip((w for w, _ in winners[1:]), np.diff(counts[2:], axis=0), strict=True)
    if not listed or listed != len(references[0]):
        raise InputError(
            f"the list has {listed:,} sentences, by its last id, and the reference has "
            f"{len(references[0]):,} lines; they must match, and not be empty"
        )

    curve = [(0.0, _bleu(running))]
    changes.sort(key=lambda change: change[0])
    for weight, group in groupby(changes, lambda change: change[0]):
        running = running + sum(difference for _, difference in group)
        if (bleu := _bleu(running)) != curve[-1][1]:
            curve.append((weight, bleu))
    ranges = zip(curve, [weight for weight, _ in curve[1:]] + [1.0], strict=True)
    inner = [(_within(low, high), bleu) for (low, bleu), high in ranges if high - low > _NARROWEST]
    ends = (0.0, _bleu(at_zero)), (1.0, _bleu(at_one))
    best = max([ends[0], *inner, ends[1]], key=lambda choice: choice[1])
    return Tuned(*best, ends[0][1], ends[1][1], listed, counter.signature(), curve)


def _winners(candidates: list[Candidate]) -> Iterator[tuple[float, Candidate | None]]:
    """The upper envelope: each winner, with the weight from which it leads."""
    rivals = [(one.feature - one.total, one) for one in candidates]  # With their slopes.
    starts, weight = [(0.0, -one.total, -slope) for slope, one in rivals], 0.0
    while rivals:
        first = min(range(len(rivals)), key=starts.__getitem__)
        weight, (steepness, leader) = max(weight, starts[first][0]), rivals[first]
        if weight >= 1:
            return
        yield weight, leader
        rivals = [(slope, one) for slope, one in rivals if slope > steepness]
        starts = [
            ((leader.total - one.total) / (slope - steepness), 0.0, -slope) for slope, one in rivals
        ]


def _within(low: float, high: float) -> float:
    """A short decimal in the middle half of the range."""
    roundings = (round((low + high) / 2, digits) for digits in count(1))
    return next(one for one in roundings if abs(one - (low + high) / 2) <= (high - low) / 4)


class _Counter:
    def __init__(
        self, references: Sequence[Sequence[str]], tokenize: str, plain: Callable[[str], str]
    ) -> None:
        self._references, self._plain = references, plain
        self._metric = BLEU(tokenize=tokenize, force=True)

    def count(self, sentence: int, candidates: list[Candidate | None]) -> _Counts:
        """A row for each. None is an empty translation."""
        texts = [one.entry.text if one else "" for one in candidates]
        references = [[self._clean(lines[sentence])] for lines in self._references]
        found = {t: self._metric.corpus_score([self._clean(t)], references) for t in set(texts)}
        scores = (found[text] for text in texts)
        return np.array([[*s.counts, *s.totals, s.sys_len, s.ref_len] for s in scores])

    def _clean(self, text: str) -> str:
        return unicodedata.normalize("NFC", self._plain(text))

    def signature(self) -> str:
        return str(self._metric.get_signature())


def _bleu(counts: _Counts) -> float:
    *grams, length, wanted = counts.tolist()
    return float(BLEU.compute_bleu(grams[:4], grams[4:], length, wanted, "exp").score)
