"""A word's vector from its characters (Kim et al. 2015)."""

from torch import Tensor, nn

from fastnmt.models.config import ModelConfig
from fastnmt.models.parts import Linear, Parts
from fastnmt.ops import functional as ops

_CARRY_BIAS = -2.0  # A highway layer starts by passing on most of its input.


class Highway(Linear):
    """The outputs are the new value, then its gate."""

    def __init__(self, size: int) -> None:
        super().__init__(size, 2 * size)
        self.size = size
        assert self.bias is not None
        self.bias.data[size:] = _CARRY_BIAS

    def transform(self, x: Tensor) -> Tensor:
        new, gate = ops.split(self(x), [self.size] * 2)
        return ops.mix(x, ops.activate(new, "relu"), ops.activate(gate, "sigmoid"))


class CharacterCnn(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.step = config.character_size
        self.filters = Linear(config.filter_width * self.step, config.filters)
        self.highways = Parts(Highway(config.filters) for _ in range(config.highway_layers))

    def forward(self, characters: Tensor) -> Tensor:
        """From each word's character embeddings, side by side."""
        assert self.filters.bias is not None
        x = ops.convolve(characters, self.filters.weight, self.filters.bias, step=self.step)
        x = ops.activate(x, "tanh")
        for highway in self.highways:
            x = highway.transform(x)
        return x
