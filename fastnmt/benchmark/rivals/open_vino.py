"""OpenVINO."""

import sys
from collections.abc import Iterator
from functools import cache, partial
from typing import Any

import numpy as np

from fastnmt import _native
from fastnmt.benchmark.problem import Array, Problem
from fastnmt.benchmark.rivals import onnx_graph
from fastnmt.benchmark.rivals.entry import Entry, Layer

NAME = "OpenVINO"
_CONVERTER = "openvino.tools.ovc"
_GATE_ORDER = [1, 0, 2, 3]  # Where its gates (f, i, g, o) are in torch's order.


def load() -> Any:
    """The module, without its optional converter, which sends telemetry as it is imported."""
    modules: dict[str, Any] = sys.modules
    modules.setdefault(_CONVERTER, None)
    try:
        import openvino
    finally:
        if modules[_CONVERTER] is None:
            del modules[_CONVERTER]
    return openvino


@cache
def _core() -> Any:
    return load().Core()


def entries(problem: Problem, precision: str, threads: int) -> Iterator[Entry]:
    shape = problem.shape
    # It refuses torch's GRU in int8, and computes a bidirectional LSTM in fp32 after rounding it.
    has_int8 = shape.cell == "lstm" and not shape.bidirectional
    for mode in dict.fromkeys(["fp32", precision if has_int8 else "fp32"]):
        for form in onnx_graph.forms(problem):
            request = cache(partial(_request, problem, form, mode, threads))
            read = onnx_graph.reader(problem, form)
            if not shape.resets:
                calls = _bind(request(shape.time), onnx_graph.feeds(problem, form), read)
                yield Entry(NAME, threads, *calls, form, mode)
                continue
            for variant, static in (("cut at resets", False), ("a model for each length", True)):
                run = onnx_graph.cut_at_resets(problem, partial(_infer, request, static))
                yield Entry(NAME, threads, run, read, variant, mode)


def _request(problem: Problem, form: str, precision: str, threads: int, steps: int | str) -> Any:
    settings = {
        "INFERENCE_PRECISION_HINT": "f32",  # Otherwise it takes bf16 wherever the CPU has it.
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_CPU_PINNING": False,  # It measured no faster, and the rivals share this thread.
    }
    model = _core().read_model(onnx_graph.serialize(problem, form, steps))
    if precision == "int8":
        _quantize(problem, model)
    return _core().compile_model(model, "CPU", settings).create_infer_request()


def _quantize(problem: Problem, model: Any) -> None:
    """Static int8, calibrated on the very input. The input and the state must share one scale."""
    ops = load().opset13
    [lstm] = [node for node in model.get_ops() if node.get_type_name() == "LSTMSequence"]
    high = np.float32(max(1, np.abs(problem.x).max()))
    low = np.float32(-high * 128 / 127)
    rounded = {i: ops.fake_quantize(lstm.input_value(i), low, high, low, high, 256) for i in (0, 1)}
    weights = [onnx_graph.stack(problem, name, _GATE_ORDER) for name in ("weight_ih", "weight_hh")]
    most = np.abs(np.concatenate(weights, axis=-1)).max(axis=-1, keepdims=True)
    if not _sums_in_32_bits():
        most *= 2  # Seven bits, or its 16-bit sums of two products saturate.
    for index, weight in enumerate(weights, 4):
        rounded[index] = ops.fake_quantize(ops.constant(weight), -most, most, -most, most, 255)
    for index, node in rounded.items():
        lstm.input(index).replace_source_output(node.output(0))


def _sums_in_32_bits() -> bool:
    return _native.instruction_sets()[0] not in ("avx2", "avx512")


def _bind(request: Any, feeds: dict[str, Array], read: Layer) -> tuple[Layer, Layer]:
    """The inputs are set once, and the call skips the Python class that would convert them."""
    for name, array in feeds.items():
        request.get_tensor(name).data[:] = array
    infer = super(load().InferRequest, request).infer
    run = partial(infer, {}, share_outputs=True, decode_strings=False)
    return run, lambda outputs: read(list(outputs.values()))


def _infer(request: Layer, static: bool, feeds: dict[str, Array]) -> list[Array]:
    chosen = request(len(feeds["x"]) if static else "steps")
    return list(chosen.infer(feeds, share_inputs=True, share_outputs=True).to_tuple())
