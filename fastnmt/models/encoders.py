"""Encoders: from embedded source tokens to what a decoder may read."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor, nn

from fastnmt.models.cells import Cell
from fastnmt.models.config import ModelConfig
from fastnmt.models.parts import Linear, Part, Parts, joined, skip
from fastnmt.ops import functional as ops
from fastnmt.ops.grconv import initial_weight

Directions = Sequence[bool]
"""For each of a layer's cells, whether it runs backwards."""


def _ends(values: Sequence[Tensor], reverse: Directions, lengths: Tensor) -> list[Tensor]:
    """Each direction's value where it stopped."""
    pairs = zip(values, reverse, strict=True)
    return [ops.first(x) if backwards else ops.last(x, lengths) for x, backwards in pairs]


@dataclass
class Source:
    """An encoded source. Only what a decoder asks for is computed, and so exported."""

    lengths: Tensor
    tokens: Tensor  # Per token; but from grConv, per sentence.
    directions: Directions = ()  # Of the equal parts of `tokens`.
    size: int = 0  # Of each part.
    layers: Sequence[tuple[Sequence[Tensor], Directions]] = ()  # Every cell's states.

    @cached_property
    def summary(self) -> Tensor:
        if not self.directions:
            return self.tokens
        parts = ops.split(self.tokens, [self.size] * len(self.directions))
        return joined(_ends(parts, self.directions, self.lengths))

    def final_state(self, layer: int, is_lstm: bool) -> Tensor:
        """A layer's directions as one state of their joint width."""
        ends = _ends(*self.layers[layer], self.lengths)
        if is_lstm and len(ends) > 1:
            h, c = zip(*(ops.split(end, [self.size] * 2) for end in ends), strict=True)
            ends = [*h, *c]
        return joined(ends)


class Layer(Part):
    def __init__(self, config: ModelConfig, inputs: int, directions: Directions) -> None:
        super().__init__(config)
        self.directions = directions
        self.size = len(directions) * config.encoder_size
        cells = [
            Cell(config, config.encoder_cell, config.encoder_size, config.encoder_transitions)
            for _ in directions
        ]
        self.widths = [cell.width for cell in cells]
        self.gates = Linear(inputs, sum(self.widths))
        self.cells = Parts(cells)

    def forward(self, x: Tensor, lengths: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The output, and each cell's states."""
        each = zip(self.cells, ops.split(self.gates(x), self.widths), self.directions, strict=True)
        states = [cell.run(gates, lengths, reverse) for cell, gates, reverse in each]
        return joined([self.cells[0].output(state) for state in states]), states


class Tower(Part):
    """Layers, each reading all of the one below."""

    def __init__(self, config: ModelConfig, inputs: int, layers: Sequence[Directions]) -> None:
        super().__init__(config)
        sizes = [inputs, *(len(directions) * config.encoder_size for directions in layers)]
        self.layers = Parts(
            Layer(config, size, directions) for size, directions in zip(sizes, layers, strict=False)
        )
        self.skips_first = config.encoder_residual in ("plain", "dense")
        is_projected = self.skips_first and inputs != sizes[1]
        self.projection = Linear(inputs, sizes[1], bias=False) if is_projected else None

    def forward(self, x: Tensor, lengths: Tensor) -> tuple[Tensor, list[list[Tensor]]]:
        below = [self.projection(x) if self.projection else x] if self.skips_first else []
        states = []
        for i, layer in enumerate(self.layers):
            if i and layer.size != self.layers[i - 1].size:
                below = []
            output, own = layer(self.drop(x) if i else x, lengths)
            x = skip(self.config.encoder_residual, output, below)
            below.append(x)
            states.append(own)
        return x, states


def _layout(config: ModelConfig) -> list[list[Directions]]:
    """Towers side by side, each as its layers' directions."""
    depth, ahead, back, both = config.encoder_layers, (False,), (True,), (False, True)
    layouts: dict[str, list[list[Directions]]] = {
        "forward": [[ahead] * depth],
        "both": [[both] * depth],
        "first": [[both, *[ahead] * (depth - 1)]],
        "separate": [[ahead] * depth, [back] * depth],
        "alternating": [[(i % 2 != start,) for i in range(depth)] for start in (0, 1)],
    }
    return layouts[config.directions]


class RecurrentEncoder(Part):
    def __init__(self, config: ModelConfig, inputs: int) -> None:
        super().__init__(config)
        layout = _layout(config)
        self.directions = [
            [reverse for layer in level for reverse in layer] for level in zip(*layout, strict=True)
        ]
        self.queries = Parts(
            Linear(inputs, inputs, bias=False) for _ in range(config.self_attention_layers)
        )
        self.towers = Parts(Tower(config, inputs, layers) for layers in layout)
        size = len(self.directions[-1]) * config.encoder_size
        self.projection = Linear(size, config.encoder_size) if config.encoder_projection else None

    def attend(self, x: Tensor, lengths: Tensor) -> Tensor:
        for query in self.queries:
            x = ops.add(x, ops.self_attention(query(x), x, lengths))
        return x

    def forward(self, x: Tensor, lengths: Tensor) -> Source:
        x = self.attend(x, lengths)
        outputs, states = zip(*(tower(x, lengths) for tower in self.towers), strict=True)
        levels = [[state for own in level for state in own] for level in zip(*states, strict=True)]
        x, directions = joined(outputs), self.directions[-1]
        if self.projection:
            x, directions = self.projection(x, activation="relu"), [False]
        layers = list(zip(levels, self.directions, strict=True))
        return Source(lengths, self.drop(x), directions, self.config.encoder_size, layers)


class GrConvEncoder(Part):
    """The gated recursive convolution (Cho et al. 2014): the root of a pyramid over the tokens."""

    def __init__(self, config: ModelConfig, inputs: int) -> None:
        super().__init__(config)
        self.leaves = Linear(inputs, config.encoder_size)
        self.weight = nn.Parameter(initial_weight(config.encoder_size))
        self.bias = nn.Parameter(torch.zeros(config.encoder_size + 3))

    def forward(self, x: Tensor, lengths: Tensor) -> Source:
        hard = self.config.hard_gates
        root = ops.grconv(self.leaves(x), lengths, self.weight, self.bias, hard=hard)
        return Source(lengths, self.drop(root))


ENCODERS = {"recurrent": RecurrentEncoder, "grconv": GrConvEncoder}
