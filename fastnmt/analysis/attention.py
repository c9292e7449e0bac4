"""Where a model looks as it writes each token."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from fastnmt.analysis.figures import fitted_axes
from fastnmt.analysis.labels import (
    UNKNOWN_NOTE,
    decode_bytes,
    label_columns,
    label_tokens,
    unknown_places,
)
from fastnmt.errors import InputError
from fastnmt.translator import Translator

_CELL = 0.26  # Inches.


@dataclass(frozen=True)
class AttentionMap:
    """Tokens are as written, with the EOS. A character that is spelt in bytes is one of them."""

    source: list[str]
    target: list[str]
    weights: NDArray[np.float32]  # (target, source)
    unknown: list[int]  # Places in `source`.
    translation: str
    hit_length_limit: bool

    def record(self) -> dict[str, Any]:
        return vars(self) | {"weights": self.weights.astype(float).round(6).tolist()}


def find_attention(translator: Translator, text: str, **options: Any) -> AttentionMap:
    """Translate one sentence. `options` are those of `Translator.translate`."""
    translator.require_attention("a heat map")
    result = translator.translate(text, **options)
    if (weights := result.attention) is None:
        raise InputError("the sentence is empty")
    source, target = result.source_tokens, decode_bytes(result.tokens)
    columns, rows = _starts(source), _starts(target)
    weights = np.add.reduceat(np.add.reduceat(weights, columns, axis=1), rows, axis=0)
    weights /= np.diff([*rows, len(target)])[:, None]
    unknown = unknown_places(translator.source_tokenizer, text)
    return AttentionMap(
        _joined(source, columns),
        _joined(target, rows),
        weights,
        [int(np.searchsorted(columns, place, "right")) - 1 for place in unknown],
        result.text,
        result.hit_length_limit,
    )


def _starts(tokens: Sequence[str]) -> list[int]:
    """An empty token is a byte of the character that follows."""
    return [place for place in range(len(tokens)) if not place or tokens[place - 1]]


def _joined(tokens: Sequence[str], starts: list[int]) -> list[str]:
    return [tokens[end - 1] for end in [*starts[1:], len(tokens)]]


def draw_attention(found: AttentionMap) -> Figure:
    rows, columns = found.weights.shape
    figure, axes = fitted_axes(_CELL * columns, _CELL * rows)
    image = axes.imshow(found.weights, cmap="Blues", vmin=0, vmax=1, interpolation="none")
    axes.xaxis.tick_top()
    axes.xaxis.set_label_position("top")
    label_columns(axes, label_tokens(found.source, found.unknown), above=True)
    axes.set_yticks(range(rows), label_tokens(found.target))
    axes.set_xlabel("Source" + f" ({UNKNOWN_NOTE})" * bool(found.unknown), color="0.4")
    axes.set_ylabel("Translation", color="0.4")
    axes.spines[:].set_color("0.7")
    height = min(rows, 8)
    scale = axes.inset_axes((columns, -0.5, 0.5, height), transform=axes.transData)
    figure.colorbar(image, cax=scale, ticks=[0, 0.5, 1]).set_label("Attention", color="0.4")
    return figure
