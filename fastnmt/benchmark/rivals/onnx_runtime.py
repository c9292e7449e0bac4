"""ONNX Runtime."""

import os
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from fastnmt.benchmark.problem import Array, Problem
from fastnmt.benchmark.rivals import onnx_graph
from fastnmt.benchmark.rivals.entry import Entry, Layer

NAME = "ONNX Runtime"


def load() -> Any:
    """The module, with its telemetry off. It reads the variable once, as it starts."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    return onnxruntime


def entries(problem: Problem, precision: str, threads: int) -> Iterator[Entry]:
    runtime, shape = load(), problem.shape
    options = runtime.SessionOptions()
    options.intra_op_num_threads = threads
    outputs = list(onnx_graph.output_sizes(problem))
    for mode in dict.fromkeys(["fp32", precision if shape.cell == "lstm" else "fp32"]):
        for form in onnx_graph.forms(problem):
            steps = "steps" if shape.resets else shape.time
            graph = onnx_graph.serialize(problem, form, steps, int8=mode == "int8")
            session = runtime.InferenceSession(graph, options, ["CPUExecutionProvider"])
            read, feeds = onnx_graph.reader(problem, form), onnx_graph.feeds(problem, form)
            infer = partial(session.run, outputs)
            if shape.resets:
                run = onnx_graph.cut_at_resets(problem, infer)
                yield Entry(NAME, threads, run, read, "cut at resets", mode)
                continue
            yield Entry(NAME, threads, partial(infer, feeds), read, form, mode)
            calls = _bind(problem, session, feeds, read)
            yield Entry(NAME, threads, *calls, f"{form} IO binding".strip(), mode)


def _bind(
    problem: Problem, session: Any, feeds: dict[str, Array], read: Layer
) -> tuple[Layer, Layer]:
    binding, buffers = session.io_binding(), []
    for name, array in feeds.items():
        binding.bind_cpu_input(name, array)
    for name, size in onnx_graph.output_sizes(problem).items():
        buffers.append(np.zeros(size, np.float32))
        binding.bind_output(name, "cpu", 0, np.float32, size, buffers[-1].ctypes.data)
    # The binding holds only addresses, so `read` keeps the arrays alive.
    return partial(session.run_with_iobinding, binding), lambda _, alive=feeds: read(buffers)
