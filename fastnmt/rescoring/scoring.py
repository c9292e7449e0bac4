"""Adding log p(target | source) to each line of a stream."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from fastnmt.errors import InputError
from fastnmt.rescoring.moses import FEATURE, Entry, check_name, unescape
from fastnmt.skipping import skip_long
from fastnmt.translator import Translator

TOO_LONG = -100_000.0  # Every line needs a score, and this one loses to any that was computed.
_LEAST_PROBABILITY = 1.2e-38  # Moses takes the logarithm of a 32-bit float.
# Enough sources of a 100-best list for the engine's threads to finish together.
_BATCH_LINES, _BATCH_CHARACTERS = 1 << 14, 1 << 22

_Pair = tuple[str, Entry]  # With the source's text.


@dataclass
class Rescorer:
    """Its methods yield the new lines in batches, and hold one batch at a time."""

    translator: Translator
    unescape: bool = True  # Whether the model sees `&#124;` and the like as what they stand for.
    report: Callable[[str], None] = lambda _: None
    progress: Callable[[float], None] = lambda _: None  # Gets the number of lines scored.
    too_long: int = field(default=0, init=False)
    _done: int = field(default=0, init=False)

    def n_best(
        self, entries: Iterable[Entry], sources: Iterable[str], name: str = FEATURE
    ) -> Iterator[list[str]]:
        """`sources` has a line for each id."""
        check_name(name)
        for batch in _batches(self._with_sources(entries, iter(sources), name)):
            yield [entry.with_score(f"{name}= {score:.6f}") for entry, score in self._score(batch)]

    def phrases(self, entries: Iterable[Entry], log: bool = False) -> Iterator[list[str]]:
        def spell(score: float) -> str:
            return f"{score:.6f}" if log else f"{max(math.exp(score), _LEAST_PROBABILITY):.6g}"

        for batch in _batches((entry.source, entry) for entry in entries):
            yield [entry.with_score(spell(score)) for entry, score in self._score(batch)]

    def _with_sources(
        self, entries: Iterable[Entry], sources: Iterator[str], name: str
    ) -> Iterator[_Pair]:
        read, source = 0, ""
        for entry in entries:
            if entry.has_feature(name):
                raise InputError(f"{entry.place}: it has {name}= already; choose another --name")
            while read <= entry.id:
                if (line := next(sources, None)) is None:
                    raise InputError(
                        f"{entry.place}: the id is {entry.id}, but the source has {read:,} lines; "
                        "ids count from 0"
                    )
                read, source = read + 1, line
            yield source, entry
        if left := sum(1 for _ in sources):
            self.report(f"warning: the source has {read + left:,} lines, the list ends at {read:,}")

    def _score(self, batch: list[_Pair]) -> Iterator[tuple[Entry, float]]:
        plain = unescape if self.unescape else str

        def work(kept: Sequence[int]) -> list[float]:
            return self.translator.score(
                [plain(batch[i][0]) for i in kept],
                [plain(batch[i][1].text) for i in kept],
                progress=lambda done: self.progress(self._done + done),
            )

        def on_skip(i: int, reason: str) -> None:
            self.report(
                f"error: {batch[i][1].place}: a sentence {reason}; it gets the lowest score"
            )
            self.too_long += 1

        scores = skip_long(work, range(len(batch)), on_skip)
        self._done += len(batch)
        self.progress(self._done)
        pairs = zip(batch, scores, strict=True)
        return ((entry, TOO_LONG if score is None else score) for (_, entry), score in pairs)


def _batches(pairs: Iterable[_Pair]) -> Iterator[list[_Pair]]:
    """A full batch goes on to the end of its last source, so that the source is encoded once."""
    batch: list[_Pair] = []
    characters = 0
    for pair in pairs:
        fullness = max(len(batch) / _BATCH_LINES, characters / _BATCH_CHARACTERS)
        if fullness >= 2 or (fullness >= 1 and pair[0] != batch[-1][0]):
            yield batch
            batch, characters = [], 0
        batch.append(pair)
        characters += sum(map(len, pair[1].fields))
    if batch:
        yield batch
