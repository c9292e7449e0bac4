"""The structure that a grConv encoder finds in a sentence (Cho et al. 2014)."""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from numpy.typing import NDArray

from fastnmt.analysis.figures import COLORS, fitted_axes
from fastnmt.analysis.labels import UNKNOWN_NOTE, label_columns, label_tokens, unknown_places
from fastnmt.errors import InputError
from fastnmt.loaded import Reader, encode
from fastnmt.stored import ModelPath, open_model, refuse_xlm
from fastnmt.text.base import SPACE
from fastnmt.translator import Translator

Node = tuple[int, int]
"""(t, j), which spans tokens j to j + t."""
Point = tuple[float, float]

NEW, LEFT, RIGHT = range(3)
THRESHOLD = 0.1  # The paper draws the edges that weigh more.
_COLUMN, _LEVEL = 0.46, 0.42  # Inches.
_SHADES = 20
_MERGE_DROP = 0.45  # Of a level, from a node's sum point down to its merge point.


@dataclass(frozen=True)
class Structure:
    """The pyramid over the tokens as written, without the column of the EOS."""

    tokens: list[str]
    gates: list[NDArray[np.float32]]  # gates[t - 1][j]: node (t, j)'s new, left and right.
    unknown: list[int]  # Places in `tokens`.

    @cached_property
    def reached(self) -> dict[Node, int]:
        """From the root down, each node's largest gate. A new value visits both children."""
        choices: dict[Node, int] = {}
        places = {0}
        for t in range(len(self.gates), 0, -1):
            level = {j: int(self.gates[t - 1][j].argmax()) for j in sorted(places)}
            choices |= {(t, j): choice for j, choice in level.items()}
            places = {child for j, choice in level.items() for child in _children(j, choice)}
        return choices

    @cached_property
    def _covers(self) -> dict[Node, frozenset[int]]:
        covers = {(0, j): frozenset([j]) for j in range(len(self.tokens))}
        for (t, j), choice in reversed(self.reached.items()):
            covers[t, j] = frozenset().union(*(covers[t - 1, k] for k in _children(j, choice)))
        return covers

    @property
    def phrases(self) -> list[list[int]]:
        """The places of the tokens under each merge of `reached`, the shortest first.

        Neighbouring nodes share a child, so phrases may overlap, and may have gaps.
        """
        found = {self._covers[node] for node, choice in self.reached.items() if choice == NEW}
        return sorted((sorted(one) for one in found if len(one) > 1), key=lambda p: (len(p), p))

    @property
    def dropped(self) -> list[int]:
        """The tokens that the largest gates do not lead to."""
        return sorted(set(range(len(self.tokens))) - self._covers[len(self.gates), 0])

    def spell(self, places: list[int]) -> str:
        """With dots for the gaps."""
        parts = (
            " … " * (place > before + 1) + self.tokens[place]
            for before, place in zip([places[0], *places], places, strict=False)
        )
        return " ".join("".join(parts).replace(SPACE, " ").split())

    def record(self) -> dict[str, Any]:
        return {
            "tokens": self.tokens,
            "unknown": self.unknown,
            "gates": [level.astype(float).round(6).tolist() for level in self.gates],
            "phrases": [{"text": self.spell(one), "places": one} for one in self.phrases],
            "dropped": self.dropped,
        }


def _children(j: int, choice: int) -> tuple[int, ...]:
    return ((j, j + 1), (j,), (j + 1,))[choice]


class Parser:
    """A grConv model's encoder. It runs in PyTorch, because the engine keeps no gates."""

    def __init__(self, model: ModelPath) -> None:
        with open_model(model) as file:
            refuse_xlm(file)
            encoder = json.loads(file.manifest).get("config", {}).get("encoder")
        translator = Translator(model, threads=1)
        if encoder != "grconv":
            other = "; `fastnmt analyze attention` draws where it looks"
            raise InputError(
                f"a tree needs a grConv encoder (--preset grconv), and {translator.path} has none"
                + other * (translator.engine.attended_source is not None)
            )
        from fastnmt.export.pytorch import load_model

        self._reader = Reader(translator.source_tokenizer, translator.engine.most_source_tokens)
        self._model = load_model(model).requires_grad_(False)

    def parse(self, text: str) -> Structure:
        tokenizer = self._reader.tokenizer
        [[ids]] = encode([text], "sentence", self._reader)
        if not (tokens := tokenizer.tokens(text)[:-1]):
            raise InputError("the sentence is empty")
        gates = list(self._levels(ids, len(tokens)))
        if self._model.config.reverse_source:
            gates = [level[::-1, [NEW, RIGHT, LEFT]] for level in gates]
        return Structure(tokens, gates, unknown_places(tokenizer, text))

    def _levels(self, ids: list[int], count: int) -> Iterator[NDArray[np.float32]]:
        import torch

        from fastnmt.models.encoders import GrConvEncoder
        from fastnmt.ops.functional import grconv_level, harden

        encoder, hard = self._model.encoder, self._model.config.hard_gates
        assert isinstance(encoder, GrConvEncoder)
        leaves = []
        with encoder.leaves.register_forward_hook(lambda *call: leaves.append(call[-1])):
            self._model.encode(torch.tensor([ids]), torch.tensor([count + 1]))
        nodes = leaves[0][:, :count]  # No node that is drawn depends on the EOS.
        for _ in range(count - 1):
            nodes, gates = grconv_level(nodes, encoder.weight, encoder.bias, hard=hard)
            yield (harden(gates) if hard else gates)[0].numpy()


