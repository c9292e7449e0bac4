"""From text to what training reads: tokenizers, token ids on disk, and validation rows."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from fastnmt.atomic import replacing
from fastnmt.errors import InputError
from fastnmt.models import ModelConfig
from fastnmt.training import vocabulary
from fastnmt.training.encoding import Encoder, hold_out, open_store
from fastnmt.training.folder import Record, RunFolder
from fastnmt.training.settings import TrainingSettings
from fastnmt.training.survey import Survey, TextRow
from fastnmt.training.token_store import TokenStore
from fastnmt.training.vocabulary import Tokenizers

_MOST_TARGET_TOKENS = 1024  # The engine's limit.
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
    sample, holds_out = survey.sample, valid is None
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

    sides = count_sides(config)
    limits = [config.most_source_tokens, _MOST_TARGET_TOKENS][-sides:]
    encoder = Encoder(tokenizers[-sides:], limits, "validation")
    usable, counts = encoder.write_valid(folder.scratch / "valid", valid)
    limits = [min(limit, settings.max_length) for limit in limits]
    counts |= Encoder(tokenizers[-sides:], limits, "training").write_training(
        folder.scratch / "train",
        text,
        survey,
        settings.max_length_ratio,
        [[row[0] for row in valid]],
        holds_out,
    )
    with replacing(folder.scratch / _SUMMARY) as file:
        file.write(json.dumps({"counts": counts, "valid": usable}).encode())


def load_prepared(folder: RunFolder, config: ModelConfig) -> Prepared:
    tokenizers = vocabulary.load_tokenizers(folder.kept)
    summary = json.loads((folder.scratch / _SUMMARY).read_bytes())
    store, valid_store = (
        open_store(folder.scratch / name, tokenizers[-count_sides(config) :])
        for name in ("train", "valid")
    )
    return Prepared(tokenizers, store, valid_store, summary["valid"], summary["counts"])
