"""The weight with the highest corpus BLEU, by an exact line search as in MERT.

A candidate's mixed score is a straight line in the weight. So a sentence's winner changes at only
a few weights, and BLEU is constant between those.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np

from fastnmt.analysis.bootstrap import Counts, Scorer, bleu
from fastnmt.errors import InputError
from fastnmt.metrics import choose_tokenizer
from fastnmt.rescoring.moses import unescape
from fastnmt.rescoring.reranking import Candidate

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
    tokenize = choose_tokenizer(references[0], tokenize)
    sums = np.zeros((3, 10), np.int64)  # At 0, at 1, and just above 0, where ties may go otherwise.
    changes: defaultdict[float, Counts] = defaultdict(lambda: np.zeros(10, np.int64))
    listed = 0
    for listed, candidates in enumerate(sentences, 1):
        if listed > len(references[0]):
            continue
        ends = [max(candidates, key=lambda one: one.mixed(w), default=None) for w in (0, 1)]
        weights, winners = zip(*list(_winners(candidates)) or [(0.0, None)], strict=True)
        texts = [plain(one.entry.text) if one else "" for one in (*ends, *winners)]
        scorer = Scorer([[plain(lines[listed - 1])] * len(texts) for lines in references], tokenize)
        counts = scorer.counts(texts)
        sums += counts[:3]
        for weight, change in zip(weights[1:], np.diff(counts[2:], axis=0), strict=True):
            changes[weight] += change
    if not listed or listed != len(references[0]):
        raise InputError(
            f"the list has {listed:,} sentences, by its last id, and the reference has "
            f"{len(references[0]):,} lines; they must match, and not be empty"
        )

    steps = sorted(weight for weight, change in changes.items() if change.any())
    running = np.cumsum([sums[2], *(changes[weight] for weight in steps)], axis=0)
    at_zero, at_one, *between = bleu(np.vstack([sums[:2], running])).tolist()
    ranges = list(zip([0.0, *steps], [*steps, 1.0], between, strict=True))
    inner = [(_within(low, high), score) for low, high, score in ranges if high - low > _NARROWEST]
    weight, best = max([(0.0, at_zero), *inner, (1.0, at_one)], key=lambda choice: choice[1])
    curve = [(low, score) for low, _, score in ranges]
    return Tuned(weight, best, at_zero, at_one, listed, scorer.signature, curve)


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