def _sum_point(t: int, j: int) -> Point:
    return j + t / 2, t


def _merge_point(t: int, j: int) -> Point:
    return j + t / 2, t - _MERGE_DROP


def _lines(t: int, j: int, gate: int) -> list[list[Point]]:
    """The edges that this gate weighs."""
    left, right, top = _sum_point(t - 1, j), _sum_point(t - 1, j + 1), _sum_point(t, j)
    if gate == NEW:
        return [[left, _merge_point(t, j), right], [_merge_point(t, j), top]]
    return [[left if gate == LEFT else right, top]]


def edges(structure: Structure, threshold: float, discrete: bool) -> list[tuple[Node, int, float]]:
    """Each gate to draw: its node, which one it is, and its weight."""
    return [
        ((t, j), gate, float(weight))
        for t, level in enumerate(structure.gates, 1)
        for (j, gate), weight in np.ndenumerate(level)
        if structure.reached.get((t, j)) == gate or (weight > threshold and not discrete)
    ]


def draw_structure(
    structure: Structure, threshold: float = THRESHOLD, discrete: bool = False
) -> Figure:
    """Grey edges are the gates above `threshold`, which `discrete` leaves out."""
    count = len(structure.tokens)
    scale = max(0.6, min(1.0, 20 / count))  # Long sentences are drawn closer, to fit a screen.
    figure, axes = fitted_axes(scale * _COLUMN * count, scale * _LEVEL * (count - 0.5))
    paths: dict[tuple[bool, float], list[Point]] = defaultdict(list)  # One for each shade.
    for node, gate, weight in edges(structure, threshold, discrete):
        path = paths[structure.reached.get(node) == gate, round(weight * _SHADES) / _SHADES]
        for line in _lines(*node, gate):
            path += [*line, (np.nan, np.nan)]
    for (is_reached, weight), path in sorted(paths.items()):
        color, alpha = (COLORS[0], 0.4 + 0.6 * weight) if is_reached else ("k", 0.05 + 0.4 * weight)
        width = scale * (0.6 + (2.2 if is_reached else 0.8) * weight)
        axes.plot(*np.transpose(path), color=color, alpha=alpha, linewidth=width)
    sums = [_sum_point(*node) for node in [*((0, j) for j in range(count)), *structure.reached]]
    merges = [_merge_point(*node) for node, gate in structure.reached.items() if gate == NEW]
    axes.plot(*np.transpose(sums), "o", color=COLORS[0], markersize=4 * scale)
    axes.plot(*np.reshape(merges, (-1, 2)).T, "o", color=COLORS[1], markersize=6 * scale)
    axes.set(xlim=(-0.5, count - 0.5), ylim=(-0.2, count - 0.7), yticks=[])
    axes.spines[:].set_visible(False)
    label_columns(axes, label_tokens(structure.tokens, structure.unknown), above=False)
    for place in structure.dropped:
        axes.get_xticklabels()[place].set_color("0.45")
    axes.set_xlabel(UNKNOWN_NOTE * bool(structure.unknown), color="0.4", fontsize=8)

    key = {
        "largest gates, from the root": Line2D([], [], color=COLORS[0], linewidth=2.5),
        "two children merged": Line2D([], [], color=COLORS[1], marker="o", linestyle=""),
    }
    if not discrete:
        key[f"other gates above {threshold:g}"] = Line2D([], [], color="0.6")
    # Beside the apex, clear of the slope.
    corner = 0.5 + 1.2 / count, 1
    axes.legend(
        key.values(), key, frameon=False, fontsize=8, loc="upper left", bbox_to_anchor=corner
    )
    return figure
