"""PyTorch on a GPU: cuDNN where it computes the layer, and loops where it does not."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import torch

from fastnmt.benchmark.problem import Problem
from fastnmt.benchmark.rivals import loops, pytorch
from fastnmt.benchmark.rivals.entry import (
    GRAPHED,
    Entry,
    Layer,
    LeftOut,
    gpu_entry,
    ignoring_padding,
)
from fastnmt.benchmark.shapes import Shape

COMPILED = "torch.compile"
NAMES = [name + suffix for name in (pytorch.NAME, COMPILED) for suffix in ("", GRAPHED)]
_ON_CUDNN = ("", "packed", "padded", "cut at resets")
_LED_BY_THE_HOST = ("packed", "cut at resets")  # So no graph can hold them.


def entries(problem: Problem, precision: str, threads: int) -> Iterator[Entry]:
    yield from (entry for _, entry in _eager(problem))
    yield from (entry.graphed() for way, entry in _eager(problem) if way not in _LED_BY_THE_HOST)


def compiled(problem: Problem, precision: str, threads: int) -> Iterator[Entry]:
    """Only one step is compiled: an unrolled sequence would take minutes."""
    if _has_cudnn(problem.shape):
        return
    is_grconv = problem.shape.cell == "grconv"  # Its levels differ in length.
    with compiling(loops.level if is_grconv else loops.step, dynamic=is_grconv) as step:
        eager = gpu_entry(COMPILED, problem, *_loop(problem, step))
        eager.results()
    yield eager
    yield gpu_entry(COMPILED, problem, *_loop(problem, step)).graphed()


@contextmanager
def compiling(function: Layer, dynamic: bool = False) -> Iterator[Layer]:
    """The function under torch.compile. Make its first call inside the block."""
    from torch._dynamo.exc import TorchDynamoException

    torch.compiler.reset()  # Earlier shapes would count against its limit of recompilations.
    try:
        yield torch.compile(function, fullgraph=True, dynamic=dynamic)
    except TorchDynamoException as error:
        raise LeftOut(COMPILED, error) from error


def _has_cudnn(shape: Shape) -> bool:
    return not (shape.cell == "grconv" or shape.resets or shape.reset_before)


def _loop(problem: Problem, step: Layer) -> tuple[Layer, dict[str, torch.Tensor]]:
    weights = problem.parameters()
    if problem.shape.cell == "grconv":
        return partial(loops.pyramid, step, weights), weights
    return partial(loops.recurrent, step, weights, problem.shape.reset_before), weights


def _eager(problem: Problem) -> Iterator[tuple[str, Entry]]:
    if problem.shape.cell == "grconv":
        yield "loop", gpu_entry(pytorch.NAME, problem, *_loop(problem, loops.level), "loop")
        return
    for way, layer, parameters in pytorch.ways(problem):
        variant = f"cuDNN {way}".strip() if way in _ON_CUDNN else way
        on_host = way == "packed"  # torch wants the lengths there.
        entry = gpu_entry(pytorch.NAME, problem, layer, parameters, variant, on_host)
        if way == "padded":
            entry = replace(entry, read=ignoring_padding(problem, entry.read))
        yield way, entry
