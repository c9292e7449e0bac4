"""When the CPU kernels may stand in for PyTorch's operations."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from fastnmt.frozen import CORES
from fastnmt.ops.dynamo import assume_constant_result

_PLAIN = (Tensor, torch.nn.Parameter)
_HALVES = (torch.bfloat16, torch.float16)
_functorch_is_active = torch._C._are_functorch_transforms_active
_dispatch_modes = torch._C._len_torch_dispatch_stack
_jit_trace = torch._C._get_tracing_state
_is_compiling = torch.compiler.is_compiling


def threads() -> int:
    return min(torch.get_num_threads(), CORES)


def is_recorded() -> bool:
    """Whether a compiler, a tracer or a dispatch mode must see each operation."""
    return bool(_is_compiling() or _dispatch_modes() or _jit_trace())


def is_jit_tracing() -> bool:
    return not _is_compiling() and _jit_trace() is not None


@assume_constant_result
def is_exporting_onnx() -> bool:
    return torch.onnx.is_in_onnx_export()  # Traced, this would always say no.


def is_transformed() -> bool:
    """Whether `torch.func` or forward-mode differentiation is at work."""
    return _functorch_is_active() or forward_ad._current_level >= 0


def are_plain(tensors: Sequence[Any]) -> bool:
    """Whether all but None are ordinary float32 tensors on the CPU."""
    for x in tensors:
        if x is not None and not (type(x) in _PLAIN and x.dtype is torch.float32 and x.is_cpu):
            return False
    return True


def need_gradients(tensors: Sequence[Tensor | None]) -> bool:
    return torch.is_grad_enabled() and True in [x is not None and x.requires_grad for x in tensors]


def widen(x: Any) -> Any:
    """16-bit floats as float32: a state held in 16 bits stops moving when its steps are small."""
    return x.float() if x is not None and x.dtype in _HALVES else x


def contiguous(*tensors: Tensor | None) -> list[Any]:
    return [x if x is None else x.contiguous() for x in tensors]


def needs_reference(gradients: Sequence[Tensor | None]) -> bool:
    """Whether a backward pass is itself being differentiated or batched."""
    if torch.is_grad_enabled() or is_transformed():
        return True
    is_batched = torch._C._functorch.is_legacy_batchedtensor
    return any(x is not None and is_batched(x) for x in gradients)


def differentiate(
    reference: Callable[..., Sequence[Tensor | None]],
    inputs: Sequence[Tensor | None],
    wanted: Sequence[bool],
    gradients: Sequence[Tensor | None],
) -> list[Tensor | None]:
    """A backward pass through `reference(*inputs)`, for the cases that `needs_reference` finds."""
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad(), torch.autocast("cpu", enabled=False):
        # Views, so that an input that depends on another is not counted twice.
        views: list[Any] = [x if x is None else x.view_as(x) for x in inputs]
        pairs = [
            (output, gradient)
            for output, gradient in zip(reference(*views), gradients, strict=True)
            if output is not None and gradient is not None and output.requires_grad
        ]
    if not pairs:
        return [None] * len(inputs)
    found = iter(
        torch.autograd.grad(
            [output for output, _ in pairs],
            [x for x, is_wanted in zip(views, wanted, strict=True) if is_wanted],
            [gradient for _, gradient in pairs],
            create_graph=create_graph,
            allow_unused=True,
        )
    )
    return [next(found) if is_wanted else None for is_wanted in wanted]
