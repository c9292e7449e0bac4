"""What attention says about words: alignments, and stand-ins for unknown words.

Tokens come without their EOS, and a word is what stands between spaces.
"""

import unicodedata
from collections.abc import Mapping, Sequence
from functools import reduce
from itertools import accumulate
from operator import add, itemgetter, sub

from fastnmt.text.base import SPACE, UNK, Tokenizer

Weights = Sequence[Sequence[float]]
"""(target tokens, source tokens)"""

_WRITTEN = {"<0x20>": SPACE, UNK: SPACE + UNK}


def as_rows(attention: bytes, count: int) -> Weights:
    weights = memoryview(attention).cast("f")
    width = len(weights) // count
    return [weights[row * width : (row + 1) * width] for row in range(count)]


def align(source: Sequence[str], target: Sequence[str], weights: Weights) -> list[tuple[int, int]]:
    """For each target word j in turn, (i, j), where source word i gets most of its attention."""
    starts, ends = _bounds_of(source)
    if len(starts) < 2:
        return [(0, j) for j in range(len(_bounds_of(target)[0]))] if starts else []
    # A sum over a word's tokens is the difference of two running sums.
    before, after, found = itemgetter(*starts), itemgetter(*ends), []
    for j, span in enumerate(map(slice, *_bounds_of(target))):
        running = [0.0, *accumulate(reduce(_added, weights[span]))]
        totals = list(map(sub, after(running), before(running)))
        found.append((totals.index(max(totals)), j))
    return found


def _added(one: Sequence[float], other: Sequence[float]) -> Sequence[float]:
    return list(map(add, one, other))


def _bounds_of(tokens: Sequence[str]) -> tuple[list[int], list[int]]:
    """Where each word's tokens start, and where they end."""
    starts: dict[int, int] = {}
    ends: dict[int, int] = {}
    for place, words in enumerate(_words_of(tokens)):
        for word in words:
            starts.setdefault(word, place)
            ends[word] = place + 1
    return list(starts.values()), list(ends.values())


def _words_of(tokens: Sequence[str]) -> list[range]:
    """The words that each token is part of. A lone space belongs to the word after it."""
    spans, count, within_word = [], 0, False
    for token in tokens:
        text = _WRITTEN.get(token, token).replace(SPACE, " ")
        first = count - (within_word and not text[:1].isspace())
        if words := len(text.split()):
            count = first + words
        spans.append(range(first, first + max(1, words)))
        within_word = not text[-1].isspace() if text else within_word
    return [span if span.stop <= count else range(0) for span in spans]


def stand_in(
    source: Sequence[str], weights: Sequence[float], before: str, dictionary: Mapping[str, str]
) -> str:
    """The token to write for an UNK that has these weights and follows the token `before`."""
    text, ends = "", []
    for token in source:
        text += token.replace(SPACE, " ")
        ends.append(len(text))
    attended = max(range(len(source)), key=weights.__getitem__)
    start, end = ends[attended - 1] if attended else 0, ends[attended]
    while start < len(text) - 1 and text[start] == " ":
        start += 1
    end = max(end, start + 1)
    # A subword or a character stands for its whole word, but not for the punctuation around that.
    while start > 0 and _inside_word(text[start - 1 : start + 1]):
        start -= 1
    while end < len(text) and _inside_word(text[end - 1 : end + 1]):
        end += 1
    word = text[start:end]
    # UNK does not say whether a space precedes it. None does after l', a hyphen, a Chinese
    # character, or a bracket or quote that the source's word also touches.
    last = before[-1:]
    joined = before in ("'", "-") or (last and (_is_wide(last) or text[:start].endswith(last)))
    return ("" if joined else SPACE) + dictionary.get(word, word)


def _is_wide(character: str) -> bool:
    return unicodedata.east_asian_width(character) in ("W", "F")


def is_letter(character: str) -> bool:
    """Or a digit or an accent, of a script that puts spaces between words."""
    is_part = bool(character) and unicodedata.category(character)[0] in "LMN"
    return is_part and not _is_wide(character)


def _inside_word(pair: str) -> bool:
    return all(map(is_letter, pair))


def write(tokenizer: Tokenizer, ids: Sequence[int], tokens: Sequence[str]) -> str:
    """`ids` as text, with what `tokens` has in place of an UNK."""
    unk = tokenizer.pieces[tokenizer.unk]
    replaced = [i for i, one in enumerate(ids) if one == tokenizer.unk and tokens[i] != unk]
    if not replaced:
        return tokenizer.decode(ids)
    text, start = "", 0
    for end in [*replaced, len(ids)]:
        if start < end:
            spaced = tokens[start].startswith((SPACE, unk))  # Decoding drops a space at the start.
            text += " " * spaced + tokenizer.decode(ids[start:end])
        if end < len(ids):
            text += tokens[end].replace(SPACE, " ")
        start = end + 1
    return text.lstrip(" ")
