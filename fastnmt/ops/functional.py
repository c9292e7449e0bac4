"""The vocabulary of models. Each function is the plain PyTorch definition of an engine operation.

Values are per token (sentences, time, width), per sentence (sentences, width) or per row
(rows, width). A row is one hypothesis; every sentence has the same number, side by side.
Per-token values are padded on the right, and `lengths` (sentences,) says where.

Names and arguments are stored in model files, so a released one never changes meaning.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import Literal

import torch
from torch import Tensor

from fastnmt.ops.recording import Symbol, operation

Activation = Literal["none", "tanh", "relu", "sigmoid"]

NO_TOKEN = -1
"""What the decoder reads at its first step. It embeds to zeros."""


def pad(sentences: Sequence[Sequence[int]]) -> Tensor:
    """Token ids as (sentences, time), with NO_TOKEN after each sentence's end."""
    width = max(map(len, sentences))
    return torch.tensor([[*ids, *[NO_TOKEN] * (width - len(ids))] for ids in sentences])


def _activate(x: Tensor, activation: Activation) -> Tensor:
    return x if activation == "none" else getattr(torch, activation)(x)


def _is_real(x: Tensor, lengths: Tensor) -> Tensor:
    """(sentences, time): false on the padding."""
    return torch.arange(x.shape[1], device=x.device) < lengths[:, None]


@operation
def embed(ids: Tensor, table: Tensor) -> Tensor:
    return torch.nn.functional.embedding(ids.clamp(min=0), table) * (ids != NO_TOKEN)[..., None]


@operation
def linear(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    addend: Tensor | None = None,
    activation: Activation = "none",
) -> Tensor:
    """activation(x weight^T + bias + addend)"""
    y = torch.nn.functional.linear(x, weight, bias)
    return _activate(y if addend is None else y + addend, activation)


@operation
def add(a: Tensor, b: Tensor) -> Tensor:
    return a + b


@operation
def concat(a: Tensor, b: Tensor) -> Tensor:
    return torch.cat([a, b], dim=-1)


@operation
def columns(x: Tensor, start: int, size: int) -> Tensor:
    return x.narrow(-1, start, size)


def split(x: Tensor, sizes: Sequence[int]) -> Sequence[Tensor]:
    """Consecutive `columns`. The engine copies nothing."""
    if not isinstance(x, Symbol):
        return torch.split(x, list(sizes), dim=-1)  # One backward node, where narrow has one each.
    starts = accumulate(sizes, initial=0)
    return [columns(x, start, size) for start, size in zip(starts, sizes, strict=False)]


@operation
def maxout(x: Tensor) -> Tensor:
    """The larger of each pair of adjacent columns."""
    return torch.maximum(x[..., 0::2], x[..., 1::2])


