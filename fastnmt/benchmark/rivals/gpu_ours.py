"""fastnmt's GPU kernels."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from fastnmt.benchmark.problem import Problem
from fastnmt.benchmark.rivals.entry import Entry, LeftOut, gpu_entry
from fastnmt.benchmark.rivals.ours import build
from fastnmt.errors import InputError
from fastnmt.ops.backends import forced

PERSISTENT, TRITON = "fastnmt persistent", "fastnmt Triton"


def persistent(problem: Problem, precision: str, threads: int) -> Iterator[Entry]:
    try:
        layer = build(problem).freeze(precision=precision, backend="cuda")
        entry = gpu_entry(PERSISTENT, problem, layer, {})
        entry.results()
    except InputError as error:
        raise LeftOut(PERSISTENT, error) from error
    yield entry


def triton(problem: Problem, precision: str, threads: int) -> Iterator[Entry]:
    def entry() -> Entry:
        layer = build(problem)
        plain = gpu_entry(TRITON, problem, layer, dict(layer.named_parameters()))
        return replace(plain, within=partial(forced, "triton"))

    yield entry()
    yield entry().graphed()
