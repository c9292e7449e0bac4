"""A frozen layer on a GPU."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence
from torch.utils._pytree import tree_leaves, tree_map

from fastnmt.errors import InputError
from fastnmt.nn.frozen import FrozenModule, refuse_gradients
from fastnmt.nn.stack import Stack, run_stack
from fastnmt.ops import cuda_gru, triton_recurrent

_TYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}


class FrozenOnGpu(FrozenModule):
    """A private copy of a layer, in one precision. `persistent` is the CUDA C++ kernel."""

    def __init__(self, source: Any, precision: str, persistent: bool) -> None:
        super().__init__()
        if precision not in _TYPES:
            raise InputError(f"precision is {precision!r}; on a GPU it must be fp32, fp16 or bf16")
        if persistent and source._cell == "lstm":
            raise InputError("the cuda backend has a GRU, and no LSTM")
        self.precision, self.persistent, self.dtype = precision, persistent, _TYPES[precision]
        weights = [weight.detach() for weight in source._weights()]
        layer = source._blank().to(self.dtype).to_empty(device=weights[0].device)
        for name, own, weight in zip(
            layer._weight_names(), layer._weights(), weights, strict=False
        ):
            own.requires_grad_(False).copy_(weight)
            if persistent and "_hh" in name:
                own.data = own.float()  # As the kernel holds it.
        vars(self)["_layer"] = layer  # Not a submodule, so that nothing trains or converts it.
        if persistent:  # Finds out now whether the kernel is built, and fits the device.
            self(weights[0].new_zeros(0, weights[0].shape[1]))

    def extra_repr(self) -> str:
        return self.precision + ", persistent" * self.persistent

    def forward(
        self, input: Any, hx: Any = None, *, lengths: Any = None, resets: Any = None
    ) -> Any:
        data = input.data if isinstance(input, PackedSequence) else input
        layer: Any = self._layer
        with torch.no_grad():
            x, state = _convert((input, hx), self.dtype)
            if self.persistent:
                run = partial(triton_recurrent.layer, run=cuda_gru.recurrence)
                result = run_stack(
                    Stack(*layer._stack())._replace(layer=run),
                    layer._weights(),
                    x,
                    state,
                    lengths,
                    resets,
                )
            else:
                result = layer._run(x, state, lengths, resets)
            result = _convert(result, data.dtype)
        if torch.is_grad_enabled():
            refuse_gradients(result, tree_leaves((input, hx)))
        return result


def _convert(values: Any, dtype: torch.dtype) -> Any:
    return tree_map(
        lambda x: x.to(dtype) if isinstance(x, Tensor) and x.is_floating_point() else x, values
    )
