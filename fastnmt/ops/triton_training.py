"""A translator's recurrent operations on the Triton kernels."""

from typing import Any

import torch
from torch import Tensor

from fastnmt.ops import triton_grconv
from fastnmt.ops.grconv import pyramid
from fastnmt.ops.triton_recurrent import recurrence


def _gru(reset_after: bool) -> str:
    return "gru" if reset_after else "gru_reset_before"


def _one_direction(*tensors: Tensor | None) -> list[Any]:
    return [x if x is None else x[None] for x in tensors]


class TritonKernels:
    def gru_cell(
        self, gates: Tensor, state: Tensor, weight: Tensor, bias: Tensor | None, reset_after: bool
    ) -> Tensor:
        tensors = _one_direction(gates[None], state, None, weight, bias)
        return recurrence(_gru(reset_after), *tensors)[1][0]

    def lstm_cell(
        self, gates: Tensor, state: Tensor, weight: Tensor, bias: Tensor | None = None
    ) -> Tensor:
        tensors = _one_direction(gates[None], *state.chunk(2, dim=-1), weight, bias)
        _, h, c = recurrence("lstm", *tensors)
        assert c is not None
        return torch.cat([h[0], c[0]], dim=-1)

    def gru(
        self,
        gates: Tensor,
        lengths: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        reset_after: bool,
        reverse: bool,
    ) -> Tensor:
        zeros = gates.new_zeros(len(gates), weight.shape[1])
        tensors = _one_direction(gates.transpose(0, 1), zeros, None, weight, bias)
        tensors += [lengths, None, reverse]
        return recurrence(_gru(reset_after), *tensors)[0].transpose(0, 1)

    def grconv(
        self, x: Tensor, lengths: Tensor, weight: Tensor, bias: Tensor, hard: bool
    ) -> Tensor:
        return pyramid(x, lengths, triton_grconv.level(weight, bias, hard))[0]
