"""A run's tokenizers: learnt from a sample of its text, and kept in its folder."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

from fastnmt.atomic import replacing
from fastnmt.errors import InputError
from fastnmt.models import ModelConfig
from fastnmt.text.tokenizer import Tokenizer, learn_tokenizer, load_tokenizer
from fastnmt.training.settings import TrainingSettings
from fastnmt.training.survey import TextRow

Tokenizers = tuple[Tokenizer, Tokenizer]  # The source's and the target's; often the same one.

_NAMES = ("source.vocabulary", "target.vocabulary")
# A small corpus cannot teach many rare subwords. They grow with the root of its characters.
_PIECES_A_ROOT, _FEWEST_PIECES, _BYTES = 1.8, 500, 256


def learn_tokenizers(
    sample: Sequence[TextRow], config: ModelConfig, settings: TrainingSettings
) -> Tokenizers:
    def learn(lines: list[str], size: int, kind: str) -> Tokenizer:
        if kind == "subword" and settings.fit_vocabulary:
            size = min(size, _pieces_for(lines))
        return learn_tokenizer(lines, size, kind, config.word_width if kind == "spelling" else 1)

    source_kind: str = settings.source_vocabulary
    target_kind: str = settings.target_vocabulary
    if config.source_input == "characters":
        source_kind = "spelling"
    if config.target_input == "characters":
        target_kind = "word"
    if config.tie_source or config.is_language_model:
        joint = learn(list(chain.from_iterable(sample)), config.target_vocab_size, target_kind)
        return joint, joint
    return (
        learn([row[0] for row in sample], config.source_vocab_size, source_kind),
        learn([row[1] for row in sample], config.target_vocab_size, target_kind),
    )


def _pieces_for(lines: list[str]) -> int:
    text = "".join(lines)
    pieces = _BYTES + len(set(text)) + max(_FEWEST_PIECES, int(_PIECES_A_ROOT * len(text) ** 0.5))
    return -(-pieces // 256) * 256


def fit_config(config: ModelConfig, tokenizers: Tokenizers) -> ModelConfig:
    source, target = tokenizers
    return replace(config, source_vocab_size=len(source), target_vocab_size=len(target))


def save_tokenizers(folder: Path, tokenizers: Tokenizers) -> None:
    for name, tokenizer in zip(_NAMES, tokenizers, strict=True):
        with replacing(folder / name) as file:
            file.write(tokenizer.proto)


def load_tokenizers(folder: Path) -> Tokenizers:
    try:
        source, target = (load_tokenizer((folder / name).read_bytes()) for name in _NAMES)
    except FileNotFoundError as error:
        raise InputError(
            f"{error.filename} is missing. A run needs its whole folder, and under torchrun every "
            "machine must see the same one"
        ) from None
    return source, target
