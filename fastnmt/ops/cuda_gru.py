"""The persistent GRU in `kernels/cuda`, a separate library that is loaded on first use."""

import ctypes
import functools

import torch
from torch import Tensor

from fastnmt import cuda
from fastnmt.errors import InputError
from fastnmt.ops import dispatch
from fastnmt.ops.recurrent_reference import Result

_POINTERS = "gates", "weight", "bias", "lengths", "resets", "states", "scratch", "out", "starts"
_NUMBERS = (
    "steps",
    "batch",
    "size",
    "gates_stride",
    "out_stride",
    "reverse",
    "reset_after",
    "device",
)


class _Call(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_void_p) for name in _POINTERS),
        *((name, ctypes.c_int32) for name in _NUMBERS),
    )


def _library_for(device: torch.device) -> ctypes.CDLL:
    if device.type != "cuda":
        raise InputError(f"the cuda backend needs a GPU, and the layer is on {device}")
    return _library()


@functools.cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL(cuda.module_path())


def recurrence(
    cell: str,
    gates: Tensor,
    h: Tensor,
    c: None,
    weight: Tensor,
    bias: Tensor | None,
    lengths: Tensor | None,
    resets: Tensor | None,
) -> Result:
    """`triton_recurrent.recurrence` for a GRU, without gradients. It sums in fp32."""
    launch = _library_for(gates.device).fastnmt_cuda_gru
    launch.restype = ctypes.c_char_p
    directions, steps, batch, _ = gates.shape
    size = h.shape[-1]
    gates, weight, bias, lengths, resets = dispatch.contiguous(
        gates.float(), weight.float(), dispatch.widen(bias), lengths, resets
    )
    states = gates.new_empty(directions, 2, batch, size)
    scratch, out = gates.new_empty(2, batch, size), gates.new_empty(steps, batch, directions, size)
    states[:, 0] = h
    stream = torch.cuda.current_stream(gates.device).cuda_stream if gates.is_cuda else 0
    with torch.cuda.device(gates.get_device()):
        for i in range(directions):
            own = gates[i], weight[i], bias if bias is None else bias[i]
            tensors = *own, lengths, resets, states[i], scratch, out[:, :, i], None
            call = _Call(
                *(x if x is None else x.data_ptr() for x in tensors),
                *(
                    steps,
                    batch,
                    size,
                    3 * size,
                    directions * size,
                    i,
                    cell == "gru",
                    gates.get_device(),
                ),
            )
            if error := launch(ctypes.byref(call), ctypes.c_void_p(stream)):
                raise InputError(f"the cuda backend cannot run this layer: {error.decode()}")
    return out.flatten(2), states[:, steps % 2], None
