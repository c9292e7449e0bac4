"""Parameters that the encoders and decoders share, each bound to its operation."""

import torch
from torch import Tensor, nn

from fastnmt.ops import backends, triton_recurrent
from fastnmt.ops import functional as ops
from fastnmt.ops.recurrent_reference import Result


def uses_triton(x: Tensor, weight: Tensor) -> bool:
    """While a model is exported, `x` is a symbol."""
    return isinstance(x, Tensor) and backends.choose(weight) == "triton"


def orthogonal_blocks(count: int, size: int) -> Tensor:
    """(count * size, size): square blocks, each orthogonal by itself."""
    return torch.cat([nn.init.orthogonal_(torch.empty(size, size)) for _ in range(count)])


class Linear(nn.Module):
    def __init__(self, inputs: int, outputs: int, *, bias: bool = True) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(outputs, inputs) * inputs**-0.5)
        self.bias = nn.Parameter(torch.zeros(outputs)) if bias else None

    def forward(
        self, x: Tensor, *, addend: Tensor | None = None, activation: ops.Activation = "none"
    ) -> Tensor:
        return ops.linear(x, self.weight, self.bias, addend=addend, activation=activation)


class Recurrence(nn.Module):
    """The state's half of a GRU. The input's half is a `Linear`, outside the time loop."""

    def __init__(self, size: int, *, reset_after: bool) -> None:
        super().__init__()
        self.reset_after = reset_after
        self.weight = nn.Parameter(orthogonal_blocks(3, size))
        # Before the reset, a second bias would only repeat the input's.
        self.bias = nn.Parameter(torch.zeros(3 * size)) if reset_after else None

    def step(self, gates: Tensor, state: Tensor) -> Tensor:
        if uses_triton(gates, self.weight):
            return self._fused(gates[None], state, None, False)[1][0].to(state.dtype)
        return ops.gru_cell(gates, state, self.weight, self.bias, reset_after=self.reset_after)

    def run(self, gates: Tensor, lengths: Tensor, *, reverse: bool = False) -> Tensor:
        if uses_triton(gates, self.weight):
            zeros = gates.new_zeros(len(gates), self.weight.shape[1])
            return self._fused(gates.transpose(0, 1), zeros, lengths, reverse)[0].transpose(0, 1)
        return ops.gru(
            gates, lengths, self.weight, self.bias, reset_after=self.reset_after, reverse=reverse
        )

    def _fused(self, gates: Tensor, state: Tensor, lengths: Tensor | None, reverse: bool) -> Result:
        cell = "gru" if self.reset_after else "gru_reset_before"
        weights = self.weight[None], self.bias if self.bias is None else self.bias[None]
        return triton_recurrent.recurrence(
            cell, gates[None], state[None], None, *weights, lengths, reverse=reverse
        )
