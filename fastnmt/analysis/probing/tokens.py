"""A treebank's words as a model's tokens, of which every word gets one or more of its own."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastnmt.analysis.probing.treebank import Word
from fastnmt.text.base import SPACE, Tokenizer

_CACHED_WORDS = 1 << 16


class Tokens(NamedTuple):
    ids: NDArray[np.int32]  # As `Tokenizer.encode` gives them.
    sizes: NDArray[np.int32]  # Each word's tokens. With the EOS, they are all the tokens.


def _letters(text: str) -> str:
    return text.replace(SPACE, "").replace(" ", "")


class Aligner:
    """The model reads the sentence as written, with a space wherever a token would span words."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._seen = lru_cache(_CACHED_WORDS)(lambda form: _letters(tokenizer.normalize(form)))

    def align(self, words: Sequence[Word]) -> Tokens:
        ids, sizes = self._together(words) or self._apart(words)
        return Tokens(np.array(ids, np.int32), np.array(sizes, np.int32))

    def _together(self, words: Sequence[Word]) -> tuple[list[int], list[int]] | None:
        seen = [self._seen(word.form) for word in words]
        ends = list(accumulate(map(len, seen)))
        spaced = [word.is_spaced for word in words]
        while all(seen):
            text = "".join(w.form + " " * space for w, space in zip(words, spaced, strict=True))
            text = text.rstrip(" ")
            tokens = [_letters(token) for token in self._tokenizer.tokens(text)[:-1]]
            if "".join(tokens) != "".join(seen):
                break
            # A token without letters, such as a lone space or a first byte, opens the next word.
            counts = {end: n for n, end in reversed([*enumerate(accumulate(map(len, tokens)), 1)])}
            spanned = [i for i, end in enumerate(ends) if end not in counts]
            if not spanned:
                bounds = [0, *(counts[end] for end in ends[:-1]), len(tokens)]
                return self._tokenizer.encode(text), np.diff(bounds).tolist()
            if all(spaced[i] for i in spanned):
                break
            for i in spanned:
                spaced[i] = True
        return None

    def _apart(self, words: Sequence[Word]) -> tuple[list[int], list[int]]:
        """For a word that normalises to nothing or into its neighbour, and tokens with spaces."""
        tokenizer, width = self._tokenizer, self._tokenizer.width
        each = [tokenizer.encode(word.form)[:-width] or [tokenizer.unk] * width for word in words]
        ids = [*(i for own in each for i in own), *tokenizer.encode("")]
        return ids, [len(own) // width for own in each]