@operation
def broadcast(x: Tensor, like: Tensor) -> Tensor:
    """A per-sentence value for each row of `like`."""
    return x if len(x) == len(like) else x.repeat_interleave(len(like) // len(x), dim=0)


@operation
def mean(x: Tensor, lengths: Tensor) -> Tensor:
    """Per token to per sentence: the mean over time."""
    return torch.where(_is_real(x, lengths)[..., None], x, 0).sum(dim=1) / lengths[:, None]


@operation
def last(x: Tensor, lengths: Tensor) -> Tensor:
    """Per token to per sentence: the value at the last token."""
    return x[torch.arange(len(x), device=x.device), lengths - 1]


@operation
def gru_cell(
    gates: Tensor, state: Tensor, weight: Tensor, bias: Tensor | None = None, *, reset_after: bool
) -> Tensor:
    """One GRU step. `gates` (rows, 3H) is the input's product, in the order r, z, candidate.

    `weight` (3H, H) and `bias` (3H,) belong to the state's product. With `reset_after` the reset
    gate scales that product, as in torch; without, it scales the state, as in Cho et al. 2014.
    """
    sizes = [2 * state.shape[-1], state.shape[-1]]
    x_rz, x_n = torch.split(gates, sizes, dim=-1)
    if reset_after:
        h_rz, h_n = torch.split(linear(state, weight, bias), sizes, dim=-1)
        r, z = torch.sigmoid(x_rz + h_rz).chunk(2, dim=-1)
        candidate = torch.tanh(torch.addcmul(x_n, r, h_n))
    else:
        w_rz, w_n = torch.split(weight, sizes)
        b_rz, b_n = (None, None) if bias is None else torch.split(bias, sizes)
        r, z = linear(state, w_rz, b_rz, addend=x_rz, activation="sigmoid").chunk(2, dim=-1)
        candidate = linear(r * state, w_n, b_n, addend=x_n, activation="tanh")
    return torch.lerp(candidate, state, z)


@operation
def gru(
    gates: Tensor,
    lengths: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    reset_after: bool,
    reverse: bool = False,
) -> Tensor:
    """`gru_cell` over each sentence from a zero state; the state at every token."""
    steps = list(zip(gates.unbind(1), _is_real(gates, lengths)[..., None].unbind(1), strict=True))
    state = gates.new_zeros(len(gates), weight.shape[1])
    states = []
    for step, is_real in reversed(steps) if reverse else steps:
        moved = gru_cell(step, state, weight, bias, reset_after=reset_after)
        state = torch.where(is_real, moved, state)
        states.append(state)
    return torch.stack(states[::-1] if reverse else states, dim=1)


def harden(gates: Tensor) -> Tensor:
    """1 for the largest of the last axis and 0 for the rest, with straight-through gradients."""
    choices = torch.arange(gates.shape[-1], device=gates.device)
    return (gates.argmax(dim=-1, keepdim=True) == choices) + (gates - gates.detach())


def grconv_level(
    nodes: Tensor, weight: Tensor, bias: Tensor, *, hard: bool
) -> tuple[Tensor, Tensor]:
    """Merge each pair of neighbours: (sentences, n, D) to (sentences, n - 1, D), and soft gates.

    `weight` (D + 3, 2D) and `bias` (D + 3,) take both children to the new value and to three
    gates, which weigh the new value, the left child and the right child. `hard` hardens them.
    """
    return grconv_mix(linear(concat(nodes[:, :-1], nodes[:, 1:]), weight, bias), nodes, hard)


def grconv_mix(sums: Tensor, nodes: Tensor, hard: bool) -> tuple[Tensor, Tensor]:
    """A level, once its product is known."""
    new, gates = torch.split(sums, [nodes.shape[-1], 3], dim=-1)
    gates = torch.softmax(gates, dim=-1)
    keep_new, keep_left, keep_right = (harden(gates) if hard else gates).chunk(3, dim=-1)
    return keep_new * torch.relu(new) + keep_left * nodes[:, :-1] + keep_right * nodes[:, 1:], gates


@operation
def grconv(x: Tensor, lengths: Tensor, weight: Tensor, bias: Tensor, *, hard: bool) -> Tensor:
    """Per token to per sentence: the root of the pyramid of `grconv_level`."""
    firsts = [x[:, 0]]
    while x.shape[1] > 1:
        x, _ = grconv_level(x, weight, bias, hard=hard)
        firsts.append(x[:, 0])
    return last(torch.stack(firsts, dim=1), lengths)


@operation
def additive_attention(query: Tensor, keys: Tensor, lengths: Tensor, vector: Tensor) -> Tensor:
    """softmax over time of vector . tanh(query + key): (rows, time), zero on the padding."""
    query = query.reshape(len(keys), -1, 1, query.shape[-1])  # (sentences, beam, 1, width)
    scores = (query + keys[:, None]).tanh_() @ vector  # (sentences, beam, time)
    scores = scores.masked_fill(~_is_real(keys, lengths)[:, None], -torch.inf)
    return torch.softmax(scores, dim=-1).flatten(0, 1)


@operation
def weighted_sum(attention: Tensor, values: Tensor) -> Tensor:
    """Each row's mix of its sentence's per-token `values`."""
    return torch.bmm(attention.reshape(len(values), -1, values.shape[1]), values).flatten(0, 1)
