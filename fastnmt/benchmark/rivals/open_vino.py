"""OpenVINO."""

import sys
from collections.abc import Iterator
from functools import cache, partial
from typing import Any

from fastnmt.benchmark.problem import Array, Problem
from fastnmt.benchmark.rivals import onnx_graph
from fastnmt.benchmark.rivals.entry import Entry, Layer

NAME = "OpenVINO"
_CONVERTER = "openvino.tools.ovc"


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
    if problem.shape.resets:
        yield from _with_resets(problem, threads)
        return
    for form in onnx_graph.forms(problem):
        request = _request(problem, form, threads, problem.shape.time)
        calls = _bind(request, onnx_graph.feeds(problem, form), onnx_graph.reader(problem, form))
        yield Entry(NAME, threads, *calls, form)


def _request(problem: Problem, form: str, threads: int, steps: int | str) -> Any:
    settings = {
        "INFERENCE_PRECISION_HINT": "f32",  # Otherwise it takes bf16 wherever the CPU has it.
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_CPU_PINNING": False,
    }
    model = _core().read_model(onnx_graph.serialize(problem, form, steps))
    return _core().compile_model(model, "CPU", settings).create_infer_request()


def _bind(request: Any, feeds: dict[str, Array], read: Layer) -> tuple[Layer, Layer]:
    """The inputs are set once, and the call skips the Python class that would convert them."""
    for name, array in feeds.items():
        request.get_tensor(name).data[:] = array
    infer = super(load().InferRequest, request).infer
    run = partial(infer, {}, share_outputs=True, decode_strings=False)
    return run, lambda outputs: read(list(outputs.values()))


def _with_resets(problem: Problem, threads: int) -> Iterator[Entry]:
    request = cache(partial(_request, problem, "", threads))

    def infer(static: bool, feeds: dict[str, Array]) -> list[Array]:
        chosen = request(len(feeds["x"]) if static else "steps")
        return list(chosen.infer(feeds, share_inputs=True, share_outputs=True).to_tuple())

    for variant, static in (("cut at resets", False), ("a model for each length", True)):
        run = onnx_graph.cut_at_resets(problem, partial(infer, static))
        yield Entry(NAME, threads, run, onnx_graph.reader(problem, ""), variant)
