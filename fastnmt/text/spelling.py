"""Words as rows of character ids, for character CNNs."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache, partial
from itertools import chain

from fastnmt.errors import InputError, ModelError
from fastnmt.text import listed
from fastnmt.text.base import EOS, SPACE, UNK, Tokenizer
from fastnmt.text.normalization import normalize
from fastnmt.text.words import split_words

# Which marker starts a word says whether a space precedes it.
_RESERVED = (EOS, UNK, "<pad>", SPACE + "<w>", "<w>", "</w>")
_EOS, _UNK, _PAD, _START_SPACED, _START, _END = range(len(_RESERVED))
_WIDTHS = range(3, 257)
_CACHED_WORDS = 1 << 16


def _row(start: int, characters: list[int], width: int) -> list[int]:
    """A word that is too long loses its middle: both the stem and the ending carry meaning."""
    room = width - 2
    if len(characters) > room:
        tail = room // 2
        characters = characters[: room - tail] + characters[len(characters) - tail :]
    return [start, *characters, _END] + [_PAD] * (room - len(characters))


def _spell(ids: Mapping[str, int], width: int, token: str) -> list[int]:
    characters = [ids.get(character, _UNK) for character in token.removeprefix(SPACE)]
    return _row(_START_SPACED if token.startswith(SPACE) else _START, characters, width)


def _check_width(width: int) -> None:
    if width not in _WIDTHS:
        raise InputError(
            f"a word cannot be spelt in a width of {width}; "
            f"choose {_WIDTHS[0]} to {_WIDTHS[-1]}, of which two are markers"
        )


class Spelling(Tokenizer):
    """Each word is a start marker, its characters, an end marker and padding: `width` ids.

    EOS is a word of one character, `eos`. `unk` stands for an unknown character.
    """

    KIND = "spelling"
    eos, unk = _EOS, _UNK

    def __init__(self, proto: bytes) -> None:
        self.proto = proto
        header, _ = listed.unpack(proto)
        self.width = listed.number(header, "width", _WIDTHS)
        self._pieces: list[str] = header["pieces"]
        if tuple(self._pieces[: len(_RESERVED)]) != _RESERVED:
            raise ModelError(listed.DAMAGED)
        ids = {piece: i for i, piece in enumerate(self._pieces)}
        self._spell = lru_cache(_CACHED_WORDS)(partial(_spell, ids, self.width))
        self._last = _row(_START, [_EOS], self.width)

    @property
    def pieces(self) -> list[str]:
        return self._pieces

    def encode(self, text: str) -> list[int]:
        return [*chain.from_iterable(map(self._spell, split_words(text))), *self._last]

    def decode(self, ids: Sequence[int]) -> str:
        written = {_EOS: "", _PAD: "", _START_SPACED: " ", _START: "", _END: ""}
        return "".join(written.get(i, self._pieces[i]) for i in ids).lstrip(" ")

    def tokens(self, text: str) -> list[str]:
        return [*split_words(text), EOS]

    def normalize(self, text: str) -> str:
        return normalize(text)


def learn_spelling(lines: Iterable[str], size: int, width: int) -> Spelling:
    _check_width(width)
    counts = Counter(chain.from_iterable(normalize(line).replace(" ", "") for line in lines))
    pieces = listed.commonest(counts, size, _RESERVED)
    header = {"kind": Spelling.KIND, "width": width, "pieces": pieces}
    return Spelling(listed.pack(header))


def spell_vocabulary(words: Tokenizer, width: int) -> tuple[list[list[int]], int]:
    """The (vocabulary, width) character ids of every token, and the size of their alphabet."""
    _check_width(width)
    special = {words.eos: _EOS, words.unk: _UNK}
    ordinary = (piece for i, piece in enumerate(words.pieces) if i not in special)
    alphabet = sorted({character for piece in ordinary for character in piece.removeprefix(SPACE)})
    ids = {character: i for i, character in enumerate(alphabet, len(_RESERVED))}
    rows = [
        _row(_START, [special[i]], width) if i in special else _spell(ids, width, piece)
        for i, piece in enumerate(words.pieces)
    ]
    return rows, len(_RESERVED) + len(alphabet)
