"""The three parts of a treebank, a task's tags on them, and what counting alone predicts."""

import random
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from fastnmt.analysis.probing.classifier import Examples
from fastnmt.analysis.probing.treebank import TASKS, Sentence, Word
from fastnmt.errors import InputError
from fastnmt.text.normalization import normalize

_HELD_OUT_ONE_IN = 10


@dataclass(frozen=True)
class Parts:
    """Words are numbered through all three, in this order."""

    train: Sequence[Sentence]
    dev: Sequence[Sentence]
    test: Sequence[Sentence]

    @classmethod
    def of(
        cls, train: Sequence[Sentence], test: Sequence[Sentence], dev: Sequence[Sentence] | None
    ) -> "Parts":
        """Without `dev`, a fixed tenth of `train` is held out."""
        if not train or not test:
            raise InputError("a probe needs training sentences and test sentences")
        if dev:
            return cls(train, dev, test)
        if len(train) < 2:
            raise InputError(f"{train[0].path} has one sentence; give more, or add --dev")
        count = max(1, len(train) // _HELD_OUT_ONE_IN)
        held = set(random.Random(0).sample(range(len(train)), count))
        kept = [one for i, one in enumerate(train) if i not in held]
        return cls(kept, [train[i] for i in sorted(held)], test)

    def __iter__(self) -> Iterator[Sentence]:
        return iter([*self.train, *self.dev, *self.test])


def words_of(sentences: Sequence[Sentence]) -> list[Word]:
    return [word for sentence in sentences for word in sentence.words]


class Labels:
    """Tags are numbered by their count in training. Those that it lacks come last."""

    def __init__(self, task: str, parts: Parts, shuffle_seed: int | None = None) -> None:
        self.task = task
        words = [words_of(part) for part in (parts.train, parts.dev, parts.test)]
        tags = [[word.tag(task) for word in part] for part in words]
        self.counts = Counter(filter(None, tags[0]))
        self.names = sorted(self.counts, key=lambda tag: (-self.counts[tag], tag))
        self.known = len(self.names)
        self.names += sorted(set(filter(None, tags[2])) - set(self.counts))
        numbers = {tag: number for number, tag in enumerate(self.names)}
        ids = [np.array([numbers.get(tag or "", -1) for tag in part]) for part in tags]
        ids[1][ids[1] >= self.known] = -1  # No classifier gives them, so they have no loss.
        for part, own in zip((parts.train, parts.test, parts.dev), (0, 2, 1), strict=True):
            if (ids[own] < 0).all():
                raise InputError(_lacking(task, part, is_dev=own == 1))
        if shuffle_seed is not None:
            rng = np.random.default_rng(shuffle_seed)
            for part_ids in ids[:2]:
                part_ids[part_ids >= 0] = rng.permutation(part_ids[part_ids >= 0])

        starts = np.cumsum([0, *map(len, words)])
        self.train, self.dev, self.test = (
            Examples(torch.from_numpy(start + np.flatnonzero(x >= 0)), torch.from_numpy(x[x >= 0]))
            for start, x in zip(starts, ids, strict=False)
        )
        #: Which of the test words have a tag, and those tags.
        self.tested: NDArray[np.int64] = np.flatnonzero(ids[2] >= 0)
        self.gold: NDArray[np.int64] = ids[2][self.tested]
        #: Each test word's most frequent tag in training, or else the most frequent of all.
        self.remembered = _remembered(words[0], ids[0], [words[2][i] for i in self.tested])


def _remembered(
    train: Sequence[Word], tags: NDArray[np.int64], test: Sequence[Word]
) -> NDArray[np.int64]:
    seen: defaultdict[str, Counter[int]] = defaultdict(Counter)
    for word, tag in zip(train, tags.tolist(), strict=True):
        if tag >= 0:
            seen[normalize(word.form)][tag] += 1
    best = {form: min(own, key=lambda tag: (-own[tag], tag)) for form, own in seen.items()}
    return np.array([best.get(normalize(word.form), 0) for word in test])


def _lacking(task: str, part: Sequence[Sentence], is_dev: bool) -> str:
    if is_dev:
        return f"no development word in {part[0].path} has a {task} tag that training has too"
    pairs = {pair for word in words_of(part) for pair in word.features.split("|")}
    features = sorted({pair.partition("=")[0] for pair in pairs} - {"_"})
    has = [one for one in TASKS if any(word.tag(one) for word in words_of(part))] + features
    return f"{part[0].path} has no tags for the task {task!r}; it has {', '.join(has) or 'none'}"
