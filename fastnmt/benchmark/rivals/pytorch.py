"""torch's own layers, which in float64 are also the reference."""

import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from fastnmt.benchmark.problem import Array, Problem, spans_between
from fastnmt.benchmark.rivals import loops
from fastnmt.benchmark.rivals.entry import (
    Entry,
    Layer,
    ignoring_padding,
    on_tensors,
    torch_settings,
)
from fastnmt.ops.functional import grconv

NAME = "torch"
Way = tuple[str, Layer, dict[str, Tensor]]  # A variant's name, its call and its parameters.


def entries(problem: Problem, precision: str, threads: int) -> Iterator[Entry]:
    for mode in dict.fromkeys(["fp32", precision]):
        for variant, layer, parameters in ways(problem, mode == "int8"):
            run, read = on_tensors(problem, layer, parameters)
            if variant == "padded":
                read = ignoring_padding(problem, read)
            yield Entry(NAME, threads, run, read, variant, mode, problem.backward)


def exact(problem: Problem) -> dict[str, Array]:
    problem = problem.in_float64()
    _, layer, parameters = next(ways(problem))
    run, read = on_tensors(problem, layer, parameters)
    with torch_settings(torch.get_num_threads(), problem.backward):
        return dict(read(run()))


def ways(problem: Problem, int8: bool = False) -> Iterator[Way]:
    """The first computes every result."""
    shape, weights = problem.shape, problem.parameters()
    if shape.cell == "grconv":
        yield "", partial(_pyramid, weights), weights
        return
    if shape.reset_before:
        if not int8:
            yield "loop", partial(loops.recurrent, loops.step, weights, True), weights
        return

    place = {"device": problem.device, "dtype": problem.dtype}
    kind: Any = nn.GRU if shape.cell == "gru" else nn.LSTM
    layer = kind(shape.input, shape.hidden, bidirectional=shape.bidirectional, **place)
    if problem.on_gpu:
        _flatten(layer)
    layer, parameters = _load(layer, weights, int8)
    if shape.ragged:
        yield "packed", partial(_packed, layer), parameters
        if not shape.bidirectional:
            yield "padded", lambda x, state, lengths: layer(x, state), parameters
    elif shape.resets:
        yield "cut at resets", partial(_cut_at_resets, layer), parameters
        kind = nn.GRUCell if shape.cell == "gru" else nn.LSTMCell
        cell, parameters = _load(kind(shape.input, shape.hidden, **place), weights, int8)
        yield "loop of cells", partial(_loop_of_cells, cell), parameters
    else:
        yield "", layer, parameters


def _flatten(layer: nn.RNNBase) -> None:
    """torch does not do this in bfloat16, and cuDNN would then copy the weights at every call."""
    dtypes = torch.backends.cudnn.CUDNN_TENSOR_DTYPES
    added = {torch.bfloat16} - dtypes
    dtypes |= added
    try:
        layer.flatten_parameters()
    finally:
        dtypes -= added


def _load(
    module: nn.Module, weights: dict[str, Tensor], int8: bool
) -> tuple[nn.Module, dict[str, Tensor]]:
    """A cell's names lack the layer's suffix, so this goes by their order."""
    module.load_state_dict(dict(zip(module.state_dict(), weights.values(), strict=True)))
    if not int8:
        return module, dict(zip(weights, module.parameters(), strict=True))
    with warnings.catch_warnings(action="ignore"):  # It is deprecated, with no successor for RNNs.
        quantize: Any = torch.ao.quantization.quantize_dynamic
        return quantize(nn.Sequential(module), dtype=torch.qint8)[0], {}


def _pyramid(weights: dict[str, Tensor], x: Tensor, lengths: Tensor | None = None) -> Tensor:
    if lengths is None:
        lengths = torch.full([x.shape[1]], len(x))
    leaves = nn.functional.linear(x, weights["leaves.weight"], weights["leaves.bias"])
    return grconv(leaves.transpose(0, 1), lengths, weights["weight"], weights["bias"], hard=False)


def _packed(layer: Layer, x: Tensor, state: Any, lengths: Tensor) -> tuple[Tensor, Any]:
    output, state = layer(pack_padded_sequence(x, lengths, enforce_sorted=False), state)
    return pad_packed_sequence(output)[0], state


def _each(function: Layer, state: Any) -> Any:
    return tuple(map(function, state)) if isinstance(state, tuple) else function(state)


def _cut_at_resets(layer: Layer, x: Tensor, state: Any, resets: Tensor) -> tuple[Tensor, Any]:
    spans = spans_between(resets.cpu().numpy())
    keep, outputs = (~resets)[..., None].to(x.dtype), []
    pieces = torch.split(x, [end - start for start, end in spans])
    for (start, _), piece in zip(spans, pieces, strict=True):
        output, state = layer(piece, _each(keep[start].mul, state))
        outputs.append(output)
    return torch.cat(outputs), state


def _loop_of_cells(cell: Layer, x: Tensor, state: Any, resets: Tensor) -> tuple[Tensor, Any]:
    state, outputs = _each(lambda part: part[0], state), []
    for step, keep in zip(x.unbind(), (~resets)[..., None].to(x.dtype).unbind(), strict=True):
        state = cell(step, _each(keep.mul, state))
        outputs.append(state[0] if isinstance(state, tuple) else state)
    return torch.stack(outputs), _each(lambda part: part[None], state)
