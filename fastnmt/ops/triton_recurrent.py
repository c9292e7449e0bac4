"""Layers and cells on the Triton kernels: the operator `fastnmt::recurrence` and its autograd.

The input's product, and the weights' gradients, are large plain products, so they go to torch.
Nothing here waits for the device.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fastnmt.errors import LayerError
from fastnmt.ops import backends, dispatch
from fastnmt.ops.lengths import guard_lengths
from fastnmt.ops.recurrent_reference import Layout, Result, by_direction, padded, run_direction


def _check(cell: str, gates: Tensor, h: Tensor, weight: Tensor, **others: Tensor | None) -> None:
    """The kernels trust their arguments, and anyone can call an operator."""
    if cell not in ("gru", "gru_reset_before", "lstm") or gates.dim() != 4 or h.dim() != 3:
        raise LayerError("expected a known cell, gates of 4 axes and a state of 3")
    (directions, steps, batch, _), size = gates.shape, h.shape[-1]
    width, state = (4 if cell == "lstm" else 3) * size, (directions, batch, size)
    expected = {
        "gates": ((min(directions, 2), steps, batch, width), weight.dtype),
        "h": (state, torch.float32),
        "c": (state if cell == "lstm" else None, torch.float32),
        "weight": ((directions, width, size), weight.dtype),
        "bias": ((directions, width), weight.dtype),
        "lengths": ((batch,), torch.int64),
        "resets": ((steps, batch), torch.bool),
    }
    if cell == "lstm" and others["c"] is None:
        raise LayerError("an LSTM needs c")
    for name, x in {"gates": gates, "h": h, "weight": weight, **others}.items():
        if x is not None and (x.shape, x.dtype, x.device) != (*expected[name], weight.device):
            raise LayerError(
                f"{name} is {tuple(x.shape)}, {x.dtype}, on {x.device}; "
                f"expected {', '.join(map(str, expected[name]))}, on {weight.device}"
            )


@torch.library.custom_op("fastnmt::recurrence", mutates_args=())
def _operator(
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
    from fastnmt.kernels.forward import forward

    _check(cell, gates, h, weight, c=c, bias=bias, lengths=lengths, resets=resets)
    tensors = dispatch.contiguous(gates, h, c, weight, bias, lengths, resets)
    with torch.cuda.device(gates.get_device()):
        return forward(cell, *tensors, reverse, save)  # type: ignore[call-arg]


@_operator.register_fake
def _fake(*arguments: Any) -> tuple[Tensor, ...]:
    cell, gates, h, c, weight, bias, lengths, resets, _, save = arguments
    _check(cell, gates, h, weight, c=c, bias=bias, lengths=lengths, resets=resets)
    (directions, steps, batch, width), size = gates.shape, h.shape[-1]
    return (
        gates.new_empty(steps, batch, directions * size),
        h.new_empty(h.shape),
        h.new_empty(0 if c is None else h.shape),
        h.new_empty((directions, steps, batch, width + 2 * size) if save else 0),
    )


@torch.library.custom_op("fastnmt::_recurrence_backward", mutates_args=())
def _backward_operator(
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
    from fastnmt.kernels.backward import backward

    kept = dispatch.contiguous(saved, weight, lengths, resets)
    with torch.cuda.device(saved.get_device()):
        return backward(cell, *kept, reverse, *dispatch.contiguous(d_out, d_h, d_c))  # type: ignore[call-arg]


@_backward_operator.register_fake
def _fake_backward(*arguments: Any) -> tuple[Tensor, ...]:
    cell, saved, weight, *_, d_h, d_c = arguments
    gates = *saved.shape[:3], weight.shape[1]
    states = d_h.new_empty(d_h.shape), d_c.new_empty(d_c.shape)
    return weight.new_empty(gates), *states, weight.new_empty(gates if cell == "gru" else 0)


def _keep(ctx: Any, inputs: Sequence[Any], output: Sequence[Tensor]) -> None:
    ctx.cell, *tensors, ctx.reverse, _ = inputs
    ctx.shapes = [x.shape for x in output[:3]]
    ctx.set_materialize_grads(False)  # Zeros for `saved` would double its cost.
    ctx.mark_non_differentiable(*output[3 if ctx.cell == "lstm" else 2 :])
    ctx.save_for_backward(output[3], *tensors)


def _gradients(ctx: Any, *given: Tensor | None) -> tuple[Tensor | None, ...]:
    saved, *inputs, lengths, resets = ctx.saved_tensors
    gates, h, c, weight, bias = inputs
    cell, wanted, gradients = ctx.cell, ctx.needs_input_grad[1:6], given[:3]
    if dispatch.needs_reference(gradients):

        def run(*inputs: Any) -> Result:
            return _reference(cell, lengths, resets, ctx.reverse, *inputs)

        return None, *dispatch.differentiate(run, inputs, wanted, gradients), *[None] * 4

    if saved.dim() == 1:
        saved = _operator(cell, *inputs, lengths, resets, ctx.reverse, True)[3]
    filled = [
        like.new_zeros(shape) if gradient is None else gradient
        for gradient, like, shape in zip(gradients, (gates, h, h), ctx.shapes, strict=True)
    ]
    d_gates, d_h, d_c, d_sums = _backward_operator(
        cell, saved, weight, lengths, resets, ctx.reverse, *filled
    )
    d_sums, size = (d_sums if cell == "gru" else d_gates).flatten(1, 2), h.shape[-1]

    def with_slot(d: Tensor, slot: int) -> Any:
        return d.mT @ saved.flatten(1, 2).narrow(-1, slot * size, size).to(d.dtype)

    d_weight = None
    with torch.autocast(gates.device.type, enabled=False):
        if wanted[3] and cell == "gru_reset_before":
            d_rz, d_candidate = d_sums.split([2 * size, size], dim=-1)
            d_weight = torch.cat([with_slot(d_rz, 0), with_slot(d_candidate, 4)], dim=1)
        elif wanted[3]:
            d_weight = with_slot(d_sums, 0)
        d_bias = d_sums.sum(1) if bias is not None and wanted[4] else None
    return None, d_gates, d_h, c if c is None else d_c, d_weight, d_bias, *[None] * 4


_operator.register_autograd(_gradients, setup_context=_keep)


def _reference(cell: str, lengths: Any, resets: Any, reverse: bool, *inputs: Any) -> Result:
    gates, h, c, weight, bias = map(dispatch.widen, inputs)
    real = None
    if lengths is not None:
        real = torch.arange(gates.shape[1], device=gates.device)[:, None] < lengths
    runs = []
    for i in range(len(gates)):
        start = gates[i], h[i], c if c is None else c[i]
        own = weight[i], bias if bias is None else bias[i], None
        runs.append(run_direction(cell, *start, *own, real, resets, bool(i ^ reverse)))
    outputs, states, cells = zip(*runs, strict=True)
    output = torch.cat(outputs, dim=-1).to(inputs[0].dtype)
    return output, torch.stack(states), c if c is None else torch.stack(cells)


def recurrence(
    cell: str,
    gates: Tensor,
    h: Tensor,
    c: Tensor | None,
    weight: Tensor,
    bias: Tensor | None,
    lengths: Tensor | None = None,
    resets: Tensor | None = None,
    reverse: bool = False,
) -> Result:
    """From the input's product, (directions, time, batch, gates). The states come back in fp32.

    The second direction runs backwards in time; with `reverse`, the first does instead.
    """
    weight, bias = weight.to(gates.dtype), bias if bias is None else bias.to(gates.dtype)
    tensors = gates, h.float(), c if c is None else c.float(), weight, bias
    save = dispatch.need_gradients(tensors) and not torch.compiler.is_exporting()
    output, h, cells, _ = _operator(cell, *tensors, lengths, resets, reverse, save)
    return output, h, c if c is None else cells


def layer(
    cell: str,
    x: Tensor,
    h: Tensor,
    c: Tensor | None,
    weights: Sequence[Tensor],
    layout: Layout,
    run: Any = recurrence,
) -> Result:
    """`recurrent_reference.reference`. `run` may be another kernel with `recurrence`'s call."""
    dtype = backends.compute_type(weights[0])
    w_input, w_state, *biases = (
        (same[0][None] if len(same) == 1 else torch.stack(same))
        for same in zip(*by_direction(weights, h.shape[0]), strict=True)
    )
    x, lengths, resets, places = padded(x, layout, h.shape[1])
    steps, batch, _ = x.shape
    if lengths is not None:
        lengths, h = guard_lengths(lengths, steps, h)
        real = torch.arange(steps, device=x.device)[:, None] < lengths
        x = torch.where(real[..., None], x, 0)  # NaN there would reach the weights' gradients.
    tokens = x.to(dtype).flatten(0, 1).expand(h.shape[0], -1, -1)
    matrix = w_input.to(dtype).mT
    gates = (
        torch.baddbmm(biases[0].to(dtype)[:, None], tokens, matrix) if biases else tokens @ matrix
    )
    gates = gates.view(h.shape[0], steps, batch, w_input.shape[1])
    output, h, c = run(cell, gates, h, c, w_state, biases[1] if biases else None, lengths, resets)
    return output if places is None else output.flatten(0, 1)[places], h, c
