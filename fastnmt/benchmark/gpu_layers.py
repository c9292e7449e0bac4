"""The contest of layers, on a GPU."""

from collections.abc import Sequence
from typing import Any

from fastnmt.benchmark import cuda
from fastnmt.benchmark.layers import Comparison, Contest, Rival
from fastnmt.benchmark.rivals import gpu_ours, gpu_pytorch
from fastnmt.benchmark.shapes import Shape
from fastnmt.errors import InputError

_RIVALS: dict[str, Rival] = {
    "persistent": gpu_ours.persistent,
    "triton": gpu_ours.triton,
    "torch": gpu_pytorch.entries,
    "compile": gpu_pytorch.compiled,
}


class GpuContest(Contest):
    """Every rival runs in the one precision, and there are no threads to choose."""

    on_gpu = True
    precisions = tuple(cuda.DTYPES)

    def headline(self) -> str:
        return str(cuda.describe()["name"])

    def machine(self) -> dict[str, Any]:
        return super().machine() | {"gpu": cuda.describe()}

    def compare(self, shape: Shape) -> Comparison:
        with cuda.enough_memory(f"the shape {shape}"):
            return super().compare(shape)

    def _thread_counts(self, threads: Sequence[int]) -> list[int]:
        if threads:
            raise InputError("--threads is for the CPU")
        return [1]

    def _able(self) -> Sequence[str]:
        frozen = self.cell == "gru" and not self.backward
        return [key for key in _RIVALS if frozen or key != "persistent"]

    def _find(self, key: str) -> Rival:
        self._peers.update(gpu_pytorch.NAMES)
        return _RIVALS[key]

    def _measure_peaks(self) -> dict[str, float]:
        cuda.require()
        return {self.precision: cuda.measure_peak(self.precision)}
