"""A call in any of torch's forms: checked, and run layer by layer."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

from fastnmt.errors import LayerError
from fastnmt.frozen import Cell, Form, split_state
from fastnmt.ops.dispatch import is_recorded, is_transformed
from fastnmt.ops.lengths import as_lengths, as_tensor, to_device
from fastnmt.ops.recurrent import recurrent
from fastnmt.ops.recurrent_reference import Layout, Result


class Stack(NamedTuple):
    cell: Cell
    form: Form
    layers: int
    directions: int
    dropout: float
    layer: Callable[..., Result] = recurrent


def check_tensor(name: str, x: Any, weight: Tensor) -> None:
    if not isinstance(x, Tensor):
        raise LayerError(f"{name} is a {type(x).__name__}; expected a tensor")
    if x.device != weight.device:
        raise LayerError(f"{name} is on {x.device}, but the weights are on {weight.device}")
    if x.dtype != weight.dtype and not (x.is_floating_point() and _autocast_type(x)):
        raise LayerError(f"{name} is {x.dtype}, but the weights are {weight.dtype}")


def _autocast_type(x: Tensor) -> torch.dtype | None:
    device = x.device.type
    if device == "meta" or x.dtype == torch.float64 or not torch.is_autocast_enabled(device):
        return None
    return torch.get_autocast_dtype(device)


def autocast_result(cell: Cell, form: Form, x: Tensor, is_packed: bool) -> torch.dtype | None:
    """On the CPU, torch's LSTM alone answers in the autocast type, and only when not packed."""
    follows = not x.is_cpu or (cell == "lstm" and form != "cell" and not is_packed)
    return _autocast_type(x) if follows else None


def reorder(states: Any, indices: Tensor | None) -> Any:
    """A packed batch's state, or its pair of states, with the rows in this order."""
    if states is None or indices is None:
        return states
    if isinstance(states, tuple | list):
        return tuple(reorder(state, indices) for state in states)
    if not isinstance(states, Tensor) or states.dim() != 3 or states.shape[1] != indices.shape[0]:
        raise LayerError(f"hx must be a tensor of 3 axes, the second of {indices.shape[0]} rows")
    return states.index_select(1, indices)


def packed_resets(resets: Any, input: PackedSequence) -> Any:
    if not isinstance(resets, PackedSequence):
        return resets
    # Comparing the order on a GPU would wait for it.
    for ours, theirs in zip(resets[1:3], input[1:3], strict=True):
        if ours is not None and theirs is not None and ours.is_cpu and not ours.equal(theirs):
            raise LayerError("resets is packed with other lengths than the input")
    return resets.data


def run_stack(
    stack: Stack, weights: Sequence[Tensor], input: Any, hx: Any, lengths: Any, resets: Any
) -> Any:
    if not isinstance(input, PackedSequence):
        return _run(stack, weights, input, hx, Layout(lengths, None, resets))
    layout = Layout(lengths, input.batch_sizes, packed_resets(resets, input))
    output, state = _run(stack, weights, input.data, reorder(hx, input.sorted_indices), layout)
    return PackedSequence(output, *input[1:]), reorder(state, input.unsorted_indices)


