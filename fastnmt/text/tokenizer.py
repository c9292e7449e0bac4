"""Learning and loading a vocabulary of any kind."""

from collections.abc import Iterable

from fastnmt import _native
from fastnmt.errors import InputError, ModelError
from fastnmt.text import listed
from fastnmt.text.base import Tokenizer
from fastnmt.text.spelling import Spelling, learn_spelling
from fastnmt.text.subwords import Subwords, learn_subwords
from fastnmt.text.words import ListedSubwords, SpacedWords, Words, learn_words

__all__ = ["KINDS", "Tokenizer", "learn_tokenizer", "load_tokenizer", "read_tokenizers"]

KINDS = ("subword", "character", "word", "spelling")


def learn_tokenizer(
    lines: Iterable[str], size: int, kind: str = "subword", width: int = 1
) -> Tokenizer:
    """Learn at most `size` pieces; fewer if the text does not hold that many.

    Only "spelling" reads `width`.
    """
    match kind:
        case "subword":
            return learn_subwords(lines, size, "bpe")
        case "character":
            return learn_subwords(lines, size, "char")
        case "word":
            return learn_words(lines, size)
        case "spelling":
            return learn_spelling(lines, size, width)
    raise InputError(f"{kind!r} is not a kind of vocabulary; choose from {', '.join(KINDS)}")


def load_tokenizer(proto: bytes) -> Tokenizer:
    """The tokenizer whose `proto` this is."""
    if not listed.is_listed(proto):
        return Subwords(proto)
    match listed.unpack(proto)[0].get("kind"):
        case Words.KIND:
            return Words(proto)
        case SpacedWords.KIND:
            return SpacedWords(proto)
        case ListedSubwords.KIND:
            return ListedSubwords(proto)
        case Spelling.KIND:
            return Spelling(proto)
    raise ModelError(listed.DAMAGED)


def read_tokenizers(
    file: _native.ModelReader, engine: _native.Engine
) -> tuple[Tokenizer, Tokenizer]:
    """A model's source and target tokenizers, which are sure to fit its engine."""
    if "tokenizer.source" not in file:
        raise ModelError("it has no tokenizer")
    source = target = load_tokenizer(file.read_bytes("tokenizer.source"))
    if "tokenizer.target" in file:
        target = load_tokenizer(file.read_bytes("tokenizer.target"))
    if (len(target), target.width) != (engine.target_vocabulary, 1) or (
        engine.source_vocabulary
        and (len(source), source.width) != (engine.source_vocabulary, engine.source_width)
    ):
        raise ModelError("its tokenizers and its embeddings differ in size")
    if target.eos != engine.eos:
        raise ModelError(f"its EOS is {engine.eos}, but its tokenizer's is {target.eos}")
    return source, target
