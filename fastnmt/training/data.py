"""Sentence pairs to padded batches."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fastnmt.ops.functional import pad
from fastnmt.text.tokenizer import Tokenizer
from fastnmt.training.settings import TrainingSettings

TextPair = tuple[str, str]
Pair = tuple[list[int], list[int]]

# Short sentences differ by large ratios for good reasons ("Hi." and "Salut à tous !").
_RATIO_SLACK = 5
_MOST_HELD_OUT = 1000


class Batch(NamedTuple):
    source: Tensor
    lengths: Tensor
    target: Tensor


def hold_out(pairs: Sequence[TextPair], seed: int) -> tuple[list[TextPair], list[TextPair]]:
    """Split into training and validation pairs that share no source sentence."""
    sources = list(dict.fromkeys(source for source, target in pairs if source and target))
    count = min(_MOST_HELD_OUT, max(1, len(sources) // 20))
    held = {sources[i] for i in np.random.default_rng(seed).permutation(len(sources))[:count]}
    return [p for p in pairs if p[0] not in held], [p for p in pairs if p[0] in held]


def encode_pairs(
    pairs: Iterable[TextPair], tokenizer: Tokenizer, settings: TrainingSettings
) -> tuple[list[Pair], dict[str, int]]:
    """The usable pairs as ids, and how many were skipped for each reason."""
    kept = []
    skipped = Counter({"empty": 0, "too_long": 0, "unequal": 0})
    for source, target in pairs:
        pair = tokenizer.encode(source), tokenizer.encode(target)
        shorter, longer = sorted(len(side) - 1 for side in pair)
        if shorter == 0:
            skipped["empty"] += 1
        elif longer > settings.max_length:
            skipped["too_long"] += 1
        elif longer > settings.max_length_ratio * shorter + _RATIO_SLACK:
            skipped["unequal"] += 1
        else:
            kept.append(pair)
    return kept, dict(skipped)


def plan_batches(pairs: Sequence[Pair], tokens: int, rng: np.random.Generator) -> list[list[Pair]]:
    """One epoch: batches of pairs of like length, at most `tokens` a side, in random order."""
    shuffled = (pairs[i] for i in rng.permutation(len(pairs)))
    batches: list[list[Pair]] = [[]]
    width = 0
    for pair in sorted(shuffled, key=lambda pair: (len(pair[1]), len(pair[0]))):
        length = max(map(len, pair))
        width = max(width, length)
        if batches[-1] and width * (len(batches[-1]) + 1) > tokens:
            batches.append([])
            width = length
        batches[-1].append(pair)
    return [batches[i] for i in rng.permutation(len(batches))]


def collate(pairs: Sequence[Pair]) -> Batch:
    sources, targets = zip(*pairs, strict=True)
    return Batch(pad(sources), torch.tensor([len(ids) for ids in sources]), pad(targets))
