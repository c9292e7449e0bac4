"""A grConv level after its product, forward and backward: one block for each node.

`parts` (sentences, nodes, 2, P) is each node's product as a left child and as a right child: D new
values, three gates, then padding. The gates are kept soft, in fp32.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor


@triton.jit
def _shares(gates: tl.tensor, HARD: tl.constexpr) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """The shares of the new value and of each child, from four lanes of which the last is 0."""
    choice = tl.arange(0, 4)
    if HARD:
        gates = (choice == tl.argmax(gates, 0, tie_break_left=True)).to(tl.float32)
    return (
        tl.sum(tl.where(choice == 0, gates, 0.0)),
        tl.sum(tl.where(choice == 1, gates, 0.0)),
        tl.sum(tl.where(choice == 2, gates, 0.0)),
    )


@triton.jit
def _get(at: tl.tensor, mask: tl.tensor) -> tl.tensor:
    return tl.load(at, mask, 0.0).to(tl.float32)


@triton.jit
def _if(condition: tl.tensor, count: tl.constexpr) -> tl.tensor:
    """For a mask's bound. The interpreter cannot spread a scalar comparison over a mask."""
    return tl.where(condition, count, 0)


@triton.jit
def _put(at: tl.tensor, value: tl.tensor, mask: tl.tensor) -> None:
    tl.store(at, value.to(at.dtype.element_ty), mask)


@triton.jit(do_not_specialize=["count"])
def forward_kernel(
    parts: tl.tensor,
    nodes: tl.tensor,
    parents: tl.tensor,
    gates: tl.tensor,
    count: tl.tensor,  # Nodes in a sentence.
    D: tl.constexpr,
    P: tl.constexpr,
    HARD: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    parent = tl.program_id(0).to(tl.int64)
    node = parent + parent // (count - 1)
    left, right, choice = parts + node * 2 * P, parts + (node * 2 + 3) * P, tl.arange(0, 4)
    logits = _get(left + D + choice, choice < 3) + _get(right + D + choice, choice < 3)
    logits = tl.where(choice < 3, logits, float("-inf"))
    powers = tl.exp(logits - tl.max(logits))
    soft = powers / tl.sum(powers)
    tl.store(gates + parent * 3 + choice, soft, choice < 3)
    w_new, w_left, w_right = _shares(soft, HARD)
    for start in range(0, D, BLOCK):
        i = start + tl.arange(0, BLOCK)
        new = _get(left + i, i < D) + _get(right + i, i < D)
        children = w_left * _get(nodes + node * D + i, i < D)
        children += w_right * _get(nodes + (node + 1) * D + i, i < D)
        _put(parents + parent * D + i, w_new * tl.where(new <= 0, 0.0, new) + children, i < D)


@triton.jit(do_not_specialize=["count"])
def backward_kernel(
    parts: tl.tensor,
    nodes: tl.tensor,
    gates: tl.tensor,
    d_parents: tl.tensor,
    d_gates: tl.tensor,
    d_parts: tl.tensor,
    d_nodes: tl.tensor,
    count: tl.tensor,
    D: tl.constexpr,
    P: tl.constexpr,
    HARD: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """A block writes its node's gradient, and that of the sums of the parent whose left child it
    is. A sentence's last node has no such parent, and zeroes the two parts that nothing read."""
    node = tl.program_id(0).to(tl.int64)
    parent, choice = node - node // count, tl.arange(0, 4)
    is_left, is_right = node % count < count - 1, node % count > 0
    left, right = node * 2 * P, (tl.where(is_left, node + 1, node + 1 - count) * 2 + 1) * P
    of_gates = choice < _if(is_left, 3)
    soft = _get(gates + parent * 3 + choice, of_gates)
    w_new, w_left, _ = _shares(soft, HARD)
    _, _, w_right = _shares(
        _get(gates + (parent - 1) * 3 + choice, choice < _if(is_right, 3)), HARD
    )

    by_new = tl.zeros((BLOCK,), tl.float32)
    by_left, by_right = by_new, by_new
    for start in range(0, P, BLOCK):
        i = start + tl.arange(0, BLOCK)
        used = i < _if(is_left, D)
        d = _get(d_parents + parent * D + i, used)
        new = _get(parts + left + i, used) + _get(parts + right + i, used)
        by_new += d * tl.where(new <= 0, 0.0, new)
        by_left += d * _get(nodes + node * D + i, used)
        by_right += d * _get(nodes + (node + 1) * D + i, used)
        d_new, not_gates = tl.where(new <= 0, 0.0, w_new * d), (i < D) | ((i >= D + 3) & (i < P))
        _put(d_parts + left + i, d_new, not_gates)
        _put(d_parts + right + i, d_new, not_gates)
        d_as_right = _get(d_parents + (parent - 1) * D + i, i < _if(is_right, D))
        _put(d_nodes + node * D + i, w_left * d + w_right * d_as_right, i < D)

    d_soft = tl.where(choice == 1, tl.sum(by_left), tl.sum(by_right))
    d_soft = tl.where(choice == 0, tl.sum(by_new), d_soft)
    d_soft += _get(d_gates + parent * 3 + choice, of_gates)
    d_logits = soft * (d_soft - tl.sum(soft * d_soft))
    _put(d_parts + left + D + choice, d_logits, choice < 3)
    _put(d_parts + right + D + choice, d_logits, choice < 3)


def _constants(parts: Tensor, nodes: Tensor, hard: bool) -> dict[str, Any]:
    block = min(1024, triton.next_power_of_2(nodes.shape[-1]))
    constants = {"D": nodes.shape[-1], "P": parts.shape[-1], "HARD": hard, "BLOCK": block}
    return constants | {"num_warps": max(1, block // 256), "enable_fp_fusion": True}


def forward(parts: Tensor, nodes: Tensor, hard: bool) -> tuple[Tensor, Tensor]:
    sentences, count, width = nodes.shape
    parents = nodes.new_empty(sentences, count - 1, width)
    gates = nodes.new_empty(sentences, count - 1, 3, dtype=torch.float32)
    if blocks := sentences * (count - 1):
        forward_kernel[(blocks,)](
            parts, nodes, parents, gates, count, **_constants(parts, nodes, hard)
        )
    return parents, gates


def backward(
    parts: Tensor, nodes: Tensor, gates: Tensor, d_parents: Tensor, d_gates: Tensor, hard: bool
) -> tuple[Tensor, Tensor]:
    sentences, count, _ = nodes.shape
    d_parts, d_nodes = torch.empty_like(parts), torch.empty_like(nodes)
    tensors = parts, nodes, gates, d_parents, d_gates, d_parts, d_nodes
    if blocks := sentences * count:
        backward_kernel[(blocks,)](*tensors, count, **_constants(parts, nodes, hard))
    return d_parts, d_nodes
