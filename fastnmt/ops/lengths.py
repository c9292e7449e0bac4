"""`lengths`, where PyTorch's operations use them. The kernels check their own."""

from typing import Any

import torch
from torch import Tensor

from fastnmt.errors import LayerError
from fastnmt.ops.dispatch import is_recorded, is_transformed


def as_lengths(lengths: Any, batch: int) -> Tensor:
    lengths = lengths if isinstance(lengths, Tensor) else torch.tensor(lengths)
    fractional = lengths.is_floating_point() or lengths.is_complex() or lengths.dtype == torch.bool
    if lengths.dim() != 1 or (fractional and lengths.numel()):
        raise LayerError("lengths must be integers along one axis")
    if lengths.shape[0] != batch:
        raise LayerError(f"lengths has {lengths.shape[0]} entries for a batch of {batch}")
    return lengths.long()  # type: ignore[no-any-return]


def real_tokens(lengths: Tensor, steps: int) -> Tensor:
    """(steps, batch): false on the padding."""
    outside = (lengths < 0) | (lengths > steps)
    if is_recorded():
        torch._assert_async(~outside.any(), "lengths must be from 0 to the input's steps")
    elif not is_transformed() and outside.any():
        i = int(outside.nonzero()[0])
        raise LayerError(
            f"lengths[{i}] is {int(lengths[i])}; it must be from 0 to the input's {steps} steps"
        )
    return torch.arange(steps, device=lengths.device)[:, None] < lengths
