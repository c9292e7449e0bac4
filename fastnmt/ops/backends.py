"""Which kernels run a layer: by its device, unless `FASTNMT_BACKEND` or `forced` names them."""

import functools
import importlib.util
import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from fastnmt.errors import InputError, LayerError
from fastnmt.extras import install_command
from fastnmt.ops.dispatch import is_transformed
from fastnmt.ops.dynamo import assume_constant_result

NAMES = ("reference", "cpu", "triton", "cuda")
_GPU_TYPES = (torch.float32, torch.float16, torch.bfloat16)


def _known(source: str, name: str | None) -> str | None:
    if name and name not in NAMES:
        raise InputError(f"{source} is {name!r}; it must be one of {', '.join(NAMES)}")
    return name or None


FORCED = _known("FASTNMT_BACKEND", os.environ.get("FASTNMT_BACKEND"))


@contextmanager
def forced(name: str | None) -> Iterator[None]:
    """Like `FASTNMT_BACKEND`, for a while. It holds for every thread."""
    global FORCED
    before, FORCED = FORCED, _known("the backend", name)
    try:
        yield
    finally:
        FORCED = before


def choose(weight: Tensor) -> str:
    """For a live layer: "reference", "cpu" or "triton". "cuda" is for frozen layers alone."""
    if FORCED == "reference" or is_transformed():
        return "reference"
    if FORCED == "cpu" and not weight.is_cpu:
        raise LayerError(f"the cpu backend cannot run a layer on {weight.device}")
    if FORCED == "triton":
        if obstacle := _triton_obstacle(weight.device):
            raise LayerError(f"the triton backend {obstacle}")
        if weight.dtype not in _GPU_TYPES:
            raise LayerError(f"the triton backend has no {weight.dtype}")
        return FORCED
    if weight.is_cpu:
        if FORCED == "cuda":
            raise LayerError("the cuda backend needs a GPU, and the layer is on the CPU")
        return "cpu"
    usable = weight.is_cuda and weight.dtype in _GPU_TYPES and not _triton_obstacle(weight.device)
    return "triton" if usable else "reference"


@assume_constant_result
def _triton_obstacle(device: torch.device) -> str | None:
    return _find_obstacle(device)


@functools.cache
def _find_obstacle(device: torch.device) -> str | None:
    if importlib.util.find_spec("triton") is None:
        return f"needs Triton: {install_command('gpu')}"
    from fastnmt.kernels.tiles import INTERPRETED

    if INTERPRETED.value:
        return None
    if device.type != "cuda":
        return f"needs a GPU, or TRITON_INTERPRET=1, and the layer is on {device}"
    if torch.version.hip or torch.cuda.get_device_capability(device) < (8, 0):
        return "needs an NVIDIA GPU of compute capability 8.0 or later"
    return None


def compute_type(weight: Tensor) -> torch.dtype:
    """What a GPU's products take: the autocast type, or else the weight's."""
    device = weight.device.type
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else weight.dtype
