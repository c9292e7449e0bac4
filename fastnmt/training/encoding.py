"""Rows of text to a token store, without those that cannot be used, which are counted."""

import random
import statistics
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import batched
from pathlib import Path

import torch

from fastnmt.errors import InputError
from fastnmt.text.tokenizer import Tokenizer
from fastnmt.training.folder import Record
from fastnmt.training.survey import TEXT_SEED, Survey, TextRow
from fastnmt.training.token_store import Row, TokenStore, write_store

# Short sentences differ by large ratios for good reasons ("Hi." and "Salut à tous !").
_RATIO_SLACK = 5
_MOST_HELD_OUT, _HELD_OUT_ONE_IN = 1000, 20
_CHUNK_ROWS = 5000


def hold_out(sample: Sequence[TextRow]) -> list[TextRow]:
    """Rows with distinct sources, to validate on."""
    distinct = list({row[0]: row for row in sample}.values())
    count = min(_MOST_HELD_OUT, max(1, len(distinct) // _HELD_OUT_ONE_IN), len(distinct))
    return random.Random(TEXT_SEED).sample(distinct, count)


def open_store(path: Path, tokenizers: Sequence[Tokenizer]) -> TokenStore:
    return TokenStore(path, len(tokenizers), max(map(len, tokenizers)))


@dataclass
class Encoder:
    tokenizers: Sequence[Tokenizer]  # One for each side...
    limits: Sequence[int]  # ...with the most tokens before its EOS.
    use: str  # In messages, such as "validation".

    def write_valid(self, path: Path, text: Sequence[TextRow]) -> tuple[list[TextRow], Record]:
        """The usable rows, and counts."""
        skipped = _no_skips()
        usable = [
            (line, row)
            for line, row in zip(text, self._encode(text), strict=True)
            if self._fits(row, skipped)
        ]
        self._write(path, [[row for _, row in usable]])
        self._need_some(len(usable), skipped)
        return [line for line, _ in usable], {"valid_pairs": len(usable), "valid_skipped": skipped}

    def write_training(
        self,
        path: Path,
        text: Iterable[TextRow],
        survey: Survey,
        most_ratio: float,
        valid: Sequence[Iterable[str]],
        holds_out: bool,
    ) -> Record:
        """Gives counts. `valid` has the validation sentences of each side, or of the first few.

        Rows with one of those are counted, and left out if it `holds_out`.
        """
        # By ids, so that no other spelling of a held-out sentence is trained on.
        valid_ids = [
            set(map(tuple, tokenizer.encode_many(list(lines))))
            for tokenizer, lines in zip(self.tokenizers, valid, strict=False)
        ]
        lengths = map(self._lengths, self._encode(survey.sample[:1000]))
        usual = statistics.median([max(n[-1], 1) / max(n[0], 1) for n in lengths] or [1])
        skipped, seen, kept, shared = _no_skips(), 0, 0, 0

        def accepts(row: Row) -> bool:
            nonlocal shared
            if not self._fits(row, skipped):
                return False
            # In the coarser side's tokens, since the other's may be characters.
            lengths = self._lengths(row)
            source, target = lengths[0] * min(usual, 1), lengths[-1] / max(usual, 1)
            if max(source, target) > most_ratio * min(source, target) + _RATIO_SLACK:
                skipped["unequal"] += 1
                return False
            if any(tuple(ids) in own for ids, own in zip(row, valid_ids, strict=False)):
                shared += 1
                return not holds_out
            return True

        def chunks() -> Iterator[list[Row]]:
            nonlocal seen, kept
            for chunk in batched(text, _CHUNK_ROWS):
                rows = list(filter(accepts, self._encode(chunk)))
                seen, kept = seen + len(chunk), kept + len(rows)
                yield rows

        self._write(path, chunks())
        if seen != survey.lines:
            raise InputError(
                f"the text changed from {survey.lines:,} lines to {seen:,} as it was read"
            )
        held_out, also_valid = (shared, 0) if holds_out else (0, shared)
        self._need_some(kept, skipped | Counter(held_out=held_out) if held_out else skipped)
        return {"pairs": kept, "skipped": skipped, "held_out": held_out, "also_valid": also_valid}

    def _encode(self, rows: Sequence[TextRow]) -> list[Row]:
        if not rows:
            return []
        sides = zip(self.tokenizers, zip(*rows, strict=True), strict=True)
        threads = torch.get_num_threads()
        return list(zip(*(t.encode_many(lines, threads) for t, lines in sides), strict=True))

    def _lengths(self, row: Row) -> list[int]:
        return [len(ids) // t.width - 1 for ids, t in zip(row, self.tokenizers, strict=True)]

    def _fits(self, row: Row, skipped: Counter[str]) -> bool:
        lengths = self._lengths(row)
        if not all(lengths):
            skipped["empty"] += 1
        elif lengths[0] > self.limits[0] or lengths[-1] > self.limits[-1]:
            skipped["too_long"] += 1
        else:
            return True
        return False

    def _write(self, path: Path, chunks: Iterable[Sequence[Row]]) -> None:
        write_store(path, chunks, len(self.tokenizers), max(map(len, self.tokenizers)))

    def _need_some(self, count: int, skipped: Counter[str]) -> None:
        if not count:
            raise InputError(f"no {self.use} sentence is usable; skipped: {spell_counts(skipped)}")


def spell_counts(counts: Record) -> str:
    return ", ".join(f"{count:,} {why.replace('_', ' ')}" for why, count in counts.items())


def _no_skips() -> Counter[str]:
    return Counter({"empty": 0, "too_long": 0, "unequal": 0})
