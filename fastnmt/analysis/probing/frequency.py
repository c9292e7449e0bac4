"""How often a treebank's words occur in a model's training text."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from fastnmt.text.base import SPACE
from fastnmt.text.normalization import normalize
from fastnmt.text.words import split_words

_LEAST = (0, 1, 6, 21, 101, 1001)
BUCKETS = ("0", "1–5", "6–20", "21–100", "101–1,000", "over 1,000")

# Thai, Lao, Myanmar, Khmer, kana and Han are written without spaces between words.
_UNSPACED = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\U00020000-\U0003ffff]"
)


def _parts(text: str) -> tuple[str, ...]:
    return tuple(word.removeprefix(SPACE) for word in split_words(_UNSPACED.sub(r" \g<0> ", text)))


def count_in_text(forms: Sequence[str], lines: Iterable[str]) -> NDArray[np.int64]:
    """Each form's count. One such as "U.S." is sought as a run of words and marks."""
    parts = {form: _parts(form) for form in set(forms)}
    counts = dict.fromkeys(parts.values(), 0)
    lengths = defaultdict(set)
    for run in filter(None, counts):
        lengths[run[0]].add(len(run))
    for words in map(_parts, lines):
        for start, word in enumerate(words):
            for length in lengths.get(word, ()):
                if (run := words[start : start + length]) in counts and len(run) == length:
                    counts[run] += 1
    return np.array([counts[parts[form]] for form in forms], np.int64)


def count_in_words(forms: Sequence[str], words: Iterable[str]) -> NDArray[np.int64]:
    counts = Counter(map(normalize, words))
    return np.array([counts[normalize(form)] for form in forms], np.int64)


def bucket_of(counts: NDArray[np.int64]) -> NDArray[np.int64]:
    """Indices into `BUCKETS`."""
    return np.searchsorted(_LEAST, counts, side="right") - 1
