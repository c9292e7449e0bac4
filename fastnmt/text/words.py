"""Vocabularies that look each token up in a list, and give UNK for the rest.

A piece starts with "▁" where a space precedes it, as in SentencePiece, so decoding is joining.
"""

import re
import unicodedata
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import chain, groupby

from fastnmt.text import listed
from fastnmt.text.base import EOS, SPACE, UNK, Tokenizer, utf8
from fastnmt.text.normalization import normalize
from fastnmt.text.subwords import (
    CONTROL_BYTES,
    load_processor,
    naming_damage,
    normal_form,
    split_pieces,
)


@cache
def _token_pattern() -> re.Pattern[str]:
    # `\w` leaves out combining marks and the two joiners, and so would cut Hindi and Persian words.
    codes = chain(range(0x20000), range(0xE0100, 0xE01F0))
    found = [code for code in codes if unicodedata.category(chr(code))[0] == "M"]
    runs = (
        [code for _, code in run] for _, run in groupby(enumerate(found), lambda x: x[1] - x[0])
    )
    marks = "".join(f"{chr(run[0])}-{chr(run[-1])}" for run in runs) + "\u200c\u200d"
    return re.compile(rf"{SPACE}?(?:\w[\w{marks}]*|[^{SPACE}][{marks}]*)")


def split_words(text: str) -> list[str]:
    """The normalised text's runs of letters and digits, and each other character on its own."""
    return _token_pattern().findall(SPACE + normalize(text).replace(" ", SPACE))


class _Listed(Tokenizer):
    def __init__(self, proto: bytes) -> None:
        self.proto = proto
        header, self._rest = listed.unpack(proto)
        self._pieces: list[str] = header["pieces"]
        self.eos = listed.number(header, "eos", range(len(self._pieces)))
        self.unk = listed.number(header, "unk", range(len(self._pieces)))
        self._ids = {piece: i for i, piece in enumerate(self._pieces) if i != self.eos}

    @abstractmethod
    def _split(self, text: str) -> list[str]: ...

    @property
    def pieces(self) -> list[str]:
        return self._pieces

    def encode(self, text: str) -> list[int]:
        find, unk = self._ids.get, self.unk
        return [*[find(token, unk) for token in self._split(text)], self.eos]

    def decode(self, ids: Sequence[int]) -> str:
        pieces = (SPACE + UNK if i == self.unk else self._pieces[i] for i in ids if i != self.eos)
        return "".join(" " + p[1:] if p.startswith(SPACE) else p for p in pieces).lstrip(" ")

    def tokens(self, text: str) -> list[str]:
        return [*self._split(text), self._pieces[self.eos]]


class Words(_Listed):
    """Words and punctuation marks."""

    KIND = "word"

    def __init__(self, proto: bytes) -> None:
        super().__init__(proto)
        # A token known only with the other spacing, as after a bracket, is better than UNK.
        for piece, i in list(self._ids.items()):
            self._ids.setdefault(piece[1:] if piece.startswith(SPACE) else SPACE + piece, i)

    def _split(self, text: str) -> list[str]:
        return split_words(text)

    def normalize(self, text: str) -> str:
        return normalize(text)

    def suppressed(self) -> list[int]:
        return [self.unk]


class SpacedWords(_Listed):
    """Whatever stands between spaces, unchanged: another toolkit's list, for tokenised text."""

    KIND = "spaced"

    def _split(self, text: str) -> list[str]:
        return [SPACE + word for word in self.normalize(text).split(" ") if word]

    def normalize(self, text: str) -> str:
        utf8(text)
        return " ".join(filter(None, text.strip().split(" ")))


class ListedSubwords(_Listed):
    """SentencePiece's pieces under the ids of another toolkit, which may list more or fewer."""

    KIND = "listed-subword"

    def __init__(self, proto: bytes) -> None:
        super().__init__(proto)
        self._processor = load_processor(self._rest)

    def _split(self, text: str) -> list[str]:
        return split_pieces(self._processor, text)

    @naming_damage
    def decode(self, ids: Sequence[int]) -> str:
        pieces = [self._pieces[i] for i in ids if i != self.eos]
        return str(self._processor.decode_pieces(pieces)) if pieces else ""

    def normalize(self, text: str) -> str:
        return normal_form(self._processor, text)

    def suppressed(self) -> list[int]:
        return sorted(self._ids[piece] for piece in CONTROL_BYTES if piece in self._ids)


def learn_words(lines: Iterable[str], size: int) -> Words:
    counts = Counter(chain.from_iterable(map(split_words, lines)))
    pieces = listed.commonest(counts, size, [EOS, UNK])
    header = {"kind": Words.KIND, "eos": 0, "unk": 1, "pieces": pieces}
    return Words(listed.pack(header))


def from_list(entries: Sequence[str], eos: int, unk: int, model: bytes | None = None) -> Tokenizer:
    """Another toolkit's vocabulary: of words, or of the pieces of a SentencePiece `model`."""
    header: listed.Header = {"kind": ListedSubwords.KIND, "eos": eos, "unk": unk}
    if model is not None:
        header["pieces"] = list(entries)
        return ListedSubwords(listed.pack(header, model))
    pieces = [word if i in (eos, unk) else SPACE + word for i, word in enumerate(entries)]
    header |= {"kind": SpacedWords.KIND, "pieces": pieces}
    return SpacedWords(listed.pack(header))
