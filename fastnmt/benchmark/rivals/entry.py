"""One way to call one rival, on NumPy arrays or on tensors."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fastnmt.benchmark import cuda
from fastnmt.benchmark.problem import Array, Problem
from fastnmt.benchmark.timing import Stopwatch

Layer = Callable[..., Any]
"""Has the call of fastnmt's layers."""
GRAPHED = " graphed"


class LeftOut(Exception):
    """A rival cannot run this problem here. The others go on."""

    def __init__(self, rival: str, cause: Exception | str) -> None:
        self.rival, self.reason = rival, str(cause).strip().partition("\n")[0]


@dataclass
class Entry:
    rival: str
    threads: int
    run: Callable[[], Any]  # What is timed.
    read: Callable[[Any], dict[str, Array]]  # What it returned, by name and in torch's layout.
    variant: str = ""
    precision: str = "fp32"
    gradients: bool = False
    on_gpu: bool = False
    within: Callable[[], AbstractContextManager[object]] = nullcontext  # Entered once a turn.
    watch: Stopwatch = field(init=False)

    def __post_init__(self) -> None:
        settings = partial(torch_settings, self.threads, self.gradients)
        if self.on_gpu:
            settings = partial(_gpu_settings, self.gradients, self.within)
        clock = cuda.EventClock() if self.on_gpu else None
        self.watch = Stopwatch(self.run, settings, device_clock=clock)

    @property
    def name(self) -> str:
        return f"{self.rival} int8" if self.precision == "int8" else self.rival

    def graphed(self) -> "Entry":
        """As a CUDA graph. Autograd ties leaves to a stream, so use this entry for nothing else."""
        with self.watch.context():
            return replace(self, rival=self.rival + GRAPHED, run=cuda.Graph(self.run))

    def results(self) -> dict[str, Array]:
        """From a second call, which shows up anything that the first left behind."""
        with self.watch.context():
            self.run()
            self.watch.has_run = True
            return self.read(self.run())


def gather(rivals: Iterable[Iterable[Entry]]) -> tuple[dict[str, list[Entry]], dict[str, str]]:
    """The entries by name, and why any rival was left out."""
    groups, left_out = defaultdict(list), dict[str, str]()
    for entries in rivals:
        try:
            for entry in entries:
                groups[entry.name].append(entry)
        except LeftOut as refusal:
            left_out.setdefault(refusal.rival, refusal.reason)
    return groups, left_out


@contextmanager
def _gpu_settings(gradients: bool, within: Layer) -> Iterator[None]:
    with cuda.settings(gradients), within():
        yield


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
    extras_on_host: bool = False,
) -> tuple[Callable[[], Any], Layer]:
    """The same. Backward is from the output to the input, the state and the `parameters`."""
    inputs = {
        name: problem.tensor(array).requires_grad_(problem.backward)
        for name, array in {"x": problem.x, **problem.state}.items()
    }
    x, *state = inputs.values()
    place: Layer = torch.from_numpy if extras_on_host else problem.tensor
    extras = {name: place(array) for name, array in problem.extras.items()}
    forward = partial(layer, x, *_state_argument(state), **extras)
    if not problem.backward:
        return forward, partial(_read, problem)

    leaves = {**inputs, **parameters}
    sources = list(leaves.values())
    upstream = problem.tensor(problem.output_gradient)

    def both_ways() -> tuple[Any, Sequence[Tensor | None]]:
        result = forward()
        output = result[0] if state else result
        return result, torch.autograd.grad(output, sources, upstream, allow_unused=True)

    def read(returned: tuple[Any, Sequence[Tensor | None]]) -> dict[str, Array]:
        return _read(problem, returned[0]) | {
            f"gradient of {name}": as_array(torch.zeros_like(leaf) if found is None else found)
            for (name, leaf), found in zip(leaves.items(), returned[1], strict=True)
        }

    return both_ways, read


def gpu_entry(
    rival: str,
    problem: Problem,
    layer: Layer,
    parameters: Mapping[str, Tensor],
    variant: str = "",
    extras_on_host: bool = False,
) -> Entry:
    calls = on_tensors(problem, layer, parameters, extras_on_host)
    return Entry(rival, 1, *calls, variant, problem.precision, problem.backward, on_gpu=True)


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
        return {"output": as_array(returned)}
    output, state = returned
    values = [output, *state] if len(problem.state) > 1 else [output, state]
    return dict(zip(["output", *problem.state], map(as_array, values), strict=True))


def as_array(value: Any) -> Array:
    if isinstance(value, Tensor):  # NumPy has no bfloat16.
        value = value.detach().to("cpu", torch.promote_types(value.dtype, torch.float32))
    return np.asarray(value)
