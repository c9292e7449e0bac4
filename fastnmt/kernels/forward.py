"""The GRU's and the LSTM's recurrence, from the input's product. The state is held in fp32.

`saved` has the CPU kernels' slots. A GRU's are the state before the step, r, z, the candidate, and
what r scales (reset after) or r * state (before). An LSTM's are the state, i, f, g, o and the cell.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from fastnmt.kernels.tiles import (
    ALL_STAGES,
    COUNTS,
    GRU,
    LSTM,
    load_lengths,
    load_weights,
    locate,
    plan,
    product,
    tanh,
)

# With the reset before, the candidate's product waits for every unit's r.
GATES, CANDIDATE = tl.constexpr(1), tl.constexpr(2)


@triton.jit
def _bias(
    bias: tl.tensor, start: tl.tensor, units: tl.tensor, zeros: tl.tensor, H: tl.constexpr
) -> tl.tensor:
    if bias is not None:
        zeros += tl.load(bias + start + units, units < H, 0.0).to(tl.float32)[None, :]
    return zeros


@triton.jit
def _save(saved: tl.tensor, at: tl.tensor, value: tl.tensor, mask: tl.tensor) -> None:
    if saved is not None:
        tl.store(saved + at, value, mask)


@triton.jit(do_not_specialize=COUNTS)
def forward_kernel(
    gates: tl.tensor,  # (directions, steps, batch, gates * H)
    weight: tl.tensor,  # (directions, gates * H, H)
    bias: tl.tensor,
    lengths: tl.tensor,
    resets: tl.tensor,
    states: tl.tensor,  # (2, directions, batch, H): before even turns, and before odd ones.
    memory: tl.tensor,  # Likewise. An LSTM's cell is the first; between stages, z and r * state.
    out: tl.tensor,  # (steps, batch, directions * H)
    saved: tl.tensor,  # (directions, steps, batch, slots * H)
    first: tl.tensor,
    last: tl.tensor,
    steps: tl.tensor,
    batch: tl.tensor,
    flip: tl.tensor,
    CELL: tl.constexpr,
    STAGE: tl.constexpr,
    H: tl.constexpr,
    WHOLE: tl.constexpr,
    ROWS: tl.constexpr,
    UNITS: tl.constexpr,
) -> None:
    G: tl.constexpr = 4 if CELL == LSTM else 3
    rows = (tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS))[:, None]
    units = tl.program_id(1) * UNITS + tl.arange(0, UNITS)
    direction, directions = tl.program_id(2).to(tl.int64), tl.num_programs(2).to(tl.int64)
    inside = (rows < batch) & (units < H)[None, :]
    length = load_lengths(lengths, rows, steps, batch)
    row_at, half = (direction * batch + rows) * H, directions * batch * H
    at = row_at + units[None, :]

    zeros = tl.zeros((ROWS, UNITS), tl.float32)
    b0 = _bias(bias, (direction * G + 0) * H, units, zeros, H)
    b1 = _bias(bias, (direction * G + 1) * H, units, zeros, H)
    b2 = _bias(bias, (direction * G + 2) * H, units, zeros, H)
    b3 = _bias(bias, (direction * G + G - 1) * H, units, zeros, H)
    m0 = weight + direction * G * H * H
    m1, m2, m3 = m0 + H * H, m0 + 2 * H * H, m0 + (G - 1) * H * H
    # Unless WHOLE, nothing reads these tiles, and the compiler drops them.
    w0, w1 = load_weights(m0, units, units, H, False), load_weights(m1, units, units, H, False)
    w2, w3 = load_weights(m2, units, units, H, False), load_weights(m3, units, units, H, False)

    h = tl.load(states + first % 2 * half + at, inside, 0.0)
    c = zeros
    if CELL == LSTM:
        c = tl.load(memory + at, inside, 0.0)
    # What the compiler would hoist or prefetch does not fit the registers.
    for turn in tl.range(first, last, num_stages=1, disable_licm=True):
        token, real, kept = locate(turn, direction ^ flip, steps, batch, rows, length, resets)
        own = direction * steps * batch + token
        x, used = gates + own * (G * H) + units[None, :], inside & real
        slot = own * ((G + 2) * H) + units[None, :]
        h, before = tl.where(kept, h, 0.0), states + turn % 2 * half + row_at
        x2 = tl.load(x + 2 * H, used, 0.0).to(tl.float32)
        if STAGE != CANDIDATE:
            x0, x1 = tl.load(x, used, 0.0).to(tl.float32), tl.load(x + H, used, 0.0).to(tl.float32)
            g0 = tl.sigmoid(x0 + product(b0, h, w0, before, kept, m0, units, H, WHOLE, False))
            g1 = tl.sigmoid(x1 + product(b1, h, w1, before, kept, m1, units, H, WHOLE, False))
            _save(saved, slot, tl.where(real, h, 0.0), inside)  # Padding too: a product reads it.
            _save(saved, slot + H, g0, used)
            _save(saved, slot + 2 * H, g1, used)

        if CELL == LSTM:
            x3 = tl.load(x + 3 * H, used, 0.0).to(tl.float32)
            g2 = tanh(x2 + product(b2, h, w2, before, kept, m2, units, H, WHOLE, False))
            g3 = tl.sigmoid(x3 + product(b3, h, w3, before, kept, m3, units, H, WHOLE, False))
            c = tl.where(kept, c, 0.0)
            _save(saved, slot + 4 * H, g3, used)
            _save(saved, slot + 5 * H, c, used)
            c = tl.where(real, g1 * c + g0 * g2, c)
            moved = g3 * tanh(c)
        elif CELL == GRU:
            scaled = product(b2, h, w2, before, kept, m2, units, H, WHOLE, False)
            _save(saved, slot + 4 * H, scaled, used)
            g2 = tanh(x2 + g0 * scaled)
        else:
            if STAGE == CANDIDATE:
                g1, scaled = tl.load(memory + at, inside, 0.0), zeros
            else:
                scaled = tl.where(real, g0 * h, 0.0)
                _save(saved, slot + 4 * H, scaled, inside)
            if STAGE == GATES:
                tl.store(memory + at, g1, inside)
                tl.store(memory + half + at, scaled, inside)
            else:
                all_scaled = memory + half + row_at
                g2 = tanh(
                    x2 + product(b2, scaled, w2, all_scaled, kept, m2, units, H, WHOLE, False)
                )

        if STAGE != GATES:
            if CELL != LSTM:
                moved = g2 + g1 * (h - g2)
            _save(saved, slot + 3 * H, g2, used)
            h = tl.where(used, moved, h)
            output = tl.where(real, h, 0.0).to(out.dtype.element_ty)
            tl.store(out + (token * directions + direction) * H + units[None, :], output, inside)

    if STAGE != GATES:
        tl.store(states + last % 2 * half + at, h, inside)
    if CELL == LSTM:
        tl.store(memory + at, c, inside)


def forward(
    cell: str,
    gates: Tensor,
    h: Tensor,
    c: Tensor | None,
    weight: Tensor,
    bias: Tensor | None,
    lengths: Tensor | None,
    resets: Tensor | None,
    reverse: bool,
    save: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The output, the last state and cell, and `saved`. What there is none of is empty."""
    directions, steps, batch, width = gates.shape
    size = h.shape[-1]
    states = h.new_empty(2, *h.shape)
    memory = torch.empty_like(states)
    states[0] = h
    if c is not None:
        memory[0] = c
    out = gates.new_empty(steps, batch, directions * size)
    saved = h.new_empty((directions, steps, batch, width + 2 * size) if save else 0)

    grid, constants = plan(cell, weight, batch)
    tensors = gates, weight, bias, lengths, resets, states, memory, out, saved if save else None
    whole = constants["WHOLE"]
    stages = [GATES, CANDIDATE] if cell == "gru_reset_before" and not whole else [ALL_STAGES]
    for first in range(0, steps if batch else 0, max(steps, 1) if whole else 1):
        counts = first, steps if whole else first + 1, steps, batch, int(reverse)
        for stage in stages:
            forward_kernel[grid](*tensors, *counts, STAGE=stage.value, **constants)
    return out, states[steps % 2].clone(), h.new_empty(0) if c is None else memory[0].clone(), saved
