"""One pass over a corpus, in bounded memory, before anything is written."""

import hashlib
import heapq
import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import batched

from fastnmt.errors import InputError

TextRow = Sequence[str]  # A source and a target, or for a language model only a target.

# Not the run's seed, so that runs on one text learn one vocabulary and can form an ensemble.
TEXT_SEED = 1

_BLOCK_LINES, _MOST_BLOCKS = 200, 32
_NEEDS = {
    1: "a language model needs a target alone (--target, and --valid-target)",
    2: "a translator needs a source and a target (--source and --target, or --pairs)",
}


@dataclass
class Survey:
    lines: int
    digest: str
    sample: list[TextRow]  # Random rows with no blank side, in random order.
    blocks: dict[
        int, Sequence[TextRow]
    ]  # Evenly spaced runs of rows, by their first line's number.

    def __str__(self) -> str:
        return f"{self.lines:,} lines with checksum {self.digest}"

    @property
    def repeated(self) -> float:
        """The share of rows that repeat another. A sample of a larger text shows fewer."""
        return 1 - len(set(map(tuple, self.sample))) / len(self.sample) if self.sample else 0.0


def survey_text(rows: Iterable[TextRow], sides: int, sample_size: int) -> Survey:
    digest, draw = hashlib.sha256(), random.Random(TEXT_SEED).random
    sample: list[tuple[float, int, TextRow]] = []  # A heap of the rows that drew the highest.
    blocks: dict[int, Sequence[TextRow]] = {}
    lines, stride = 0, _BLOCK_LINES
    for block in batched(rows, _BLOCK_LINES):
        if lines % stride == 0:
            blocks[lines + 1] = block
            if len(blocks) > _MOST_BLOCKS:
                blocks, stride = dict(list(blocks.items())[::2]), 2 * stride
        for row in block:
            lines += 1
            if isinstance(row, str) or len(row) != sides:
                raise InputError(f"{_NEEDS[sides]}, but line {lines} is {row!r:.60}")
            digest.update("\0".join([*row, ""]).encode(errors="surrogatepass"))
            if all(map(str.strip, row)):
                add = heapq.heappush if len(sample) < sample_size else heapq.heappushpop
                add(sample, (draw(), lines, row))
    return Survey(lines, digest.hexdigest()[:16], [row for *_, row in sorted(sample)], blocks)
