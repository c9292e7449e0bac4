"""Encoders: embedded source tokens to `size` numbers for each token, or for each sentence."""

import torch
from torch import Tensor, nn

from fastnmt.models.config import ModelConfig
from fastnmt.models.parts import Linear, Recurrence, uses_triton
from fastnmt.ops import functional as ops
from fastnmt.ops import triton_grconv
from fastnmt.ops.grconv import initial_weight, pyramid


class Encoder(nn.Module):
    size: int


class BiGruEncoder(Encoder):
    """Both directions' states at every token."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.size = 2 * config.encoder_size
        self.gates = Linear(config.embedding_size, 3 * self.size)
        self.forwards = Recurrence(config.encoder_size, reset_after=True)
        self.backwards = Recurrence(config.encoder_size, reset_after=True)

    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:
        ahead, back = ops.split(self.gates(x), [3 * self.size // 2] * 2)
        return ops.concat(
            self.forwards.run(ahead, lengths), self.backwards.run(back, lengths, reverse=True)
        )


class GruEncoder(Encoder):
    """RNNenc (Cho et al. 2014): the last state of a reset-before GRU."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.size = config.encoder_size
        self.gates = Linear(config.embedding_size, 3 * self.size)
        self.forwards = Recurrence(self.size, reset_after=False)

    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:
        return ops.last(self.forwards.run(self.gates(x), lengths), lengths)


class GrConvEncoder(Encoder):
    """The gated recursive convolution (Cho et al. 2014): the root of a pyramid over the tokens."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.size = config.encoder_size
        self.hard = config.hard_gates
        self.leaves = Linear(config.embedding_size, self.size)
        self.weight = nn.Parameter(initial_weight(self.size))
        self.bias = nn.Parameter(torch.zeros(self.size + 3))

    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:
        if uses_triton(x, self.weight):
            merge = triton_grconv.level(self.weight, self.bias, self.hard)
            return pyramid(self.leaves(x), lengths, merge)[0]
        return ops.grconv(self.leaves(x), lengths, self.weight, self.bias, hard=self.hard)


ENCODERS = {"bigru": BiGruEncoder, "gru": GruEncoder, "grconv": GrConvEncoder}
