"""One layer as ONNX's standard GRU or LSTM node, while `torch.onnx.export` runs."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fastnmt.errors import LayerError
from fastnmt.ops.dispatch import is_jit_tracing
from fastnmt.ops.recurrent_reference import Layout, Result, by_direction


def onnx_layer(
    cell: str, x: Tensor, h: Tensor, c: Tensor | None, weights: Sequence[Tensor], layout: Layout
) -> Result:
    directions, batch, units = h.shape
    for name, present in {
        "resets": layout.resets is not None,
        "a packed input (give lengths instead)": layout.batch_sizes is not None,
        "proj_size": len(weights) // directions % 2,
    }.items():
        if present:
            raise LayerError(f"ONNX's recurrent nodes have nothing for {name}")
    if is_jit_tracing():
        raise LayerError("lengths and reset_after=False need torch.onnx.export(dynamo=True)")

    # torch's gates are r, z, n and i, f, g, o. ONNX's are z, r, n and i, o, f, g.
    order = (0, 3, 1, 2) if cell == "lstm" else (1, 0, 2)
    stacked = [
        torch.stack([torch.cat([w[i * units : (i + 1) * units] for i in order]) for w in same])
        for same in zip(*by_direction(weights, directions), strict=True)
    ]
    bias = torch.cat(stacked[2:], dim=1) if stacked[2:] else None
    lengths = layout.lengths
    states = [h] if c is None else [h, c]
    attributes: dict[str, Any] = {
        "hidden_size": units,
        "direction": "bidirectional" if directions == 2 else "forward",
    }
    if cell != "lstm":
        attributes["linear_before_reset"] = int(cell == "gru")
    output, *finals = torch.onnx.ops.symbolic_multi_out(
        "LSTM" if cell == "lstm" else "GRU",
        [x, *stacked[:2], bias, lengths if lengths is None else lengths.int(), *states],
        attributes,
        dtypes=[x.dtype] * (1 + len(states)),
        shapes=[(x.shape[0], directions, batch, units), *[h.shape] * len(states)],
    )
    if lengths is not None:  # ONNX leaves an empty row's last state open.
        empty = (lengths == 0)[:, None]
        finals = [torch.where(empty, *pair) for pair in zip(states, finals, strict=True)]
    return output.transpose(1, 2).flatten(2), finals[0], c if c is None else finals[1]
