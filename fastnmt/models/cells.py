"""Recurrent cells. The input's product is a `Linear` elsewhere, mostly outside the time loop."""

import torch
from torch import Tensor, nn

from fastnmt.models.config import CellKind, ModelConfig
from fastnmt.models.parts import Part, Parts
from fastnmt.ops import functional as ops

GATES = {"gru": 3, "gru_reset_before": 3, "lstm": 4, "tanh": 1}


def orthogonal_blocks(count: int, size: int) -> Tensor:
    """(count * size, size): square blocks, each orthogonal by itself."""
    blocks = torch.empty(count * size, size)
    for block in () if blocks.is_meta else blocks.view(count, size, size):
        nn.init.orthogonal_(block)
    return blocks


class Cell(Part):
    """One cell, then `transitions` more that have no input. An LSTM's state is h, then c."""

    def __init__(
        self,
        config: ModelConfig,
        kind: CellKind,
        size: int,
        transitions: int = 0,
        *,
        has_input: bool = True,
    ) -> None:
        super().__init__(config)
        self.kind, self.size = kind, size
        self.width = GATES[kind] * size  # Of `gates`.
        self.state_size = 2 * size if kind == "lstm" else size
        self.weight = nn.Parameter(orthogonal_blocks(GATES[kind], size))
        # In the other cells, a second bias would only repeat the input's.
        self.bias = self.first_bias(self.width) if kind == "gru" else None
        if has_input:
            self.normalize_input = self.norm(self.width)
        else:
            self.constant = nn.Parameter(torch.zeros(self.width))
        self.normalize_state = self.norm(self.width)
        self.transitions: Parts[Cell] = Parts(
            Cell(config, kind, size, has_input=False) for _ in range(transitions)
        )

    def output(self, state: Tensor) -> Tensor:
        return ops.columns(state, 0, self.size) if self.kind == "lstm" else state

    def step(self, gates: Tensor, state: Tensor) -> Tensor:
        state = self._advance(self.normalize_input(gates), state)
        for cell in self.transitions:
            state = cell._advance(ops.constant(state, cell.constant), state)
        return state

    def run(self, gates: Tensor, lengths: Tensor, reverse: bool) -> Tensor:
        """The state at every token."""
        if GATES[self.kind] != 3 or self.config.layer_norm or self.transitions:
            return ops.scan(gates, lengths, self.step, size=self.state_size, reverse=reverse)
        after = self.kind == "gru"
        return ops.gru(gates, lengths, self.weight, self.bias, reset_after=after, reverse=reverse)

    def _advance(self, gates: Tensor, state: Tensor) -> Tensor:
        if self.config.layer_norm:
            product = ops.linear(self.output(state), self.weight, self.bias)
            return self._gate(gates, self.normalize_state(product), state)
        if self.kind == "tanh":
            return ops.linear(state, self.weight, addend=gates, activation="tanh")
        if self.kind == "lstm":
            return ops.lstm_cell(gates, state, self.weight)
        return ops.gru_cell(gates, state, self.weight, self.bias, reset_after=self.kind == "gru")

    def _gate(self, gates: Tensor, product: Tensor, state: Tensor) -> Tensor:
        """The rest of a step, where a norm keeps the state's product out of the fused cells."""
        size = self.size
        if self.kind == "gru":
            (x_rz, x_n), (h_rz, h_n) = (ops.split(x, [2 * size, size]) for x in (gates, product))
            r, z = ops.split(ops.activate(ops.add(x_rz, h_rz), "sigmoid"), [size] * 2)
            return ops.mix(ops.activate(ops.add(x_n, ops.multiply(r, h_n)), "tanh"), state, z)
        sums = ops.add(gates, product)
        if self.kind == "tanh":
            return ops.activate(sums, "tanh")
        i, f, g, o = ops.split(sums, [size] * 4)
        kept = ops.multiply(ops.activate(f, "sigmoid"), ops.columns(state, size, size))
        c = ops.add(kept, ops.multiply(ops.activate(i, "sigmoid"), ops.activate(g, "tanh")))
        return ops.concat(ops.multiply(ops.activate(o, "sigmoid"), ops.activate(c, "tanh")), c)
