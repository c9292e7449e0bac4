"""From text to what training reads: tokenizers, token ids on disk, and validation rows."""

import json
import random
import statistics
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

from fastnmt.atomic import replacing
from fastnmt.errors import InputError
from fastnmt.models import ModelConfig
from fastnmt.training import vocabulary
from fastnmt.training.folder import Record, RunFolder
from fastnmt.training.settings import TrainingSettings
from fastnmt.training.survey import TEXT_SEED, Survey, TextRow, chunked
from fastnmt.training.token_store import Row, TokenStore, write_store
from fastnmt.training.vocabulary import Tokenizers

# Short sentences differ by large ratios for good reasons ("Hi." and "Salut à tous !").
_RATIO_SLACK = 5
_MOST_HELD_OUT, _HELD_OUT_ONE_IN = 1000, 20
_MOST_TARGET_TOKENS = 1024  # The engine's limit.
_CHUNK_ROWS = 5000
_SUMMARY = "corpus.json"


@dataclass
class Prepared:
    tokenizers: Tokenizers
    store: TokenStore
    valid_store: TokenStore
    valid_text: list[TextRow]  # Row for row with `valid_store`.
    counts: Record  # Of the rows that are used and skipped.


def count_sides(config: ModelConfig) -> int:
    return 1 if config.is_language_model else 2


def hold_out(sample: Sequence[TextRow]) -> list[TextRow]:
    """Rows with distinct sources, to validate on."""
    distinct = list({row[0]: row for row in sample}.values())
    count = min(_MOST_HELD_OUT, max(1, len(distinct) // _HELD_OUT_ONE_IN), len(distinct))
    return random.Random(TEXT_SEED).sample(distinct, count)


class _Encoder:
    """Text to ids, without the rows that cannot be used, which it counts."""

    def __init__(self, tokenizers: Tokenizers, config: ModelConfig, most: int) -> None:
        sides = count_sides(config)
        self.tokenizers = tokenizers[-sides:]
        limits = min(most, config.most_source_tokens), min(most, _MOST_TARGET_TOKENS)
        self.limits = limits[-sides:]
        self.skipped = Counter({"empty": 0, "too_long": 0, "unequal": 0})
        self.most_ratio, self.usual_ratio = float("inf"), 1.0
        self.held: set[tuple[int, ...]] = set()

    def encode(self, rows: Sequence[TextRow]) -> list[Row]:
        sides = zip(self.tokenizers, zip(*rows, strict=True), strict=True)
        threads = torch.get_num_threads()
        return list(zip(*(t.encode_many(lines, threads) for t, lines in sides), strict=True))

    def lengths(self, row: Row) -> list[int]:
        return [len(ids) // t.width - 1 for ids, t in zip(row, self.tokenizers, strict=True)]

    def accepts(self, row: Row) -> bool:
        lengths = self.lengths(row)
        source, target = lengths[0], lengths[-1]
        if not source or not target:
            self.skipped["empty"] += 1
        elif source > self.limits[0] or target > self.limits[-1]:
            self.skipped["too_long"] += 1
        elif self._is_unequal(source, target):
            self.skipped["unequal"] += 1
        else:
            return not self.held or tuple(row[0]) not in self.held
        return False

    def _is_unequal(self, source: float, target: float) -> bool:
        # In the coarser side's tokens, since the other's may be characters.
        source, target = source * min(self.usual_ratio, 1), target / max(self.usual_ratio, 1)
        return max(source, target) > self.most_ratio * min(source, target) + _RATIO_SLACK


def prepare(
    text: Iterable[TextRow],
    survey: Survey,
    valid: Sequence[TextRow] | None,
    config: ModelConfig,
    settings: TrainingSettings,
    folder: RunFolder,
    tokenizers: Tokenizers | None,
) -> None:
    """Write what `load_prepared` reads, unless an earlier sitting has."""
    if (folder.scratch / _SUMMARY).exists():
        return
    sample, is_held_out = survey.sample, valid is None
    if valid is None:
        valid = hold_out(sample)
        held = {row[0] for row in valid}
        sample = [row for row in sample if row[0] not in held]
    if not sample:
        raise InputError("no sentences are left to train on; give it more text")
    if folder.checkpoint.exists():
        tokenizers = vocabulary.load_tokenizers(folder.kept)
    else:
        tokenizers = tokenizers or vocabulary.learn_tokenizers(sample, config, settings)
        vocabulary.save_tokenizers(folder.kept, tokenizers)

    checker = _Encoder(tokenizers, config, _MOST_TARGET_TOKENS)
    valid_ids = checker.encode(valid) if valid else []
    usable = [i for i, row in enumerate(valid_ids) if checker.accepts(row)]
    _need_some(len(usable), "validation", checker)
    _write(folder.scratch / "valid", [[valid_ids[i] for i in usable]], config, tokenizers)

    encoder = _Encoder(tokenizers, config, settings.max_length)
    encoder.most_ratio = settings.max_length_ratio
    lengths = map(encoder.lengths, encoder.encode(sample[:1000]))
    encoder.usual_ratio = statistics.median(max(n[-1], 1) / max(n[0], 1) for n in lengths)
    if is_held_out:  # By ids, so that no other spelling of a held-out source is trained on.
        encoder.held = {tuple(row[0]) for row in valid_ids}
    seen = kept = 0

    def chunks() -> Iterator[list[Row]]:
        nonlocal seen, kept
        for chunk in chunked(text, _CHUNK_ROWS):
            rows = list(filter(encoder.accepts, encoder.encode(chunk)))
            seen, kept = seen + len(chunk), kept + len(rows)
            yield rows

    _write(folder.scratch / "train", chunks(), config, tokenizers)
    if seen != survey.lines:
        raise InputError(f"the text changed from {survey.lines:,} lines to {seen:,} as it was read")
    _need_some(kept, "training", encoder)
    counts = {
        "pairs": kept,
        "skipped": encoder.skipped,
        "held_out": seen - kept - encoder.skipped.total(),
        "valid_pairs": len(usable),
        "valid_skipped": checker.skipped,
    }
    with replacing(folder.scratch / _SUMMARY) as file:
        file.write(json.dumps({"counts": counts, "valid": [valid[i] for i in usable]}).encode())


def _need_some(count: int, use: str, encoder: _Encoder) -> None:
    if not count:
        reasons = ", ".join(f"{n:,} {why.replace('_', ' ')}" for why, n in encoder.skipped.items())
        raise InputError(f"no {use} sentence is usable; skipped: {reasons}")


def _write(
    path: Path, chunks: Iterable[Sequence[Row]], config: ModelConfig, tokenizers: Tokenizers
) -> None:
    write_store(path, chunks, count_sides(config), max(map(len, tokenizers)))


def load_prepared(folder: RunFolder, config: ModelConfig) -> Prepared:
    tokenizers = vocabulary.load_tokenizers(folder.kept)
    summary = json.loads((folder.scratch / _SUMMARY).read_bytes())
    store, valid_store = (
        TokenStore(folder.scratch / name, count_sides(config), max(map(len, tokenizers)))
        for name in ("train", "valid")
    )
    return Prepared(tokenizers, store, valid_store, summary["valid"], summary["counts"])
