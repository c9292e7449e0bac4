"""Which words of a test set are unknown, as far as the models and their training text tell."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import batched, chain

from fastnmt.errors import InputError
from fastnmt.text.base import SPACE, Tokenizer
from fastnmt.text.spelling import Spelling
from fastnmt.text.words import SpacedWords, Words, split_words

_UNSPACED = "\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"  # Kana and Han.
_PARTS = re.compile(f"[{_UNSPACED}]|[^{_UNSPACED}{SPACE}]+")
_LINES_AT_ONCE = 20_000


def words_of(line: str) -> list[str]:
    """Runs of letters and digits, and each mark and each Chinese or Japanese character alone."""
    return _PARTS.findall(SPACE.join(split_words(line)))


@dataclass(frozen=True)
class Unknown:
    """One side's unknown words."""

    words: list[list[str]]  # In each sentence.
    basis: str  # Completes "a word is unknown if it is".
    is_exact: bool


def find_unknown(
    lines: Sequence[str], tokenizers: Mapping[str, Tokenizer], training: Iterable[str] | None
) -> Unknown | None:
    """From each named model's tokenizer for this side, and this side of the training text.

    All systems must be compared on the same sentences, so each sentence gets its longest list of
    unknown words. None means that nothing tells.
    """
    listed = {name: one for name, one in tokenizers.items() if isinstance(one, Words | SpacedWords)}
    found = [[_unlisted(one, line) for line in lines] for one in _distinct(listed)]
    reasons = [f"outside the vocabulary of {' or '.join(listed)}"] if listed else []
    if training is not None:
        sentences = list(map(words_of, lines))
        unseen = _unseen(set(chain.from_iterable(sentences)), training)
        found.append(_select(sentences, unseen.__contains__))
        reasons.append("not in the training text")
    if found:
        return Unknown(_longest(found), ", or ".join(reasons), True)

    # A model file does not list the words that it was trained on. Subwords do tell the rare ones.
    sentences = list(map(words_of, lines))
    cutting = {name: one for name, one in tokenizers.items() if _has_subwords(one)}
    if not cutting:
        return None
    found = [_select(sentences, _is_split_by(one)) for one in _distinct(cutting)]
    return Unknown(_longest(found), f"cut into subwords by {' or '.join(cutting)}", False)


def _distinct(tokenizers: Mapping[str, Tokenizer]) -> Iterable[Tokenizer]:
    return {one.proto: one for one in tokenizers.values()}.values()


def _longest(found: list[list[list[str]]]) -> list[list[str]]:
    return [max(lists, key=len) for lists in zip(*found, strict=True)]


def _select(sentences: list[list[str]], is_unknown: Callable[[str], bool]) -> list[list[str]]:
    return [list(filter(is_unknown, words)) for words in sentences]


def _unlisted(tokenizer: Tokenizer, line: str) -> list[str]:
    pairs = zip(tokenizer.tokens(line), tokenizer.encode(line), strict=True)
    return [token.removeprefix(SPACE) for token, i in pairs if i == tokenizer.unk]


def _unseen(wanted: set[str], training: Iterable[str]) -> set[str]:
    """Memory does not grow with the training text."""
    is_empty = True
    for block in batched(training, _LINES_AT_ONCE):
        distinct = set(" ".join(block).split())  # Most of the time goes on cutting words.
        wanted.difference_update(words_of(" ".join(distinct)))
        is_empty &= not distinct
    if is_empty:
        raise InputError("the training text is empty")
    return wanted


def _has_subwords(tokenizer: Tokenizer) -> bool:
    """A vocabulary of characters cuts every word, however common."""
    pieces = (piece.removeprefix(SPACE) for piece in tokenizer.pieces)
    return not isinstance(tokenizer, Spelling) and any(p[1:] and p.isalpha() for p in pieces)


def _is_split_by(tokenizer: Tokenizer) -> Callable[[str], bool]:
    whole = {piece.removeprefix(SPACE) for piece in tokenizer.pieces}
    return cache(lambda word: tokenizer.normalize(word) not in whole)
