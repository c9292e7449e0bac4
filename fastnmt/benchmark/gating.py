"""grConv's gating alone, on a GPU. It does no products, so memory bandwidth is its limit."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from fastnmt.benchmark import cuda
from fastnmt.benchmark.layers import TOLERANCE, Comparison, judge
from fastnmt.benchmark.problem import Array
from fastnmt.benchmark.rivals import gpu_ours, gpu_pytorch, pytorch
from fastnmt.benchmark.rivals.entry import Entry, Layer, as_array, gather
from fastnmt.benchmark.shapes import Shape

_CHECKED_ROWS = 32  # Sentences are independent, and float64 on the CPU is slow.


@dataclass(frozen=True)
class Gating:
    batch: int
    nodes: int
    width: int
    precision: str = "fp16"
    backward: bool = False

    @property
    def bytes_moved(self) -> int:
        """The least that any kernel must read and write."""
        merges, nodes = self.batch * (self.nodes - 1), self.batch * self.nodes
        inputs = merges * 2 * (self.width + 3) + nodes * self.width
        values = inputs + merges * (self.width + 3)
        if self.backward:  # It reads the inputs and the parents' gradient, and writes the inputs'.
            values += 2 * inputs + merges * self.width
        return values * cuda.DTYPES[self.precision].itemsize

    def compare(self, rounds: int = 5) -> Comparison:
        """Each result's `share_of_peak` is of the measured memory bandwidth."""
        from fastnmt.ops.triton_grconv import gate, gate_reference

        cuda.require()
        at_peak = {self.precision: self.bytes_moved / cuda.measure_bandwidth()}
        with cuda.enough_memory(str(self)):
            tensors = self._tensors()
            rows = torch.linspace(0, self.batch - 1, min(self.batch, _CHECKED_ROWS)).long()

            def both(name: str, function: Layer) -> Iterator[Entry]:
                eager, other = (self._entry(name, function, tensors, rows) for _ in range(2))
                eager.results()
                yield eager
                yield other.graphed()

            def compiled() -> Iterator[Entry]:
                with gpu_pytorch.compiling(gate_reference) as function:
                    yield from both(gpu_pytorch.COMPILED, function)

            exactly = [tensor[rows].cpu().double() for tensor in tensors]
            exact = self._entry("", gate_reference, exactly, slice(None)).results()
            groups, left_out = gather(
                [both(gpu_ours.TRITON, gate), both(pytorch.NAME, gate_reference), compiled()]
            )
            results = judge(groups, exact, rounds, gpu_pytorch.NAMES, TOLERANCE, at_peak)
        shape = Shape("grconv", self.batch, self.nodes, self.width, self.width)
        return Comparison(shape, 0, results, left_out)

    def _tensors(self) -> list[Tensor]:
        """The parts, padded so that each is aligned; the nodes; and the parents' gradient."""
        generator = torch.Generator(cuda.DEVICE).manual_seed(0)
        dtype, padded = cuda.DTYPES[self.precision], -(-(self.width + 3) // 16) * 16
        draw = partial(torch.randn, generator=generator, device=cuda.DEVICE, dtype=dtype)
        sizes = [(self.nodes, 2, padded), (self.nodes, self.width), (self.nodes - 1, self.width)]
        return [draw((self.batch, *size)) for size in sizes]

    def _entry(self, name: str, gate: Layer, tensors: list[Tensor], rows: Any) -> Entry:
        inputs = [tensor.detach().requires_grad_(self.backward) for tensor in tensors[:2]]

        def run() -> list[Tensor]:
            parents, gates = gate(*inputs, False)
            gradients = torch.autograd.grad(parents, inputs, tensors[2]) if self.backward else ()
            return [parents, gates, *gradients]

        def read(returned: list[Tensor]) -> dict[str, Array]:
            names = ("parents", "gates", "gradient of parts", "gradient of nodes")
            return {key: as_array(x[rows]) for key, x in zip(names, returned, strict=False)}

        return Entry(name, 1, run, read, "", self.precision, self.backward, on_gpu=True)
