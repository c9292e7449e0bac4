"""One GRU or LSTM layer in plain PyTorch: the definition, and the path where no kernel serves."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import linear

from fastnmt.ops.functional import gru_cell
from fastnmt.ops.lengths import real_tokens


class Layout(NamedTuple):
    """How tokens form sequences. The input is (time, batch, width), or packed (tokens, width)."""

    lengths: Tensor | None = None
    batch_sizes: Tensor | None = None
    resets: Tensor | None = None


Result = tuple[Tensor, Tensor, Tensor | None]
"""The output, the last state and an LSTM's last cell."""


def by_direction(weights: Sequence[Tensor], directions: int) -> list[Sequence[Tensor]]:
    each = len(weights) // directions
    return [weights[i * each : (i + 1) * each] for i in range(directions)]


def reference(
    cell: str, x: Tensor, h: Tensor, c: Tensor | None, weights: Sequence[Tensor], layout: Layout
) -> Result:
    """`h` and `c` are (directions, batch, width), and `weights` are in torch's order."""
    lengths, batch_sizes, resets = layout
    real = None
    if batch_sizes is not None:
        real = torch.arange(h.shape[1], device=x.device) < batch_sizes.to(x.device)[:, None]
        x = x.new_zeros(*real.shape, x.shape[-1]).index_put((real,), x)
        resets = resets if resets is None else torch.zeros_like(real).index_put((real,), resets)
    elif lengths is not None:
        real = real_tokens(lengths, x.shape[0]).to(x.device)
        x = torch.where(real[..., None], x, 0)
        resets = resets if resets is None else resets & real

    runs = [
        _direction(cell, x, h[i], c if c is None else c[i], own, real, resets, reverse=i == 1)
        for i, own in enumerate(by_direction(weights, h.shape[0]))
    ]
    output = torch.cat([run[0] for run in runs], dim=-1)
    cells = [run[2] for run in runs if run[2] is not None]
    return (
        output if batch_sizes is None else output[real],
        torch.stack([run[1] for run in runs]),
        torch.stack(cells) if cells else None,
    )


def _direction(
    cell: str,
    x: Tensor,
    h: Tensor,
    c: Tensor | None,
    weights: Sequence[Tensor],
    real: Tensor | None,
    resets: Tensor | None,
    reverse: bool,
) -> Result:
    weight_ih, weight_hh = weights[:2]
    bias_ih, bias_hh = weights[2:4] if len(weights) >= 4 else (None, None)
    projection = weights[-1] if len(weights) % 2 else None
    steps = list(enumerate(linear(x, weight_ih, bias_ih).unbind(0)))
    outputs = []
    for t, gates in reversed(steps) if reverse else steps:
        # A reset divides a token from the one before it, so the reverse direction meets it later.
        if resets is not None and t + reverse < len(steps):
            reset = resets[t + reverse, :, None]
            h, c = h.masked_fill(reset, 0), c if c is None else c.masked_fill(reset, 0)
        if c is None:
            output = gru_cell(gates, h, weight_hh, bias_hh, reset_after=cell == "gru")
        else:
            i, f, g, o = (gates + linear(h, weight_hh, bias_hh)).chunk(4, dim=-1)
            moved = f.sigmoid() * c + i.sigmoid() * g.tanh()
            output = o.sigmoid() * moved.tanh()
            output = output if projection is None else linear(output, projection)
            c = moved if real is None else torch.where(real[t, :, None], moved, c)
        h = output if real is None else torch.where(real[t, :, None], output, h)
        outputs.append(output if real is None else torch.where(real[t, :, None], output, 0))
    if not outputs:
        return h.new_zeros(0, *h.shape), h, c
    return torch.stack(outputs[::-1] if reverse else outputs), h, c
