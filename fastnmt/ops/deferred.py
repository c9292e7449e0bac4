"""Autograd for the CPU's training kernels, in which a time loop's gradients wait for its end.

A tensor that every step reads, such as a weight or the attention's values, gets a holder. A step
takes the holder's empty handle in the tensor's place, and its backward pass only leaves its factors
with the holder. Autograd reaches the handle's `Gather` after all the steps, and that forms the
whole gradient in one large product.
"""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from fastnmt import _native
from fastnmt.errors import LayerError

_LOGITS_AT_ONCE = 1 << 22  # 16 MB, which the last cache of most processors holds.
_FEWEST_ROWS = 256  # With fewer, the output layer's gradient would spend its time on memory.
_SAVED_RESET_STATE = 4  # As in kernels/cpu/kernels.h.
_ACTIVATIONS = _native.Activation.__members__
_SLOPES = {
    "tanh": torch.ops.aten.tanh_backward.default,
    "sigmoid": torch.ops.aten.sigmoid_backward.default,
    "relu": lambda d_y, y: torch.ops.aten.threshold_backward.default(d_y, y, 0),
}


class Deferred:
    def __init__(self, native: _native.Training, tensor: Tensor, other: Tensor | None) -> None:
        self.native, self.tensor, self.other = native, tensor, other
        self.factors: list[tuple[Tensor, Tensor]] = []
        self.totals: tuple[Tensor, Tensor | None] | None = None  # What is already summed.

    def gradients(self) -> tuple[Tensor, Tensor | None]:
        raise NotImplementedError


class Matrix(Deferred):
    """A weight and its bias. The factors are an output's gradient and the input."""

    def __init__(self, native: _native.Training, tensor: Tensor, other: Tensor | None) -> None:
        super().__init__(native, tensor, other)
        self.looked_up: list[tuple[Tensor, Tensor]] = []
        self.kind = ""
        self.cell: _native.TrainedCell | None = None

    @cached_property
    def product(self) -> _native.Product:
        return self.native.product(self.tensor, self.other, False)

    @cached_property
    def transposed(self) -> _native.Product:
        return self.native.product(self.tensor, None, True)

    def gradients(self) -> tuple[Tensor, Tensor | None]:
        if self.totals or not self.factors:
            d_weight, is_begun = (
                self.totals[0] if self.totals else torch.zeros_like(self.tensor),
                True,
            )
        else:
            d_weight, is_begun = self.tensor.new_empty(self.tensor.shape), False
        d_bias = self.other if self.other is None else torch.zeros_like(self.other)
        for rows, d_y, x in self._products():
            own_bias = d_bias if d_bias is None else d_bias[rows]
            self.native.gradients(d_y, x, d_weight[rows], own_bias, is_begun)
        for ids, d_rows in self.looked_up:
            d_weight.index_add_(0, ids, d_rows)
        self.looked_up = []
        return d_weight, d_bias

    def _products(self) -> list[tuple[slice, Tensor, Tensor]]:
        """A cell leaves all that it saved as the input."""
        if not self.factors:
            return []
        d_ys, xs = zip(*self.factors, strict=True)
        d_y, size = torch.cat(d_ys) if len(d_ys) > 1 else d_ys[0], self.tensor.shape[1]

        def inputs(slot: int) -> Tensor:
            parts = [x[:, slot * size : (slot + 1) * size] for x in xs] if self.kind else xs
            return torch.cat(parts) if len(parts) > 1 else parts[0]

        if self.kind != "gru_reset_before":
            return [(slice(None), d_y, inputs(0))]
        gates, candidate = slice(2 * size), slice(2 * size, None)
        return [
            (gates, d_y[:, gates], inputs(0)),
            (candidate, d_y[:, candidate], inputs(_SAVED_RESET_STATE)),
        ]


class Memory(Deferred):
    """Keys or values, and additive attention's vector. The factors are over time and over width."""

    def gradients(self) -> tuple[Tensor, Tensor | None]:
        if self.totals:
            d_keys, d_vectors = self.totals
            return d_keys, d_vectors if d_vectors is None else d_vectors.sum(0)
        if not self.factors:
            return torch.zeros_like(self.tensor), None
        over_time, over_width = zip(*self.factors, strict=True)
        return torch.stack(over_time, dim=2) @ torch.stack(over_width, dim=1), None


class Gather(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, holder: Deferred, tensor: Tensor, other: Tensor | None) -> Tensor:
        ctx.holder = holder
        ctx.save_for_backward(tensor, other)  # So that a change to either is noticed.
        ctx.set_materialize_grads(False)
        return tensor.new_empty(0)

    @staticmethod
    def backward(ctx: Any, _: None) -> tuple[Tensor | None, ...]:
        holder, _ = ctx.holder, ctx.saved_tensors
        gradients = holder.gradients()
        holder.factors, holder.totals = [], None
        return None, *gradients


class LookUp(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: Matrix, _: Tensor, ids: Tensor) -> Tensor:
        flat = ids.flatten()
        ctx.table, ctx.ids, ctx.absent = table, flat.clamp(min=0), (flat < 0).nonzero()[:, 0]
        rows = table.tensor.index_select(0, ctx.ids).index_fill_(0, ctx.absent, 0)
        return rows.view(*ids.shape, -1)

    @staticmethod
    def backward(ctx: Any, d_y: Tensor) -> tuple[None, ...]:
        ctx.table.looked_up.append((ctx.ids, d_y.flatten(0, -2).index_fill(0, ctx.absent, 0)))
        return None, None, None


