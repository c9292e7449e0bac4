"""One way to call one rival, on NumPy arrays or on tensors."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fastnmt.benchmark.problem import Array, Problem
from fastnmt.benchmark.timing import Stopwatch

Layer = Callable[..., Any]
"""Has the call of fastnmt's layers."""


@dataclass
class Entry:
    rival: str
    threads: int
    run: Callable[[], Any]  # What is timed.
    read: Callable[[Any], dict[str, Array]]  # What it returned, by name and in torch's layout.
    variant: str = ""
    precision: str = "fp32"
    gradients: bool = False
    watch: Stopwatch = field(init=False)

    def __post_init__(self) -> None:
        self.watch = Stopwatch(self.run, partial(torch_settings, self.threads, self.gradients))

    @property
    def name(self) -> str:
        return self.rival if self.precision == "fp32" else f"{self.rival} {self.precision}"

    def results(self) -> dict[str, Array]:
        """From a second call, which shows up anything that the first left behind."""
        with self.watch.context():
            self.run()
            self.watch.has_run = True
            return self.read(self.run())


@contextmanager
def torch_settings(threads: int, gradients: bool) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        with torch.inference_mode(not gradients):
            yield
    finally:
        torch.set_num_threads(before)


def on_arrays(problem: Problem, layer: Layer) -> tuple[Callable[[], Any], Layer]:
    """An entry's `run` and `read`."""
    state = _state_argument(list(problem.state.values()))
    return partial(layer, problem.x, *state, **problem.extras), partial(_read, problem)


def on_tensors(
    problem: Problem,
    layer: Layer,
    parameters: Mapping[str, Tensor],
    dtype: torch.dtype = torch.float32,
) -> tuple[Callable[[], Any], Layer]:
    """The same. Backward is from the output to the input, the state and the `parameters`."""
    inputs = {
        name: torch.from_numpy(array).to(dtype).requires_grad_(problem.backward)
        for name, array in {"x": problem.x, **problem.state}.items()
    }
    x, *state = inputs.values()
    extras = {name: torch.from_numpy(array) for name, array in problem.extras.items()}
    forward = partial(layer, x, *_state_argument(state), **extras)
    if not problem.backward:
        return forward, partial(_read, problem)

    leaves = {**inputs, **parameters}
    sources = list(leaves.values())
    upstream = torch.from_numpy(problem.output_gradient).to(dtype)

    def both_ways() -> tuple[Any, Sequence[Tensor | None]]:
        result = forward()
        output = result[0] if state else result
        return result, torch.autograd.grad(output, sources, upstream, allow_unused=True)

    def read(returned: tuple[Any, Sequence[Tensor | None]]) -> dict[str, Array]:
        return _read(problem, returned[0]) | {
            f"gradient of {name}": _array(torch.zeros_like(leaf) if gradient is None else gradient)
            for (name, leaf), gradient in zip(leaves.items(), returned[1], strict=True)
        }

    return both_ways, read


def ignoring_padding(problem: Problem, read: Layer) -> Layer:
    """For a rival that runs over the padding: only the real steps' outputs can be right."""

    def read_real(returned: Any) -> dict[str, Array]:
        results = {name: x for name, x in read(returned).items() if name not in problem.state}
        return results | {"output": results["output"] * problem.is_real}

    return read_real


def _state_argument(state: Sequence[object]) -> list[object]:
    return [tuple(state)] if len(state) > 1 else list(state)


def _read(problem: Problem, returned: Any) -> dict[str, Array]:
    if not problem.state:
        return {"output": _array(returned)}
    output, state = returned
    values = [output, *state] if len(problem.state) > 1 else [output, state]
    return dict(zip(["output", *problem.state], map(_array, values), strict=True))


def _array(value: Any) -> Array:
    return np.asarray(value.detach() if isinstance(value, Tensor) else value)
