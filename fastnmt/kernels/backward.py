"""The recurrence's backward pass, from what `forward` saved. The weights' gradients are left to one
product afterwards."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from fastnmt.kernels.tiles import (
    ALL_STAGES,
    COUNTS,
    GRU,
    GRU_RESET_BEFORE,
    LSTM,
    load_lengths,
    load_weights,
    locate,
    plan,
    product,
    tanh,
)

# Each product waits for every unit's gradients from the stage before. RESET is Cho's GRU's.
GATES, RESET, STATE = (tl.constexpr(i) for i in (1, 2, 3))


@triton.jit
def _put(to: tl.tensor, value: tl.tensor, real: tl.tensor, inside: tl.tensor) -> tl.tensor:
    value = tl.where(real & inside, value, 0.0)
    tl.store(to, value.to(to.dtype.element_ty), inside)
    return value


@triton.jit(do_not_specialize=COUNTS)
def backward_kernel(
    saved: tl.tensor,
    weight: tl.tensor,
    lengths: tl.tensor,
    resets: tl.tensor,
    d_out: tl.tensor,
    d_state: tl.tensor,  # (directions, batch, H), updated in place, as is the next.
    d_cell: tl.tensor,
    d_gates: tl.tensor,  # Of the input's product.
    d_sums: tl.tensor,  # Of the state's product. Only with the reset after does it differ.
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
    at = (direction * batch + rows) * H + units[None, :]

    m0 = weight + direction * G * H * H
    m1, m2, m3 = m0 + H * H, m0 + 2 * H * H, m0 + (G - 1) * H * H
    w0, w1 = load_weights(m0, units, units, H, True), load_weights(m1, units, units, H, True)
    w2, w3 = load_weights(m2, units, units, H, True), load_weights(m3, units, units, H, True)

    zeros = tl.zeros((ROWS, UNITS), tl.float32)
    d_h, d_c = tl.load(d_state + at, inside, 0.0), zeros
    if CELL == LSTM:
        d_c = tl.load(d_cell + at, inside, 0.0)
    turn = last - 1
    while turn >= first:
        token, real, kept = locate(turn, direction ^ flip, steps, batch, rows, length, resets)
        own, used = direction * steps * batch + token, inside & real
        slot = saved + own * ((G + 2) * H) + units[None, :]
        to, sums = d_gates + own * (G * H) + units[None, :], d_sums + own * (G * H)
        h, g0 = tl.load(slot, used, 0.0), tl.load(slot + H, used, 0.0)
        d0, d1, d2, d3 = zeros, zeros, zeros, zeros

        if WHOLE or STAGE == GATES:
            g1, g2 = tl.load(slot + 2 * H, used, 0.0), tl.load(slot + 3 * H, used, 0.0)
            output = d_out + (token * directions + direction) * H + units[None, :]
            d_h += tl.load(output, used, 0.0).to(tl.float32)
            if CELL == LSTM:
                g3, c = tl.load(slot + 4 * H, used, 0.0), tl.load(slot + 5 * H, used, 0.0)
                squashed = tanh(g1 * c + g0 * g2)
                d_moved = d_c + d_h * g3 * (1 - squashed * squashed)
                d0 = _put(to, d_moved * g2 * g0 * (1 - g0), real, inside)
                d1 = _put(to + H, d_moved * c * g1 * (1 - g1), real, inside)
                d2 = _put(to + 2 * H, d_moved * g0 * (1 - g2 * g2), real, inside)
                d3 = _put(to + 3 * H, d_h * squashed * g3 * (1 - g3), real, inside)
                d_c = tl.where(kept, tl.where(real, d_moved * g1, d_c), 0.0)
                d_h = tl.where(real, 0.0, d_h)
            else:
                d1 = _put(to + H, d_h * (h - g2) * g1 * (1 - g1), real, inside)
                d2 = _put(to + 2 * H, d_h * (1 - g1) * (1 - g2 * g2), real, inside)
                d_h = tl.where(real, d_h * g1, d_h)
            if CELL == GRU:
                d0 = _put(to, d2 * tl.load(slot + 4 * H, used, 0.0) * g0 * (1 - g0), real, inside)
                _put(sums + units[None, :], d0, real, inside)
                _put(sums + H + units[None, :], d1, real, inside)
                d2 = _put(sums + 2 * H + units[None, :], d2 * g0, real, inside)

        if CELL == GRU_RESET_BEFORE and (WHOLE or STAGE == RESET):
            d_scaled = product(zeros, d2, w2, sums + 2 * H, real, m2, units, H, WHOLE, True)
            d0 = _put(to, d_scaled * h * g0 * (1 - g0), real, inside)
            d_h += d_scaled * g0

        if WHOLE or STAGE == STATE:
            d_h = product(d_h, d0, w0, sums, real, m0, units, H, WHOLE, True)
            d_h = product(d_h, d1, w1, sums + H, real, m1, units, H, WHOLE, True)
            if CELL != GRU_RESET_BEFORE:
                d_h = product(d_h, d2, w2, sums + 2 * H, real, m2, units, H, WHOLE, True)
            if CELL == LSTM:
                d_h = product(d_h, d3, w3, sums + 3 * H, real, m3, units, H, WHOLE, True)
            d_h = tl.where(kept & inside, d_h, 0.0)
        turn -= 1

    tl.store(d_state + at, d_h, inside)
    if CELL == LSTM:
        tl.store(d_cell + at, d_c, inside)


def backward(
    cell: str,
    saved: Tensor,
    weight: Tensor,
    lengths: Tensor | None,
    resets: Tensor | None,
    reverse: bool,
    d_out: Tensor,
    d_h: Tensor,
    d_c: Tensor,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The gradients of the gates, the first state, the first cell, and the state's product.

    The last is empty where it equals the first.
    """
    directions, steps, batch, _ = saved.shape
    d_gates = weight.new_empty(directions, steps, batch, weight.shape[1])
    d_sums = torch.empty_like(d_gates) if cell == "gru" else d_gates
    d_h, d_c = d_h.clone(), d_c.clone()

    grid, constants = plan(cell, weight, batch)
    cells = d_c if cell == "lstm" else None
    tensors = saved, weight, lengths, resets, d_out, d_h, cells, d_gates, d_sums
    whole = constants["WHOLE"]
    stages = [ALL_STAGES] if whole else [GATES, *[RESET] * (cell == "gru_reset_before"), STATE]
    for last in range(steps if batch else 0, 0, -max(steps, 1) if whole else -1):
        counts = 0 if whole else last - 1, last, steps, batch, int(reverse)
        for stage in stages:
            backward_kernel[grid](*tensors, *counts, STAGE=stage.value, **constants)
    return d_gates, d_h, d_c, d_sums if cell == "gru" else d_gates.new_empty(0)
