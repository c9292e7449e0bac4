"""A frozen layer as a module, which takes tensors as well as NumPy arrays."""

from collections.abc import Sequence
from functools import reduce
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.nn.utils.rnn import PackedSequence
from torch.utils._pytree import tree_leaves, tree_map_only

from fastnmt.errors import LayerError
from fastnmt.frozen import CORES, Frozen, split_state
from fastnmt.nn.stack import autocast_result, packed_resets, reorder
from fastnmt.ops import dispatch, dynamo

_FLOATS = torch.float32, torch.bfloat16, torch.float16
_NO_GRADIENT = "a frozen layer has no gradient; train the live layer, or detach what it reads"


class Watch:
    """Tells whether the parameters in these tables, each a module's own, have changed."""

    def __init__(self, tables: Sequence[dict[str, Any]], has_changed: bool = False) -> None:
        self._tables = tables
        self._held = [list(table.values()) for table in tables]  # So that no id is used again.
        self._stamp = None if has_changed else self._read()

    def __reduce__(self) -> tuple[Any, ...]:
        return Watch, (self._tables, self.has_changed())  # Copies have new ids and versions.

    def _read(self) -> list[tuple[Any, ...]]:
        return [
            (id(x), 0 if x.is_inference() else x._version, x.dtype, x.is_cpu)
            for table in self._tables
            for x in table.values()
            if x is not None
        ]

    def has_changed(self) -> bool:
        return self._stamp != self._read()


class FrozenModule(nn.Module):
    """Has what models ask of their recurrent layer."""

    watch: Watch  # Where it stands in for a live layer's parameters.

    def resembling(self, layer: nn.Module) -> Self:
        names = "input_size hidden_size num_layers bias batch_first bidirectional proj_size mode"
        vars(self).update({key: vars(layer)[key] for key in names.split() if key in vars(layer)})
        return self

    def flatten_parameters(self) -> None:
        pass


class FrozenLayer(FrozenModule):
    """What `freeze` returns. `arrays` is the same layer for NumPy alone, which needs no torch."""

    def __init__(self, arrays: Frozen, dtype: torch.dtype = torch.float32) -> None:
        super().__init__()
        self.arrays, self.dtype, self.precision = arrays, dtype, arrays.precision

    def extra_repr(self) -> str:
        return f"{self.arrays.cell}, {self.arrays.form}, {self.arrays.precision}"

    def __call__(
        self, input: Any, hx: Any = None, *, lengths: Any = None, resets: Any = None
    ) -> Any:
        if isinstance(input, Tensor | PackedSequence):
            return super().__call__(input, hx, lengths=lengths, resets=resets)
        return self.arrays(input, hx, lengths=lengths, resets=resets)  # Hooks would be most of it.

    def _unseen(self, *arguments: Any) -> Any:
        return self._run(*arguments)

    def forward(
        self, input: Any, hx: Any = None, *, lengths: Any = None, resets: Any = None
    ) -> Any:
        if not dispatch.is_recorded() and not dispatch.is_transformed():
            return self._run(input, hx, lengths, resets)
        if torch.compiler.is_dynamo_compiling() and not torch.compiler.is_exporting():
            return self._unseen(input, hx, lengths, resets)
        # A tracer would take this call's result for a constant.
        traced = torch.compiler.is_compiling() or dispatch.is_jit_tracing() or get_proxy_mode()
        if traced or dispatch.is_transformed():
            raise LayerError("a frozen layer cannot be traced or transformed; use the live one")
        return self._run(input, hx, lengths, resets)

    def _run(self, input: Any, hx: Any, lengths: Any, resets: Any, sizes: Any = None) -> Any:
        if isinstance(input, PackedSequence):
            hx, resets = reorder(hx, input.sorted_indices), packed_resets(resets, input)
            output, state = self._run(input.data, hx, lengths, resets, input.batch_sizes)
            return PackedSequence(output, *input[1:]), reorder(state, input.unsorted_indices)

        if input.dtype is not torch.float32 or torch.is_autocast_enabled("cpu"):
            types = {x.dtype for x in tree_leaves((input, hx)) if isinstance(x, Tensor)}
            if isinstance(input, Tensor) and types <= {self.dtype, *_FLOATS}:
                cast = autocast_result(self.arrays.cell, self.arrays.form, input, sizes is not None)
                dtype = cast or reduce(torch.promote_types, types)
                input, hx = tree_map_only(Tensor, Tensor.float, (input, hx))
                result = self._run_float(input, hx, lengths, resets, sizes)
                return tree_map_only(Tensor, lambda x: x.to(dtype), result)
        return self._run_float(input, hx, lengths, resets, sizes)

    def _run_float(self, input: Any, hx: Any, lengths: Any, resets: Any, sizes: Any) -> Any:
        threads = min(self.arrays.threads or torch.get_num_threads(), CORES)
        result = self.arrays.run(input, hx, lengths, sizes, resets, threads)
        if torch.is_grad_enabled():
            refuse_gradients(result, [input, *split_state(self.arrays.cell, hx)])
        return result


dynamo.disable(FrozenLayer, "_unseen")


def refuse_gradients(result: Any, sources: Sequence[Any]) -> None:
    """Tie `result` to its sources, so that a backward pass fails rather than finding zeros."""
    if sources := [x for x in sources if getattr(x, "requires_grad", False)]:
        results = [x for x in tree_leaves(result) if x is not None and x.is_floating_point()]
        _Undifferentiable.apply(results, *sources)


class _Undifferentiable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, results: list[Tensor], *inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> None:
        raise LayerError(_NO_GRADIENT)
