"""The stored form of vocabularies that are a list: a line of JSON, then perhaps more bytes."""

import json
import reprlib
from collections import Counter
from collections.abc import Sequence
from typing import Any

from fastnmt.errors import InputError, ModelError
from fastnmt.text.base import LONGEST_PIECE

Header = dict[str, Any]

DAMAGED = "the vocabulary is damaged, or is of a kind that needs a newer fastnmt"


def is_listed(proto: bytes) -> bool:
    """A SentencePiece model starts with a line feed."""
    return proto.startswith(b"{")


def pack(header: Header, rest: bytes = b"") -> bytes:
    return json.dumps(header, ensure_ascii=False, separators=(",", ":")).encode() + b"\n" + rest


def unpack(proto: bytes) -> tuple[Header, bytes]:
    """The header, whose `pieces` are sure to be strings, and the bytes after it."""
    line, _, rest = proto.partition(b"\n")
    try:
        header = json.loads(line)
    except (ValueError, RecursionError):
        raise ModelError(DAMAGED) from None
    pieces = header.get("pieces")
    if not isinstance(pieces, list):
        raise ModelError(DAMAGED)
    check_pieces(pieces)
    return header, rest


def check_pieces(pieces: list[str]) -> None:
    try:
        "".join(pieces).encode()
    except (TypeError, UnicodeEncodeError):
        raise ModelError(DAMAGED) from None
    if max(map(len, pieces), default=0) > LONGEST_PIECE:
        raise ModelError(f"the vocabulary has a token of over {LONGEST_PIECE:,} characters")


def number(header: Header, key: str, allowed: range) -> int:
    value = header.get(key)
    if type(value) is not int or value not in allowed:
        raise ModelError(f"the vocabulary's {key} cannot be {reprlib.repr(value)}")
    return value


def commonest(counts: Counter[str], size: int, reserved: Sequence[str]) -> list[str]:
    """At most `size` pieces, `reserved` first. The order of the text does not matter."""
    if not counts:
        raise InputError("there is no text to learn a vocabulary from")
    if size <= len(reserved):
        raise InputError(
            f"vocab_size={size} leaves no room beside the {len(reserved)} special tokens; raise it"
        )
    storable = (piece for piece in counts if len(piece) <= LONGEST_PIECE)
    return [*reserved, *sorted(storable, key=lambda piece: (-counts[piece], piece))][:size]
