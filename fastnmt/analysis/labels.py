"""A sentence's tokens as the labels of a figure."""

import codecs
import re
import unicodedata
from collections.abc import Sequence

from matplotlib.axes import Axes

from fastnmt.alignment import is_letter
from fastnmt.analysis.figures import shorten
from fastnmt.text.base import SPACE, Tokenizer

UNKNOWN_NOTE = "* unknown to the model"
_BYTE = re.compile("<0x([0-9A-F]{2})>")


def decode_bytes(tokens: Sequence[str]) -> list[str]:
    """As `Tokenizer.tokens` has them: a character at its last byte, and the others empty."""
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    matches = zip(tokens, map(_BYTE.fullmatch, tokens), strict=True)
    return [decoder.decode(bytes.fromhex(byte[1])) if byte else token for token, byte in matches]


def unknown_places(tokenizer: Tokenizer, text: str) -> list[int]:
    """The tokens that the model reads as UNK."""
    ids = tokenizer.encode(text) if tokenizer.width == 1 else []
    return [place for place, i in enumerate(ids) if i == tokenizer.unk]


def label_tokens(tokens: Sequence[str], unknown: Sequence[int] = ()) -> list[str]:
    """A piece that goes on with a word starts with a hyphen. An unknown one gets a star."""
    labels = []
    for place, token in enumerate(tokens):
        label = token.replace(SPACE, " ").strip() or ("␣" if token else "·")
        label = shorten(re.sub("[\0-\x1f\x7f-\x9f]", "\ufffd", label))
        if place and is_letter(tokens[place - 1][-1:]) and is_letter(token[:1]):
            # The mark puts the hyphen on the side where an Arabic or Hebrew word starts.
            label = "\u200f" * (unicodedata.bidirectional(token[0]) in ("R", "AL")) + f"-{label}"
        labels.append(label + "*" * (place in unknown))
    return labels


def label_columns(axes: Axes, labels: Sequence[str], *, above: bool) -> None:
    """Slanted, unless they are single characters, as Chinese often is."""
    axes.set_xticks(range(len(labels)), labels)
    for label, text in zip(labels, axes.get_xticklabels(), strict=True):
        if len(label) > 1:
            align = "left" if above else "right"
            text.set(rotation=55, rotation_mode="anchor", ha=align, va="center")
    axes.tick_params(length=0, pad=6)
