"""Rows of like length in batches, in an order that depends only on the seed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np
from numpy.typing import NDArray

from fastnmt.training.task import Batch
from fastnmt.training.token_store import TokenStore

_FEWEST_BATCHES = 20  # In an epoch, so that a small corpus still gets enough updates.


@dataclass(frozen=True)
class Batcher:
    store: TokenStore
    widths: Sequence[int]  # The ids in a token, on each side. The last side is the target.
    tokens: int  # The most padded tokens on a batch's longer side...
    sentences: int = 0  # ...unless this is above 0.
    seed: int = 0
    pool: int = 100_000  # Rows that are sorted together. Memory depends on this, not the corpus.

    def stream(self, position: Sequence[int] | None = None) -> Iterator[Batch]:
        """Epoch after epoch. A batch's content is its row numbers."""
        size = len(self.store)
        pools = -(-size // self.pool)
        first, skip, seen = position or (0, 0, 0)
        for number in count(first):
            rows = self._pool(*divmod(number, pools), pools)
            lengths = self.store.sizes(rows) // np.array(self.widths)
            rng = np.random.default_rng([self.seed, number, 1])
            tokens = min(self.tokens, pools * int(lengths[:, -1].sum()) // _FEWEST_BATCHES)
            groups = group_by_length(lengths, tokens, self.sentences, rng)
            for index, group in enumerate(groups[skip:], skip + 1):
                seen += len(group)
                tokens = int(lengths[group, -1].sum())
                yield Batch(rows[group], len(group), tokens, seen / size, [number, index, seen])
            skip = 0

    def _pool(self, epoch: int, number: int, pools: int) -> NDArray[np.int64]:
        """One row from each run of `pools` rows, so that every pool spans the whole corpus."""
        starts = np.arange(0, len(self.store), pools)
        turns = np.random.default_rng([self.seed, epoch, 0]).integers(pools, size=len(starts))
        rows: NDArray[np.int64] = starts + (turns + number) % pools
        return rows[rows < len(self.store)]


def group_by_length(
    lengths: NDArray[np.int64], tokens: int, sentences: int, rng: np.random.Generator
) -> list[NDArray[np.int64]]:
    """Batches of indices into `lengths` (rows, sides), in random order."""
    source, target = lengths[:, 0], lengths[:, -1]
    # Sources go up and down in turn, so a batch that spans two target lengths pads little too.
    zigzag = np.where((target + rng.integers(2)) % 2, source, -source)
    order = np.lexsort((rng.permutation(len(lengths)), zigzag, target))
    longer = lengths.max(1)[order]
    groups, start = [], 0
    while start < len(order):
        size = sentences
        if not size:
            widths = np.maximum.accumulate(longer[start : start + tokens // longer[start]])
            size = max(1, int((widths * np.arange(1, len(widths) + 1) <= tokens).sum()))
        groups.append(order[start : start + size])
        start += size
    return [groups[i] for i in rng.permutation(len(groups))]
