"""Choosing the kernels that train a translator."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from fastnmt import _native, frozen
from fastnmt.ops import backends, dispatch
from fastnmt.ops.cpu_training import CpuKernels
from fastnmt.ops.recording import KERNELS
from fastnmt.ops.triton_training import TritonKernels


def has_fast_bf16(device: torch.device | str) -> bool:
    """Whether products in bfloat16 are faster than in float32 here."""
    device = torch.device(device)
    if device.type == "cpu":
        return _native.Training.has_fast_bf16(frozen.KERNELS)
    return device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0)


@contextmanager
def training_kernels(weight: Tensor, bf16: bool) -> Iterator[None]:
    """For one forward pass, the operations run on the kernels that suit this parameter."""
    backend = backends.choose(weight)
    kernels: object = TritonKernels() if backend == "triton" else None
    if backend == "cpu" and dispatch.are_plain([weight]) and not dispatch.is_recorded():
        kernels, bf16 = CpuKernels(bf16), False  # They round inside their products.
    token = KERNELS.set(kernels)
    try:
        with torch.autocast(weight.device.type, torch.bfloat16, enabled=bf16):
            yield
    finally:
        KERNELS.reset(token)
