"""What the recurrent kernels share: tiles of a batch's rows by a layer's units, and their products.

With WHOLE, one block owns all units of its rows, so it keeps the weights and the state on the chip
and loops over time. Otherwise each launch is one stage of one step, spread over the units too.
"""

from typing import Any

import torch
import triton
import triton.language as tl

GRU, GRU_RESET_BEFORE, LSTM = (tl.constexpr(i) for i in range(3))
CELLS = {"gru": 0, "gru_reset_before": 1, "lstm": 2}
ALL_STAGES = tl.constexpr(0)
INTERPRETED = tl.constexpr(triton.knobs.runtime.interpret)

# Not specialised on, so that a new length or batch compiles nothing.
COUNTS = ["first", "last", "steps", "batch", "flip"]


def _shared_memory(device: torch.device) -> int:
    """For one block. Without a GPU, an A100's."""
    if device.type != "cuda":
        return 163 * 1024
    properties: Any = torch.cuda.get_device_properties(device)
    return int(properties.shared_memory_per_block_optin)


def plan(cell: str, weight: torch.Tensor, batch: int) -> tuple[tuple[int, ...], dict[str, Any]]:
    """The grid and the constants, for the state's weights (directions, gates, units)."""
    directions, _, size = weight.shape
    padded = max(16, triton.next_power_of_2(size))
    # What fits the chip. fp32 products cannot use the tensor cores, and need more registers.
    widest = (16 if cell == "lstm" else 32) if weight.dtype == torch.float32 else 64
    if widest == 64 and cell != "lstm" and _shared_memory(weight.device) >= 128 * 1024:
        widest = 128
    whole = padded <= widest
    rows, units = (16, padded) if whole else (16, 16) if batch <= 32 else (32, 32)
    constants = {"CELL": CELLS[cell], "H": size, "WHOLE": whole, "ROWS": rows, "UNITS": units}
    grid = triton.cdiv(batch, rows), triton.cdiv(size, units), directions
    constants["num_warps"] = 8 if units > 16 or (not whole and weight.itemsize == 4) else 4
    if rows > 16:  # Left to choose, the assembler spills to stay within 128 registers.
        constants["maxnreg"] = 255
    return grid, constants | {"enable_fp_fusion": True}


@triton.jit
def tanh(x: tl.tensor) -> tl.tensor:
    return 2 * tl.sigmoid(2 * x) - 1


@triton.jit
def dot(x: tl.tensor, weights: tl.tensor, total: tl.tensor) -> tl.tensor:
    """In the weights' precision, summed in fp32."""
    x = x.to(weights.dtype)
    if INTERPRETED:  # It would multiply bfloat16's bits as integers.
        x, weights = x.to(tl.float32), weights.to(tl.float32)
    return tl.dot(x, weights, total, input_precision="ieee")


@triton.jit
def load_weights(
    matrix: tl.tensor, inputs: tl.tensor, outputs: tl.tensor, H: tl.constexpr, BACK: tl.constexpr
) -> tl.tensor:
    """(inputs, outputs) of one gate's matrix; with BACK, of its transpose."""
    inputs, outputs = inputs[:, None], outputs[None, :]
    offsets = inputs.to(tl.int64) * H + outputs if BACK else outputs.to(tl.int64) * H + inputs
    return tl.load(matrix + offsets, (inputs < H) & (outputs < H), 0.0)


@triton.jit
def product(
    total: tl.tensor,
    x: tl.tensor,
    weights: tl.tensor,
    x_rows: tl.tensor,
    used: tl.tensor,
    matrix: tl.tensor,
    units: tl.tensor,
    H: tl.constexpr,
    WHOLE: tl.constexpr,
    BACK: tl.constexpr,
) -> tl.tensor:
    """`total` plus one gate's product: of the tiles `x` and `weights`, or else read from memory."""
    if WHOLE:
        total = dot(x, weights, total)
    else:
        for start in range(0, H, 64):
            inputs = start + tl.arange(0, 64)
            part = tl.load(x_rows + inputs[None, :], used & (inputs[None, :] < H), 0.0)
            total = dot(part, load_weights(matrix, inputs, units, H, BACK), total)
    return total


@triton.jit
def locate(
    turn: tl.tensor,
    reverse: tl.tensor,
    steps: tl.tensor,
    batch: tl.tensor,
    rows: tl.tensor,
    length: tl.tensor,
    resets: tl.tensor,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """For each row at this turn: its token's number, whether that is real, and whether the state
    reaches it. The reverse direction meets a reset one step later."""
    step = turn + reverse * (steps - 1 - 2 * turn)
    token = step.to(tl.int64) * batch + rows
    kept = rows < batch
    if resets is not None:
        kept &= tl.load(resets + token + reverse * batch, step + reverse < length, 0) == 0
    return token, step < length, kept


@triton.jit
def load_lengths(
    lengths: tl.tensor, rows: tl.tensor, steps: tl.tensor, batch: tl.tensor
) -> tl.tensor:
    length = tl.where(rows < batch, steps, 0)
    if lengths is not None:
        length = tl.minimum(length, tl.load(lengths + rows, rows < batch, 0))
    return length
