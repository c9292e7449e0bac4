"""grConv on the Triton kernels: the operator `fastnmt::grconv_gate`, and the pyramid over it."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fastnmt.errors import LayerError
from fastnmt.ops import backends, dispatch
from fastnmt.ops.functional import grconv_mix
from fastnmt.ops.grconv import Level


def gate_reference(parts: Tensor, nodes: Tensor, hard: bool) -> tuple[Tensor, Tensor]:
    """`gate` in plain PyTorch."""
    sums = dispatch.widen(parts[:, :-1, 0]) + parts[:, 1:, 1]
    parents, gates = grconv_mix(sums[..., : nodes.shape[-1] + 3], nodes, hard)
    return parents.to(nodes.dtype), gates


def _check(parts: Tensor, nodes: Tensor) -> None:
    fits = nodes.dim() == 3 and parts.shape[:-1] == (*nodes.shape[:2], 2) and nodes.shape[1] > 0
    if not fits or not 0 < nodes.shape[-1] <= parts.shape[-1] - 3 or parts.device != nodes.device:
        raise LayerError(
            f"parts {tuple(parts.shape)} and nodes {tuple(nodes.shape)} must be "
            "(sentences, n, 2, at least D + 3) and (sentences, n, D), on one device"
        )


@torch.library.custom_op("fastnmt::grconv_gate", mutates_args=())
def gate(parts: Tensor, nodes: Tensor, hard: bool) -> tuple[Tensor, Tensor]:
    """The parents and their soft gates, from each node's product as a left and a right child."""
    from fastnmt.kernels.gating import forward

    _check(parts, nodes)
    with torch.cuda.device(nodes.get_device()):
        return forward(parts.contiguous(), nodes.contiguous(), hard)


@gate.register_fake
def _fake(parts: Tensor, nodes: Tensor, hard: bool) -> tuple[Tensor, Tensor]:
    _check(parts, nodes)
    sentences, count, width = nodes.shape
    gates = nodes.new_empty(sentences, count - 1, 3, dtype=torch.float32)
    return nodes.new_empty(sentences, count - 1, width), gates


@torch.library.custom_op("fastnmt::_grconv_gate_backward", mutates_args=())
def _backward(
    parts: Tensor, nodes: Tensor, gates: Tensor, d_parents: Tensor, d_gates: Tensor, hard: bool
) -> tuple[Tensor, Tensor]:
    from fastnmt.kernels.gating import backward

    with torch.cuda.device(nodes.get_device()):
        return backward(*dispatch.contiguous(parts, nodes, gates, d_parents, d_gates), hard)  # type: ignore[call-arg]


@_backward.register_fake
def _fake_backward(parts: Tensor, nodes: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return parts.new_empty(parts.shape), nodes.new_empty(nodes.shape)


def _keep(ctx: Any, inputs: Sequence[Any], output: Sequence[Tensor]) -> None:
    parts, nodes, ctx.hard = inputs
    ctx.save_for_backward(parts, nodes, output[1])


def _gradients(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
    parts, nodes, gates = ctx.saved_tensors
    if not dispatch.needs_reference(gradients):
        return *_backward(parts, nodes, gates, *gradients, ctx.hard), None

    def run(parts: Tensor, nodes: Tensor) -> tuple[Tensor, Tensor]:
        return gate_reference(parts, nodes, ctx.hard)

    return *dispatch.differentiate(run, [parts, nodes], ctx.needs_input_grad[:2], gradients), None


gate.register_autograd(_gradients, setup_context=_keep)


def level(weight: Tensor, bias: Tensor, hard: bool) -> Level:
    """`functional.grconv_level` with these weights: one product, then one kernel."""
    size, dtype = weight.shape[1] // 2, backends.compute_type(weight)
    padding = -(size + 3) % 16  # For the tensor cores, and for wide loads.
    pad = torch.nn.functional.pad
    sides = torch.cat(pad(weight, (0, 0, 0, padding)).to(dtype).chunk(2, dim=1))
    left_bias = pad(bias, (0, size + 3 + 2 * padding)).to(dtype)

    def merge(nodes: Tensor) -> tuple[Tensor, Tensor]:
        parts = torch.nn.functional.linear(nodes.to(dtype), sides, left_bias)
        return gate(parts.unflatten(-1, (2, -1)), nodes, hard)  # type: ignore[no-any-return, no-untyped-call]

    return merge
