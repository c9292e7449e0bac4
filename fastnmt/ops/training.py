"""Choosing the kernels that train a translator."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from fastnmt.ops import backends
from fastnmt.ops.recording import KERNELS
from fastnmt.ops.triton_training import TritonKernels


def has_fast_bf16(device: torch.device | str) -> bool:
    """Whether products in bfloat16 are faster than in float32 here."""
    device = torch.device(device)
    return device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0)


@contextmanager
def training_kernels(weight: Tensor, bf16: bool) -> Iterator[None]:
    """For one forward pass, the operations run on the kernels that suit this parameter."""
    backend = backends.choose(weight)
    token = KERNELS.set(TritonKernels() if backend == "triton" else None)
    try:
        with torch.autocast(weight.device.type, torch.bfloat16, enabled=bf16):
            yield
    finally:
        KERNELS.reset(token)
