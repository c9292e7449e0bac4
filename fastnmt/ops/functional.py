"""The vocabulary of models. Each function is the plain PyTorch definition of an engine operation.

Values are per token (sentences, time, width), per sentence (sentences, width) or per row
(rows, width). A row is one hypothesis; every sentence has the same number, side by side.
Per-token values are padded on the right, and `lengths` (sentences,) says where.

Names and arguments are stored in model files, so a released one never changes meaning.
"""

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Literal

import torch
from torch import Tensor

from fastnmt.ops.recording import Symbol, operation, unrecorded

Activation = Literal["none", "tanh", "relu", "sigmoid"]

NO_TOKEN = -1
"""What the decoder reads at its first step. It embeds to zeros."""


def pad(sentences: Sequence[Sequence[int]]) -> Tensor:
    """Token ids as (sentences, time), with NO_TOKEN after each sentence's end."""
    width = max(map(len, sentences))
    return torch.tensor([[*ids, *[NO_TOKEN] * (width - len(ids))] for ids in sentences])


def _activate(x: Tensor, activation: Activation) -> Tensor:
    return x if activation == "none" else getattr(torch, activation)(x)


def _per_row(x: Tensor, rows: int) -> Tensor:
    return x if len(x) == rows else x.repeat_interleave(rows // len(x), dim=0)


def _is_real(x: Tensor, lengths: Tensor) -> Tensor:
    """(sentences, time): false on the padding."""
    return torch.arange(x.shape[1], device=x.device) < lengths[:, None]


@operation
def embed(ids: Tensor, table: Tensor, spellings: Tensor | None = None, *, width: int = 1) -> Tensor:
    """Rows of `table`, `width` of them side by side for each token.

    A source holds those ids itself. For a target's token, `spellings` (vocabulary, width) has them.
    """
    if spellings is not None:
        ids = torch.where(ids[..., None] == NO_TOKEN, NO_TOKEN, spellings[ids]).flatten(-2)
    rows = look_up(ids, table)
    return rows.view(*rows.shape[:-2], -1, width * table.shape[1])


@unrecorded
def look_up(ids: Tensor, table: Tensor) -> Tensor:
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
def multiply(a: Tensor, b: Tensor) -> Tensor:
    return a * b


@operation
def mix(a: Tensor, b: Tensor, share: Tensor) -> Tensor:
    """`share` of b, and the rest of a."""
    return a + share * (b - a)


@operation
def increment(x: Tensor) -> Tensor:
    return x + 1


@operation
def activate(x: Tensor, activation: Activation) -> Tensor:
    return _activate(x, activation)


@operation
def layer_norm(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return torch.nn.functional.layer_norm(x, weight.shape, weight, bias, eps=1e-9)


@operation
def convolve(x: Tensor, weight: Tensor, bias: Tensor, *, step: int) -> Tensor:
    """The most that each output of a `linear` reaches on windows of x, `step` columns apart."""
    return linear(x.unfold(-1, weight.shape[1], step), weight, bias).max(dim=-2).values


@unrecorded
def dropout(x: Tensor, share: float) -> Tensor:
    return torch.nn.functional.dropout(x, share)


@unrecorded
def dropped_attention(
    query: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None, share: float, causal: bool
) -> Tensor:
    return torch.nn.functional.scaled_dot_product_attention(
        query, keys, values, mask, share, causal
    )


@unrecorded
def gelu(x: Tensor) -> Tensor:
    return torch.nn.functional.gelu(x)


@unrecorded
def without_eos(lengths: Tensor) -> Tensor:
    """A source of nothing but its EOS keeps that. The model file says `reads_eos` instead."""
    return (lengths - 1).clamp(min=1)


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
    return _per_row(x, len(like))


@operation
def constant(like: Tensor, vector: Tensor) -> Tensor:
    """`vector` for each row of `like`."""
    return vector.expand(*like.shape[:-1], -1)


@operation
def zeros(lengths: Tensor, size: int, dtype: torch.dtype) -> Tensor:
    """Per sentence."""
    return torch.zeros(len(lengths), size, dtype=dtype, device=lengths.device)


@operation
def mean(x: Tensor, lengths: Tensor) -> Tensor:
    """Per token to per sentence: the mean over time."""
    return torch.where(_is_real(x, lengths)[..., None], x, 0).sum(dim=1) / lengths[:, None]


@operation
def first(x: Tensor) -> Tensor:
    """Per token to per sentence: the value at the first token."""
    return x[:, 0]


@operation
def reverse(x: Tensor, lengths: Tensor) -> Tensor:
    """A per-token value, or attention, with each sentence backwards but for its last token."""
    time, words = torch.arange(x.shape[1], device=x.device), _per_row(lengths, len(x))[:, None] - 1
    order = torch.where(time < words, words - 1 - time, time)
    return x.gather(1, order if x.dim() == 2 else order[..., None].expand_as(x))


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

    def step(gates: Tensor, state: Tensor) -> Tensor:
        return gru_cell(gates, state, weight, bias, reset_after=reset_after)

    return scan(gates, lengths, step, size=weight.shape[1], reverse=reverse)


@operation
def lstm_cell(gates: Tensor, state: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """One LSTM step. `state` (rows, 2H) is h, then c. The gates are in the order i, f, g, o."""
    h, c = state.chunk(2, dim=-1)
    i, f, g, o = linear(h, weight, bias, addend=gates).chunk(4, dim=-1)
    c = torch.sigmoid(f) * c + torch.sigmoid(i) * torch.tanh(g)
    return torch.cat([torch.sigmoid(o) * torch.tanh(c), c], dim=-1)


@operation
def scan(
    x: Tensor,
    lengths: Tensor,
    body: Callable[[Tensor, Tensor], Tensor],
    *,
    size: int,
    reverse: bool = False,
) -> Tensor:
    """state = body(token's x, state) over each sentence from zeros; the state at every token."""
    steps, is_real = x.unbind(1), _is_real(x, lengths)[..., None]
    shortest = int(lengths.min()) if lengths.is_cpu else 0
    state, states = x.new_zeros(len(x), size), []
    for time in reversed(range(len(steps))) if reverse else range(len(steps)):
        state = body(steps[time], state)
        if reverse and time >= shortest:
            state = torch.where(is_real[:, time], state, 0)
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


def _masked(scores: Tensor, keys: Tensor, lengths: Tensor) -> Tensor:
    """From (sentences, beam, time) to (rows, time), with -inf on the padding."""
    return scores.masked_fill(~_is_real(keys, lengths)[:, None], -torch.inf).flatten(0, 1)


@operation
def additive_scores(query: Tensor, keys: Tensor, lengths: Tensor, vector: Tensor) -> Tensor:
    """vector . tanh(query + key). Scores are (rows, time), and only a softmax may read them."""
    query = query.reshape(len(keys), -1, 1, query.shape[-1])  # (sentences, beam, 1, width)
    return _masked((query + keys[:, None]).tanh_() @ vector, keys, lengths)


@operation
def dot_scores(query: Tensor, keys: Tensor, lengths: Tensor) -> Tensor:
    return _masked(query.reshape(len(keys), -1, query.shape[-1]) @ keys.mT, keys, lengths)


@operation
def location_scores(query: Tensor, keys: Tensor, lengths: Tensor) -> Tensor:
    """Column j of the query for token j, whatever its key."""
    scores = torch.nn.functional.pad(query, (0, keys.shape[1] - query.shape[1]))
    return _masked(scores.reshape(len(keys), -1, keys.shape[1]), keys, lengths)


@operation
def softmax(scores: Tensor) -> Tensor:
    """Scores to attention."""
    return torch.softmax(scores, dim=-1)


@operation
def local_softmax(
    scores: Tensor, centre: Tensor, lengths: Tensor, *, reach: int, predicted: bool
) -> Tensor:
    """`softmax` within `reach` tokens of `centre` (rows, 1), rounded and kept in the sentence.

    A `predicted` centre is a share of the sentence's length, and the weights are then multiplied
    by a Gaussian around it, of deviation reach / 2.
    """
    tokens = _per_row(lengths, len(scores))[:, None]
    time = torch.arange(scores.shape[1], device=scores.device)
    centre = centre * tokens if predicted else centre
    middle = torch.minimum((centre + 0.5).floor().clamp(min=0), tokens - 1)
    weights = torch.softmax(scores.masked_fill((time - middle).abs() > reach, -torch.inf), dim=-1)
    return weights * torch.exp(-2 * ((time - centre) / reach) ** 2) if predicted else weights


@operation
def self_attention(query: Tensor, x: Tensor, lengths: Tensor) -> Tensor:
    """Per token: softmax(query . x / sqrt(width)) x, over the token's own sentence."""
    is_real = _is_real(x, lengths)[:, None]
    return torch.nn.functional.scaled_dot_product_attention(query, x, x, is_real)


@operation
def weighted_sum(attention: Tensor, values: Tensor) -> Tensor:
    """Each row's mix of its sentence's per-token `values`."""
    return torch.bmm(attention.reshape(len(values), -1, values.shape[1]), values).flatten(0, 1)


@unrecorded
def cross_entropy(
    x: Tensor, weight: Tensor, bias: Tensor, wanted: Tensor, smoothing: float
) -> Tensor:
    """The output layer and its loss, summed over the rows."""
    return torch.nn.functional.cross_entropy(
        linear(x, weight, bias), wanted, reduction="sum", label_smoothing=smoothing
    )
