"""One layer's weights and inputs, which every rival gets."""

import copy
import os
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fastnmt.benchmark import cuda
from fastnmt.benchmark.shapes import Shape
from fastnmt.errors import InputError

Array = NDArray[Any]
RESET_RATE = 0.03


class Problem:
    """Seeded float32 arrays. The weights have the names and the scale of a new torch layer's.

    With a `gpu_precision`, they are rounded to it, and their tensors are on the GPU in its dtype.
    """

    def __init__(self, shape: Shape, backward: bool = False, gpu_precision: str = "") -> None:
        _check_memory(shape, backward)
        self.shape, self.backward = shape, backward
        self.on_gpu, self.precision = bool(gpu_precision), gpu_precision or "fp32"
        self.device, self.dtype = cuda.DEVICE if self.on_gpu else "cpu", cuda.DTYPES[self.precision]
        rng = np.random.default_rng(0)
        steps, batch, hidden = shape.time, shape.batch, shape.hidden

        def uniform(bound: float, *size: int) -> Array:
            # Copied by torch, whose memory is aligned to a cache line; NumPy's may not be.
            return torch.tensor(rng.uniform(-bound, bound, size), dtype=self.dtype).float().numpy()

        self.weights = {
            name: uniform(hidden**-0.5, *size) for name, size in _weight_sizes(shape).items()
        }
        self.x = uniform(3**0.5, steps, batch, shape.input)
        names = {"gru": "h", "lstm": "hc", "grconv": ""}[shape.cell]
        self.state = {name: uniform(0.5, shape.directions, batch, hidden) for name in names}

        self.lengths = np.full(batch, steps, np.int64)
        self.extras: dict[str, Array] = {}  # The call's keyword arguments.
        if shape.ragged:
            self.lengths[1:] = rng.integers(-(-steps // 3), steps + 1, batch - 1)
            self.extras["lengths"] = self.lengths
        if shape.resets:
            self.extras["resets"] = rng.random((steps, batch)) < RESET_RATE
        self.is_real = (np.arange(steps)[:, None] < self.lengths)[..., None]  # (T, B, 1)

        if backward and shape.cell == "grconv":
            self.output_gradient = uniform(1, batch, hidden)
        elif backward:
            self.output_gradient = uniform(1, steps, batch, shape.directions * hidden)
            self.output_gradient *= self.is_real

    @property
    def multiply_adds(self) -> int:
        """Backward takes two products for each of forward's."""
        return self.shape.multiply_adds(self.lengths.tolist()) * (3 if self.backward else 1)

    def tensors(self) -> dict[str, Tensor]:
        """The weights, as a `state_dict`."""
        return {name: self.tensor(weight) for name, weight in self.weights.items()}

    def parameters(self) -> dict[str, Tensor]:
        """The same, ready for autograd if there is a backward pass."""
        return {name: w.requires_grad_(self.backward) for name, w in self.tensors().items()}

    def tensor(self, array: Array) -> Tensor:
        tensor = torch.from_numpy(array)
        return tensor.to(self.device, self.dtype if tensor.is_floating_point() else None)

    def private_copy(self) -> "Problem":
        """The same numbers in other memory, aligned as these are."""

        def copies(arrays: Mapping[str, Array]) -> dict[str, Array]:
            return {name: torch.tensor(array).numpy() for name, array in arrays.items()}

        own = copy.copy(self)
        own.x = torch.tensor(self.x).numpy()
        own.weights, own.state, own.extras = map(copies, (self.weights, self.state, self.extras))
        return own

    def in_float64(self) -> "Problem":
        """The same numbers, on the CPU."""
        exact = copy.copy(self)
        exact.on_gpu, exact.device, exact.dtype = False, "cpu", torch.float64
        return exact


def spans_between(resets: Array) -> list[tuple[int, int]]:
    """The runs of steps in which no row is reset after the first."""
    starts = np.flatnonzero(resets[1:].any(axis=1)) + 1
    return list(pairwise([0, *starts.tolist(), len(resets)]))


def relative_error(results: Mapping[str, Array], exact: Mapping[str, Array]) -> tuple[float, str]:
    """The largest relative RMS error among the results, and its name. A NaN counts as infinite."""
    errors = []
    for name, result in results.items():
        error = np.inf
        if result.shape == exact[name].shape and np.isfinite(result).all():
            # Not np.linalg.norm, whose BLAS would start one more pool of spinning threads.
            wrong, whole = np.square(result - exact[name]).sum(), np.square(exact[name]).sum()
            error = float(np.sqrt(wrong / (whole or 1.0)))
        errors.append((error, name))
    return max(errors)


def describe_error(result: Array, exact: Array, error: float) -> str:
    if result.shape != exact.shape:
        return f"has the shape {result.shape}, and should have {exact.shape}"
    if bad := np.count_nonzero(~np.isfinite(result)):
        return f"is NaN or infinite in {bad:,} of {result.size:,} places"
    return f"has a relative RMS error of {error:.1e}"


def _weight_sizes(shape: Shape) -> dict[str, tuple[int, ...]]:
    inputs, hidden = shape.input, shape.hidden
    if shape.cell == "grconv":
        return {
            "leaves.weight": (hidden, inputs),
            "leaves.bias": (hidden,),
            "weight": (hidden + 3, 2 * hidden),
            "bias": (hidden + 3,),
        }
    gates = hidden * (3 if shape.cell == "gru" else 4)
    sizes: dict[str, tuple[int, ...]] = {
        "weight_ih": (gates, inputs),
        "weight_hh": (gates, hidden),
        "bias_ih": (gates,),
        "bias_hh": (gates,),
    }
    suffixes = ["_l0", "_l0_reverse"][: shape.directions]
    return {name + suffix: size for suffix in suffixes for name, size in sizes.items()}


def _check_memory(shape: Shape, backward: bool) -> None:
    """A rough count: the float64 reference's activations, and the rivals' copies of the weights."""
    nodes = shape.time / 2 if shape.cell == "grconv" and backward else shape.directions
    activations = shape.time * shape.batch * (shape.input + 8 * nodes * shape.hidden)
    weights = 4 * shape.directions * shape.hidden * (shape.input + shape.hidden)
    needed = 16 * activations + 64 * weights
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    if needed > memory:
        raise InputError(
            f"the shape {shape} needs about {needed / 1e9:,.0f} GB to measure, "
            f"and this machine has {memory / 1e9:,.0f} GB"
        )
