"""A translator's operations on the CPU kernels, for one forward pass and its backward pass."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from fastnmt import _native, frozen
from fastnmt.ops import deferred, dispatch, grconv
from fastnmt.ops.deferred import Deferred, Matrix, Memory


def _apply(function: type[torch.autograd.Function]) -> Callable[..., Tensor]:
    """`function.apply`, less its check for `torch.func`, which never gets this far."""
    return super(torch.autograd.Function, function).apply  # type: ignore[misc, no-any-return]


_gather, _look_up, _linear, _cell, _scores, _weighted_sum, _dropout, _gelu, _cross_entropy = map(
    _apply,
    (
        deferred.Gather,
        deferred.LookUp,
        deferred.Linear,
        deferred.Cell,
        deferred.Scores,
        deferred.WeightedSum,
        deferred.Dropout,
        deferred.Gelu,
        deferred.CrossEntropy,
    ),
)


def _rows(x: Tensor) -> Tensor:
    return x if x.dim() == 2 else x.reshape(-1, x.shape[-1])


def _like(rows: Tensor, x: Tensor) -> Tensor:
    return rows if x.dim() == 2 else rows.view(*x.shape[:-1], -1)


class CpuKernels:
    """Each method is the operation of that name in `functional`, with one row a sentence."""

    def __init__(self, bf16: bool) -> None:
        self._native = _native.Training(frozen.KERNELS, dispatch.threads(), bf16)
        is_fast = bf16 and _native.Training.has_fast_bf16(frozen.KERNELS)
        self._factors = torch.bfloat16 if is_fast else torch.float32  # Of torch's products.
        self._held: dict[tuple[int, int], tuple[Any, Tensor]] = {}

    def _hold[D: Deferred](
        self, kind: type[D], x: Tensor, other: Tensor | None
    ) -> tuple[D, Tensor]:
        """The holder for these tensors, and the handle through which their gradients go."""
        key = id(x), id(other)  # The holder keeps both alive.
        if key not in self._held:
            holder = kind(self._native, x, other)
            self._held[key] = holder, _gather(holder, x, other)
        return self._held[key]

    def look_up(self, ids: Tensor, table: Tensor) -> Tensor:
        return _look_up(*self._hold(Matrix, table, None), ids)

    def linear(
        self,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        *,
        addend: Tensor | None = None,
        activation: str = "none",
    ) -> Tensor:
        addend = addend if addend is None else _rows(addend)
        return _like(_linear(*self._hold(Matrix, weight, bias), _rows(x), addend, activation), x)

    def gru_cell(
        self, gates: Tensor, state: Tensor, weight: Tensor, bias: Tensor | None, reset_after: bool
    ) -> Tensor:
        kind = "gru" if reset_after else "gru_reset_before"
        return _cell(*self._hold(Matrix, weight, bias), gates, state, kind)

    def lstm_cell(
        self, gates: Tensor, state: Tensor, weight: Tensor, bias: Tensor | None = None
    ) -> Tensor:
        return _cell(*self._hold(Matrix, weight, bias), gates, state, "lstm")

    def grconv(
        self, x: Tensor, lengths: Tensor, weight: Tensor, bias: Tensor, hard: bool
    ) -> Tensor:
        real = (torch.arange(x.shape[1]) < lengths[:, None]).flatten().nonzero()[:, 0]
        return grconv.fused(_rows(x).index_select(0, real), lengths, weight, bias, hard)[0]

    def additive_scores(
        self, query: Tensor, keys: Tensor, lengths: Tensor, vector: Tensor | None
    ) -> Tensor:
        return _scores(*self._hold(Memory, keys, vector), query, lengths)

    def dot_scores(self, query: Tensor, keys: Tensor, lengths: Tensor) -> Tensor:
        return self.additive_scores(query, keys, lengths, None)

    def weighted_sum(self, attention: Tensor, values: Tensor) -> Tensor:
        return _weighted_sum(*self._hold(Memory, values, None), attention)

    def dropout(self, x: Tensor, share: float) -> Tensor:
        return _like(_dropout(self._native, _rows(x), share, int(torch.randint(2**62, ()))), x)

    def dropped_attention(
        self,
        query: Tensor,
        keys: Tensor,
        values: Tensor,
        mask: Tensor | None,
        share: float,
        causal: bool,
    ) -> Tensor:
        """torch has no fused CPU kernel with dropout, and its plain one multiplies only in fp32."""
        query, keys, values = (x.to(self._factors) for x in (query, keys, values))
        scores = (query @ keys.mT).float() * query.shape[-1] ** -0.5
        if causal:
            mask = torch.ones(scores.shape[-2:], dtype=torch.bool).tril()
        if mask is not None:
            scores = scores.masked_fill(~mask, -torch.inf)
        return (self.dropout(scores.softmax(-1), share).to(self._factors) @ values).float()

    def gelu(self, x: Tensor) -> Tensor:
        return _like(_gelu(self._native, _rows(x)), x)

    def cross_entropy(
        self, x: Tensor, weight: Tensor, bias: Tensor, wanted: Tensor, smoothing: float
    ) -> Tensor:
        is_trained = dispatch.need_gradients([x, weight, bias])
        return _cross_entropy(
            *self._hold(Matrix, weight, None), x, bias, wanted, smoothing, is_trained
        )
