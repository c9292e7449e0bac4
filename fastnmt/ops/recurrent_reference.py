"""One GRU or LSTM layer in plain PyTorch: the definition, and the path where no kernel serves."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import linear

from fastnmt.ops.functional import gru_cell
from fastnmt.ops.lengths import real_tokens, to_device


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


def padded(x: Tensor, layout: Layout, batch: int) -> tuple[Tensor, Any, Any, Tensor | None]:
    """The input, lengths and resets of a padded batch; if it was packed, its tokens' places too."""
    lengths, batch_sizes, resets = layout
    if batch_sizes is None:
        return x, lengths, resets, None
    real = torch.arange(batch, device=batch_sizes.device) < batch_sizes[:, None]
    places = to_device(real.flatten().nonzero()[:, 0], x.device)

    def spread(tokens: Tensor) -> Tensor:
        rows = tokens.new_zeros(real.numel(), *tokens.shape[1:])
        return rows.index_copy(0, places, tokens).unflatten(0, real.shape)  # type: ignore[no-any-return, no-untyped-call]

    return spread(x), real.sum(0), resets if resets is None else spread(resets), places


def reference(
    cell: str, x: Tensor, h: Tensor, c: Tensor | None, weights: Sequence[Tensor], layout: Layout
) -> Result:
    """`h` and `c` are (directions, batch, width), and `weights` are in torch's order."""
    x, lengths, resets, places = padded(x, layout, h.shape[1])
    real = None
    if lengths is not None:
        real = real_tokens(lengths, x.shape[0]).to(x.device)
        x = torch.where(real[..., None], x, 0)

    runs = []
    for i, own in enumerate(by_direction(weights, h.shape[0])):
        bias_ih, bias_hh = own[2:4] if len(own) >= 4 else (None, None)
        start = linear(x, own[0], bias_ih), h[i], c if c is None else c[i]
        projection = own[-1] if len(own) % 2 else None
        runs.append(run_direction(cell, *start, own[1], bias_hh, projection, real, resets, i == 1))
    output = torch.cat([run[0] for run in runs], dim=-1)
    cells = [run[2] for run in runs if run[2] is not None]
    return (
        output if places is None else output.flatten(0, 1)[places],
        torch.stack([run[1] for run in runs]),
        torch.stack(cells) if cells else None,
    )


def run_direction(
    cell: str,
    all_gates: Tensor,
    h: Tensor,
    c: Tensor | None,
    weight_hh: Tensor,
    bias_hh: Tensor | None,
    projection: Tensor | None,
    real: Tensor | None,
    resets: Tensor | None,
    reverse: bool,
) -> Result:
    """From the input's product, (time, batch, gates)."""
    resets = resets if resets is None or real is None else resets & real
    steps = list(enumerate(all_gates.unbind(0)))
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
