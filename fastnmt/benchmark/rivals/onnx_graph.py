"""The layer as one ONNX node, and what the runtimes that read it have in common."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from fastnmt import _native
from fastnmt.benchmark.problem import Array, Problem, spans_between
from fastnmt.benchmark.rivals.entry import Layer, ignoring_padding

# Where ONNX's gates (z, r, n and i, o, f, g) are in torch's order.
_GATE_ORDER = {"gru": [1, 0, 2], "lstm": [0, 3, 1, 2]}


def forms(problem: Problem) -> list[str]:
    """The ways to deal with rows of different lengths."""
    if not problem.shape.ragged:
        return [""]
    return ["lengths"] if problem.shape.bidirectional else ["lengths", "padded"]


def feeds(problem: Problem, form: str) -> dict[str, Array]:
    lengths = {"lengths": problem.lengths.astype(np.int32)} if form == "lengths" else {}
    return {"x": problem.x, **problem.state, **lengths}


def output_sizes(problem: Problem) -> dict[str, tuple[int, ...]]:
    shape = problem.shape
    state = (shape.directions, shape.batch, shape.hidden)
    return {"y": (shape.time, *state)} | {f"last_{name}": state for name in problem.state}


def serialize(problem: Problem, form: str, steps: int | str, int8: bool = False) -> bytes:
    """`steps` is a name if it varies. `int8` uses ONNX Runtime's own operator for the LSTM."""
    shape = problem.shape
    stacked = partial(stack, problem, order=_GATE_ORDER[shape.cell])
    constants = {"W": stacked("weight_ih"), "R": stacked("weight_hh")}
    constants["B"] = np.hstack([stacked("bias_ih"), stacked("bias_hh")])
    arguments = ["x", "W", "R", "B", "lengths" * (form == "lengths"), *problem.state]
    if int8:
        quantized = _quantize("W", constants.pop("W")) | _quantize("R", constants.pop("R"))
        constants |= quantized
        arguments += ["", "W_scale", "W_zero", "R_scale", "R_zero"]
    node = helper.make_node(
        "DynamicQuantizeLSTM" if int8 else shape.cell.upper(),
        arguments,
        list(output_sizes(problem)),
        domain="com.microsoft" if int8 else None,
        hidden_size=shape.hidden,
        direction="bidirectional" if shape.bidirectional else "forward",
        linear_before_reset=int(not shape.reset_before) if shape.cell == "gru" else None,
    )
    inputs = {name: array.shape for name, array in feeds(problem, form).items()}
    declared = [
        [
            helper.make_tensor_value_info(
                name,
                TensorProto.INT32 if name == "lengths" else TensorProto.FLOAT,
                [steps, *size[1:]] if name in ("x", "y") else size,
            )
            for name, size in sizes.items()
        ]
        for sizes in (inputs, output_sizes(problem))
    ]
    stored = [numpy_helper.from_array(array, name) for name, array in constants.items()]
    graph = helper.make_graph([node], shape.cell, declared[0], declared[1], stored)
    opsets = [helper.make_opsetid("", 14), *[helper.make_opsetid("com.microsoft", 1)] * int8]
    return bytes(helper.make_model(graph, opset_imports=opsets, ir_version=8).SerializeToString())


def reader(problem: Problem, form: str) -> Layer:
    """Puts the outputs into torch's layout, which is left out of the runtimes' time."""

    def read(outputs: Sequence[Array]) -> dict[str, Array]:
        y, *state = outputs
        output = y.transpose(0, 2, 1, 3).reshape(*problem.x.shape[:2], -1)
        return {"output": output, **dict(zip(problem.state, state, strict=True))}

    return ignoring_padding(problem, read) if form == "padded" else read


def cut_at_resets(
    problem: Problem, infer: Callable[[dict[str, Array]], Sequence[Array]]
) -> Callable[[], list[Array]]:
    """One call of `infer` for each run of steps without a reset."""

    def run(x: Array, resets: Array, y: Array) -> list[Array]:
        keep, state = (~resets)[..., None].astype(np.float32), list(problem.state.values())
        for start, end in spans_between(resets):
            kept = {name: s * keep[start] for name, s in zip(problem.state, state, strict=True)}
            y[start:end], *state = infer({"x": x[start:end], **kept})
        return [y, *state]

    buffer = np.empty(output_sizes(problem)["y"], np.float32)
    return partial(run, problem.x, problem.extras["resets"], buffer)


def stack(problem: Problem, prefix: str, order: list[int]) -> Array:
    """(directions, gates * hidden, ...), with the gates in this order."""
    weights = [weight for name, weight in problem.weights.items() if name.startswith(prefix)]
    return np.stack([w.reshape(len(order), -1)[order].reshape(w.shape) for w in weights])


def _quantize(name: str, weight: Array) -> dict[str, Array]:
    """Symmetric, with a scale for each output unit."""
    values, scales = _native.quantize(weight.reshape(-1, weight.shape[-1]))
    return {
        name: np.ascontiguousarray(values.reshape(weight.shape).transpose(0, 2, 1)),
        f"{name}_scale": scales.reshape(weight.shape[:2]),
        f"{name}_zero": np.zeros(weight.shape[:2], np.int8),
    }
