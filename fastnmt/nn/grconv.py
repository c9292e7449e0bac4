"""The gated recursive convolution of Cho et al. 2014."""

from numbers import Integral
from typing import Any

import torch
from torch import Tensor, nn

from fastnmt.errors import LayerError
from fastnmt.nn.stack import check_tensor
from fastnmt.ops import backends, dispatch, grconv, triton_grconv
from fastnmt.ops.functional import harden
from fastnmt.ops.lengths import as_lengths, guard_lengths


class GrConv(nn.Module):
    """Merges neighbours level by level, until one vector stands for each sequence.

    With `hard`, each merge takes only the choice that has the largest gate.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        *,
        hard: bool = False,
        batch_first: bool = False,
        device: Any = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        for name, size in {"input_size": input_size, "hidden_size": hidden_size}.items():
            if not isinstance(size, Integral) or size < 1:
                raise LayerError(f"{name} is {size!r}; it must be an integer above 0")
        self.input_size, self.hidden_size = input_size, hidden_size
        self.hard, self.batch_first = hard, batch_first
        self.leaves = nn.Linear(input_size, hidden_size, device=device, dtype=dtype)
        self.weight = nn.Parameter(self.leaves.weight.new_empty(hidden_size + 3, 2 * hidden_size))
        self.bias = nn.Parameter(self.leaves.weight.new_empty(hidden_size + 3))
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        self.leaves.reset_parameters()
        self.weight.copy_(grconv.initial_weight(self.hidden_size))
        self.bias.zero_()

    def extra_repr(self) -> str:
        return f"hard={self.hard}, batch_first={self.batch_first}"

    def forward(
        self, input: Tensor, lengths: Any = None, *, return_gates: bool = False
    ) -> Tensor | tuple[Tensor, Tensor]:
        """The roots (batch, hidden_size); an empty sequence's is zero.

        The gates are (batch, time - 1, time - 1, 3). `gates[b, k, j]` weighs the new value, the
        left child and the right child of the node over tokens j to j + k + 1, or is zero.
        """
        self._check(input)
        x = (
            input[None]
            if input.dim() == 2
            else input
            if self.batch_first
            else input.transpose(0, 1)
        )
        batch, time, _ = x.shape
        if lengths is None:
            lengths = torch.full([batch], time, device=x.device)
        lengths, levels = as_lengths(lengths, batch, x.device), max(time - 1, 0)
        lengths, x = guard_lengths(lengths, time, x, axis=0)
        real = torch.arange(time, device=x.device) < lengths[:, None]
        weight, bias = dispatch.widen(self.weight), dispatch.widen(self.bias)
        backend = backends.choose(self.weight)
        is_plain = type(x) is Tensor and dispatch.are_plain([weight, bias])
        if backend == "cpu" and is_plain and not dispatch.is_recorded():
            leaves = dispatch.widen(self.leaves(x[real]))
            roots, gates = grconv.fused(leaves, lengths, weight, bias, self.hard)
            if return_gates:
                merges = grconv.real_merges(lengths, levels)
                gates = gates.new_zeros(*merges.shape, 3).index_put((merges,), gates)
        else:
            leaves = self.leaves(torch.where(real[..., None], x, 0))
            if backend == "triton":
                merge = triton_grconv.level(self.weight, self.bias, self.hard)
                roots, gates = grconv.pyramid(leaves, lengths, merge)
            else:
                with torch.autocast(x.device.type, enabled=False):
                    leaves = dispatch.widen(leaves)
                    roots, gates = grconv.reference(leaves, lengths, weight, bias, self.hard)

        roots = roots.to(input.dtype)
        if not return_gates:
            return roots[0] if input.dim() == 2 else roots
        gates = harden(gates) if self.hard else gates
        gates = torch.where(grconv.real_merges(lengths, levels)[..., None], gates, 0)
        gates = gates.transpose(0, 1).to(input.dtype)
        return (roots[0], gates[0]) if input.dim() == 2 else (roots, gates)

    def _check(self, input: Tensor) -> None:
        check_tensor("input", input, self.weight)
        if input.dim() not in (2, 3) or input.shape[-1] != self.input_size:
            raise LayerError(
                f"input has the shape {tuple(input.shape)}; "
                f"expected 2 or 3 axes, the last of input_size, {self.input_size}"
            )
