"""The grConv pyramid over a ragged batch: its reference, its autograd, and the choice of path."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from fastnmt import frozen
from fastnmt.ops import dispatch
from fastnmt.ops.functional import grconv_level, last

Level = Callable[[Tensor], tuple[Tensor, Tensor]]


def initial_weight(size: int) -> Tensor:
    """The paper's: each child's matrix is orthogonal times 0.4, and the gates start nearly even."""
    if torch.get_default_device().type == "meta":  # Arithmetic there would import Dynamo.
        return torch.empty(size + 3, 2 * size)
    sides = [torch.nn.init.orthogonal_(torch.empty(size, size), gain=0.4) for _ in range(2)]
    return torch.cat([torch.cat(sides, dim=1), 0.01 * torch.randn(3, 2 * size)])


def real_merges(lengths: Tensor, levels: int) -> Tensor:
    """(level, sentence, position): which merges exist. The kernels keep them in this order."""
    index = torch.arange(levels, device=lengths.device)
    return index[:, None, None] + index + 1 < lengths[:, None]


def reference(
    x: Tensor, lengths: Tensor, weight: Tensor, bias: Tensor, hard: bool
) -> tuple[Tensor, Tensor]:
    """From leaves (sentences, time, width): the roots, and soft gates laid out as `real_merges`."""
    return pyramid(x, lengths, lambda nodes: grconv_level(nodes, weight, bias, hard=hard))


def pyramid(x: Tensor, lengths: Tensor, merge: Level) -> tuple[Tensor, Tensor]:
    sentences, time, width = x.shape
    levels = max(time - 1, 0)
    firsts = [x.new_zeros(sentences, width), *x[:, :1].unbind(1)]
    gates = [x.new_zeros(0, sentences, levels, 3)]
    for level in range(levels):
        x, soft = merge(x)
        firsts.append(x[:, 0])
        gates.append(torch.nn.functional.pad(soft, (0, 0, 0, level))[None])
    return last(torch.stack(firsts, dim=1), lengths + 1), torch.cat(gates)


def fused(
    leaves: Tensor, lengths: Tensor, weight: Tensor, bias: Tensor, hard: bool
) -> tuple[Tensor, Tensor]:
    """`reference` without padding: from (tokens, width) to the roots and (merges, 3)."""
    if dispatch.need_gradients([leaves, weight, bias]):
        return _GrConv.apply(leaves, weight, bias, lengths.clone(), hard)  # type: ignore[no-any-return]
    return frozen.KERNELS.grconv(leaves, lengths, weight, bias, hard, False, dispatch.threads())[:2]


class _GrConv(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, leaves: Tensor, weight: Tensor, bias: Tensor, lengths: Tensor, hard: bool
    ) -> tuple[Tensor, Tensor]:
        roots, gates, nodes, news = frozen.KERNELS.grconv(
            leaves, lengths, weight, bias, hard, True, dispatch.threads()
        )
        ctx.hard = hard
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(leaves, weight, bias, lengths, gates, nodes, news)
        return roots, gates

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        leaves, weight, bias, lengths, *kept = ctx.saved_tensors
        if not dispatch.needs_reference(gradients):
            arguments = lengths, weight, ctx.hard, *kept, *gradients, dispatch.threads()
            return *frozen.KERNELS.grconv_backward(*arguments), None, None

        def run(leaves: Tensor, weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
            real = torch.arange(max(lengths.tolist(), default=0)) < lengths[:, None]
            x = leaves.new_zeros(*real.shape, leaves.shape[1]).index_put((real,), leaves)
            roots, gates = reference(x, lengths, weight, bias, ctx.hard)
            return roots, gates[real_merges(lengths, len(gates))]

        wanted = ctx.needs_input_grad[:3]
        return *dispatch.differentiate(run, [leaves, weight, bias], wanted, gradients), None, None