def _run(stack: Stack, weights: Sequence[Tensor], x: Tensor, hx: Any, layout: Layout) -> Any:
    lengths, batch_sizes, resets = layout
    is_cell, is_packed = stack.form == "cell", batch_sizes is not None
    _check_input(x, weights[0], (2,) if is_packed else (1, 2) if is_cell else (2, 3))
    if resets is not None:
        resets = _as_resets(resets, x)
    is_batched = is_packed or x.dim() == 3 - is_cell
    is_transposed = stack.form == "batch_first" and x.dim() == 3
    autocast, dtype = autocast_result(stack.cell, stack.form, x, is_packed), x.dtype

    def time_first(value: Any) -> Any:
        value = value[None] if is_cell else value.transpose(0, 1) if is_transposed else value
        return value if is_batched else value[:, None]

    x, resets = time_first(x), resets if resets is None else time_first(resets)
    if batch_sizes is None:
        batch = x.shape[1]
    else:
        first = split_state(stack.cell, hx)[0]
        batch = _packed_batch(batch_sizes, first)
    if lengths is not None:
        if is_packed:
            raise LayerError("lengths cannot go with a packed input")
        lengths = as_lengths(lengths, batch, x.device)

    count = stack.layers * stack.directions
    leading = (count,) * (not is_cell) + (batch,) * is_batched

    def initial(name: str, state: Any, width: int) -> Tensor:
        if state is None:
            return x.new_zeros(count, batch, width)
        check_tensor(name, state, weights[0])
        if state.shape != (*leading, width):
            expected = (*leading, width)
            raise LayerError(f"{name} has the shape {tuple(state.shape)}; expected {expected}")
        state = state[None] if is_cell else state
        return state if is_batched else state[:, None]  # type: ignore[no-any-return]

    h, c = split_state(stack.cell, hx)
    h = initial("hx[0]" if stack.cell == "lstm" else "hx", h, weights[1].shape[1])
    c = initial("hx[1]", c, weights[1].shape[0] // 4) if stack.cell == "lstm" else None
    if autocast or h.dtype != dtype or (c is not None and c.dtype != dtype):
        dtype = autocast or torch.promote_types(dtype, torch.result_type(h, h if c is None else c))
    x, h, c = _layers(stack, weights, x, h, c, Layout(lengths, batch_sizes, resets))

    def restore(value: Tensor) -> Tensor:
        value = value if is_batched else value[:, 0]
        return value if value.dtype == dtype else value.to(dtype)

    # Where torch's results are not views, nor are these: `detach_` would refuse them.
    if is_cell:
        h = restore(x)[0].clone()
        return h if c is None else (h, restore(c)[0].clone())
    state = restore(h) if c is None else (restore(h), restore(c))
    x = restore(x)
    if is_transposed:
        x = x.transpose(0, 1) if is_recorded() or is_transformed() else x.transpose_(0, 1)
    return x, state


def _layers(
    stack: Stack, weights: Sequence[Tensor], x: Tensor, h: Tensor, c: Any, layout: Layout
) -> tuple[Tensor, Tensor, Tensor | None]:
    if stack.layers == 1:
        return stack.layer(stack.cell, x, h, c, weights, layout)
    each, states, cells = len(weights) // stack.layers, [], []
    for i in range(stack.layers):
        if i and stack.dropout:
            x = torch.nn.functional.dropout(x, stack.dropout)
        rows = slice(i * stack.directions, (i + 1) * stack.directions)
        own = weights[i * each : (i + 1) * each]
        x, state, cell = stack.layer(
            stack.cell, x, h[rows], c if c is None else c[rows], own, layout
        )
        states.append(state)
        cells += [] if cell is None else [cell]
    return x, torch.cat(states), torch.cat(cells) if cells else None


def _packed_batch(batch_sizes: Tensor, state: Any) -> int:
    """A compiler cannot see into `batch_sizes`, so it takes the state's word; the kernel checks."""
    if torch.compiler.is_compiling() and isinstance(state, Tensor) and state.dim() == 3:
        return state.shape[1]
    return batch_sizes[0].item()  # type: ignore[return-value]


def _check_input(x: Tensor, weight: Tensor, ranks: tuple[int, ...]) -> None:
    check_tensor("input", x, weight)
    if x.dim() not in ranks:
        raise LayerError(f"input has {x.dim()} axes; expected {' or '.join(map(str, ranks))}")
    if x.shape[-1] != weight.shape[1]:
        raise LayerError(f"input is {x.shape[-1]} wide; expected input_size, {weight.shape[1]}")


def _as_resets(resets: Any, x: Tensor) -> Tensor:
    flags = as_tensor(resets)
    if flags.dtype != torch.bool:
        raise LayerError(f"resets must be boolean, not {flags.dtype}")
    if flags.shape != x.shape[:-1]:
        raise LayerError(
            f"resets has the shape {tuple(flags.shape)}; "
            f"expected the input's, {tuple(x.shape)}, without its last axis"
        )
    return to_device(flags, x.device)
