"""The checks on a stored SentencePiece model that SentencePiece does not make itself."""

from collections.abc import Iterator

from fastnmt.errors import ModelError
from fastnmt.text.base import LONGEST_PIECE

NOT_SENTENCEPIECE = "the vocabulary is not a SentencePiece model"

# Field numbers in its protocol buffer.
_TRAINER, _NORMALIZER, _DENORMALIZER = 2, 3, 5
_UNK_SURFACE, _RULES = 44, 2
_LONGEST_REPLACEMENT = 256  # Bytes. NFKC's longest has 33.


def check_growth(proto: bytes) -> None:
    """Refuse a model that could turn a short text into a huge one."""
    for number, spec in _fields(proto, _TRAINER, _NORMALIZER, _DENORMALIZER):
        if number == _TRAINER:
            if any(len(text) > LONGEST_PIECE for _, text in _fields(spec, _UNK_SURFACE)):
                raise ModelError(f"the vocabulary writes UNK in over {LONGEST_PIECE:,} bytes")
            continue
        for _, rules in _fields(spec, _RULES):
            # The size of a trie, the trie, and then its replacements, each ending in NUL.
            replacements = rules[4 + int.from_bytes(rules[:4], "little") :]
            if max(map(len, replacements.split(b"\0"))) > _LONGEST_REPLACEMENT:
                raise ModelError(
                    f"a rule of the vocabulary writes over {_LONGEST_REPLACEMENT} bytes"
                )


def _fields(message: bytes, *wanted: int) -> Iterator[tuple[int, bytes]]:
    """A protocol buffer's strings and messages that have these numbers."""
    at = 0
    while at < len(message):
        key, at = _varint(message, at)
        match key & 7:
            case 0:
                _, at = _varint(message, at)
            case 1:
                at += 8
            case 2:
                size, at = _varint(message, at)
                if (number := key >> 3 & 0x1FFFFFFF) in wanted:  # A key has 32 bits.
                    yield number, message[at : at + size]
                at += size
            case 5:
                at += 4
            case _:
                raise ModelError(NOT_SENTENCEPIECE)


def _varint(message: bytes, at: int) -> tuple[int, int]:
    """The number at `at`, and where it ends."""
    if at < len(message) and message[at] < 0x80:
        return message[at], at + 1
    number = 0
    for i, byte in enumerate(message[at : at + 10]):
        number |= (byte & 0x7F) << 7 * i
        if byte < 0x80:
            return number, at + i + 1
    raise ModelError(NOT_SENTENCEPIECE)
