"""Batches from many corpora and objectives, in an order that depends only on the seed."""

from collections.abc import Callable, Iterator, Mapping
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from fastnmt.training.task import Batch
from fastnmt.training.token_store import TokenStore


class Lesson(NamedTuple):
    objective: str
    name: str  # A language, or two.

    def __str__(self) -> str:
        return f"{self.objective} {self.name}"


class Source(NamedTuple):
    batches: Callable[[Any], Iterator[Batch]]  # From a position, or from the beginning for None.
    size: int  # Its weight in the count of epochs.


def streams(
    store: TokenStore, length: int, rows: int, seed: int, position: list[int] | None
) -> Iterator[Batch]:
    """Epoch after epoch, each cut at new places. A batch's content is where its streams start."""
    number = max(1, store.tokens // length)
    first, skip = position or (0, 0)
    for epoch in count(first):
        rng = np.random.default_rng([seed, epoch, 3])
        starts = rng.integers(store.tokens) + length * rng.permutation(number)
        done = 0
        for part, own in enumerate(np.array_split(starts, -(-number // rows)), 1):
            done += len(own)
            if part > skip:
                tokens = length * len(own)
                yield Batch(own, tokens, tokens, epoch + done / number, [epoch, part])
        skip = 0


def mix(
    sources: Mapping[Lesson, Source],
    plan: Callable[[int], tuple[Lesson, float]],
    batches_in_update: int,
    position: Any,
) -> Iterator[Batch]:
    """`plan` gives each update's lesson and its weight. They go before a batch's own content."""
    first: int = position[0] if position else 0
    places: dict[str, Any] = position[1] if position else {}  # By lesson: position and epochs.
    running = {
        lesson: source.batches(places.get(str(lesson), [None])[0])
        for lesson, source in sources.items()
    }
    sizes = {str(lesson): source.size for lesson, source in sources.items()}
    for number in count(first):
        lesson, weight = plan(number // batches_in_update)
        batch = next(running[lesson])
        places = places | {str(lesson): [batch.position, batch.epochs]}
        epochs = sum(sizes[key] * own for key, (_, own) in places.items()) / sum(sizes.values())
        content = lesson, weight, batch.content
        yield batch._replace(content=content, epochs=epochs, position=[number + 1, places])
