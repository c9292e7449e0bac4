"""`lengths`, where PyTorch's operations use them. The kernels check their own."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from fastnmt.errors import LayerError
from fastnmt.ops.dispatch import is_recorded, is_transformed


def as_tensor(values: Any) -> Tensor:
    if isinstance(values, Tensor):
        return values
    return torch.tensor(values.copy() if isinstance(values, np.ndarray) else values)  # Any strides.


def as_lengths(lengths: Any, batch: int, device: torch.device) -> Tensor:
    """As int64, on the CPU or on `device`."""
    lengths = as_tensor(lengths)
    fractional = lengths.is_floating_point() or lengths.is_complex() or lengths.dtype == torch.bool
    if lengths.dim() != 1 or (fractional and lengths.numel()):
        raise LayerError("lengths must be integers along one axis")
    if lengths.shape[0] != batch:
        raise LayerError(f"lengths has {lengths.shape[0]} entries for a batch of {batch}")
    return lengths.to("cpu" if lengths.is_cpu else device, torch.int64)  # type: ignore[no-any-return]


def real_tokens(lengths: Tensor, steps: int) -> Tensor:
    """(steps, batch): false on the padding."""
    outside = (lengths < 0) | (lengths > steps)
    if is_recorded():
        torch._assert_async(~outside.any(), "lengths must be from 0 to the input's steps")
    elif not is_transformed() and not lengths.is_meta and outside.any():
        i = int(outside.nonzero()[0])
        raise LayerError(
            f"lengths[{i}] is {int(lengths[i])}; it must be from 0 to the input's {steps} steps"
        )
    return torch.arange(steps, device=lengths.device)[:, None] < lengths


def guard_lengths(
    lengths: Tensor, steps: int, start: Tensor, axis: int = 1
) -> tuple[Tensor, Tensor]:
    """`lengths` on the device of `start`, which has the batch on `axis`, without waiting for a GPU.

    Lengths on the CPU are checked. A wrong one on a GPU turns its row of `start` into NaN.
    """
    if lengths.is_cpu:
        real_tokens(lengths, steps)
        return to_device(lengths, start.device), start
    outside = ((lengths < 0) | (lengths > steps)).view(-1, *[1] * (start.dim() - axis - 1))
    return torch.where(outside.flatten(), steps, lengths), start.masked_fill(outside, torch.nan)


def to_device(x: Tensor, device: torch.device) -> Tensor:
    """Without waiting for a GPU. The clone is never pinned, so it is staged before this returns."""
    if x.device == device or not x.is_cpu:
        return x.to(device)
    return x.clone().to(device, non_blocking=True)
