"""Parameters that the encoders and decoders share, each bound to its operation."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from fastnmt.models.config import ModelConfig, Residual
from fastnmt.ops import functional as ops


def gaussian(scale: float, *shape: int) -> Tensor:
    # On the meta device, arithmetic imports Dynamo, which adds seconds to loading a model.
    values = torch.empty(shape)
    return values if values.is_meta else values.normal_().mul_(scale)


class Part(nn.Module):
    """Models call their parts' methods directly: `nn.Module.__call__` is dear in a time loop."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config

    def drop(self, x: Tensor) -> Tensor:
        return ops.dropout(x, self.config.dropout) if self.training and self.config.dropout else x

    def norm(self, size: int) -> Callable[[Tensor], Tensor]:
        """A new layer normalisation, if the model has those."""
        return LayerNorm(size) if self.config.layer_norm else _unchanged

    def first_bias(self, size: int) -> nn.Parameter:
        """For a product whose first input is zeros. A norm of zeros has a huge gradient."""
        return nn.Parameter(gaussian(0.1, size) if self.config.layer_norm else torch.zeros(size))


class Parts[T: nn.Module](nn.ModuleList):
    """A list whose members keep their type."""

    if TYPE_CHECKING:

        def __init__(self, parts: Iterable[T]) -> None: ...
        def __iter__(self) -> Iterator[T]: ...
        def __getitem__(self, index: int) -> T: ...  # type: ignore[override]


def _unchanged(x: Tensor) -> Tensor:
    return x


class Linear(nn.Module):
    def __init__(self, inputs: int, outputs: int, *, bias: bool = True) -> None:
        super().__init__()
        self.weight = nn.Parameter(gaussian(inputs**-0.5, outputs, inputs))
        self.bias = nn.Parameter(torch.zeros(outputs)) if bias else None

    def forward(
        self, x: Tensor, *, addend: Tensor | None = None, activation: ops.Activation = "none"
    ) -> Tensor:
        return ops.linear(x, self.weight, self.bias, addend=addend, activation=activation)


class LayerNorm(nn.Module):
    def __init__(self, size: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(size))
        self.bias = nn.Parameter(torch.zeros(size))

    def forward(self, x: Tensor) -> Tensor:
        return ops.layer_norm(x, self.weight, self.bias)


class Dense(Part):
    """activation(norm(linear(x)) + addend), in one operation unless there is a norm."""

    def __init__(
        self, config: ModelConfig, inputs: int, outputs: int, *, bias: bool = True
    ) -> None:
        super().__init__(config)
        self.linear = Linear(inputs, outputs, bias=bias)
        self.normalize = self.norm(outputs)

    def forward(
        self, x: Tensor, activation: ops.Activation, addend: Tensor | None = None
    ) -> Tensor:
        if not self.config.layer_norm:
            return self.linear.forward(x, addend=addend, activation=activation)
        y = self.normalize(self.linear(x))
        return ops.activate(y if addend is None else ops.add(y, addend), activation)


def joined(values: Sequence[Tensor]) -> Tensor:
    return reduce(ops.concat, values)


def skip(kind: Residual, output: Tensor, inputs: Sequence[Tensor]) -> Tensor:
    """A layer's output, plus its own input (the last) or all that are as wide as it."""
    added = {"none": [], "dense": inputs}.get(kind, inputs[-1:])
    return reduce(ops.add, added, output)
