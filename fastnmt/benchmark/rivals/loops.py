"""The Python loops that people write where torch has no layer.

They use nothing of fastnmt's, so a peer can never end up on one of its kernels.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear

from fastnmt.benchmark.rivals.entry import Layer

State = tuple[Tensor, ...]


def step(
    gates: Tensor,
    state: State,
    weight: Tensor,
    bias: Tensor,
    keep: Tensor | None,
    real: Tensor | None,
    reset_before: bool,
) -> State:
    """A GRU's or an LSTM's. `keep` is 0 for rows that reset, and `real` false on the padding."""
    if keep is not None:
        state = tuple(part * keep for part in state)
    h, sizes = state[0], [2 * weight.shape[1], weight.shape[1]]
    moved: State
    if len(state) == 2:
        i, f, g, o = (gates + linear(h, weight, bias)).chunk(4, -1)
        c = torch.addcmul(f.sigmoid() * state[1], i.sigmoid(), g.tanh())
        moved = (o.sigmoid() * c.tanh(), c)
    else:
        x_rz, x_n = torch.split(gates, sizes, -1)
        if reset_before:
            (w_rz, w_n), (b_rz, b_n) = torch.split(weight, sizes), torch.split(bias, sizes)
            r, z = (x_rz + linear(h, w_rz, b_rz)).sigmoid().chunk(2, -1)
            candidate = x_n + linear(r * h, w_n, b_n)
        else:
            h_rz, h_n = torch.split(linear(h, weight, bias), sizes, -1)
            r, z = (x_rz + h_rz).sigmoid().chunk(2, -1)
            candidate = torch.addcmul(x_n, r, h_n)
        moved = (torch.lerp(candidate.tanh(), h, z),)
    if real is None:
        return moved
    return tuple(torch.where(real, new, old) for new, old in zip(moved, state, strict=True))


def recurrent(
    step: Layer,
    weights: Mapping[str, Tensor],
    reset_before: bool,
    x: Tensor,
    state: Any,
    lengths: Tensor | None = None,
    resets: Tensor | None = None,
) -> tuple[Tensor, Any]:
    """One product for all the inputs, then `step` for each."""
    times = range(len(x))
    real = None
    if lengths is not None:
        real = (torch.arange(len(x), device=x.device)[:, None] < lengths)[..., None]
    keep = None if resets is None else (~resets)[..., None].to(x.dtype)
    keeps, reals = ([None] * len(x) if mask is None else mask.unbind() for mask in (keep, real))
    parts = state if isinstance(state, tuple) else (state,)
    outputs, lasts = [], []
    for reverse, current in enumerate(zip(*(part.unbind() for part in parts), strict=True)):
        w_ih, w_hh, b_ih, b_hh = list(weights.values())[4 * reverse : 4 * reverse + 4]
        gates, states = linear(x, w_ih, b_ih).unbind(), {}
        for t in reversed(times) if reverse else times:
            current = step(gates[t], current, w_hh, b_hh, keeps[t], reals[t], reset_before)
            states[t] = current[0]
        outputs.append(torch.stack([states[t] for t in times]))
        lasts.append(current)
    output = torch.cat(outputs, -1) if len(outputs) > 1 else outputs[0]
    last = tuple(torch.stack(part) for part in zip(*lasts, strict=True))
    return output if real is None else output * real, last if len(last) > 1 else last[0]


def level(nodes: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """grConv's, from (B, n, D) to (B, n - 1, D)."""
    left, right = nodes[:, :-1], nodes[:, 1:]
    both = linear(torch.cat([left, right], -1), weight, bias)
    new, gates = torch.split(both, [nodes.shape[-1], 3], -1)
    of_new, of_left, of_right = gates.softmax(-1).chunk(3, -1)
    return of_new * new.relu() + of_left * left + of_right * right


def pyramid(
    level: Layer, weights: Mapping[str, Tensor], x: Tensor, lengths: Tensor | None = None
) -> Tensor:
    nodes = linear(x.transpose(0, 1), weights["leaves.weight"], weights["leaves.bias"]).contiguous()
    firsts = [nodes[:, 0]]
    while nodes.shape[1] > 1:
        nodes = level(nodes, weights["weight"], weights["bias"])
        firsts.append(nodes[:, 0])
    if lengths is None:
        return firsts[-1]
    index = (lengths - 1)[None, :, None].expand(1, *firsts[0].shape)
    return torch.stack(firsts).gather(0, index)[0]