class Linear(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, matrix: Matrix, _: Tensor, x: Tensor, addend: Tensor | None, activation: str
    ) -> Any:
        y = matrix.product(x, addend, _ACTIVATIONS[activation])
        ctx.matrix, ctx.slope = matrix, _SLOPES.get(activation)
        ctx.save_for_backward(x, y if ctx.slope else None)
        return y

    @staticmethod
    def backward(ctx: Any, d_y: Tensor) -> tuple[Tensor | None, ...]:
        (x, y), (_, _, wants_x, wants_addend, _) = ctx.saved_tensors, ctx.needs_input_grad
        d_y = ctx.slope(d_y, y) if ctx.slope else d_y
        ctx.matrix.factors.append((d_y, x))
        d_x = ctx.matrix.transposed(d_y) if wants_x else None
        return None, None, d_x, d_y if wants_addend else None, None


class Cell(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, matrix: Matrix, _: Tensor, gates: Tensor, state: Tensor, kind: str
    ) -> Any:
        if not matrix.cell:
            matrix.kind, matrix.cell = kind, matrix.native.cell(kind, matrix.tensor, matrix.other)
        state, saved = matrix.cell.forward(gates, state)
        ctx.matrix = matrix
        ctx.save_for_backward(saved)
        return state

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        (saved,) = ctx.saved_tensors
        d_gates, d_state, d_product = ctx.matrix.cell.backward(saved, d_out)
        ctx.matrix.factors.append((d_product, saved))
        return None, None, d_gates, d_state, None


class Scores(torch.autograd.Function):
    """Its gradient must be zero on the padding, as a softmax's is."""

    @staticmethod
    def forward(ctx: Any, keys: Memory, _: Tensor, query: Tensor, lengths: Tensor) -> Any:
        ctx.keys = keys
        ctx.save_for_backward(query, lengths)
        return keys.native.scores(query, keys.tensor, lengths, keys.other)

    @staticmethod
    def backward(ctx: Any, d_scores: Tensor) -> tuple[Tensor | None, ...]:
        keys, (query, lengths) = ctx.keys, ctx.saved_tensors
        if keys.other is None:
            keys.factors.append((d_scores, query))
            return None, None, keys.native.weighted_sum(d_scores, keys.tensor), None
        if not keys.totals:
            keys.totals = query.new_zeros(keys.tensor.shape), query.new_zeros(query.shape)
        arguments = query, keys.tensor, lengths, keys.other, d_scores, *keys.totals
        return None, None, keys.native.additive_backward(*arguments), None


class WeightedSum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Memory, _: Tensor, attention: Tensor) -> Any:
        ctx.values = values
        ctx.save_for_backward(attention)
        return values.native.weighted_sum(attention, values.tensor)

    @staticmethod
    def backward(ctx: Any, d_y: Tensor) -> tuple[Tensor | None, ...]:
        values = ctx.values
        values.factors.append((*ctx.saved_tensors, d_y))
        return None, None, values.native.scores(d_y, values.tensor, None, None)


class Dropout(torch.autograd.Function):
    """The mask is drawn again from its seed, not stored."""

    @staticmethod
    def forward(ctx: Any, native: _native.Training, x: Tensor, share: float, seed: int) -> Any:
        ctx.arguments = native, share, seed
        return native.dropout(x, share, seed)

    @staticmethod
    def backward(ctx: Any, d_y: Tensor) -> tuple[Tensor | None, ...]:
        native, share, seed = ctx.arguments
        return None, native.dropout(d_y, share, seed), None, None


class Gelu(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, native: _native.Training, x: Tensor) -> Any:
        ctx.native = native
        ctx.save_for_backward(x)
        return native.gelu(x)

    @staticmethod
    def backward(ctx: Any, d_y: Tensor) -> tuple[Tensor | None, ...]:
        return None, ctx.native.gelu(ctx.saved_tensors[0], d_y)


class CrossEntropy(torch.autograd.Function):
    """The gradients are taken with the loss, some rows at a time, while the logits are cached."""

    @staticmethod
    def forward(ctx: Any, matrix: Matrix, _: Tensor, x: Tensor, bias: Tensor, *others: Any) -> Any:
        (wanted, smoothing, is_trained), native, weight = others, matrix.native, matrix.tensor
        product = native.product(weight, bias, False)
        transposed = native.product(weight, None, True) if is_trained else None
        d_weight, d_bias = weight.new_empty(weight.shape), bias.new_empty(bias.shape)
        chunks = -(-len(x) // max(_FEWEST_ROWS, _LOGITS_AT_ONCE // len(weight)))
        loss = 0.0
        d_x: list[Tensor] = []
        for rows, ids in zip(x.tensor_split(chunks), wanted.tensor_split(chunks), strict=True):
            logits = product(rows)
            loss += native.cross_entropy(logits, ids, smoothing)
            if transposed:
                native.gradients(logits, rows, d_weight, d_bias, bool(d_x))
                d_x.append(transposed(logits))
            del logits
        ctx.matrix, ctx.found = matrix, (torch.cat(d_x), d_weight, d_bias) if d_x else None
        return x.new_tensor(loss)

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled() or not ctx.found:
            raise LayerError(
                "`loss` has one backward pass, of first derivatives; `forward` has any"
            )
        (d_x, d_weight, d_bias), ctx.found = (x.mul_(scale) for x in ctx.found), None
        ctx.matrix.totals = d_weight, None
        return None, None, d_x, d_bias, None, None, None
