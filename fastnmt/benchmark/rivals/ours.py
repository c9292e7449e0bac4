"""fastnmt's layers."""

from collections.abc import Iterator
from typing import Any

from fastnmt.benchmark.problem import Problem
from fastnmt.benchmark.rivals.entry import Entry, on_arrays, on_tensors

FROZEN, LIVE = "fastnmt frozen", "fastnmt live"


def build(problem: Problem) -> Any:
    from fastnmt import nn

    shape = problem.shape
    layer: Any
    if shape.cell == "grconv":
        layer = nn.GrConv(shape.input, shape.hidden)
    else:
        kind: Any = nn.GRU if shape.cell == "gru" else nn.LSTM
        form = {"reset_after": False} if shape.reset_before else {}
        layer = kind(shape.input, shape.hidden, bidirectional=shape.bidirectional, **form)
    layer.load_state_dict(problem.tensors())
    return layer.to(problem.device, problem.dtype)


def frozen(problem: Problem, precision: str, threads: int) -> Iterator[Entry]:
    layer = build(problem).freeze(precision=precision, threads=threads)
    yield Entry(FROZEN, threads, *on_arrays(problem, layer), precision=precision)


def live(problem: Problem, precision: str, threads: int) -> Iterator[Entry]:
    layer = build(problem)
    calls = on_tensors(problem, layer, dict(layer.named_parameters()))
    yield Entry(LIVE, threads, *calls, gradients=problem.backward)
