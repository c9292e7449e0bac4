"""One GRU or LSTM layer: the `fastnmt::recurrent` operators, their autograd, the choice of path.

An eager call goes straight to the kernels, because the dispatcher costs more than a small layer.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.flop_counter import register_flop_formula

from fastnmt import frozen
from fastnmt._native import SAVE_NOTHING, SAVE_PADDED, SAVE_TOKENS
from fastnmt.errors import LayerError
from fastnmt.ops import backends, dispatch, triton_recurrent
from fastnmt.ops.recurrent_onnx import onnx_layer
from fastnmt.ops.recurrent_reference import Layout, Result, reference

_ARGUMENTS = (
    "str cell, Tensor? lengths, Tensor? batch_sizes, Tensor? resets, "
    "Tensor input, Tensor h, Tensor? c, Tensor[] weights"
)
# A GRU's `c`, `saved` without `save`, and gradients that are not wanted come back empty.
torch.library.define(
    "fastnmt::recurrent",
    f"({_ARGUMENTS}, bool save) -> (Tensor output, Tensor h, Tensor c, Tensor saved)",
)
torch.library.define(
    "fastnmt::recurrent_backward",
    f"({_ARGUMENTS}, Tensor saved, Tensor? d_output, Tensor? d_h, Tensor? d_c, bool[] wanted)"
    " -> Tensor[]",
)
_SAVED_PER_UNIT = {"gru": 5, "gru_reset_before": 5, "lstm": 6}


def recurrent(
    cell: str, x: Tensor, h: Tensor, c: Tensor | None, weights: Sequence[Tensor], layout: Layout
) -> Result:
    """`reference`, by the fastest path that is right."""
    recorded = dispatch.is_recorded()
    if recorded and dispatch.is_exporting_onnx():
        return onnx_layer(cell, x, h, c, weights, layout)
    has_projection = len(weights) // h.shape[0] % 2
    backend = "reference" if has_projection else backends.choose(weights[0])
    if backend == "triton":
        return triton_recurrent.layer(cell, x, h, c, weights, layout)

    x, h, c, *weights = tensors = [dispatch.widen(value) for value in (x, h, c, *weights)]
    covered = x.dtype == torch.float32 if recorded else dispatch.are_plain(tensors)
    if backend == "reference" or not covered:
        with torch.autocast(x.device.type, enabled=False):
            return reference(cell, x, h, c, weights, layout)

    save = dispatch.need_gradients(tensors)
    if recorded:
        # An exported program is mostly for inference; if it is trained, backward runs this again.
        save = save and not torch.compiler.is_exporting() and not dispatch.is_jit_tracing()
        output, h, cells, _ = torch.ops.fastnmt.recurrent(cell, *layout, x, h, c, weights, save)
        return output, h, c if c is None else cells
    if save:
        # torch keeps the caller's input only in this case, so callers may overwrite it in others.
        if not (x.is_contiguous() and weights[0].requires_grad):
            tensors[0] = x.clone(memory_format=torch.contiguous_format)
        return _Recurrent.apply(cell, layout, *tensors)  # type: ignore[no-any-return]
    return _forward(cell, layout, x, h, c, weights, SAVE_NOTHING)[:3]


def _forward(
    cell: str,
    layout: Layout,
    x: Tensor,
    h: Tensor,
    c: Tensor | None,
    weights: Sequence[Tensor],
    save: int,
) -> tuple[Any, Any, Any, Any]:
    form, directions = frozen.FORMS["time_first"], _directions(h)
    return frozen.KERNELS.forward(
        cell, weights, 1, directions, form, x, h, c, *layout, dispatch.threads(), save
    )


def _directions(h: Tensor) -> int:
    return 2 if h.dim() and h.shape[0] == 2 else 1  # The kernels refuse any other shape by name.


def _backward(
    cell: str,
    layout: Layout,
    inputs: Sequence[Any],
    saved: Tensor,
    gradients: Sequence[Tensor | None],
    wanted: Sequence[bool],
) -> list[Any]:
    x, h, c, *weights = inputs
    if saved.dim() == 1:
        saved = _forward(cell, layout, x, h, c, weights, SAVE_TOKENS)[3]
    d_output, d_h, d_c = gradients
    return frozen.KERNELS.backward(
        *(cell, weights, _directions(h), x, *layout, saved, d_output, d_h, d_c),
        *(wanted, dispatch.threads()),
    )


def _keep(ctx: Any, cell: str, layout: Layout, inputs: Sequence[Any], saved: Tensor) -> None:
    ctx.cell = cell
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(saved, *layout, *inputs)


def _gradients(
    ctx: Any, kernel: Callable[..., list[Any]], wanted: Sequence[bool], *gradients: Tensor | None
) -> list[Any]:
    saved, lengths, batch_sizes, resets, *inputs = ctx.saved_tensors
    layout = Layout(lengths, batch_sizes, resets)
    if not dispatch.needs_reference(gradients):
        return kernel(ctx.cell, layout, inputs, saved, gradients, wanted)

    def run(x: Tensor, h: Tensor, c: Tensor | None, *weights: Tensor) -> Result:
        return reference(ctx.cell, x, h, c, weights, layout)

    return dispatch.differentiate(run, inputs, wanted, gradients)


class _Recurrent(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, cell: str, layout: Layout, *inputs: Any) -> Result:
        x, h, c, *weights = inputs
        output, h, c, saved = _forward(cell, layout, x, h, c, weights, SAVE_TOKENS)
        # Copies, because a training loop often refills these before its backward pass.
        copies = Layout(*[part if part is None else part.clone() for part in layout])
        _keep(ctx, cell, copies, inputs, saved)
        return output, h, c

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        kernel = _call_backward_operator if dispatch.is_recorded() else _backward
        return None, None, *_gradients(ctx, kernel, ctx.needs_input_grad[2:], *gradients)


def _operator(*arguments: Any) -> tuple[Tensor, ...]:
    cell, lengths, batch_sizes, resets, x, h, c, weights, save = arguments
    results = _forward(
        cell,
        Layout(lengths, batch_sizes, resets),
        x,
        h,
        c,
        weights,
        SAVE_PADDED if save else SAVE_NOTHING,
    )
    return tuple(x.new_empty(0) if result is None else result for result in results)


def _fake(*arguments: Any) -> tuple[Tensor, ...]:
    cell, _, _, _, x, h, c, weights, save = arguments
    for name, value in [("h", h), ("c", c), *[("a weight", weight) for weight in weights]]:
        if value is not None and value.device != x.device:
            raise LayerError(f"{name} is on {value.device}, but the input is on {x.device}")
    directions, _, units = h.shape
    saved = (directions, x.numel() // x.shape[-1], _SAVED_PER_UNIT[cell] * units)
    shapes = (*x.shape[:-1], directions * units), h.shape, h.shape if cell == "lstm" else 0
    return tuple(x.new_empty(shape) for shape in (*shapes, saved if save else 0))


def _backward_operator(*arguments: Any) -> list[Tensor]:
    cell, lengths, batch_sizes, resets, x, h, c, weights, saved, *gradients, wanted = arguments
    layout = Layout(lengths, batch_sizes, resets)
    found = _backward(cell, layout, [x, h, c, *weights], saved, gradients, wanted)
    return [x.new_empty(0) if gradient is None else gradient for gradient in found]


def _fake_backward(*arguments: Any) -> list[Tensor]:
    _, _, _, _, x, h, _, weights, *_, wanted = arguments
    pairs = zip([x, h, h, *weights], wanted, strict=True)
    return [x.new_empty(like.shape if is_wanted else 0) for like, is_wanted in pairs]


def _call_backward_operator(*arguments: Any) -> list[Tensor | None]:
    cell, layout, (x, h, c, *weights), saved, gradients, wanted = arguments
    found = torch.ops.fastnmt.recurrent_backward(
        cell, *layout, x, h, c, weights, saved, *gradients, wanted
    )
    return [d if is_wanted else None for d, is_wanted in zip(found, wanted, strict=True)]


def _keep_for_operator(ctx: Any, inputs: Sequence[Any], output: Sequence[Tensor]) -> None:
    cell, lengths, batch_sizes, resets, x, h, c, weights, _ = inputs
    ctx.wanted = [value is not None and value.requires_grad for value in (x, h, c, *weights)]
    ctx.mark_non_differentiable(*output[3 if cell == "lstm" else 2 :])
    _keep(ctx, cell, Layout(lengths, batch_sizes, resets), [x, h, c, *weights], output[3])


def _operator_gradients(ctx: Any, *gradients: Tensor | None) -> tuple[Any, ...]:
    d_output, d_h, d_c, _ = gradients
    d_c = d_c if ctx.cell == "lstm" else None
    found = _gradients(ctx, _call_backward_operator, ctx.wanted, d_output, d_h, d_c)
    return None, None, None, None, *found[:3], found[3:], None


torch.library.impl("fastnmt::recurrent", "default", _operator)
torch.library.impl("fastnmt::recurrent_backward", "default", _backward_operator)
torch.library.register_fake("fastnmt::recurrent", _fake)
torch.library.register_fake("fastnmt::recurrent_backward", _fake_backward)
torch.library.register_autograd(
    "fastnmt::recurrent", _operator_gradients, setup_context=_keep_for_operator
)


def _flops(*shapes: Any, **_: Any) -> int:
    x, weights = shapes[4], shapes[7]
    return 2 * math.prod(x[:-1]) * sum(math.prod(w) for w in weights if len(w) == 2)


register_flop_formula(torch.ops.fastnmt.recurrent)(_flops)
register_flop_formula(torch.ops.fastnmt.recurrent_backward)(lambda *s, **_: 2 * _flops(*s))
